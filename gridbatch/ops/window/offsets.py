"""Values that lie a given distance from others."""

import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import constant_array
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.kernels import decimals
from gridbatch.columns.keys.kinds import canonical_floats, tick_nanoseconds
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.columns.types.families import is_number
from gridbatch.model.errors import SchemaError

Offset = int | float | Decimal | timedelta
_WIDEST = pa.decimal256(decimals.MAX_DIGITS, 0)


def check_offset(offset: Offset, field: pa.Field, operator: str) -> None:
    kind, is_span = field.type, isinstance(offset, timedelta)
    if is_number(kind):
        problem = f"give a number, not {offset!r}" if is_span else None
    elif pa.types.is_temporal(kind):
        has_unit = is_span or not offset or pa.types.is_date(kind)
        problem = None if has_unit else f'give a timedelta or a text such as "2h", not {offset!r}'
    else:
        problem = None if pa.types.is_null(kind) else "no distance can be measured in it"
    if problem:
        raise SchemaError(f"{operator}: the type of {field.name!r} is {kind}, so {problem}.")


def measurable(values: pa.Array) -> pa.Array:
    """The values as `moved` gives them: orderable, and wide decimals with room to grow."""
    if pa.types.is_decimal(values.type):
        values = orderable(values.cast(cheaper_type(values.type), safe=False))
        return values.cast(_WIDEST) if pa.types.is_decimal(values.type) else values
    return orderable(values)


def moved(
    values: pa.Array, offset: Offset, *, is_end: bool, is_descending: bool = False
) -> tuple[pa.Array, Flags]:
    """One end of a range at `offset` along the order, and whether it lies past the equal values.

    The end itself is in the range. It is rounded inwards, and stops at the limits of the type.
    """
    is_past = np.full(len(values), is_end)
    sign, nulls = -1 if is_descending else 1, null_flags(values) if values.null_count else None
    if pa.types.is_null(values.type):
        return measurable(values), is_past
    if pa.types.is_floating(values.type):
        assert not isinstance(offset, timedelta)
        with np.errstate(over="ignore"):
            floats = canonical_floats(values) + sign * float(offset)
        return orderable(as_arrow(floats, nulls)), is_past
    steps = sign * (math.floor if is_end else math.ceil)(in_steps(offset, values.type))
    values = measurable(values)
    if values.type == _WIDEST:
        step = constant_array([Decimal(steps)], _WIDEST).take(as_arrow(np.zeros(len(values), "i1")))
        return decimals.calculate("+", values, step, _WIDEST), is_past
    numbers = as_numbers(values)
    limits = np.iinfo(numbers.dtype)
    ends = numbers + np.uint64(steps % 2**64).astype(numbers.dtype)
    is_out = numbers > limits.max - steps if steps > 0 else numbers < limits.min - steps
    if is_out.any():
        is_out &= ~null_flags(values)
        ends[is_out] = limits.max if steps > 0 else limits.min
        is_past[is_out] = sign * steps > 0
    return as_arrow(ends, nulls), is_past


def in_steps(offset: Offset, kind: pa.DataType) -> Fraction:
    """In units of the integer that the type stores. Beside a date, a number counts days."""
    if isinstance(offset, timedelta):
        return Fraction(offset // timedelta(microseconds=1) * 1000, tick_nanoseconds(kind))
    exact = Fraction(str(offset))
    if pa.types.is_date(kind):
        return exact * in_steps(timedelta(days=1), kind)
    return exact * Fraction(10) ** int(kind.scale) if pa.types.is_decimal(kind) else exact
