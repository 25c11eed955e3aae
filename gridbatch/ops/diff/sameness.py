"""Which values count as equal in a diff."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers, as_flags, as_numbers, null_flags
from gridbatch.columns.constants import constant_array
from gridbatch.columns.encodings import decoded
from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.comparison import are_same, comparable, compare
from gridbatch.columns.keys.kinds import tick_nanoseconds
from gridbatch.columns.keys.sort_keys import orderable

Tolerance = Decimal | timedelta
FLOAT_DIGITS = 15
"""A number with no more digits is what its nearest float prints as."""
_MAX_SLACK_SHARE = 1e-3


def differing_rows(
    left: pa.Array,
    right: pa.Array,
    types: tuple[pa.DataType, pa.DataType],
    tolerance: Tolerance | None = None,
) -> Numbers:
    """The columns may be in cheaper forms of `types`."""
    if left.equals(right):
        return np.zeros(0, np.intp)
    if left.type == right.type and pa.types.is_dictionary(left.type):
        return np.flatnonzero(_codes(left, right.dictionary) != _codes(right))
    if left.type == right.type and _is_fixed_width(left.type):
        rows = np.flatnonzero(_may_differ(left, right))
        left, right = gather(left, rows), gather(right, rows)
    else:
        rows = np.arange(len(left))
    left, right = map(decoded, (left, right), types)
    unequal = np.flatnonzero(~are_equal(left, right))
    if tolerance and len(unequal) and pa.null() not in types:
        unequal = unequal[~_are_near(gather(left, unequal), gather(right, unequal), tolerance)]
    return rows[unequal]


def are_equal(left: pa.Array, right: pa.Array) -> Flags:
    """As `are_same`, but a float also equals the number that it prints as."""
    if pa.types.is_floating(right.type) and (
        pa.types.is_decimal(left.type) or left.type == pa.float64()
    ):
        left, right = right, left
    if pa.types.is_floating(left.type) and pa.types.is_decimal(right.type):
        return _prints_as(left, right)
    same = are_same(left, right)
    if (left.type, right.type) == (pa.float32(), pa.float64()):
        return same | are_same(_as_printed(left), right)
    return same


def _is_fixed_width(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal64(kind) or (pa.types.is_primitive(kind) and kind.bit_width > 1))


def _may_differ(left: pa.Array, right: pa.Array) -> Flags:
    bits = f"i{left.type.byte_width}"
    flags: Flags = as_numbers(left, bits) != as_numbers(right, bits)
    if left.null_count or right.null_count:
        flags |= null_flags(left) != null_flags(right)
    return flags


def _codes(column: pa.Array, dictionary: pa.Array | None = None) -> Numbers:
    """Places in its own dictionary or another: -1 for a null, and -2 for a value not there."""
    codes = as_numbers(column.indices)
    if dictionary is not None and len(column.dictionary):
        places = pc.index_in(column.dictionary, dictionary)
        codes = np.where(null_flags(places), -2, as_numbers(places)).take(codes, mode="clip")
    return np.where(null_flags(column), -1, codes) if column.null_count else codes


def _as_printed(numbers: pa.Array) -> pa.Array:
    if numbers.type == pa.float32():
        return numbers.cast(pa.string()).cast(pa.float64())
    return decimals.to_float(numbers)


def _prints_as(floats: pa.Array, exact: pa.Array) -> Flags:
    floats, scale = _as_printed(floats), max(0, exact.type.scale)
    same = are_same(floats, decimals.to_float(exact))
    is_long = np.abs(as_numbers(floats)) >= 10.0 ** (FLOAT_DIGITS - scale)
    rows = np.flatnonzero(same & is_long & ~null_flags(floats))
    printed = gather(floats, rows).cast(pa.string()).cast(pa.decimal256(decimals.MAX_DIGITS, scale))
    same[rows] = are_same(printed, gather(exact, rows).cast(printed.type))
    return same


def _are_near(left: pa.Array, right: pa.Array, tolerance: Tolerance) -> Flags:
    if isinstance(tolerance, timedelta):
        left, right = comparable(left, right.type), comparable(right, left.type)
        left, right = _nanoseconds(left), _nanoseconds(right)
        tolerance = Decimal(tolerance // timedelta(microseconds=1) * 1000)
    if pa.types.is_floating(left.type) or pa.types.is_floating(right.type):
        return _are_near_floats(_as_printed(left), _as_printed(right), float(tolerance))
    gaps = pc.abs(decimals.calculate("-", left, right))
    limit_type = pa.decimal256(decimals.MAX_DIGITS, gaps.type.scale)
    return as_flags(compare("<=", gaps, constant_array([tolerance], limit_type)[0]))


def _are_near_floats(left: pa.Array, right: pa.Array, tolerance: float) -> Flags:
    """1.01 is within 0.01 of 1, although the floats nearest to them are a little further apart."""
    a, b = as_numbers(left), as_numbers(right)
    with np.errstate(all="ignore"):
        rounding = np.spacing(np.maximum(np.abs(a), np.abs(b))) + np.spacing(tolerance)
        limits = tolerance + np.minimum(rounding, tolerance * _MAX_SLACK_SHARE)
        is_near: Flags = np.abs(a - b) <= limits
    return is_near & ~null_flags(left) & ~null_flags(right)


def _nanoseconds(times: pa.Array) -> pa.Array:
    factors = constant_array([tick_nanoseconds(times.type)])
    return decimals.calculate("*", orderable(times), pa.repeat(factors[0], len(times)))
