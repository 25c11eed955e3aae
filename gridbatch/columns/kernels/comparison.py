"""Exact comparison of columns whose types differ. Arrow's own would round one side first."""

import functools
import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_flags, as_numbers, null_flags
from gridbatch.columns.constants import Value, as_columns, scalar
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.kernels import decimals, short_decimals, zones
from gridbatch.columns.keys.kinds import storage, tick_nanoseconds
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.columns.nesting import split_lists
from gridbatch.columns.types.families import KeyKind, is_list, key_kind

COMPARISONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_FEW_CONSTANTS = 16
_HASHES_PER_SEARCH = 4
_MAX_COMPARED_IN_TURN = 8
_TABLE_BYTES_PER_RECORD = 256
_TIMESTAMPS = (KeyKind.NAIVE_TIMESTAMP, KeyKind.ZONED_TIMESTAMP)


def compare(operator: str, left: Value, right: Value) -> pa.Array:
    """Null where either side is. At least one is a column."""
    has_decimal = pa.types.is_decimal(left.type) or pa.types.is_decimal(right.type)
    if has_decimal and (result := short_decimals.compare(operator, left, right)) is not None:
        return result
    if left.type == right.type and _is_compared_as_it_is(left.type):
        if len(numbers := [n for n in map(_plain_numbers, (left, right)) if n is not None]) == 2:
            return as_arrow(short_decimals.OPERATORS[operator](*numbers))
        return COMPARISONS[operator](left, right)
    left, right = as_columns(left, right)
    if pa.null() in (left.type, right.type):
        return pa.nulls(len(left), pa.bool_())
    left, right = comparable(left, right.type), comparable(right, left.type)
    if left.type != right.type:
        if key_kind(left.type) == KeyKind.NUMBER:
            left, right = _align_numbers(left, right)
        elif pa.types.is_temporal(left.type):
            left, right = _align_times(left, right)
    return COMPARISONS[operator](left, right)


def are_same(left: pa.Array, right: pa.Array) -> Flags:
    """Equality in which null equals null and NaN equals NaN, for nested values too."""
    left_nulls, right_nulls = null_flags(left), null_flags(right)
    if pa.null() in (left.type, right.type):
        return left_nulls & right_nulls
    same = _are_same_if_present(storage(left), storage(right))
    return np.where(left_nulls | right_nulls, left_nulls & right_nulls, same)


def _are_same_if_present(left: pa.Array, right: pa.Array) -> Flags:
    types = (left.type, right.type)
    if all(map(pa.types.is_struct, types)) and set(types[0].names) == set(types[1].names):
        others = dict(zip(right.type.names, right.flatten(), strict=True))
        pairs = zip(left.flatten(), map(others.get, left.type.names), strict=True)
        return functools.reduce(np.logical_and, itertools.starmap(are_same, pairs))
    if all(map(is_list, types)) or all(map(pa.types.is_map, types)):
        (lengths, items), (other_lengths, other_items) = split_lists(left), split_lists(right)
        same: Flags = lengths == other_lengths
        items_same = are_same(
            items.filter(as_arrow(np.repeat(same, lengths))),
            other_items.filter(as_arrow(np.repeat(same, other_lengths))),
        )
        same[np.repeat(np.flatnonzero(same), lengths[same])[~items_same]] = False
        return same
    same = as_flags(compare("==", left, right))
    if all(map(pa.types.is_floating, types)):
        return same | (np.isnan(as_numbers(left)) & np.isnan(as_numbers(right)))
    return same


def _plain_numbers(value: Value) -> Numbers | None:
    """Numbers or times without nulls, which NumPy compares twice as fast as Arrow."""
    if not pa.types.is_primitive(value.type) or value.type == pa.bool_():
        return None
    array = value if isinstance(value, pa.Array) else pa.repeat(value, 1)
    return None if array.null_count else as_numbers(array)


def _is_compared_as_it_is(data_type: pa.DataType) -> bool:
    is_plain = not isinstance(data_type, pa.BaseExtensionType) and data_type != pa.float16()
    return is_plain and key_kind(data_type) not in (None, KeyKind.NULL)


