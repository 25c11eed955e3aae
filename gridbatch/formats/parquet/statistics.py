"""The row groups of a user's file that its own statistics cannot rule out."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.keys.kinds import DAY_NANOSECONDS, tick_nanoseconds
from gridbatch.columns.ranges import Point, ValueRange, after_prefix
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.expr.bound import Bound
from gridbatch.expr.skipping import RangeTest

_YEAR_1900 = -25_567 * DAY_NANOSECONDS
"""Earlier days may be in Spark's old calendar, which only reading them finds out."""
_TIME_BITS = {"INT32": 32, "INT64": 64}


def possible_groups(
    parquet: pq.ParquetFile,
    groups: Iterable[int],
    condition: Bound,
    schema: pa.Schema,
    stored_names: Mapping[str, str] | None = None,
) -> list[int]:
    """`schema` has the types that the file's fields are given once they are read.

    `stored_names` has the name in the file of each field that is there, if they may differ.
    """
    test, stored_schema = RangeTest(condition), parquet.schema_arrow
    leaves = {path[0]: n for n, path in enumerate(parquet.reader.column_paths) if len(path) == 1}
    if stored_names is None:
        stored_names = {name: name for name in leaves}
    leaves = {name: leaves[stored] for name, stored in stored_names.items() if stored in leaves}
    usable = {}
    for name in condition.fields.intersection(leaves, schema.names):
        stored = stored_schema.field(stored_names[name]).type
        stored = stored.value_type if pa.types.is_dictionary(stored) else stored
        if _keeps_values(stored, schema.field(name).type):
            usable[name] = stored

    def may_hold(group: pq.RowGroupMetaData) -> bool:
        statistics = {name: group.column(leaves[name]).statistics for name in usable}
        return test.may_hold(
            {
                name: _range(each, usable[name], group.num_rows)
                for name, each in statistics.items()
                if each is not None
            }
        )

    return [group for group in groups if may_hold(parquet.metadata.row_group(group))]


def _keeps_values(stored: pa.DataType, final: pa.DataType) -> bool:
    kind = key_kind(stored)
    if kind is None or kind != key_kind(final) or isinstance(stored, pa.BaseExtensionType):
        return False
    if pa.types.is_floating(stored) or pa.types.is_floating(final):  # A float may be rounded.
        return bool(stored == final and not pa.types.is_float16(stored))
    return True


def _range(statistics: pq.Statistics, stored: pa.DataType, num_rows: int) -> ValueRange:
    num_nulls = statistics.null_count if statistics.has_null_count else None
    low, high = _bounds(statistics, stored) if statistics.has_min_max else (None, None)
    return ValueRange(low, high, num_nulls, num_rows)


def _bounds(statistics: Any, stored: pa.DataType) -> tuple[Point, Point]:
    if key_kind(stored) in (KeyKind.TEXT, KeyKind.BYTES):
        return statistics.min_raw, after_prefix(statistics.max_raw)  # It may have been cut short.
    if pa.types.is_temporal(stored):
        if _TIME_BITS.get(statistics.physical_type) != stored.bit_width:
            return None, None
        tick = tick_nanoseconds(stored)
        low, high = statistics.min_raw * tick, statistics.max_raw * tick
        return (low, high) if low >= _YEAR_1900 else (None, None)
    low, high = statistics.min, statistics.max
    return (low, high) if low <= high else (None, None)  # Old writers let a NaN in.
