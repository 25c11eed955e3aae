"""Arithmetic on columns that never wraps, and whose result type follows from the input types.

Faults are raised as TypeError or ArithmeticError; the evaluator adds the expression to them.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar
from gridbatch.columns.kernels import decimals
from gridbatch.columns.keys.kinds import KeyKind, key_kind

_KERNELS = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "/": pc.divide_checked,
    "**": pc.power_checked,
}


def calculate(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Apply one of `+ - * / // % **`."""
    types = (left.type, right.type)
    kinds = set(map(key_kind, types))
    if KeyKind.NULL in kinds:
        return pa.nulls(len(left))
    if kinds != {KeyKind.NUMBER}:
        return _calculate_other(operator, left, right)
    if any(map(pa.types.is_floating, types)):
        return _calculate_floats(operator, left, right)
    if any(map(pa.types.is_decimal, types)):
        if operator == "**":
            raise TypeError(
                "a decimal power is exact only with a constant whole exponent, 0 or more;"
                " otherwise use .cast('float64') first"
            )
        return decimals.calculate(operator, left, right)
    if operator == "/":
        return _calculate_floats(operator, left, right)
    if pa.uint64() in types and operator != "**":
        return decimals.calculate(operator, left, right)
    left, right = left.cast(pa.int64()), right.cast(pa.int64())
    return _KERNELS.get(operator, functools.partial(_floor_divide, operator))(left, right)


def raise_to(base: pa.Array, exponent: int) -> pa.Array:
    """Raise a decimal to a power of 0 or more, or an integer to a negative one."""
    if exponent < 0:
        return _calculate_floats("**", base, pa.repeat(scalar(exponent), len(base)))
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


def refuse_new_infinity(result: pa.Array, *operands: pa.Array) -> pa.Array:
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


def _calculate_floats(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    left, right = decimals.to_float(left), decimals.to_float(right)
    if operator == "**":
        is_negative = pc.and_(pc.less(right, scalar(0.0)), pc.is_finite(right))
        if pc.and_(pc.equal(left, scalar(0.0)), is_negative).true_count:
            raise ZeroDivisionError("divide by zero")
    kernel = _KERNELS.get(operator, functools.partial(_floor_divide, operator))
    return refuse_new_infinity(kernel(left, right), left, right)


def _floor_divide(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Apply `//` or `%` with NumPy, which rounds as Python does."""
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


def _decimal_power(base: pa.Array, exponent: int) -> pa.Array:
    if exponent == 0:
        return pc.if_else(base.is_valid(), *(scalar(n, pa.decimal128(1, 0)) for n in (1, None)))
    if exponent == 1:
        return base
    root = _decimal_power(base, exponent // 2)
    square = decimals.calculate("*", root, root)
    return decimals.calculate("*", square, base) if exponent % 2 else square


def _calculate_other(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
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
