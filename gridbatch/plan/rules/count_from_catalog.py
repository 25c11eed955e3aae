"""Count a whole stored table without reading it."""

from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Project
from gridbatch.plan.logical.results import Count, KnownCount
from gridbatch.plan.logical.sources import Scan
from gridbatch.plan.logical.traversal import Roots


def count_from_catalog(roots: Roots) -> Roots:
    return list(map(_known_if_bare, roots))


def _known_if_bare(root: Node) -> Node:
    if not isinstance(root, Count):
        return root
    counted = root.source.source if isinstance(root.source, Project) else root.source
    if isinstance(counted, Scan) and not counted.conditions:
        return KnownCount(counted.table.description, counted.table.version.num_records)
    return root
