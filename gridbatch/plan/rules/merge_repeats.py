"""Compute once a subplan that was written twice."""

from dataclasses import fields

import pyarrow as pa

from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.traversal import Roots, rewrite


def merge_repeats(roots: Roots) -> Roots:
    first: dict[object, Node] = {}

    def first_alike(node: Node) -> Node:
        return first.setdefault(_signature(node), node) if node.is_pure else node

    return rewrite(roots, first_alike)


def _signature(node: Node) -> tuple[object, ...]:
    """Its inputs are among its fields, and count by identity."""
    values = (getattr(node, field.name) for field in fields(node) if field.init)
    return type(node), tuple(tuple(v) if isinstance(v, pa.Schema) else v for v in values)
