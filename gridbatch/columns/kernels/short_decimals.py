"""Decimals as int64 counts of their last place, where a batch's bounds rule out overflow.

Each function returns None where they do not, and `decimals` then does the work in full.
"""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_limbs, as_numbers, null_flags
from gridbatch.columns.constants import Value
from gridbatch.columns.encodings import MAX_SHORT_DECIMAL_DIGITS
from gridbatch.columns.kernels.decimals import as_decimal_type, fits_in_words, words_of
from gridbatch.model.values import value

_LIMIT = 10**MAX_SHORT_DECIMAL_DIGITS
_WORD = 2.0**64
_EXACT_IN_FLOATS = 2**49
"""A float of this size is still right to the unit after a few steps."""
OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@value
class _Units:
    counts: Any
    """An array of int64, arbitrary under a null, or the one int of a constant."""
    scale: int
    bound: int
    """No count is further from zero."""
    nulls: Flags | None = None

    def measured(self) -> "_Units":
        """With the bound that the values have, in place of the one that their type gives."""
        if isinstance(self.counts, int):
            return self
        counts = self.counts if self.nulls is None else self.counts * ~self.nulls
        bound = max(int(counts.max(initial=1)), -int(counts.min(initial=0)))
        return replace(self, counts=counts, bound=bound)

    def bound_at(self, scale: int) -> int:
        return int(self.bound * 10 ** (scale - self.scale))

    def at(self, scale: int) -> Any:
        return self.counts if scale == self.scale else self.counts * 10 ** (scale - self.scale)


def calculate(symbol: str, left: Value, right: Value, result_type: pa.DataType) -> pa.Array | None:
    """Apply `+ - * / // %`. The result is a decimal64 of the type's scale, or has the type."""
    if not pa.types.is_decimal128(result_type) or result_type.scale > MAX_SHORT_DECIMAL_DIGITS:
        return None
    if (fitting := _fitting(symbol, left, right)) is None:
        return None
    a, b, bound = fitting
    nulls, scale = _either_null(a, b), max(a.scale, b.scale)
    if symbol == "*":
        return _as_short(a.counts * b.counts, bound, result_type, nulls)
    if symbol in ("+", "-"):
        return _as_short(OPERATORS[symbol](a.at(scale), b.at(scale)), bound, result_type, nulls)
    divisors = b.at(scale) if nulls is None else np.where(nulls, 1, b.at(scale))
    if not np.all(divisors):
        raise ZeroDivisionError("divide by zero")
    if symbol == "/":
        return _divide(a.at(scale), divisors, bound, result_type, nulls)
    return _as_short(OPERATORS[symbol](a.at(scale), divisors), bound, result_type, nulls)


def compare(symbol: str, left: Value, right: Value) -> pa.Array | None:
    if (fitting := _fitting(symbol, left, right)) is None:
        return None
    a, b, _ = fitting
    scale = max(a.scale, b.scale)
    return as_arrow(OPERATORS[symbol](a.at(scale), b.at(scale)), _either_null(a, b))


