"""Running totals that cannot overflow, so that only a final result can fail to fit.

An exact total is a struct of `low`, its lowest words in the sum's type, and `high`, one more
word of the same two's complement number. A float total is a struct of `ordinary`, the sum of
most values, and `huge`, the scaled-down sum of those that are near the largest float. In both,
the first member is null until a value has been added.
"""

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.groups import Groups, present, zero_filled
from gridbatch.columns.keys.kinds import KeyKind, key_kind

_HUGE = 2.0**900
_HUGE_SCALE = 2.0**128
_HALF_WORD = 2**32 - 1


def can_sum(data_type: pa.DataType) -> bool:
    kinds = (KeyKind.NUMBER, KeyKind.BOOLEAN, KeyKind.DURATION, KeyKind.NULL)
    return key_kind(data_type) in kinds and not isinstance(data_type, pa.BaseExtensionType)


def add_values(values: pa.Array, groups: Groups) -> pa.Array:
    empty = _empty_groups(values, groups)
    if pa.types.is_floating(values.type):
        return _add_floats(zero_filled(values).astype(np.float64, copy=False), groups, empty)
    values = _widened(values)
    words = decimals.words_of(values)
    if values.type == pa.uint64():
        words = np.hstack([words, np.zeros_like(words)])
    return _add_words(words, values.type, groups, empty)


def add_totals(totals: pa.StructArray, groups: Groups) -> pa.Array:
    main, extra = totals.flatten()
    empty = _empty_groups(main, groups)
    if pa.types.is_floating(main.type):
        with np.errstate(invalid="ignore"):
            ordinary = groups.total(zero_filled(main))
        return _float_totals(ordinary, groups.total(zero_filled(extra)), empty)
    return _add_words(_words(totals), main.type, groups, empty)


def final_sum(totals: pa.StructArray) -> pa.Array:
    """Raises OverflowError if a total does not fit in the sum's type."""
    main, extra = totals.flatten()
    if pa.types.is_floating(main.type):
        result = _float_quotient(totals, 1)
        fits = (np.isfinite(result) == np.isfinite(zero_filled(main))).all()
        main = as_arrow(result, null_flags(main))
    elif main.type == pa.uint64():
        fits = not zero_filled(extra).any()
    else:
        fits = decimals.fits_in_words(_words(totals), main.type.byte_width // 8)
        if pa.types.is_decimal(main.type):
            main = main.view(_sum_type(main.type))
            fits = fits and _is_within_precision(main)
    if not fits:
        raise OverflowError(f"a total does not fit in {main.type}")
    return main


def final_mean(totals: pa.StructArray, counts: pa.Array) -> pa.Array:
    main = totals.field(0)
    nulls = null_flags(counts) | (as_numbers(counts) == 0)
    divisors = np.where(nulls, 1, as_numbers(counts))
    if pa.types.is_floating(main.type):
        return as_arrow(_float_quotient(totals, divisors), nulls)
    words = _words(totals)
    if pa.types.is_integer(main.type):
        total = _from_words(_resized(words, 2), pa.decimal128(38, 0), nulls)
        return as_arrow(as_numbers(decimals.to_float(total)) / divisors, nulls)
    if pa.types.is_duration(main.type):
        total = _from_words(words, pa.decimal128(38, 0), nulls)
        ticks = decimals.calculate("/", total, as_arrow(divisors), total.type)
        return ticks.cast(pa.int64()).view(main.type)
    whole = decimals.whole_digits(main.type)
    scale = max(main.type.scale, min(decimals.QUOTIENT_SCALE, decimals.MAX_DIGITS - whole))
    total = _from_words(
        _resized(words, 4), pa.decimal256(decimals.MAX_DIGITS, main.type.scale), nulls
    )
    if not (decimals.fits_in_words(words, min(4, words.shape[1])) and _is_within_precision(total)):
        raise OverflowError(f"a total does not fit in {total.type}")
    mean_type = decimals.decimal_type(whole + scale, scale)
    return decimals.calculate("/", total, as_arrow(divisors), mean_type)


def _widened(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):
        return decimals.as_decimal(values)
    if pa.types.is_duration(values.type) or values.type == pa.uint64():
        return values
    return values.cast(pa.int64())


def _sum_type(decimal: pa.DataType) -> pa.DataType:
    return decimals.decimal_type(38 if decimal.bit_width == 128 else 76, decimal.scale)


def _is_within_precision(values: pa.Array) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _empty_groups(values: pa.Array, groups: Groups) -> Flags:
    if len(values) and not values.null_count:
        return np.zeros(groups.count, np.bool_)
    return np.equal(groups.size(present(values)), 0)


def _words(totals: pa.StructArray) -> Numbers:
    return np.hstack([decimals.words_of(member) for member in totals.flatten()])


def _resized(words: Numbers, width: int) -> Numbers:
    """Cut each number to `width` words, or extend its sign to fill them."""
    resized = np.empty((len(words), width), np.int64)
    for column in range(width):
        resized[:, column] = words[:, column] if column < words.shape[1] else words[:, -1] >> 63
    return resized


def _from_words(words: Numbers, data_type: pa.DataType, nulls: Flags) -> pa.Array:
    validity = as_arrow(nulls, nulls).buffers()[0]
    data = pa.py_buffer(np.ascontiguousarray(words).reshape(-1))
    return pa.Array.from_buffers(data_type, len(words), [validity, data])


def _add_words(words: Numbers, low_type: pa.DataType, groups: Groups, empty: Flags) -> pa.Array:
    width = low_type.byte_width // 8 + 1
    largest = decimals.largest_magnitude(words)
    if largest is not None and largest * len(words) < 2**63:
        totals = _resized(groups.total(np.ascontiguousarray(words[:, 0]))[:, None], width)
    else:
        # Long addition in half words, whose column sums have room for 2**31 rows.
        halves = _resized(words, width).view(np.uint32)
        total_halves = np.empty((groups.count, 2 * width), np.uint32)
        carry = np.zeros(groups.count, np.int64)
        for column in range(2 * width):
            carry = (carry >> 32) + groups.total(halves[:, column].astype(np.int64))
            total_halves[:, column] = carry & _HALF_WORD
        totals = total_halves.view(np.int64)
    members = [_from_words(totals[:, :-1], low_type, empty), as_arrow(totals[:, -1])]
    return pa.StructArray.from_arrays(members, ["low", "high"])


def _add_floats(numbers: Numbers, groups: Groups, empty: Flags) -> pa.Array:
    huge = np.zeros(groups.count)
    with np.errstate(invalid="ignore"):
        if len(numbers) and not -_HUGE < numbers.min() <= numbers.max() < _HUGE:
            is_huge = np.isfinite(numbers) & (np.abs(numbers) >= _HUGE)
            huge = groups.total(np.where(is_huge, numbers, 0.0) / _HUGE_SCALE)
            numbers = np.where(is_huge, 0.0, numbers)
        return _float_totals(groups.total(numbers), huge, empty)


def _float_totals(ordinary: Numbers, huge: Numbers, empty: Flags) -> pa.Array:
    members = [as_arrow(ordinary, empty), as_arrow(huge)]
    return pa.StructArray.from_arrays(members, ["ordinary", "huge"])


def _float_quotient(totals: pa.StructArray, divisors: Numbers | int) -> Numbers:
    ordinary, huge = map(zero_filled, totals.flatten())
    with np.errstate(over="ignore", invalid="ignore"):
        quotient = ordinary / divisors + huge / divisors * _HUGE_SCALE
    return np.where(np.isfinite(ordinary), quotient, ordinary)