def comparable(values: pa.Array, other: pa.DataType) -> pa.Array:
    """Return `values` ready to be compared with the type `other`, or raise TypeError."""
    values = storage(values)
    mine, theirs = key_kind(values.type), key_kind(other)
    if mine is None or theirs is None:
        raise TypeError(f"values of type {other if mine else values.type} cannot be compared")
    if (mine, theirs) == (KeyKind.ZONED_TIMESTAMP, KeyKind.DATE):
        return zones.wall_clock(values)
    if mine != theirs and {mine, theirs}.difference(_TIMESTAMPS) != {KeyKind.DATE}:
        raise TypeError(
            f"{mine.value} cannot be compared with {theirs.value}; .cast() converts a field"
        )
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def representable(constants: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return as `data_type` those constants that some value of that type equals."""
    constants = comparable(constants, data_type)
    if pa.types.is_fixed_size_binary(data_type):
        width = scalar(data_type.byte_width)
        constants = constants.filter(pc.equal(pc.binary_length(constants), width))
    if pa.types.is_floating(data_type):
        nearest = decimals.to_float(constants)
    elif pa.types.is_decimal(data_type) and pa.types.is_integer(constants.type):
        nearest = decimals.as_decimal(constants)
    elif pa.types.is_decimal(constants.type) and constants.type.scale > (
        scale := decimals.as_decimal_type(data_type).scale
    ):
        ones = as_arrow(np.ones(len(constants), np.int8))
        rounded_type = decimals.decimal_type(decimals.MAX_DIGITS, scale)
        nearest = decimals.calculate("/", constants, ones, rounded_type)
    else:
        nearest = constants
    nearest = nearest.cast(data_type, safe=False)
    is_same = compare("==", nearest, constants)
    if pa.types.is_decimal(data_type):
        # An unchecked cast lets through more digits than the type declares.
        limit = Decimal(10) ** decimals.whole_digits(data_type)
        fits = [number.copy_abs() < limit for number in nearest.to_pylist()]
        is_same = pc.and_(is_same, as_arrow(np.array(fits, np.bool_)))
    return nearest.filter(is_same)


def is_among(values: pa.Array, wanted: pa.Array) -> pa.Array:
    """Look values up among constants of their own type, which are sorted and hold no NaN.

    The result for a null is arbitrary.
    """
    if pa.types.is_decimal(values.type):
        short = cheaper_type(wanted.type)
        values, wanted = values.cast(short, safe=False), wanted.cast(short, safe=False)
    values, wanted = orderable(values), orderable(wanted)
    if pa.types.is_signed_integer(values.type) and len(wanted):
        numbers, constants = as_numbers(values), as_numbers(wanted)
        if len(wanted) <= _MAX_COMPARED_IN_TURN:
            return as_arrow(functools.reduce(np.logical_or, (numbers == n for n in constants)))
        if int(constants[-1]) - int(constants[0]) < _TABLE_BYTES_PER_RECORD * len(values):
            return as_arrow(_look_up(numbers, constants))
    is_searchable = not pa.types.is_decimal(values.type)
    if len(wanted) <= max(len(values) * _HASHES_PER_SEARCH, _FEW_CONSTANTS) or not is_searchable:
        return pc.is_in(values, wanted)
    # is_in would build its hash table afresh for every batch.
    places = as_numbers(pc.search_sorted(wanted, values)).clip(0, len(wanted) - 1)
    return pc.equal(values, wanted.take(as_arrow(places)))


def _look_up(numbers: Numbers, constants: Numbers) -> Flags:
    lowest = np.int64(constants[0])
    table = np.zeros(constants[-1] - lowest + 2, np.bool_)
    table[constants - lowest] = True
    # Unsigned, a number below the lowest is past the end too, where the one spare flag is false.
    places = np.minimum((numbers - lowest).view(np.uint64), len(table) - 1)
    return table.take(places.view(np.int64))


def _align_numbers(left: pa.Array, right: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return two columns that Arrow compares as the true values compare."""
    types = (left.type, right.type)
    if any(map(pa.types.is_floating, types)):
        left_floats, right_floats = decimals.to_float(left), decimals.to_float(right)
        # Rounding keeps order, so only a tie can hide a difference: the error of that rounding.
        ties = as_arrow(as_flags(pc.equal(left_floats, right_floats)))
        if not ties.true_count:
            return left_floats, right_floats
        return (
            pc.replace_with_mask(left_floats, ties, _rounding_signs(left.filter(ties))),
            pc.replace_with_mask(right_floats, ties, _rounding_signs(right.filter(ties))),
        )
    if all(map(pa.types.is_integer, types)) and pa.uint64() not in types:
        return left, right
    common = decimals.common_type(*types)
    return left.cast(common), right.cast(common)


def _rounding_signs(numbers: pa.Array) -> pa.Array:
    """Return 1, 0 or -1 as each number is above, at or below the float nearest to it."""
    if pa.types.is_floating(numbers.type) or (
        pa.types.is_integer(numbers.type)
        and pc.max(pc.abs(decimals.to_float(numbers))).as_py() < 2**53
    ):
        return as_arrow(np.zeros(len(numbers)))
    encoded = decimals.as_decimal(numbers).dictionary_encode()
    signs = [(n > float(n)) - (n < float(n)) for n in encoded.dictionary.to_pylist()]
    return as_arrow(np.array(signs, np.float64)).take(encoded.indices)


def _align_times(left: pa.Array, right: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return both as counts of the finer unit. The year 9999 overflows int64 nanoseconds."""
    unit = min(tick_nanoseconds(left.type), tick_nanoseconds(right.type))
    return _align_numbers(_ticks(left, unit), _ticks(right, unit))


def _ticks(times: pa.Array, unit_nanoseconds: int) -> pa.Array:
    ticks = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
    factor = scalar(tick_nanoseconds(times.type) // unit_nanoseconds)
    try:
        return pc.multiply_checked(ticks, factor)
    except pa.ArrowInvalid:
        return decimals.calculate("*", ticks, pa.repeat(factor, len(ticks)))
