"""Barcode scans, and the manifest that they are audited against.

Every value is a function of a record's position and the seed, so any number of records streams
out in bounded memory, and the right answers are known without running a job. Each thousandth scan
repeats the barcode of another one. The manifest lists every scanned barcode once, and as many
that were never scanned as there are repeats.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

KEY_KINDS = ("digits", "integer", "prefixed")
CSV_LINE_BYTES = 170
"""About the size of a scan with a "digits" barcode, as a CSV line without quotes."""

BATCH_RECORDS = 100_000
SCANS_PER_REPEAT = 1000
ITEMS_PER_MISPLACED = 100
ITEMS_PER_CONTAINER = 40
FIRST_SCAN_SECONDS = 1_700_000_000
KEY_PREFIX = "urn:epc:id:sgtin:0614141.812345"
TEN_DIGITS = 10**10
SERIAL_STEP = 1_234_567_891  # Coprime to TEN_DIGITS, so no two items share a serial number.

CITIES = (
    *("Amsterdam", "Barcelona", "Birmingham", "Bratislava", "Copenhagen", "Dusseldorf"),
    *("Frankfurt", "Gothenburg", "Helsinki", "Lisbon", "Ljubljana", "Luxembourg"),
    *("Manchester", "Marseille", "Milan", "Rotterdam", "Stockholm", "Strasbourg", "Warsaw"),
)
SERVICES = ("economy", "standard", "express", "overnight", "registered", "refrigerated")
EVENTS = ("received", "sorted", "loaded", "unloaded", "inspected", "dispatched")
STATIONS = tuple(f"DOCK-{dock:02}-LANE-{lane:02}" for dock in range(24) for lane in range(12))


def scan_batches(
    num_records: int, key_kind: str = "digits", seed: int = 0
) -> Iterator[pa.RecordBatch]:
    for positions in _positions(num_records):
        yield scans_at(positions, num_records, key_kind, seed)


def scans_at(
    positions: np.ndarray, num_records: int, key_kind: str = "digits", seed: int = 0
) -> pa.RecordBatch:
    """Any part of the `num_records` scans, so that each worker can make its own."""
    items = _scanned_items(positions, num_records, seed)
    seconds = FIRST_SCAN_SECONDS + positions // 50 + _draw(positions, seed, "delay", 30)
    return pa.record_batch(
        {
            "barcode": _barcodes(items, key_kind, seed),
            "container": _code("CT-", items // ITEMS_PER_CONTAINER, 8),
            "scanned_at": pa.array(seconds, pa.timestamp("s")),
            "station": _pick(STATIONS, positions, seed, "station"),
            "weight": _weights(items, seed),
            "event": _pick(EVENTS, positions, seed, "event"),
            "device": _code("SCN-", _draw(positions, seed, "device", 4000) * 2477, 7),
            "badge": _code("B", _draw(positions, seed, "badge", 900) * 97, 5),
            "order_id": _code("ORD-", _draw(items, seed, "order", 10**12), 12),
            "customer": _code("CU-", _draw(items, seed, "customer", 10**6), 8),
            "origin": _pick(CITIES, items, seed, "origin"),
            "destination": _pick(CITIES, items, seed, "destination"),
            "postcode": _code("PC", _draw(items, seed, "postcode", 10**5), 5),
            "service": _pick(SERVICES, items, seed, "service"),
        }
    )


def manifest_batches(
    num_records: int, key_kind: str = "digits", seed: int = 0
) -> Iterator[pa.RecordBatch]:
    for positions in _positions(num_records):
        items = _permuted(positions, num_records)
        containers = items // ITEMS_PER_CONTAINER + _is_misplaced(items, seed)
        yield pa.record_batch(
            {
                "barcode": _barcodes(items, key_kind, seed),
                "expected_container": _code("CT-", containers, 8),
                "declared_weight": _weights(items, seed),
                "shipper": _code("SH-", _draw(items, seed, "shipper", 5000), 4),
                "value_cents": 100 + _draw(items, seed, "value", 50_000),
            }
        )


def count_repeats(num_records: int) -> int:
    """How many barcodes are scanned twice. None is scanned more often."""
    return num_records // SCANS_PER_REPEAT


def count_misplaced(num_records: int, seed: int = 0) -> int:
    """How many scans have a `container` other than the manifest's `expected_container`."""
    return sum(
        int(_is_misplaced(_scanned_items(positions, num_records, seed), seed).sum())
        for positions in _positions(num_records)
    )


def _positions(num_records: int) -> Iterator[np.ndarray]:
    for start in range(0, num_records, BATCH_RECORDS):
        yield np.arange(start, min(start + BATCH_RECORDS, num_records))


def _scanned_items(positions: np.ndarray, num_records: int, seed: int) -> np.ndarray:
    """Each position's own item, but the last of each thousand takes one from another thousand."""
    is_repeat = positions % SCANS_PER_REPEAT == SCANS_PER_REPEAT - 1
    thousands = _permuted(positions[is_repeat] // SCANS_PER_REPEAT, count_repeats(num_records))
    offsets = _draw(thousands, seed, "repeat", SCANS_PER_REPEAT - 1)
    items = positions.copy()
    items[is_repeat] = thousands * SCANS_PER_REPEAT + offsets
    return items


def _permuted(numbers: np.ndarray, count: int) -> np.ndarray:
    """Where each number goes in a fixed permutation of range(count)."""
    step = int(count * 0.618) + 1
    while math.gcd(step, count) != 1:
        step += 1
    return (numbers * step + count // 3) % count


def _draw(numbers: np.ndarray, seed: int, purpose: str, limit: int) -> np.ndarray:
    """A random value below `limit` for each number, by the SplitMix64 finaliser."""
    salt = np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)
    bits = numbers.astype(np.uint64) * 0x9E3779B97F4A7C15 + salt
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return ((bits ^ (bits >> 31)) % limit).astype(np.int64)


def _barcodes(items: np.ndarray, key_kind: str, seed: int) -> pa.Array:
    """A random head shuffles the keys' order, and a serial number keeps them distinct."""
    heads = _draw(items, seed, "barcode", TEN_DIGITS)
    serials = items * SERIAL_STEP % TEN_DIGITS
    if key_kind == "digits":
        return pc.binary_join_element_wise(_code("", heads, 10), _code("", serials, 10), "")
    if key_kind == "integer":
        return pa.array(heads // 11 * TEN_DIGITS + serials)
    if key_kind == "prefixed":
        shortened = heads // 10 ** _draw(items, seed, "length", 9)
        parts = (pa.array(part).cast(pa.string()) for part in (shortened, serials))
        return pc.binary_join_element_wise(KEY_PREFIX, *parts, ".")
    raise ValueError(f"The key kind is {key_kind!r}, but must be one of {', '.join(KEY_KINDS)}")


def _is_misplaced(items: np.ndarray, seed: int) -> np.ndarray:
    return _draw(items, seed, "misplaced", ITEMS_PER_MISPLACED) == 0


def _weights(items: np.ndarray, seed: int) -> np.ndarray:
    return (50 + _draw(items, seed, "weight", 30_000)) / 1000


def _pick(choices: Sequence[str], numbers: np.ndarray, seed: int, purpose: str) -> pa.Array:
    return pa.array(choices).take(_draw(numbers, seed, purpose, len(choices)))


def _code(prefix: str, numbers: np.ndarray, digits: int) -> pa.Array:
    padded = pc.ascii_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(prefix, padded, "")
