"""Functions that pick one of their operands for each record."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_flags
from gridbatch.columns.constants import as_column, scalar
from gridbatch.columns.kernels import short_decimals
from gridbatch.columns.kernels.comparison import compare
from gridbatch.columns.keys.kinds import storage_type
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import mixable, widened, widening_can_fail
from gridbatch.expr.faults import check_condition
from gridbatch.expr.function import Function, Operands, Scope, Typing, probed_type
from gridbatch.expr.spelling import Text, called, method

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
    if (short := _between_short_decimals(node, scope, first)) is not None:
        return short
    result = None
    is_open = pa.nulls(len(first)).is_null()
    for place in range(0, len(operands), 2):
        is_taken = is_open
        if place + 1 < len(operands):
            test = (scope.where(is_open, operands[place]) if place else first).cast(pa.bool_())
            is_taken = pc.and_(is_open, pc.coalesce(test, _FALSE))
        if is_taken.true_count:
            value = operands[min(place + 1, len(operands) - 1)]
            chosen = _branch(scope, is_taken, value, node.type)
            is_open = pc.and_not(is_open, is_taken)
            # The first value may stand for the open records too, until a later one is theirs.
            result = chosen if result is None else pc.if_else(is_taken, chosen, result)
            if not is_open.true_count:
                return as_column(result, len(first))
    nothing = scalar(None, storage_type(node.type))
    return pc.if_else(is_open, nothing, nothing if result is None else result)


def _between_short_decimals(node: Bound, scope: Scope, test: pa.Array) -> pa.Array | None:
    """As in a sum of only some amounts. Fields and constants need no guard."""
    branches = node.operands[1:]
    if not pa.types.is_decimal(node.type) or len(branches) > 2 or any(b.operands for b in branches):
        return None
    first, second, *_ = (*map(scope.cheapest, branches), scalar(None, node.type))
    return short_decimals.choose(as_flags(test.cast(pa.bool_())), first, second, node.type)


def _spell_when(operands: Sequence[Text], detail: str) -> Text:
    texts = [text.plain for text in operands]
    calls = [f"when({c}, {value})" for c, value in zip(texts[::2], texts[1::2], strict=False)]
    return Text(".".join(calls + [f"otherwise({texts[-1]})"] * (len(texts) % 2)))


def _of_extreme(operands: Operands, detail: None) -> Typing:
    operands, common = mixable(operands)
    probed_type(compare, (common, common), ("<",))
    return operands, common, None


def _extreme(node: Bound, *columns: pa.Array) -> pa.Array:
    """Nulls are skipped, and NaN is greater than every number."""
    best, *others = (widened(*pair, node.type) for pair in zip(columns, node.operands, strict=True))
    for other in others:
        low, high = (other, best) if node.function == "least" else (best, other)
        is_better = compare("<", low, high)
        if pa.types.is_floating(node.type):
            is_better = pc.or_(is_better, compare("!=", high, high))
        best = pc.if_else(pc.coalesce(is_better, best.is_null()), other, best)
    return best


def _any_widening_can_fail(node: Bound) -> bool:
    return widening_can_fail(node.operands, node.type)


FUNCTIONS = (
    *(
        Function(name, spelled(name), _of_values, _coalesce, _any_widening_can_fail, guards=True)
        for name, spelled in (("fill_null", method), ("coalesce", called))
    ),
    *(
        Function(name, called(name), _of_extreme, _extreme, _any_widening_can_fail, is_strict=False)
        for name in ("least", "greatest")
    ),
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
