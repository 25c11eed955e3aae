"""Rounding, and the functions of numbers that have no operator."""

import functools
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar
from gridbatch.columns.encodings import decoded
from gridbatch.columns.kernels import decimals, short_decimals
from gridbatch.columns.kernels.arithmetic import calculate_decimals, refuse_new_infinity
from gridbatch.expr.function import Function
from gridbatch.expr.plain import INTEGER, NUMBER, plain

_MAX_FLOAT_PLACES = 308
_SPLITTER = 2.0**27 + 1


def round_to(numbers: pa.Array, places: int = 0) -> pa.Array:
    """Halves go away from zero. A decimal keeps only those places."""
    if pa.types.is_floating(numbers.type):
        return _round_floats(decimals.to_float(numbers), places)
    given = decimals.as_decimal_type(numbers.type)
    if places >= given.scale:
        return numbers
    result_type = _with_scale(given, max(places, 0))
    if places >= 0 and (short := short_decimals.rounded(numbers, result_type)) is not None:
        return short
    step = 10 ** min(max(-places, 0), decimals.whole_digits(given) + 1, decimals.MAX_DIGITS - 1)
    rounded = _with_constant("/", numbers, step, result_type)
    if step > 1:
        rounded = _with_constant("*", rounded, step, result_type)
    if pa.types.is_integer(numbers.type) and numbers.type != pa.uint64():
        return rounded.cast(pa.int64())
    return rounded


def _round_floats(floats: pa.Array, places: int) -> pa.Array:
    """By the value that a float really has: 2.675 is a little less than that, and gives 2.67."""
    values, factor = as_numbers(floats), 10.0 ** min(abs(places), _MAX_FLOAT_PLACES)
    with np.errstate(all="ignore"):
        sizes = np.abs(values)
        scaled = sizes * factor if places >= 0 else sizes / factor
        wholes = np.floor(scaled)
        fractions = scaled - wholes
        is_up = fractions > 0.5
        # Scaling rounds, and can make a half of what is not one.
        ties = np.flatnonzero(fractions == 0.5)
        if places >= 0:
            is_up[ties] = _product_error(sizes[ties], factor) >= 0
        else:
            is_up[ties] = sizes[ties] >= scaled[ties] * factor
        wholes += is_up
        rounded = np.copysign(wholes / factor if places >= 0 else wholes * factor, values)
        result = as_arrow(np.where(scaled < 2.0**52, rounded, values), null_flags(floats))
    return refuse_new_infinity(result, floats)


def _product_error(a: Numbers, b: float) -> Numbers:
    """The exact product less the rounded one, by Dekker's method: halves multiply exactly."""
    a_high, b_high = (x * _SPLITTER - (x * _SPLITTER - x) for x in (a, np.array(b)))
    a_low, b_low = a - a_high, b - b_high
    error: Numbers = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
    return error


def _floor(numbers: pa.Array) -> pa.Array:
    if pa.types.is_decimal(numbers.type):
        whole_type = _with_scale(decimals.as_decimal_type(numbers.type), 0)
        return _with_constant("//", numbers, 1, whole_type)
    return numbers if pa.types.is_integer(numbers.type) else pc.floor(decimals.to_float(numbers))


def _ceil(numbers: pa.Array) -> pa.Array:
    if pa.types.is_decimal(numbers.type):
        return pc.negate(_floor(pc.negate(decimals.as_decimal(numbers))))
    return numbers if pa.types.is_integer(numbers.type) else pc.ceil(decimals.to_float(numbers))


def _trunc(numbers: pa.Array) -> pa.Array:
    return pc.if_else(pc.less(_sign(numbers), scalar(0)), _ceil(numbers), _floor(numbers))


def _with_scale(given: pa.DataType, scale: int) -> pa.DataType:
    """With one more whole digit, for a carry."""
    limit = 38 if pa.types.is_decimal128(given) else decimals.MAX_DIGITS
    return decimals.decimal_type(min(decimals.whole_digits(given) + 1 + scale, limit), scale)


def _with_constant(symbol: str, numbers: pa.Array, whole: int, gives: pa.DataType) -> pa.Array:
    constant = scalar(Decimal(whole), decimals.decimal_type(len(str(whole)), 0))
    return decoded(calculate_decimals(symbol, numbers, constant, gives), gives)


def _sign(numbers: pa.Array) -> pa.Array:
    floats = as_numbers(decimals.to_float(numbers))
    return as_arrow((floats > 0).astype(np.int64) - (floats < 0), null_flags(numbers))


def _on_floats(kernel: Callable[..., pa.Array], *numbers: pa.Array) -> pa.Array:
    floats = list(map(decimals.to_float, numbers))
    return refuse_new_infinity(kernel(*floats), *floats)


def _of_floats(name: str, kernel: Callable[..., pa.Array], count: int = 1) -> Function:
    on_floats = functools.partial(_on_floats, kernel)
    return plain(name, on_floats, [NUMBER] * count, gives=pa.float64(), can_fail=True)


FUNCTIONS = (
    plain("round", round_to, [NUMBER], [INTEGER], can_fail=True, is_method=True),
    plain("floor", _floor, [NUMBER], is_method=True),
    plain("ceil", _ceil, [NUMBER], is_method=True),
    # For SQL.
    plain("trunc", _trunc, [NUMBER]),
    plain("sign", _sign, [NUMBER], gives=pa.int64()),
    _of_floats("sqrt", pc.sqrt_checked),
    _of_floats("exp", pc.exp),
    _of_floats("ln", pc.ln_checked),
    _of_floats("log2", pc.log2_checked),
    _of_floats("log10", pc.log10_checked),
    _of_floats("log", lambda bases, numbers: pc.logb_checked(numbers, bases), 2),
)
