"""Run a join on one equality or another as a join on each, so that not every pair is tried."""

from collections.abc import Sequence
from typing import TypeGuard

from gridbatch.columns.constants import scalar
from gridbatch.expr.binding import applied
from gridbatch.expr.bound import Bound, conjuncts, constant, disjuncts
from gridbatch.plan.logical.conditions import conditions_of, equated, join_on
from gridbatch.plan.logical.joins import LEFT, Join
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.plan.logical.traversal import Roots, rewrite

_MAX_ALTERNATIVES = 8
_FALSE = constant(scalar(False))


def split_alternatives(roots: Roots) -> Roots:
    return rewrite(roots, lambda node: _split(node) if _tries_every_pair(node) else node)


def _tries_every_pair(node: Node) -> TypeGuard[Join]:
    return (
        isinstance(node, Join)
        and (node.match.how, node.match.keys[LEFT]) == ("inner", ())
        and node.observes() is Observed.RECORDS
        and node.where is not None
        and not node.where.can_fail
        and set(node.left.names).isdisjoint(node.right.names)
    )


def _split(join: Join) -> Node:
    left, right = map(columns_of, join.inputs)
    conditions = conditions_of(join, left, right)
    for condition in conditions:
        branches = disjuncts(condition)
        has_keys = (any(equated(term, left.keys()) for term in conjuncts(b)) for b in branches)
        if 1 < len(branches) <= _MAX_ALTERNATIVES and all(has_keys):
            others = [each for each in conditions if each is not condition]
            outputs = {name: (left, right)[side][old] for side, old, name in join.outputs}
            return Union(
                tuple(
                    projected(_first_met_by(join, branch, branches[:n], others), outputs)
                    for n, branch in enumerate(branches)
                )
            )
    return join


def _first_met_by(
    join: Join, branch: Bound, earlier: Sequence[Bound], others: Sequence[Bound]
) -> Node:
    """The pairs that meet this branch and no earlier one."""
    is_new = [applied("~", [applied("coalesce", [each, _FALSE])]) for each in earlier]
    return join_on(join.left, join.right, "inner", [*conjuncts(branch), *is_new, *others])
