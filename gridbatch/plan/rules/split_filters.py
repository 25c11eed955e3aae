"""Take a filter's conditions apart, so that each can go as far down as it may."""

from gridbatch.expr.bound import Bound, all_of, any_of, conjuncts, disjuncts
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Filter, filtered
from gridbatch.plan.logical.traversal import Roots, rewrite


def split_filters(roots: Roots) -> Roots:
    return rewrite(roots, _split)


def _split(node: Node) -> Node:
    if not isinstance(node, Filter):
        return node
    terms = (term for condition in node.conditions for term in conjuncts(condition))
    parts = tuple(part for term in terms for part in _with_common_terms_first(term))
    return node if parts == node.conditions else filtered(node.source, parts)


def _with_common_terms_first(condition: Bound) -> list[Bound]:
    """`(a & b) | (a & c)` is `a`, and then `b | c`."""
    branches = [conjuncts(branch) for branch in disjuncts(condition)]
    if len(branches) == 1:
        return [condition]
    everywhere = set(branches[0]).intersection(*branches[1:])
    common = [term for term in branches[0] if term in everywhere and not term.can_fail]
    if not common:
        return [condition]
    rest = [[term for term in branch if term not in common] for branch in branches]
    return [*common, any_of(map(all_of, rest))] if all(rest) else common
