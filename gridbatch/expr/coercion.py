"""Giving constants the type of what they stand beside."""

import functools

import pyarrow as pa

from gridbatch.columns.constants import Value, as_column
from gridbatch.columns.kernels.comparison import representable
from gridbatch.columns.keys.kinds import KeyKind, key_kind
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.widening import widen
from gridbatch.expr.bound import Bound
from gridbatch.expr.function import Operands, types_of
from gridbatch.expr.literals import as_typed


def as_meant(constants: pa.Array, beside: pa.DataType) -> tuple[pa.Array, ...]:
    return as_typed(constants) if pa.types.is_decimal(beside) else (constants,)


def held_by(constants: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return as `data_type` those constants that it can hold."""
    return pa.concat_arrays([representable(c, data_type) for c in as_meant(constants, data_type)])


def beside(operand: Bound, other: pa.DataType) -> Bound:
    """Beside a decimal, a constant number counts as it was typed."""
    if operand.constant is None or not pa.types.is_decimal(other):
        return operand
    (meant,) = as_typed(operand.detail)
    return _respelled(operand, meant)


def like(operand: Bound, model: pa.DataType) -> Bound:
    """A constant that fits the type takes it."""
    if operand.constant is None or operand.type == model or not operand.constant.is_valid:
        return operand
    return _like(operand, operand.written, model)


@functools.lru_cache(maxsize=1024)
def _like(literal: Bound, written: str, model: pa.DataType) -> Bound:
    fitting = held_by(literal.detail, model)
    return _respelled(literal, fitting) if len(fitting) else beside(literal, model)


def mixable(operands: Operands) -> tuple[Operands, pa.DataType]:
    """Find one type for values that will be mixed. Constants follow the first true column."""
    model = next((operand.type for operand in operands if operand.constant is None), None)
    if model is not None:
        kind = key_kind(model)
        is_flat = kind not in (None, KeyKind.NULL)
        operands = tuple(
            like(o, model) if is_flat and key_kind(o.type) == kind else beside(o, model)
            for o in operands
        )
    types = list(dict.fromkeys(types_of(operands)))
    name = " or ".join(map(str, operands)) if len(types) > 1 else ""
    return operands, functools.reduce(functools.partial(widen, name), types)


def widened(value: Value, operand: Bound, common: pa.DataType) -> Value:
    """Give an operand's value the type that `mixable` found, unless that would change it."""
    if value.type == common:
        return value
    result = cast_exactly(as_column(value, 1), common, str(operand))
    return result if isinstance(value, pa.Array) else result[0]


def widening_can_fail(operands: Operands, common: pa.DataType) -> bool:
    return not all(is_lossless(operand.type, common) for operand in operands)


def is_lossless(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether every value of one type is plainly a value of the other."""
    if source in (target, pa.null()):
        return True
    if pa.types.is_integer(source):
        if pa.types.is_decimal(target):
            return bool(target.scale >= 0 and target.precision - target.scale >= 20)
        is_wider = pa.types.is_signed_integer(target) or target == pa.float64()
        return bool(is_wider and target.bit_width > source.bit_width)
    if pa.types.is_decimal(source) and pa.types.is_decimal(target):
        return bool(0 <= target.scale - source.scale <= target.precision - source.precision)
    return (source, target) in ((pa.float32(), pa.float64()), (pa.string(), pa.large_string()))


def _respelled(literal: Bound, value: pa.Array) -> Bound:
    return Bound("literal", (), value.type, value, literal.written)
