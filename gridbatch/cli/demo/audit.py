"""The audit's questions, a batch at a time. Each gives a table of the barcodes at fault.

`scans` and `manifest` are indexed by barcode.
"""

import pyarrow.compute as pc
from pyarrow import RecordBatch

from gridbatch.sync import Table

_BARCODES = {"barcode": "string"}


def repeated_by_neighbor(scans: Table) -> Table:
    def repeats(previous: RecordBatch, scan: RecordBatch) -> RecordBatch:
        return scan.filter(pc.equal(previous["barcode"], scan["barcode"]))

    return scans.select("barcode").neighbor(2, repeats, batch=True, schema=_BARCODES)


def repeated_by_join(scans: Table) -> Table:
    def later(first: RecordBatch, second: RecordBatch) -> RecordBatch:
        return second.select(["barcode"]).filter(pc.less(first["scan_id"], second["scan_id"]))

    keys = scans.select("barcode", "scan_id")
    return keys.join(keys, later, batch=True, schema=_BARCODES)


def absent_from(other: Table, items: Table) -> Table:
    return items.join(other, how="anti").select("barcode")


def strays(scans: Table, manifest: Table) -> Table:
    """Items that a station scanned between two of one other container."""

    def out_of_place(before: RecordBatch, item: RecordBatch, after: RecordBatch) -> RecordBatch:
        is_surrounded = pc.equal(before["container"], after["container"])
        is_foreign = pc.not_equal(item["container"], before["container"])
        return item.select(["barcode"]).filter(pc.and_(is_surrounded, is_foreign))

    located = scans.join(manifest).select("barcode", "station", "scanned_at", "container")
    return located.neighbor(
        3, out_of_place, by="station", order_by="scanned_at", batch=True, schema=_BARCODES
    )


def rule_breakers(scans: Table, rules: Table) -> Table:
    def breaking(item: RecordBatch, rule: RecordBatch) -> RecordBatch:
        applies = pc.and_(
            pc.equal(item["service"], rule["service"]),
            pc.greater(item["grams"], rule["above_grams"]),
        )
        is_short = pc.less(item["cents"], rule["min_cents"])
        return item.select(["barcode"]).filter(pc.and_(applies, is_short))

    items = scans.select("barcode", "service", "grams", "cents")
    return items.cartesian(rules, breaking, batch=True, schema=_BARCODES)
