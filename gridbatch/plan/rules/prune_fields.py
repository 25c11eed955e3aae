"""Read, compute and move only the fields that something uses."""

from collections.abc import Sequence

from gridbatch.execution.task import kept_fields
from gridbatch.plan.logical.node import FieldSet, Node, only
from gridbatch.plan.logical.records import Project, columns_of, projected
from gridbatch.plan.logical.traversal import Roots, rebuild, walk

_NONE: FieldSet = frozenset()


def prune_fields(roots: Roots) -> Roots:
    wanted = _wanted_at(roots)
    narrowed: dict[Node, tuple[Node, tuple[FieldSet, ...]]] = {}
    for node in reversed(walk(roots)):
        names = wanted[node] or _one_to_count_by(node)
        narrow = node.narrowed(names)
        narrowed[node] = narrow, narrow.fields_read(names)
        _ask(wanted, node, narrowed[node][1])

    def pruned(node: Node, inputs: Sequence[Node]) -> Node:
        narrow, reads = narrowed[node]
        if not isinstance(narrow, Project):
            inputs = [_trimmed(source, names) for source, names in zip(inputs, reads, strict=True)]
        return narrow.with_inputs(inputs)

    return rebuild(roots, pruned)


def fields_needed(roots: Roots) -> dict[Node, FieldSet]:
    """Also counts the fields of unused results, whose types must be known to check them."""
    wanted = _wanted_at(roots)
    for node in reversed(walk(roots)):
        names = wanted[node] = wanted[node] | node.computed or _one_to_count_by(node)
        _ask(wanted, node, node.narrowed(names).fields_read(names))
    return wanted


def _wanted_at(roots: Roots) -> dict[Node, FieldSet]:
    return {root: frozenset(root.names) for root in roots}


def _ask(wanted: dict[Node, FieldSet], node: Node, reads: Sequence[FieldSet]) -> None:
    for source, names in zip(node.inputs, reads, strict=True):
        wanted[source] = wanted.get(source, _NONE) | names


def _one_to_count_by(node: Node) -> FieldSet:
    """Operators need a column. The best is one that they read anyway."""
    return frozenset(kept_fields(only(node.schema, node.cheap_fields) or node.schema, _NONE))


def _trimmed(source: Node, names: FieldSet) -> Node:
    if not names or len(names) == len(source.names):
        return source
    return projected(source, columns_of(source, (n for n in source.names if n in names)))
