"""Leave out the sorts and shuffles whose work nothing can see."""

from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.ordering import Distribute, Rechunk, Sort, Unordered
from gridbatch.plan.logical.traversal import Roots, rewrite


def drop_unobserved(roots: Roots) -> Roots:
    return rewrite(roots, _without_needless_move)


def _without_needless_move(node: Node) -> Node:
    match node:
        case Sort(limit=None) | Rechunk() | Unordered() | Distribute(keeps_records=True):
            return node.source if node.observed is Observed.RECORDS else node
    return node