def convert(numbers: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Give integers or decimals a decimal type that has at least their places."""
    if not pa.types.is_decimal128(target) or (units := _units(numbers)) is None:
        return None
    if not units.scale <= target.scale <= MAX_SHORT_DECIMAL_DIGITS:
        return None
    units = units.measured()
    if units.bound_at(target.scale) >= min(_LIMIT, 10**target.precision):
        return None
    return _as_wide(units.at(target.scale), target, units.nulls)


def choose(
    is_first: Flags, first: Value, second: Value, result_type: pa.DataType
) -> pa.Array | None:
    """One of two values for each record, as a decimal64 of the type's scale."""
    if not pa.types.is_decimal128(result_type) or result_type.scale > MAX_SHORT_DECIMAL_DIGITS:
        return None
    counts, nulls, bound = np.zeros(len(is_first), np.int64), np.zeros_like(is_first), 1
    for is_taken, branch in ((is_first, first), (~is_first, second)):
        if isinstance(branch, pa.Scalar) and not branch.is_valid:
            nulls |= is_taken
            continue
        if (units := _units(branch)) is None or units.scale > result_type.scale:
            return None
        if (bound := max(bound, units.bound_at(result_type.scale))) >= _LIMIT:
            return None
        counts += is_taken * units.at(result_type.scale)
        if units.nulls is not None:
            nulls |= is_taken & units.nulls
    return _as_short(counts, bound, result_type, nulls)


def rounded(numbers: pa.Array, result_type: pa.DataType) -> pa.Array | None:
    """Drop places of a decimal128, such as a quotient. A half rounds away from zero."""
    if not (pa.types.is_decimal128(numbers.type) and pa.types.is_decimal128(result_type)):
        return None
    if (step := 10 ** (numbers.type.scale - result_type.scale)) > _LIMIT:
        return None
    low, high = words_of(numbers).T
    guesses = (high * _WORD + low.view(np.uint64)) / step
    if np.abs(guesses).max(initial=0) >= _EXACT_IN_FLOATS:
        return None
    # What a guess leaves over is small, so the low words tell it, however they wrap.
    counts = guesses.astype(np.int64)
    missing, rest = np.divmod(low - counts * step, step)
    counts += missing
    counts += 2 * rest + (counts >= 0) > step
    nulls = null_flags(numbers) if numbers.null_count else None
    return _as_wide(counts, result_type, nulls)


def _fitting(symbol: str, left: Value, right: Value) -> tuple[_Units, _Units, int] | None:
    """Both operands, and a bound on the result and on all the working."""
    if (a := _units(left)) is None or (b := _units(right)) is None:
        return None
    if (bound := _bound(symbol, a, b)) >= _LIMIT or symbol == "/":
        a, b = a.measured(), b.measured()
        bound = _bound(symbol, a, b)
    return (a, b, bound) if bound < _LIMIT else None


def _bound(symbol: str, a: _Units, b: _Units) -> int:
    if symbol == "*":
        return a.bound * b.bound
    scale = max(a.scale, b.scale)
    bounds = (a.bound_at(scale), b.bound_at(scale))
    return sum(bounds) if symbol in ("+", "-") else max(bounds)


def _units(value: Value) -> _Units | None:
    data_type = value.type
    is_integer = pa.types.is_integer(data_type)
    if not (is_integer or (pa.types.is_decimal(data_type) and data_type.scale >= 0)):
        return None
    scale = 0 if is_integer else data_type.scale
    if isinstance(value, pa.Scalar):
        if not value.is_valid:
            return None
        numerator, denominator = value.as_py().as_integer_ratio()
        count = numerator * 10**scale // denominator
        return _Units(count, scale, max(abs(count), 1))
    precision = as_decimal_type(data_type).precision if is_integer else data_type.precision
    if data_type.byte_width <= 8:
        counts = as_numbers(value)
        if data_type == pa.uint64() and counts.max(initial=0) >= _LIMIT:
            return None
    elif precision <= MAX_SHORT_DECIMAL_DIGITS or fits_in_words(as_limbs(value), 1):
        counts = as_limbs(value)[:, 0]
    else:
        return None
    nulls = null_flags(value) if value.null_count else None
    return _Units(np.ascontiguousarray(counts, np.int64), scale, 10**precision - 1, nulls)


def _either_null(a: _Units, b: _Units) -> Flags | None:
    return a.nulls if b.nulls is None else b.nulls if a.nulls is None else a.nulls | b.nulls


def _as_short(counts: Numbers, bound: int, like: pa.DataType, nulls: Flags | None) -> pa.Array:
    """The precision carries the bound on to the next function, which then need not measure."""
    return as_arrow(counts, nulls).view(pa.decimal64(len(str(bound)), like.scale))


def _divide(
    dividends: Any, divisors: Any, bound: int, result_type: pa.DataType, nulls: Flags | None
) -> pa.Array | None:
    """Long division, by as many places at a time as fit. A half rounds away from zero."""
    step = MAX_SHORT_DECIMAL_DIGITS - len(str(bound))
    if not step:
        return None
    signs, divisors = np.sign(dividends) * np.sign(divisors), abs(divisors)
    wholes, rest = np.divmod(abs(dividends), divisors)
    fractions = np.zeros_like(wholes)
    for done in range(0, result_type.scale, step):
        shift = 10 ** min(step, result_type.scale - done)
        digits, rest = np.divmod(rest * shift, divisors)
        fractions = fractions * shift + digits
    fractions += 2 * rest >= divisors
    one = 10**result_type.scale
    if (largest := (int(wholes.max(initial=0)) + 1) * one) < _LIMIT:
        return _as_short((wholes * one + fractions) * signs, largest, result_type, nulls)
    if largest < _EXACT_IN_FLOATS * _WORD:
        low = (wholes * one + fractions) * signs  # It wraps, and floats tell how often.
        wraps = np.rint(((wholes * float(one) + fractions) * signs - low) / _WORD)
        words = pa.py_buffer(np.column_stack([low, wraps.astype(np.int64) + (low >> 63)]))
        return pa.Array.from_buffers(
            result_type, len(low), [as_arrow(low, nulls).buffers()[0], words]
        )
    return pc.add(
        _as_wide(wholes * signs, pa.decimal128(MAX_SHORT_DECIMAL_DIGITS, 0), nulls),
        _as_wide(fractions * signs, pa.decimal128(19, result_type.scale), None),
    ).view(result_type)


def _as_wide(counts: Numbers, data_type: pa.DataType, nulls: Flags | None) -> pa.Array:
    short = as_arrow(counts, nulls).view(pa.decimal64(MAX_SHORT_DECIMAL_DIGITS, data_type.scale))
    return short.cast(data_type, safe=False)
