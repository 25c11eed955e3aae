"""Keys reduced to a few types whose plain order is the order of the keys."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_flags, null_flags
from gridbatch.columns.keys.kinds import canonical_floats, storage
from gridbatch.model.values import value

RowKey = tuple[tuple[Any, ...], ...]
"""One record's key, for Python's `<` and `==`."""
_NULL = (1,)


def orderable(column: pa.Array) -> pa.Array:
    """Turn a key column into integers, bytes or wide decimals that are equal and ordered alike."""
    column = storage(column)
    kind = column.type
    if pa.types.is_string(kind):
        return column.view(pa.binary())
    if pa.types.is_large_string(kind):
        return column.view(pa.large_binary())
    if pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.large_binary())
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return column.cast(pa.uint8())
    if pa.types.is_floating(kind):
        bits = canonical_floats(column).view(np.int64)
        if len(bits) and bits.min() < 0:
            bits ^= (bits >> 63) & (2**63 - 1)
        return as_arrow(bits, null_flags(column) if column.null_count else None)
    if pa.types.is_temporal(kind) or (pa.types.is_decimal(kind) and kind.byte_width <= 8):
        return column.view(pa.int64() if kind.byte_width == 8 else pa.int32())
    if pa.types.is_decimal(kind):
        # The scale is the same for all, and Arrow cannot compare under a negative one.
        return column.view(pa.decimal128(38, 0) if kind.byte_width == 16 else pa.decimal256(76, 0))
    return column


@value
class _Reversed:
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)


def has_null(key: RowKey) -> bool:
    return _NULL in key


@value
class SortKeys:
    """The keys of some records, as `orderable` columns. Nulls come last in either direction."""

    columns: Sequence[pa.Array]
    descending: Sequence[bool]
    num_rows: int

    @classmethod
    def of(
        cls, batch: pa.RecordBatch, keys: Sequence[str], descending: Sequence[bool] | None = None
    ) -> "SortKeys":
        columns = [orderable(batch.column(key)) for key in keys]
        return cls(columns, descending or [False] * len(keys), batch.num_rows)

    @classmethod
    def concatenate(cls, parts: Sequence["SortKeys"]) -> "SortKeys":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part.columns for part in parts), strict=True)
        num_rows = sum(part.num_rows for part in parts)
        return cls([pa.concat_arrays(pieces) for pieces in columns], parts[0].descending, num_rows)

    def slice(self, start: int, stop: int) -> "SortKeys":
        columns = [column.slice(start, stop - start) for column in self.columns]
        return SortKeys(columns, self.descending, stop - start)

    def take(self, rows: Numbers) -> "SortKeys":
        columns = [gather(column, rows) for column in self.columns]
        return SortKeys(columns, self.descending, len(rows))

    def row(self, number: int) -> RowKey:
        values = [column[number].as_py() for column in self.columns]
        return tuple(
            _NULL if value is None else (0, _Reversed(value) if is_descending else value)
            for value, is_descending in zip(values, self.descending, strict=True)
        )

    def count_before(self, key: RowKey, *, inclusive: bool) -> int:
        """How many of these sorted keys come before `key`, or also equal it."""
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        return search(range(self.num_rows), key, key=self.row)

    def nulls(self) -> Flags:
        """Which keys have a null in any field."""
        flags = np.zeros(self.num_rows, np.bool_)
        for column in self.columns:
            if column.null_count:
                flags |= null_flags(column)
        return flags

    def equals(self, other: "SortKeys") -> Flags:
        """Row by row. A null equals a null."""
        flags = np.ones(self.num_rows, np.bool_)
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            flags &= _equal(mine, theirs)
        return flags

    def precedes(self, other: "SortKeys") -> Flags:
        """Row by row."""
        flags = None
        fields = zip(self.columns, other.columns, self.descending, strict=True)
        for mine, theirs, is_descending in reversed(list(fields)):
            before = as_flags((pc.greater if is_descending else pc.less)(mine, theirs))
            if theirs.null_count:
                before |= null_flags(theirs) & ~null_flags(mine)
            flags = before if flags is None else before | (_equal(mine, theirs) & flags)
        return np.zeros(self.num_rows, np.bool_) if flags is None else flags

    def starts(self) -> Flags:
        """Which keys differ from the one before. The first does."""
        flags = np.ones(self.num_rows, np.bool_)
        if self.num_rows > 1:
            flags[1:] = ~self.slice(1, self.num_rows).equals(self.slice(0, self.num_rows - 1))
        return flags


def _equal(left: pa.Array, right: pa.Array) -> Flags:
    flags = as_flags(pc.equal(left, right))
    if left.null_count and right.null_count:
        flags |= null_flags(left) & null_flags(right)
    return flags
