"""Where only the keys are wanted, in any order, group them: no sort, and fewer to move."""

from gridbatch.plan.logical.keyed import Aggregate, Distinct
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.traversal import Roots, rewrite


def distinct_by_hashing(roots: Roots) -> Roots:
    return rewrite(roots, _grouped)


def _grouped(node: Node) -> Node:
    is_free = isinstance(node, Distinct) and node.observed is Observed.RECORDS
    if isinstance(node, Distinct) and is_free and node.keys and len(node.keys) == len(node.names):
        return Aggregate(node.source, node.names, (), observed=Observed.RECORDS)
    return node
