"""Tell each node how much of it can be seen. Where its order cannot, it may choose a faster way."""

from collections.abc import Sequence
from dataclasses import replace

from gridbatch.model.tables import DEFAULT_PARTITIONER
from gridbatch.plan.logical.keyed import Aggregate, Distinct
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.ordering import Sort
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.traversal import Roots, rebuild, walk
from gridbatch.plan.physical.planner import flow_of


def mark_observed(roots: Roots) -> Roots:
    seen = dict.fromkeys(roots, Observed.LAYOUT)
    marked: dict[Node, Node] = {}
    for node in reversed(walk(roots)):
        marked[node] = _freed(node, node.seen_as(seen[node]))
        for source in node.inputs:
            seen[source] = max(seen.get(source, Observed.RECORDS), marked[node].observes())

    def with_marked_inputs(node: Node, inputs: Sequence[Node]) -> Node:
        return marked[node].with_inputs(inputs)

    return rebuild(roots, with_marked_inputs)


def _freed(original: Node, node: Node) -> Node:
    """Cut the ties between a node's order and its input's, where that can be done."""
    if isinstance(node, Sort) and node.is_stable and _is_unique(node.source, set(node.keys)):
        return replace(node, is_stable=False)
    if isinstance(node, Aggregate) and node.observes() is Observed.LAYOUT:
        arrangement = flow_of(original).arrangement
        if arrangement.layout and arrangement.layout.partitioner == DEFAULT_PARTITIONER:
            return replace(node, promised=arrangement)
    return node


def _is_unique(node: Node, keys: set[str]) -> bool:
    while isinstance(node, Project | Filter):
        if isinstance(node, Project):
            keys = {old for old, new in node.new_names.items() if new in keys}
        node = node.source
    return isinstance(node, Aggregate | Distinct) and keys.issuperset(node.keys)
