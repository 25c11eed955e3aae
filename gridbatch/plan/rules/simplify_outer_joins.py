"""An outer join need not keep the unmatched records that a later step drops for their nulls."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gridbatch.expr.bound import Bound
from gridbatch.expr.trees import reduce_tree
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.logical.node import FieldSet, Node, Observed
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.traversal import Rebuild, Roots, push_down

_NONE: FieldSet = frozenset()
_KIND_THAT_KEEPS = {(): "inner", (LEFT,): "left", (RIGHT,): "right", (LEFT, RIGHT): "full"}


def simplify_outer_joins(roots: Roots) -> Roots:
    return push_down(roots, _route, lambda node, _: node)


def _route(node: Node, arriving: FieldSet | None) -> tuple[Rebuild, Sequence[FieldSet | None]]:
    """What arrives is the fields in which a null gets a record dropped."""
    required = arriving or _NONE
    match node:
        case Filter():
            return node.with_inputs, [required | _required_by(node.conditions)]
        case Project():
            sources = (_nulls(node.values[name])[0] for name in required)
            return node.with_inputs, [_NONE.union(*sources)]
        case Join() if node.observes() is Observed.RECORDS:
            return _through_join(node, required)
    return node.with_inputs, [None] * len(node.inputs)


def _through_join(node: Join, required: FieldSet) -> tuple[Rebuild, Sequence[FieldSet | None]]:
    how = node.match.how
    if node.merges_keys and how in KEEPS_UNMATCHED[RIGHT]:
        return node.with_inputs, [None, None]
    below = [
        frozenset(old for at, old, new in node.outputs if at == side and new in required)
        for side in (LEFT, RIGHT)
    ]
    if how in ("left", "right", "full"):
        kept = tuple(s for s in (LEFT, RIGHT) if how in KEEPS_UNMATCHED[s] and not below[1 - s])
        if _KIND_THAT_KEEPS[kept] != how:
            how = _KIND_THAT_KEEPS[kept]
            node = replace(node, match=replace(node.match, how=how))
    tested = _required_by([] if node.where is None else [node.where])
    for side in (LEFT, RIGHT):
        if how not in KEEPS_UNMATCHED[side] and (how, side) != ("anti", LEFT):
            own = (old for at, old, new in node.where_fields if at == side and new in tested)
            below[side] = below[side].union(node.match.keys[side], own)
    return node.with_inputs, below


def _required_by(conditions: Iterable[Bound]) -> FieldSet:
    return _NONE.union(*(_nulls(condition)[1] for condition in conditions))


def _nulls(value: Bound) -> tuple[FieldSet, FieldSet]:
    """The fields whose null makes it null, and those whose null keeps it from being true."""

    def combine(
        node: Bound, operands: list[tuple[FieldSet, FieldSet]]
    ) -> tuple[FieldSet, FieldSet]:
        match node.function:
            case "field":
                return node.fields, node.fields
            case "&":
                return _NONE, _NONE.union(*(untrue for _, untrue in operands))
            case "|":
                return _NONE, frozenset.intersection(*(untrue for _, untrue in operands))
            case "is_not_null":
                return _NONE, operands[0][0]
        if node.definition.guards or not node.definition.is_strict:
            return _NONE, _NONE
        nulling = _NONE.union(*(null for null, _ in operands))
        return nulling, nulling

    return reduce_tree(value, combine)
