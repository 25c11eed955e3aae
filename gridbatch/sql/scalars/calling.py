"""Applying the engine's functions, after the conversions that SQL makes unasked."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_number, is_text
from gridbatch.expr.binding import applied
from gridbatch.expr.bound import Bound, constant
from gridbatch.expr.evaluate import evaluate
from gridbatch.expr.expression import Call
from gridbatch.expr.faults import cannot_compute
from gridbatch.expr.folding import fold_constants
from gridbatch.expr.function import FAULTS, function_named
from gridbatch.expr.literals import literal_array
from gridbatch.expr.spelling import Text, spell
from gridbatch.model.errors import SchemaError
from gridbatch.sql.faults import OPERATOR

ONE_RECORD = pa.RecordBatch.from_arrays([pa.nulls(1)], [""])


def literal(value: object) -> Bound:
    if isinstance(value, Bound):
        return value
    array = literal_array(value)
    return Bound("literal", (), array.type, array)


def null_of(kind: pa.DataType) -> Bound:
    return constant(pa.nulls(1, kind)[0])


def call(name: str, *operands: object, detail: Any = None) -> Bound:
    """Python's values stand for constants. A function of constants is worked out at once."""
    values = list(map(literal, operands))
    try:
        result = applied(name, values, detail)
    except FAULTS as error:
        function = function_named(name)
        texts = [Text(str(value), bool(value.operands)) for value in values]
        text = spell(function.spelling, texts, function.show(detail)).plain
        raise cannot_compute(OPERATOR, text, values, error) from error
    return fold_constants(result) if all(v.constant is not None for v in values) else result


def arrow(name: str, *operands: object, **options: object) -> Bound:
    return call("call", *operands, detail=Call(name, (), options))


def converted(value: Bound, kind: pa.DataType) -> Bound:
    """No value changes, but for one that becomes the nearest float."""
    return value if value.type == kind else call("cast", value, detail=kind)


def constant_array_of(value: Bound, role: str) -> pa.Array:
    if value.fields:
        raise SchemaError(f"{role} must be a constant, not {value}.")
    return value.detail if value.constant is not None else evaluate(value, ONE_RECORD, OPERATOR)


def constant_of(value: Bound, role: str) -> Any:
    return constant_array_of(value, role)[0].as_py()


def is_text_constant(value: Bound) -> bool:
    return value.constant is not None and is_text(value.type) and value.constant.is_valid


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
    """Text in quotes takes the type of what it stands beside."""
    if is_number(model) and not types.is_floating(model):
        try:
            number = Decimal(constant_of(text, ""))
        except InvalidOperation:
            raise SchemaError(f"{text} is not a number.") from None
        return literal(int(number) if number.is_finite() and number == int(number) else number)
    if types.is_timestamp(model):
        for zone in (None, model.tz or "UTC"):
            unit = "ns" if model.unit == "ns" else "us"
            moment = call("try_cast", text, detail=pa.timestamp(unit, zone))
            if moment.detail.null_count == 0:
                return _like(moment, model)
    return literal(constant_array_of(converted(text, model), "")[0])


def common_type(values: Sequence[Bound]) -> pa.DataType:
    return call("coalesce", *values).type


def condition(value: Bound) -> Bound:
    if is_number(value.type):
        return call("!=", value, 0)
    if value.type == pa.null() or is_text_constant(value):
        return converted(value, pa.bool_())
    if value.type != pa.bool_():
        raise SchemaError(f"{value} is {value.type}, where a condition is needed.")
    return value
