"""Running totals that cannot overflow, so that only a final result can fail to fit.

An exact total is a struct of `low`, its lowest words in the sum's type, and `high`, one more
word of the same two's complement number. A float total is a struct of `ordinary`, the sum of
most values, and `huge`, the scaled-down sum of those that are near the largest float. In both,
the first member is null until a value has been added.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers, null_flags, zero_filled
from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.groups import Groups, present
from gridbatch.columns.types.families import KeyKind, key_kind

_HUGE = 2.0**900
_HUGE_SCALE = 2.0**128
_HALF_WORD = 2**32 - 1


def can_sum(data_type: pa.DataType) -> bool:
    kinds = (KeyKind.NUMBER, KeyKind.BOOLEAN, KeyKind.DURATION, KeyKind.NULL)
    return key_kind(data_type) in kinds and not isinstance(data_type, pa.BaseExtensionType)


def add_values(values: pa.Array, groups: Groups, logical: pa.DataType) -> pa.Array:
    """`values` may be in the cheaper form of `logical`."""
    empty = _empty_groups(values, groups)
    if pa.types.is_floating(logical):
        return _add_floats(zero_filled(values).astype(np.float64, copy=False), groups, empty)
    low_type = _low_type(logical)
    if pa.types.is_integer(logical) and logical.bit_width <= 32:
        narrow = zero_filled(values)
        totals = (
            narrow.sum(dtype=np.int64, keepdims=True)
            if groups.count == 1
            else groups.total(narrow.astype(np.int64))
        )
        return _exact_totals(totals[:, None], totals >> 63, low_type, empty)
    if not (pa.types.is_decimal64(values.type) and values.type.scale == low_type.scale):
        values = values if values.type == low_type else values.cast(low_type)
    words = decimals.words_of(values)
    if values.type == pa.uint64():
        words = np.hstack([words, np.zeros_like(words)])
    return _add_words(words, low_type, groups, empty)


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
        if not zero_filled(extra).any():
            return main
        result = _float_quotient(totals, 1)
        fits = (np.isfinite(result) == np.isfinite(zero_filled(main))).all()
        main = as_arrow(result, null_flags(main))
    elif main.type == pa.uint64():
        fits = not zero_filled(extra).any()
    else:
        words = _words(totals)
        fits = (
            decimals.fits_in_words(words, main.type.byte_width // 8) if words.shape[1] > 1 else True
        )
        if pa.types.is_decimal(main.type):
            main = main.view(_sum_type(main.type))
            fits = fits and (words.shape[1] == 1 or _is_within_precision(main))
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
        if words.shape[1] == 1:
            return as_arrow(words[:, 0] / divisors, nulls)
        total = _from_words(words, pa.decimal128(38, 0), nulls)
        return as_arrow(as_numbers(decimals.to_float(total)) / divisors, nulls)
    if pa.types.is_duration(main.type):
        total = _from_words(_resized(words, 2), pa.decimal128(38, 0), nulls)
        ticks = decimals.calculate("/", total, as_arrow(divisors), total.type)
        return ticks.cast(pa.int64()).view(main.type)
    result_type = mean_type(main.type)
    if words.shape[1] == 1 and divisors.max(initial=0) < 2**32:
        return _short_quotient(words[:, 0], divisors, nulls, main.type.scale, result_type)
    total = _from_words(
        _resized(words, 4), pa.decimal256(decimals.MAX_DIGITS, main.type.scale), nulls
    )
    if not (decimals.fits_in_words(words, min(4, words.shape[1])) and _is_within_precision(total)):
        raise OverflowError(f"a total does not fit in {total.type}")
    return decimals.calculate("/", total, as_arrow(divisors), result_type)


def mean_type(decimal: pa.DataType) -> pa.DataType:
    whole = decimals.whole_digits(decimal)
    scale = max(decimal.scale, min(decimals.QUOTIENT_SCALE, decimals.MAX_DIGITS - whole))
    return decimals.decimal_type(whole + scale, scale)


def _short_quotient(
    totals: Numbers, divisors: Numbers, nulls: Flags, scale: int, result_type: pa.DataType
) -> pa.Array:
    """Long division, nine digits at a time, to the at most 18 places that a mean gains."""
    places = result_type.scale - scale
    rests = np.fmod(totals, divisors)
    whole, rests, fractions = (totals - rests) // divisors, np.abs(rests), np.zeros_like(rests)
    for left in range(places, 0, -9):
        digits, rests = np.divmod(rests * 10 ** min(left, 9), divisors)
        fractions = fractions * 10 ** min(left, 9) + digits
    fractions = (fractions + (2 * rests >= divisors)) * np.sign(totals)
    quotients = pc.add(
        _from_words(_resized(whole[:, None], 2), pa.decimal128(19, 0), nulls),
        _from_words(_resized(fractions[:, None], 2), pa.decimal128(19, places), nulls),
    )
    words = _resized(decimals.words_of(quotients), result_type.byte_width // 8)
    return _from_words(words, result_type, nulls)


def _low_type(logical: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(logical):
        return decimals.as_decimal_type(logical)
    return logical if pa.types.is_duration(logical) or logical == pa.uint64() else pa.int64()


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
    """Only one for each total, if that is enough for them all."""
    low, high = map(decimals.words_of, totals.flatten())
    if decimals.fits_in_words(low, 1) and (high[:, 0] == low[:, 0] >> 63).all():
        return low[:, :1]
    return np.hstack([low, high])


def _resized(words: Numbers, width: int) -> Numbers:
    """Cut each number to `width` words, or extend its sign to fill them."""
    resized = np.empty((len(words), width), np.int64)
    for column in range(width):
        resized[:, column] = words[:, column] if column < words.shape[1] else words[:, -1] >> 63
    return resized


def _from_words(words: Numbers, data_type: pa.DataType, nulls: Flags) -> pa.Array:
    validity = as_arrow(~nulls).buffers()[1] if nulls.any() else None
    data = pa.py_buffer(np.ascontiguousarray(words).reshape(-1))
    return pa.Array.from_buffers(data_type, len(words), [validity, data])


def _add_words(words: Numbers, low_type: pa.DataType, groups: Groups, empty: Flags) -> pa.Array:
    width = low_type.byte_width // 8
    lowest = np.ascontiguousarray(words[:, 0])
    is_short = all((words[:, at] == lowest >> 63).all() for at in range(1, words.shape[1]))
    if is_short and _cannot_overflow(lowest, groups):
        totals = groups.total(lowest)[:, None]
        low, high = totals if width == 1 else _resized(totals, width), totals[:, 0] >> 63
    else:
        # Long addition in half words, whose column sums have room for 2**31 rows.
        halves = _resized(words, width + 1).view(np.uint32)
        total_halves = np.empty((groups.count, 2 * width + 2), np.uint32)
        carry = np.zeros(groups.count, np.int64)
        for column in range(2 * width + 2):
            carry = (carry >> 32) + groups.total(halves[:, column].astype(np.int64))
            total_halves[:, column] = carry & _HALF_WORD
        low, high = total_halves.view(np.int64)[:, :-1], total_halves.view(np.int64)[:, -1]
    return _exact_totals(low, high, low_type, empty)


def _exact_totals(low: Numbers, high: Numbers, low_type: pa.DataType, empty: Flags) -> pa.Array:
    members = [_from_words(low, low_type, empty), as_arrow(high)]
    return pa.StructArray.from_arrays(members, ["low", "high"])


def _cannot_overflow(numbers: Numbers, groups: Groups) -> bool:
    if groups.is_one_each:
        return True
    # One pass bounds numbers that are not negative.
    if (largest := int(np.bitwise_or.reduce(numbers))) < 0:
        largest = max(int(numbers.max()), -int(numbers.min()))
    return largest * len(numbers) < 2**63 or largest * int(groups.size().max()) < 2**63


def _add_floats(numbers: Numbers, groups: Groups, empty: Flags) -> pa.Array:
    with np.errstate(invalid="ignore", over="ignore"):
        totals = groups.total(numbers)
        if not len(totals) or -_HUGE < totals.min() <= totals.max() < _HUGE:
            return _float_totals(totals, np.zeros(groups.count), empty)
        is_huge = np.isfinite(numbers) & (np.abs(numbers) >= _HUGE)
        huge = groups.total(np.where(is_huge, numbers, 0.0) / _HUGE_SCALE)
        return _float_totals(groups.total(np.where(is_huge, 0.0, numbers)), huge, empty)


def _float_totals(ordinary: Numbers, huge: Numbers, empty: Flags) -> pa.Array:
    members = [as_arrow(ordinary, empty), as_arrow(huge)]
    return pa.StructArray.from_arrays(members, ["ordinary", "huge"])


def _float_quotient(totals: pa.StructArray, divisors: Numbers | int) -> Numbers:
    ordinary, huge = map(zero_filled, totals.flatten())
    with np.errstate(over="ignore", invalid="ignore"):
        quotient = ordinary / divisors + huge / divisors * _HUGE_SCALE
    return np.where(np.isfinite(ordinary), quotient, ordinary)
