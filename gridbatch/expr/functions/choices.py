"""Functions that pick one of their operands for each record. One that is not picked never fails."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import scalar
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import mixable, widened, widening_can_fail
from gridbatch.expr.faults import check_condition
from gridbatch.expr.function import Function, Operands, Scope, Typing
from gridbatch.expr.spelling import Spelling, Text, called, method

_FALSE = scalar(False)


def _of_values(operands: Operands, detail: None) -> Typing:
    return *mixable(operands), None


def _coalesce(node: Bound, scope: Scope, first: pa.Array) -> pa.Array:
    result = widened(first, node.operands[0], node.type)
    for operand in node.operands[1:]:
        if not result.null_count or node.type == pa.null():
            break
        result = pc.coalesce(result, _branch(scope, result.is_null(), operand, node.type))
    return result


def _branch(scope: Scope, is_taken: pa.Array, operand: Bound, common: pa.DataType) -> pa.Array:
    value = scope.where(is_taken, operand)
    if isinstance(value, pa.Array) and widening_can_fail((operand,), common):
        value = pc.if_else(is_taken, value, scalar(None, value.type))
    return widened(value, operand, common)


def _of_if_else(operands: Operands, detail: None) -> Typing:
    check_condition(operands[0])
    branches, common = mixable(operands[1:])
    return (operands[0], *branches), common, None


def _if_else(node: Bound, scope: Scope, first: pa.Array) -> pa.Array:
    test = first.cast(pa.bool_())
    branches = [
        _branch(scope, pc.coalesce(is_taken, _FALSE), operand, node.type)
        for is_taken, operand in zip((test, pc.invert(test)), node.operands[1:], strict=True)
    ]
    return pc.if_else(test, *branches)


def _values_of_when(operands: Operands) -> Operands:
    """The operands are a condition and a value in turn, and then any value for all the rest."""
    return operands[1::2] + operands[len(operands) // 2 * 2 :]


def _of_when(operands: Operands, detail: None) -> Typing:
    conditions = operands[:-1:2]
    for condition in conditions:
        check_condition(condition)
    values, common = mixable(_values_of_when(operands))
    pairs = [operand for pair in zip(conditions, values, strict=False) for operand in pair]
    return (*pairs, *values[len(conditions) :]), common, None


def _when(node: Bound, scope: Scope, first: pa.Array) -> pa.Array:
    operands = node.operands
    result = pa.nulls(len(first), node.type)
    is_open = result.is_null()
    for place in range(0, len(operands), 2):
        is_taken = is_open
        if place + 1 < len(operands):
            test = (scope.where(is_open, operands[place]) if place else first).cast(pa.bool_())
            is_taken = pc.and_(is_open, pc.coalesce(test, _FALSE))
        if is_taken.true_count:
            value = operands[min(place + 1, len(operands) - 1)]
            result = pc.if_else(is_taken, _branch(scope, is_taken, value, node.type), result)
            is_open = pc.and_not(is_open, is_taken)
            if not is_open.true_count:
                break
    return result


def _spell_when(operands: Sequence[Text], detail: str) -> Text:
    texts = [text.plain for text in operands]
    calls = [f"when({c}, {value})" for c, value in zip(texts[::2], texts[1::2], strict=False)]
    return Text(".".join(calls + [f"otherwise({texts[-1]})"] * (len(texts) % 2)))


def _first_present(name: str, spelling: Spelling) -> Function:
    return Function(
        name,
        spelling,
        _of_values,
        _coalesce,
        lambda node: widening_can_fail(node.operands, node.type),
        guards=True,
    )


FUNCTIONS = (
    _first_present("fill_null", method("fill_null")),
    _first_present("coalesce", called("coalesce")),
    Function(
        "if_else",
        method("call", "'if_else'"),
        _of_if_else,
        _if_else,
        lambda node: widening_can_fail(node.operands[1:], node.type),
        guards=True,
    ),
    Function(
        "when",
        _spell_when,
        _of_when,
        _when,
        lambda node: widening_can_fail(_values_of_when(node.operands), node.type),
        guards=True,
    ),
)
