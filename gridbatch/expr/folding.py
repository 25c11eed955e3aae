"""Computing once, in the planner, what is the same for every record."""

import pyarrow as pa

from gridbatch.expr.bound import Bound, all_of, any_of, constant
from gridbatch.expr.evaluate import evaluate
from gridbatch.expr.trees import reduce_tree
from gridbatch.model.errors import SchemaError

_ONE_RECORD = pa.RecordBatch.from_arrays([pa.nulls(1)], [""])


def fold_constants(root: Bound) -> Bound:
    """Keeps the type. A constant that fails stays as it is, since no record may reach it."""
    return reduce_tree(root, _folded)


def _folded(original: Bound, operands: list[Bound]) -> Bound:
    node = original.with_operands(operands)
    if node.operands and all(operand.constant is not None for operand in node.operands):
        try:
            return constant(evaluate(node, _ONE_RECORD)[0])
        except SchemaError:
            return node
    return _simplified(node) if node.function in ("&", "|") else node


def _simplified(node: Bound) -> Bound:
    is_and = node.function == "&"
    kept = []
    for operand in node.operands:
        truth = None if operand.constant is None else operand.constant.as_py()
        if truth is None:
            kept.append(operand)
        elif truth != is_and:
            return operand
    if len(kept) == len(node.operands):
        return node
    simpler = all_of(kept) if is_and else any_of(kept)
    return simpler if simpler.type == node.type else node
