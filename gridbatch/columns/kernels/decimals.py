"""Exact decimal arithmetic. Arrow's kernels refuse types whose result could pass 38 digits."""

import contextlib
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from operator import add, floordiv, mod, mul, sub, truediv

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar

MAX_DIGITS = 76
QUOTIENT_SCALE = 18
_FLOAT_DIGITS = 15
_NARROW_DIGITS = 38
_NARROW_MAX_SCALE = 20
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_PYTHON_OPERATORS = {"+": add, "-": sub, "*": mul, "/": truediv, "//": floordiv, "%": mod}
_Kernel = Callable[[pa.Array, pa.Array], pa.Array]
_Digits = Callable[[pa.DataType, pa.DataType], int]


def decimal_type(precision: int, scale: int) -> pa.DataType:
    if max(precision, scale) > MAX_DIGITS:
        raise OverflowError(f"it needs more than {MAX_DIGITS} digits")
    return (pa.decimal128 if precision <= _NARROW_DIGITS else pa.decimal256)(precision, scale)


def whole_digits(data_type: pa.DataType) -> int:
    return int(data_type.precision - data_type.scale)


def as_decimal_type(given: pa.DataType) -> pa.DataType:
    """Return a 128- or 256-bit decimal type, with a scale within its precision, for any value."""
    if pa.types.is_integer(given):
        return pa.decimal128(20 if given == pa.uint64() else _INTEGER_DIGITS[given.bit_width], 0)
    scale = max(given.scale, 0)
    return decimal_type(max(whole_digits(given), 0) + scale, scale)


def as_decimal(numbers: pa.Array) -> pa.Array:
    return numbers.cast(as_decimal_type(numbers.type))


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return a decimal type for the values of two integer or decimal types."""
    left, right = as_decimal_type(left), as_decimal_type(right)
    return decimal_type(min(_sum_digits(left, right) - 1, MAX_DIGITS), max(left.scale, right.scale))


def words_of(values: pa.Array) -> Numbers:
    """Return each value's 64-bit words as a row, lowest first, and zeros for a null."""
    width = values.type.byte_width // 8
    words = as_numbers(values, f"V{values.type.byte_width}").view(np.int64).reshape(-1, width)
    if values.null_count:
        return words * np.repeat(~null_flags(values), width).reshape(-1, width)
    return words


def fits_in_words(words: Numbers, width: int) -> bool:
    """Whether the words after the first `width` only repeat the sign."""
    sign = words[:, width - 1] >> 63
    return all((words[:, column] == sign).all() for column in range(width, words.shape[1]))


def largest_magnitude(words: Numbers) -> int | None:
    """Return the largest absolute value, or None if some value needs more than one word."""
    if not fits_in_words(words, 1):
        return None
    return max(int(words[:, 0].max(initial=0)), -int(words[:, 0].min(initial=0)))


def to_float(numbers: pa.Array) -> pa.Array:
    """Return the nearest float64 to each number. Arrow's cast of a decimal is often one off."""
    if not pa.types.is_decimal(numbers.type):
        return numbers.cast(pa.float64(), safe=False)
    if numbers.type.byte_width < 8 or numbers.type.scale < 0:
        numbers = as_decimal(numbers)
    words = words_of(numbers)
    largest = 0 if numbers.type.precision <= _FLOAT_DIGITS else largest_magnitude(words)
    if largest is None or largest > 2**53 or numbers.type.scale > 22:
        return as_decimal(numbers).cast(pa.string()).cast(pa.float64())
    # Both sides are exact as floats, so the division rounds once.
    nulls = null_flags(numbers) if numbers.null_count else None
    return as_arrow(words[:, 0] / float(10**numbers.type.scale), nulls)


def calculate(
    operator: str, left: pa.Array, right: pa.Array, result_type: pa.DataType | None = None
) -> pa.Array:
    """Apply `+ - * / // %` to integers or decimals. Only `/` rounds, half away from zero."""
    left, right = as_decimal(left), as_decimal(right)
    if result_type is None:
        result_type = _result_type(operator, left.type, right.type)
    with contextlib.suppress(pa.ArrowInvalid, OverflowError):
        if operator in _PLAIN_KERNELS:
            return _run(*_PLAIN_KERNELS[operator], left, right, result_type)
        if (result := _divide(operator, left, right, result_type)) is not None:
            return result
    return _calculate_slowly(operator, left, right, result_type)


def _result_type(operator: str, left: pa.DataType, right: pa.DataType) -> pa.DataType:
    scale = max(left.scale, right.scale)
    if operator == "*":
        whole, scale = whole_digits(left) + whole_digits(right), left.scale + right.scale
    elif operator == "/":
        whole, scale = whole_digits(left) + right.scale, max(left.scale, QUOTIENT_SCALE)
    elif operator == "//":
        whole, scale = whole_digits(left) + right.scale + 1, 0
    elif operator == "%":
        whole = whole_digits(right)
    else:
        whole = max(whole_digits(left), whole_digits(right)) + 1
    # Most other tools stop at 38 digits, so pass that only where the scale leaves little room.
    is_narrow = max(left.precision, right.precision) <= _NARROW_DIGITS
    limit = _NARROW_DIGITS if is_narrow and scale <= _NARROW_MAX_SCALE else MAX_DIGITS
    return decimal_type(min(whole + scale, limit), scale)


