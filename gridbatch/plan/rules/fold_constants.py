"""Work out once what is the same for every record."""

from dataclasses import replace

from gridbatch.expr import folding
from gridbatch.expr.bound import Bound
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Filter, Project, filtered
from gridbatch.plan.logical.traversal import Roots, rewrite


def fold_constants(roots: Roots) -> Roots:
    return rewrite(roots, _folded)


def _folded(node: Node) -> Node:
    if isinstance(node, Filter):
        conditions = tuple(c for c in map(_fold, node.conditions) if not _is_true(c))
        return node if conditions == node.conditions else filtered(node.source, conditions)
    if isinstance(node, Project):
        columns = tuple((name, _fold(value)) for name, value in node.columns)
        return node if columns == node.columns else replace(node, columns=columns)
    return node


def _fold(value: Bound) -> Bound:
    return folding.fold_constants(value) if value.operands else value


def _is_true(condition: Bound) -> bool:
    return condition.constant is not None and condition.constant.as_py() is True
