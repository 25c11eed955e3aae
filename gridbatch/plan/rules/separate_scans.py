"""Give each reader of a cheap input a scan of its own, with its own fields and conditions."""

from collections.abc import Sequence
from dataclasses import replace

from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.sources import Leaf
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild


def separate_scans(roots: Roots) -> Roots:
    readers = count_readers(roots)

    def own(source: Node) -> Node:
        is_shared = isinstance(source, Leaf) and source.is_cheap_to_reread and readers[source] > 1
        return replace(source) if is_shared else source

    def with_own_scans(node: Node, inputs: Sequence[Node]) -> Node:
        return node.with_inputs(list(map(own, inputs)))

    return rebuild(roots, with_own_scans)
