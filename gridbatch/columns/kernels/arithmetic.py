"""Arithmetic on columns that never wraps, and whose result type follows from the input types.

Faults are raised as TypeError or ArithmeticError; the evaluator adds the expression to them.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import Value, as_columns, map_value, scalar
from gridbatch.columns.kernels import decimals, short_decimals
from gridbatch.columns.kernels.comparison import compare
from gridbatch.columns.types.families import KeyKind, is_number, key_kind

_KERNELS = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "/": pc.divide_checked,
    "**": pc.power_checked,
}


def calculate(operator: str, left: Value, right: Value) -> pa.Array:
    """Apply one of `+ - * / // % **`, where at least one side is a column."""
    types = (left.type, right.type)
    if not all(map(is_number, types)):
        return _calculate_other(operator, left, right)
    if any(map(pa.types.is_floating, types)):
        return _calculate_floats(operator, left, right)
    if any(map(pa.types.is_decimal, types)):
        if operator == "**":
            raise TypeError(
                "a decimal power is exact only with a constant whole exponent, 0 or more;"
                " otherwise use .cast('float64') first"
            )
        return decimals.calculate(operator, *as_columns(left, right))
    if operator == "/":
        return _calculate_floats(operator, left, right)
    if pa.uint64() in types and operator != "**":
        return decimals.calculate(operator, *as_columns(left, right))
    left, right = (x if x.type == pa.int64() else x.cast(pa.int64()) for x in (left, right))
    return _KERNELS.get(operator, functools.partial(_floor_divide, operator))(left, right)


def calculate_decimals(operator: str, left: Value, right: Value, gives: pa.DataType) -> pa.Array:
    """Any operand, and the result, may be a decimal64 that stands for a wider decimal."""
    result = short_decimals.calculate(operator, left, right, gives)
    if result is None:
        left, right = as_columns(left, right)
        return decimals.calculate(operator, left, right, gives)
    return result


def raise_to(base: pa.Array, exponent: int) -> pa.Array:
    """Raise a decimal to a power of 0 or more, or an integer to a negative one."""
    if exponent < 0:
        return _calculate_floats("**", base, scalar(exponent))
    return _decimal_power(base, exponent)


def add_days(dates: pa.Array, days: int) -> pa.Array:
    day_numbers = dates.cast(pa.date32()).view(pa.int32())
    return pc.add_checked(day_numbers, scalar(days, pa.int32())).view(pa.date32())


def change_sign(operator: str, values: pa.Array) -> pa.Array:
    """Apply `negate` or `abs`."""
    kind = key_kind(values.type)
    if kind == KeyKind.NULL:
        return values
    if kind not in (KeyKind.NUMBER, KeyKind.DURATION):
        raise TypeError(f"it needs a number or a duration, not {values.type}")
    if pa.types.is_decimal(values.type) or values.type == pa.uint64():
        values = decimals.as_decimal(values)
    elif kind == KeyKind.NUMBER:
        values = values.cast(pa.int64() if pa.types.is_integer(values.type) else pa.float64())
    return pc.call_function(f"{operator}_checked", [values])


def refuse_new_infinity(result: pa.Array, *operands: Value) -> pa.Array:
    """Return `result`, unless finite operands gave infinity or NaN in some row."""
    is_fine = pc.is_finite(result)
    if is_fine.false_count:
        for operand in operands:
            is_fine = pc.or_(is_fine, pc.invert(pc.is_finite(operand)))
        if is_fine.false_count:
            if pc.is_nan(result.filter(pc.invert(is_fine))).true_count:
                raise ArithmeticError("a result is not a real number")
            raise OverflowError(f"overflow: a result does not fit in {result.type}")
    return result


def _calculate_floats(operator: str, left: Value, right: Value) -> pa.Array:
    left, right = (map_value(decimals.to_float, side) for side in (left, right))
    if operator == "**":
        is_negative = pc.and_(pc.less(right, scalar(0.0)), pc.is_finite(right))
        if pc.and_(pc.equal(left, scalar(0.0)), is_negative).true_count:
            raise ZeroDivisionError("divide by zero")
    kernel = _KERNELS.get(operator, functools.partial(_floor_divide, operator))
    return refuse_new_infinity(kernel(left, right), left, right)


def _floor_divide(operator: str, left: Value, right: Value) -> pa.Array:
    """Apply `//` or `%` with NumPy, which rounds as Python does."""
    if isinstance(right, pa.Int64Scalar) and right.is_valid and (divisor := right.as_py()) > 0:
        # NumPy's `//` by one integer is a multiplication, but its `%` is not.
        dividends = as_numbers(left)
        result = dividends // divisor
        result = result if operator == "//" else dividends - result * divisor
        return as_arrow(result, null_flags(left) if left.null_count else None)
    left, right = as_columns(left, right)
    nulls = null_flags(left) | null_flags(right)
    dividends = as_numbers(left)
    divisors = np.where(nulls, 1, as_numbers(right))
    if not divisors.all():
        raise ZeroDivisionError("divide by zero")
    is_integer_quotient = operator == "//" and left.type == pa.int64()
    if is_integer_quotient and (dividends[divisors == -1] == -(2**63)).any():
        raise OverflowError("overflow")
    with np.errstate(all="ignore"):
        result = dividends // divisors if operator == "//" else dividends % divisors
    return as_arrow(result, nulls)


def divide_towards_zero(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Apply `//` or `%` as SQL does: the remainder has the sign of the dividend."""
    floored = calculate(operator, left, right)
    rest = floored if operator == "%" else calculate("%", left, right)
    is_exact = compare("==", rest, scalar(0))
    is_same = pc.or_(is_exact, pc.equal(*(compare("<", x, scalar(0)) for x in (left, right))))
    if not is_same.false_count:
        return floored
    if pa.types.is_floating(floored.type) and operator == "%":
        # Taking the divisor off again would round.
        with np.errstate(all="ignore"):
            rests = np.fmod(*(as_numbers(decimals.to_float(x)) for x in (left, right)))
        return as_arrow(rests, null_flags(floored))
    only_others = pc.if_else(is_same, scalar(None, floored.type), floored)
    moved = calculate("-", only_others, right if operator == "%" else scalar(-1))
    return pc.coalesce(moved.cast(floored.type), floored)


def _decimal_power(base: pa.Array, exponent: int) -> pa.Array:
    if exponent == 0:
        return pc.if_else(base.is_valid(), *(scalar(n, pa.decimal128(1, 0)) for n in (1, None)))
    if exponent == 1:
        return base
    root = _decimal_power(base, exponent // 2)
    square = decimals.calculate("*", root, root)
    return decimals.calculate("*", square, base) if exponent % 2 else square


def _calculate_other(operator: str, left: Value, right: Value) -> pa.Array:
    kinds = [key_kind(left.type), key_kind(right.type)]
    if operator == "+" and kinds == [KeyKind.TEXT, KeyKind.TEXT]:
        text = pa.string() if left.type == right.type == pa.string() else pa.large_string()
        return pc.binary_join_element_wise(left.cast(text), right.cast(text), scalar("", text))
    are_temporal = [pa.types.is_temporal(side.type) for side in (left, right)]
    are_integers = [pa.types.is_integer(side.type) for side in (left, right)]
    if (
        (operator in ("+", "-") and all(are_temporal))
        or (operator == "*" and KeyKind.DURATION in kinds and any(are_integers))
        or (operator == "/" and kinds == [KeyKind.DURATION, KeyKind.DURATION])
    ):
        return _KERNELS[operator](left, right)
    raise TypeError(f"{operator} does not apply to {left.type} and {right.type}")