def _run(
    kernel: _Kernel, digits: _Digits, left: pa.Array, right: pa.Array, result_type: pa.DataType
) -> pa.Array:
    """Run a kernel in the narrowest width that the values allow; `digits` is what it needs."""
    if digits(left.type, right.type) > _NARROW_DIGITS:
        left, right = _tightened(left), _tightened(right)
    width = decimal_type(digits(left.type, right.type), 0)
    return _retyped(kernel(_as_wide_as(left, width), _as_wide_as(right, width)), result_type)


def _divide(
    operator: str, left: pa.Array, right: pa.Array, result_type: pa.DataType
) -> pa.Array | None:
    """Apply `/ // %`, or return None if multiplying back shows the quotient to be wrong.

    Arrow's long division is off by one for some values whose words are nearly all ones.
    """
    is_rounded = operator == "/"
    scale = result_type.scale if is_rounded else 0
    mode = "half_towards_infinity" if is_rounded else "down"
    kernel = partial(_quotient, scale=scale, round_mode=mode)
    quotient_type = decimal_type(MAX_DIGITS, 0) if operator == "%" else result_type
    quotient = _run(kernel, partial(_quotient_digits, scale=scale), left, right, quotient_type)
    rest = _in_full("-", left, _in_full("*", quotient, right))
    if is_rounded:
        half = pa.repeat(
            scalar(Decimal(f"5E-{scale + 1}"), decimal_type(scale + 1, scale + 1)), len(right)
        )
        limit = _in_full("*", right, half)
    else:
        limit = right
    excess = pc.sign(_in_full("-", pc.abs(rest), pc.abs(limit)))
    excess, sign, left_sign, right_sign = (
        as_numbers(signs) for signs in (excess, *map(pc.sign, (rest, left, right)))
    )
    if is_rounded:
        is_right = (excess < 0) | ((excess == 0) & (sign == -left_sign))
    else:
        is_right = (excess < 0) & (sign != -right_sign)
    if not (is_right | null_flags(rest)).all():
        return None
    return _retyped(rest, result_type) if operator == "%" else quotient


def _in_full(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    kernel, digits = _PLAIN_KERNELS[operator]
    left, right = _tightened(left), _tightened(right)
    scales = (left.type.scale, right.type.scale)
    scale = sum(scales) if operator == "*" else max(scales)
    return _run(kernel, digits, left, right, decimal_type(digits(left.type, right.type), scale))


def _calculate_slowly(
    operator: str, left: pa.Array, right: pa.Array, result_type: pa.DataType
) -> pa.Array:
    """Settle a batch that Arrow failed on: its working may pass 76 digits though results fit."""

    def result(x: Decimal | None, y: Decimal | None) -> Decimal | None:
        if x is None or y is None:
            return None
        if not y and operator not in _PLAIN_KERNELS:
            raise ZeroDivisionError("divide by zero")
        unscaled = _PYTHON_OPERATORS[operator](Fraction(x), Fraction(y)) * 10**result_type.scale
        magnitude = math.floor(abs(unscaled) + Fraction(1, 2))
        if magnitude >= 10**result_type.precision:
            raise OverflowError(f"overflow: a result does not fit in {result_type}")
        return Decimal(f"{-magnitude if unscaled < 0 else magnitude}E-{result_type.scale}")

    return pa.array(list(map(result, left.to_pylist(), right.to_pylist())), result_type)


def _retyped(values: pa.Array, target: pa.DataType) -> pa.Array:
    is_same_layout = (values.type.id, values.type.scale) == (target.id, target.scale)
    if is_same_layout and values.type.precision <= target.precision:
        return values.view(target)
    return values.cast(target)


def _tightened(values: pa.Array) -> pa.Array:
    """Declare only as many digits as these values have."""
    scale = values.type.scale
    largest = largest_magnitude(words_of(values))
    if largest is None:
        precision = pc.max(pc.abs(values)).as_py().adjusted() + 1 + scale
    else:
        precision = len(str(largest))
    return values.view(_maker(values.type)(max(precision, scale), scale))


def _maker(like: pa.DataType) -> Callable[[int, int], pa.DataType]:
    return pa.decimal128 if like.bit_width == 128 else pa.decimal256


def _as_wide_as(values: pa.Array, like: pa.DataType) -> pa.Array:
    return values.cast(_maker(like)(values.type.precision, values.type.scale))


def _sum_digits(left: pa.DataType, right: pa.DataType) -> int:
    return int(max(whole_digits(left), whole_digits(right)) + max(left.scale, right.scale) + 1)


def _product_digits(left: pa.DataType, right: pa.DataType) -> int:
    return int(left.precision + right.precision + 1)


def _padded(dividend: pa.DataType, divisor: pa.DataType, scale: int) -> tuple[int, int]:
    """Return the dividend's precision and scale for a quotient that runs past `scale` places.

    Arrow cuts a quotient off after the dividend's scale, plus the divisor's whole digits, plus
    one, and at no fewer than four places. The extra whole digit takes a carry from rounding.
    """
    padded_scale = max(dividend.scale, scale - whole_digits(divisor), 3)
    return whole_digits(dividend) + 1 + padded_scale, padded_scale


def _quotient_digits(left: pa.DataType, right: pa.DataType, scale: int) -> int:
    return int(_padded(left, right, scale)[0] + right.precision + 1)


def _quotient(left: pa.Array, right: pa.Array, scale: int, round_mode: str) -> pa.Array:
    padded = left.cast(_maker(left.type)(*_padded(left.type, right.type, scale)))
    return pc.round(pc.divide(padded, right), scale, round_mode=round_mode)


_PLAIN_KERNELS: dict[str, tuple[_Kernel, _Digits]] = {
    "+": (pc.add, _sum_digits),
    "-": (pc.subtract, _sum_digits),
    "*": (pc.multiply, _product_digits),
}
