"""Giving constants the type of what they stand beside."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from gridbatch.columns.constants import Value, map_value
from gridbatch.columns.kernels.comparison import representable
from gridbatch.columns.kernels.decimals import to_float
from gridbatch.columns.keys.kinds import storage_type
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.columns.types.widening import widen
from gridbatch.expr.bound import Bound
from gridbatch.expr.function import Operands, types_of
from gridbatch.expr.literals import as_typed
from gridbatch.model.errors import SchemaError


def held_by(constants: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return as `data_type` those constants that it can hold."""
    is_retyped = pa.types.is_decimal(data_type) and pa.types.is_floating(constants.type)
    parts = as_typed(constants) if is_retyped else (constants,)
    return pa.concat_arrays([representable(part, data_type) for part in parts])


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
    """Find one type for values that will be mixed. Constants follow the true columns."""
    model = _common_type([operand.type for operand in operands if operand.constant is None])
    kind = key_kind(model)
    is_flat = kind not in (None, KeyKind.NULL)
    operands = tuple(
        like(o, model) if is_flat and key_kind(o.type) == kind else beside(o, model)
        for o in operands
    )
    return operands, _common_type(types_of(operands))


def _common_type(types: Sequence[pa.DataType]) -> pa.DataType:
    if any(map(pa.types.is_floating, types)):
        # As in arithmetic.
        types = [pa.float64() if pa.types.is_decimal(t) else t for t in types]
    try:
        return functools.reduce(functools.partial(widen, ""), types, pa.null())
    except SchemaError:
        names = " and ".join(dict.fromkeys(str(t) for t in types if t != pa.null()))
        raise TypeError(f"no type holds values of {names}; .cast() converts one") from None


def widened(value: Value, operand: Bound, common: pa.DataType) -> Value:
    """Give an operand's value the type that `mixable` found, unless that would change it.

    Arrow mixes no extension types, so such a value is given as what it is stored as.
    """
    common = storage_type(common)
    if value.type == common:
        return value
    if pa.types.is_decimal(value.type) and pa.types.is_floating(common):
        return map_value(to_float, value)
    return map_value(lambda values: cast_exactly(values, common, str(operand)), value)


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
