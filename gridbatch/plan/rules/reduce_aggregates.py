"""Leave out of an aggregate the groups that a join with a far smaller table would drop."""

from collections.abc import Sequence

from gridbatch.plan.estimates import estimate
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join, Match
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild
from gridbatch.plan.physical.planner import flow_of

_MIN_GROUPS, _MIN_SIZE_RATIO = 20_000, 8


def reduce_aggregates(roots: Roots) -> Roots:
    readers = count_readers(roots)
    shared: set[Node] = set()

    def reduced(old: Node, inputs: Sequence[Node]) -> Node:
        node = old.with_inputs(inputs)
        if isinstance(node, Join) and node.observes() is Observed.RECORDS:
            sides = [_reduced_side(node, side, shared) for side in (LEFT, RIGHT)]
            node = node.with_inputs(sides)
        if readers[old] > 1:
            shared.add(node)
        return node

    return rebuild(roots, reduced)


def _reduced_side(join: Join, side: int, shared: set[Node]) -> Node:
    whole, other, how = join.inputs[side], join.inputs[1 - side], join.match.how
    partners = join.match.partners(side)
    node, between = whole, []
    while isinstance(node, Project | Filter) and node not in shared:
        between.append(node)
        if isinstance(node, Project):
            partners = {
                old: partners[new] for old, new in node.new_names.items() if new in partners
            }
        node = node.source
    is_kept = how in KEEPS_UNMATCHED[side] or (how, side) == ("anti", LEFT)
    if is_kept or node in shared or not isinstance(node, Aggregate) or node.observes_order:
        return whole
    keys = tuple(name for name in node.keys if name in partners)
    if not keys:
        return whole
    least_groups = max(_MIN_GROUPS, _MIN_SIZE_RATIO * estimate(other).records)
    # Where each key is in one chunk, grouping costs about as little as the semi join would.
    if estimate(node).records < least_groups or flow_of(node.source).arrangement.gathers(node.keys):
        return whole
    match = Match((keys, tuple(partners[name] for name in keys)), "semi")
    outputs = tuple((LEFT, name, name) for name in node.source.names)
    reduced: Node = Join(node.source, other, match, outputs)
    for each in (node, *reversed(between)):
        reduced = each.with_inputs([reduced])
    return reduced
