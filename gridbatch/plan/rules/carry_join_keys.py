"""What is known of one side's join key must hold for the other side's matches too."""

from collections.abc import Iterable

from gridbatch.expr.bound import Bound, column, substitute
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.logical.keyed import Aggregate, Keyed
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute, Limit, Rechunk, Sort, Unordered
from gridbatch.plan.logical.records import Filter, Project, filtered
from gridbatch.plan.logical.sources import Scan
from gridbatch.plan.logical.traversal import Roots, derived, rewrite
from gridbatch.plan.rules.push_filters import are_alike, has_one_form

_MAX_FACTS = 16


def carry_join_keys(roots: Roots) -> Roots:
    facts: dict[Node, list[Bound]] = {}

    def with_conditions_carried(node: Node) -> Node:
        if not isinstance(node, Join):
            return node
        sides = list(node.inputs)
        for side in (LEFT, RIGHT):
            other = node.inputs[1 - side]
            if node.match.how not in KEEPS_UNMATCHED[side]:
                partners = {
                    theirs: own
                    for theirs, own in node.match.partners(1 - side).items()
                    if are_alike(other.types[theirs], sides[side].types[own])
                }
                known = derived(sides[side], facts, _facts)
                carried = _renamed(derived(other, facts, _facts), other, partners)
                sides[side] = filtered(sides[side], (c for c in carried if c not in known))
        return node.with_inputs(sides)

    return rewrite(roots, with_conditions_carried)


def _facts(node: Node, *inputs: list[Bound]) -> list[Bound]:
    """Conditions that cannot fail, and are true of all of a node's records."""
    match node:
        case Scan():
            return list(node.conditions[:_MAX_FACTS])
        case Filter():
            return [*inputs[0], *(c for c in node.conditions if not c.can_fail)][:_MAX_FACTS]
        case Project():
            return _renamed(inputs[0], node.source, node.new_names)
        case Distribute() | Sort() | Limit() | Rechunk() | Unordered() | Keyed():
            return inputs[0]
        case Aggregate():
            keys = {name: name for name in node.keys if has_one_form(node.types[name])}
            return _renamed(inputs[0], node.source, keys)
        case Join() if node.match.how not in KEEPS_UNMATCHED[RIGHT]:
            never_missing = (LEFT, RIGHT) if node.match.how == "inner" else (LEFT,)
            return [
                fact
                for side in never_missing
                for fact in _renamed(
                    inputs[side],
                    node.inputs[side],
                    {old: new for at, old, new in node.outputs if at == side},
                )
            ][:_MAX_FACTS]
    return []


def _renamed(facts: Iterable[Bound], table: Node, new_names: dict[str, str]) -> list[Bound]:
    return [
        substitute(fact, {name: column(new_names[name], table.types[name]) for name in fact.fields})
        for fact in facts
        if fact.fields and fact.fields <= new_names.keys()
    ]
