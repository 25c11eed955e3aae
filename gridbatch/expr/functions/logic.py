"""And, or and not in three values, and the tests for null."""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import scalar
from gridbatch.expr.bound import Bound, conjuncts, disjuncts
from gridbatch.expr.faults import check_condition
from gridbatch.expr.function import Function, Operands, Scope, Typing, never
from gridbatch.expr.spelling import infix, method, prefix

_TRUE = scalar(True)


def _of_conditions(operands: Operands, detail: None) -> Typing:
    for operand in operands:
        check_condition(operand)
    return operands, pa.bool_(), None


def _of_chain(symbol: str, operands: Operands, detail: None) -> Typing:
    parts = conjuncts if symbol == "&" else disjuncts
    return _of_conditions(tuple(part for o in operands for part in parts(o)), None)


def _connect(node: Bound, scope: Scope, first: pa.Array) -> pa.Array:
    is_and = node.function == "&"
    result = first.cast(pa.bool_())
    for operand in node.operands[1:]:
        is_open = result if is_and else pc.invert(result)
        if is_open.null_count:
            is_open = pc.coalesce(is_open, _TRUE)
        if not is_open.true_count:
            break
        term = scope.where(is_open, operand)
        term = term if term.type == pa.bool_() else term.cast(pa.bool_())
        result = (pc.and_kleene if is_and else pc.or_kleene)(result, term)
    return result


def _null_test(name: str, kernel: pc.Function) -> Function:
    return Function(
        name,
        method(name),
        lambda operands, _: (operands, pa.bool_(), None),
        lambda node, values: kernel(values),
        never,
        is_strict=False,
        takes_short_decimals=True,
    )


FUNCTIONS = (
    *(
        Function(s, infix(s), functools.partial(_of_chain, s), _connect, never, guards=True)
        for s in "&|"
    ),
    Function("~", prefix("~"), _of_conditions, lambda _, x: pc.invert(x.cast(pa.bool_())), never),
    _null_test("is_null", pc.is_null),
    _null_test("is_not_null", pc.is_valid),
)
