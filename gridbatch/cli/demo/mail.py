"""A made-up day at a mail centre: scans, the manifest that announced them, and planted faults."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ITEMS_PER_CONTAINER = 40
_STATIONS = 64
_SCANS_PER_FAULT = 1000
_FIRST_SCAN = np.datetime64("2026-03-02T06:00:00", "ms")
_SCAN_INTERVAL = np.timedelta64(40, "ms")
# Odd, so multiplying by it modulo 2**64 scatters the items' numbers and never makes two alike.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)

RULES: list[dict[str, Any]] = [
    {"rule": "letter", "service": "letter", "above_grams": 0, "min_cents": 80},
    {"rule": "heavy letter", "service": "letter", "above_grams": 100, "min_cents": 150},
    {"rule": "parcel", "service": "parcel", "above_grams": 0, "min_cents": 400},
    {"rule": "heavy parcel", "service": "parcel", "above_grams": 2000, "min_cents": 900},
]
"""An item of this service and above this weight must carry at least this postage."""


@dataclass(frozen=True)
class Mail:
    scans: pa.Table
    """scan_id, barcode, station, scanned_at, service, grams, cents; in no order."""
    manifest: pa.Table
    """barcode, container; in no order."""
    planted: dict[str, list[str]]
    """For each kind of fault, the sorted barcodes that have it."""


def generate(num_scans: int) -> Mail:
    """The same size always gives the same day. It needs 200 scans, to have room for each fault."""
    random = np.random.default_rng(num_scans)
    num_faults = max(num_scans // _SCANS_PER_FAULT, 1)
    # One fault to a container, in its middle, so that no fault hides another.
    chosen = random.choice(num_scans // _ITEMS_PER_CONTAINER, (4, num_faults), replace=False)
    repeated, unlisted, stray, underpaid = chosen * _ITEMS_PER_CONTAINER + _ITEMS_PER_CONTAINER // 2
    unscanned = num_scans + np.arange(num_faults)

    items = np.arange(num_scans)
    items[repeated] -= 3
    tariff = random.integers(len(RULES), size=num_scans)
    rules = pa.Table.from_pylist(RULES).take(tariff)
    cents = rules["min_cents"].to_numpy().copy()
    cents[underpaid] -= 10
    scan_ids = np.arange(num_scans)
    scans = {
        "scan_id": scan_ids,
        "barcode": _barcodes(items),
        "station": scan_ids // _ITEMS_PER_CONTAINER % _STATIONS,
        "scanned_at": _FIRST_SCAN + scan_ids * _SCAN_INTERVAL,
        "service": rules["service"],
        "grams": rules["above_grams"].to_numpy() + random.integers(1, 100, num_scans),
        "cents": cents,
    }

    announced = np.arange(num_scans + num_faults)
    containers = announced // _ITEMS_PER_CONTAINER
    containers[stray] += 1
    listed = random.permutation(np.delete(announced, np.concatenate([repeated, unlisted])))
    faulty = {
        "repeated": items[repeated],
        "unscanned": unscanned,
        "unlisted": unlisted,
        "stray": stray,
        "underpaid": underpaid,
    }
    return Mail(
        pa.table(scans).take(random.permutation(num_scans)),
        pa.table({"barcode": _barcodes(listed), "container": containers[listed]}),
        {kind: sorted(_barcodes(numbers).to_pylist()) for kind, numbers in faulty.items()},
    )


def _barcodes(items: np.ndarray) -> pa.Array:
    return pc.ascii_lpad(pa.array(items.astype(np.uint64) * _SCATTER).cast(pa.string()), 20, "0")
