"""Applying the engine's functions to SQL's values."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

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

Function = Callable[..., Bound]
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


def same(name: str, count: int = 1) -> Function:
    """The engine's function, with a signature that tells how many arguments it takes."""
    forms: tuple[Function, ...] = (
        lambda a: call(name, a),
        lambda a, b: call(name, a, b),
        lambda a, b, c: call(name, a, b, c),
    )
    return forms[count - 1]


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
