"""The conversions that SQL makes unasked, where values of several types meet."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_number, is_text
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import SchemaError
from gridbatch.sql.scalars.calling import (
    call,
    common_type,
    constant_array_of,
    constant_of,
    converted,
    is_text_constant,
    literal,
)
from gridbatch.sql.scalars.casts import cast


def alike(values: Sequence[Bound]) -> list[Bound]:
    """Prepare values that will be compared or mixed."""
    kinds = dict.fromkeys(value.type for value in values if not is_text_constant(value))
    kinds.pop(pa.null(), None)
    if not kinds or any(map(is_text, kinds)):
        return list(values)
    model = max(kinds, key=_rank)
    return [_like(value, model) for value in values]


def _rank(kind: pa.DataType) -> int:
    if types.is_timestamp(kind):
        return 3 if kind.tz else 2
    return int(kind.bit_width) if types.is_floating(kind) else int(is_number(kind))


def _like(value: Bound, model: pa.DataType) -> Bound:
    if is_text_constant(value):
        return _read_as(value, model)
    if types.is_floating(model) and types.is_decimal(value.type):
        return converted(value, model)
    if is_number(model) and types.is_boolean(value.type):
        return converted(value, pa.int64())
    if types.is_timestamp(model) and types.is_date(value.type):
        value = converted(value, pa.timestamp("us"))
    if types.is_timestamp(model) and model.tz and types.is_timestamp(value.type):
        return value if value.type.tz else call("dt.in_zone", value, model.tz)
    return value


def _read_as(text: Bound, model: pa.DataType) -> Bound:
    """Text in quotes takes the type of what it stands beside, and is read as CAST reads it."""
    if is_number(model) and not types.is_floating(model):
        try:
            number = Decimal(constant_of(text, ""))
        except InvalidOperation:
            raise SchemaError(f"{text} is not a number.") from None
        return literal(int(number) if number.is_finite() and number == int(number) else number)
    if types.is_timestamp(model):
        unit = "ns" if model.unit == "ns" else "us"
        for zone in (None, model.tz or "UTC"):
            moment = call("try_cast", text, detail=pa.timestamp(unit, zone))
            if moment.detail.null_count == 0:
                return _like(moment, model)
        model = pa.timestamp(unit, model.tz)
    return literal(constant_array_of(cast(text, model), "")[0])


def as_array(values: Sequence[Bound]) -> pa.Array:
    """Constants, in the one type that holds them all."""
    values = alike(values)
    kind = common_type(list({value.type: value for value in values}.values()))
    return pa.concat_arrays([constant_array_of(converted(v, kind), "A value") for v in values])
