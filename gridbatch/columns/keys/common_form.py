"""Bringing a join's keys of two types into one form in which they compare exactly."""

import decimal
import functools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.keys.cursor import KeyReader
from gridbatch.columns.keys.kinds import (
    canonical_floats,
    low_64_bits,
    storage,
    storage_type,
    tick_nanoseconds,
)
from gridbatch.columns.keys.sort_keys import SortKeys, orderable

_Coercion = Callable[[pa.Array], list[pa.Array]]
"""Gives one or more orderable columns for a key column of either side."""

_INTEGER_DIGITS = 20
_EXPONENT_BIAS = 2**39
_REVERSED_BYTES = bytes(range(255, -1, -1))


def common_key_readers(
    left: pa.Schema, left_keys: Sequence[str], right: pa.Schema, right_keys: Sequence[str]
) -> tuple[KeyReader, KeyReader]:
    """Readers of each side's keys, which `check_comparable` has accepted."""
    coercions = [
        _coercion(storage_type(left.field(mine).type), storage_type(right.field(theirs).type))
        for mine, theirs in zip(left_keys, right_keys, strict=True)
    ]

    def read(keys: Sequence[str], batch: pa.RecordBatch) -> SortKeys:
        columns = [
            column
            for key, coerce in zip(keys, coercions, strict=True)
            for column in coerce(storage(batch.column(key)))
        ]
        return SortKeys(columns, [False] * len(columns), batch.num_rows)

    return functools.partial(read, left_keys), functools.partial(read, right_keys)


def _coercion(left: pa.DataType, right: pa.DataType) -> _Coercion:
    if left == right or pa.types.is_null(right):
        return _cast_to(left)
    if pa.types.is_null(left):
        return _cast_to(right)
    if pa.types.is_temporal(left):
        return functools.partial(_split_ticks, max(tick_nanoseconds(left), tick_nanoseconds(right)))
    both = (left, right)
    if all(map(pa.types.is_floating, both)):
        return _cast_to(pa.float64())
    if any(map(pa.types.is_floating, both)):
        return _spell_numbers if any(map(pa.types.is_decimal, both)) else _round_to_floats
    if all(map(pa.types.is_unsigned_integer, both)):
        return _cast_to(pa.uint64())
    if all(map(pa.types.is_integer, both)) and pa.uint64() not in both:
        return _cast_to(pa.int64())
    if pa.types.is_integer(left) or pa.types.is_decimal(left):
        return _decimal_coercion(both)
    return _cast_to(pa.large_binary())


def _decimal_coercion(kinds: Sequence[pa.DataType]) -> _Coercion:
    shapes = [
        (kind.precision - kind.scale, kind.scale)
        if pa.types.is_decimal(kind)
        else (_INTEGER_DIGITS, 0)
        for kind in kinds
    ]
    whole_digits, scale = (max(0, *numbers) for numbers in zip(*shapes, strict=True))
    if whole_digits + scale > 76:
        return _spell_numbers
    fits_128_bits = whole_digits + scale <= 38
    return _cast_to(pa.decimal128(38, scale) if fits_128_bits else pa.decimal256(76, scale))


def _cast_to(kind: pa.DataType) -> _Coercion:
    return lambda column: [orderable(column if column.type == kind else column.cast(kind))]


def _split_ticks(coarse_nanoseconds: int, column: pa.Array) -> list[pa.Array]:
    """Whole steps of the coarser unit, and the rest. The finer unit alone could overflow."""
    ticks = as_numbers(orderable(column)).astype(np.int64)
    parts = np.divmod(ticks, coarse_nanoseconds // tick_nanoseconds(column.type))
    return [as_arrow(part, null_flags(column)) for part in parts]


def _round_to_floats(column: pa.Array) -> list[pa.Array]:
    """The nearest float, and by how much an integer differs from it."""
    nulls = null_flags(column)
    nearest = canonical_floats(column)
    errors = np.zeros(len(column), np.int64)
    if pa.types.is_integer(column.type):
        # Both are taken modulo 2**64, where their small difference still comes out right.
        errors = (as_numbers(column).astype(np.uint64) - low_64_bits(nearest)).view(np.int64)
    return [orderable(as_arrow(nearest, nulls)), as_arrow(errors, nulls)]


def _spell_numbers(column: pa.Array) -> list[pa.Array]:
    """Numbers that no Arrow type holds together, as bytes. Slow: each distinct one is spelled."""
    if pa.types.is_floating(column.type):
        column = as_arrow(canonical_floats(column), null_flags(column))
    else:
        column = column.cast(pa.decimal256(76, column.type.scale))
    encoded = column.dictionary_encode()
    spellings = [_spell(decimal.Decimal(value)) for value in encoded.dictionary.to_pylist()]
    return [pa.array(spellings, pa.large_binary()).take(encoded.indices)]


def _spell(number: decimal.Decimal) -> bytes:
    if number.is_nan():
        return b"5"
    if number.is_infinite():
        return b"0" if number < 0 else b"4"
    if not number:
        return b"2"
    digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
    magnitude = (number.adjusted() + _EXPONENT_BIAS).to_bytes(5) + digits + b"\0"
    return b"1" + magnitude.translate(_REVERSED_BYTES) if number < 0 else b"3" + magnitude
