"""Where no order is observed, join tables in the order that the estimates make cheapest.

Conditions over a cross join become its keys. Semi, anti and left joins move too.
"""

from collections.abc import Sequence

from gridbatch.plan.logical.joins import Join
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild, walk
from gridbatch.plan.rules.order_joins.graph import graph_of, region_under
from gridbatch.plan.rules.order_joins.search import cheapest_plan

# A longer chain with no inner join comes from a loop, and the search would cost more than it saves.
_MAX_ONE_SIDED_JOINS = 8


def order_joins(roots: Roots) -> Roots:
    readers = count_readers(roots)
    regions: dict[Node, list[Node]] = {}
    taken: set[Node] = set()
    for node in reversed(walk(roots)):
        if node not in taken and (region := region_under(node, readers)):
            taken.update(region)
            kinds = [each.match.how for each in region if isinstance(each, Join)]
            if "inner" in kinds or len(kinds) <= _MAX_ONE_SIDED_JOINS:
                regions[node] = region
    new: dict[Node, Node] = {}

    def reordered(node: Node, inputs: Sequence[Node]) -> Node:
        region = regions.get(node)
        new[node] = cheapest_plan(graph_of(region, new)) if region else node.with_inputs(inputs)
        return new[node]

    return rebuild(roots, reordered) if regions else roots
