"""Stop early where only the first records are wanted, and sort only those."""

from collections.abc import Sequence
from dataclasses import replace

from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Limit, Sort, Union
from gridbatch.plan.logical.records import Conform, Project
from gridbatch.plan.logical.sources import Scan
from gridbatch.plan.logical.traversal import Rebuild, Roots, push_down

# Beyond this, a limit for each table costs more stages than it saves work.
_MAX_LIMITED_TABLES = 8


def push_limits(roots: Roots) -> Roots:
    return push_down(roots, _route, Limit)


def _route(node: Node, limit: int | None) -> tuple[Rebuild, Sequence[int | None]]:
    untouched = [None] * len(node.inputs)
    if isinstance(node, Limit):
        least = node.num_records if limit is None else min(limit, node.num_records)
        return (lambda inputs: inputs[0]), [least]
    if limit is None:
        return node.with_inputs, untouched
    if isinstance(node, Project | Conform):
        return node.with_inputs, [limit]
    if isinstance(node, Sort):
        least = limit if node.limit is None else min(limit, node.limit)
        return (lambda inputs: replace(node, source=inputs[0], limit=least)), untouched
    if isinstance(node, Scan) and not node.conditions:
        return (lambda _: Limit(replace(node, limit=limit), limit)), untouched
    is_handed_on = isinstance(node, Union) and len(node.inputs) <= _MAX_LIMITED_TABLES
    handed = [limit] * len(node.inputs) if is_handed_on else untouched
    return (lambda inputs: Limit(node.with_inputs(inputs), limit)), handed
