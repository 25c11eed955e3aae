"""Make one step of several that select and derive, so that a repeated part is computed once."""

from collections.abc import Sequence

from gridbatch.expr.bound import substitute
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import MAX_INLINED_SIZE, Conform, Project, projected
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild


def merge_projections(roots: Roots) -> Roots:
    readers = count_readers(roots)
    shared: set[Node] = set()

    def merged(old: Node, inputs: Sequence[Node]) -> Node:
        node = old.with_inputs(inputs)
        if isinstance(node, Project) and isinstance(node.source, Project):
            node = node if node.source in shared else _as_one(node, node.source)
        if isinstance(node, Project | Conform) and _changes_nothing(node):
            node = node.source
        if readers[old] > 1:
            shared.add(node)
        return node

    return rebuild(roots, merged)


def _as_one(outer: Project, inner: Project) -> Project:
    columns = {name: substitute(value, inner.values) for name, value in outer.columns}
    if any(
        columns[name].size > max(MAX_INLINED_SIZE, value.size) and value.field_name is None
        for name, value in outer.columns
    ):
        return outer
    derived = outer.derived | {n for n, v in outer.columns if v.field_name in inner.derived}
    operator = "derive" if derived else outer.operator or inner.operator
    return projected(inner.source, columns, derived, operator)


def _changes_nothing(node: Project | Conform) -> bool:
    if isinstance(node, Conform):
        return bool(node.schema == node.source.schema)
    is_bare = all(value.field_name == name for name, value in node.columns)
    return is_bare and not node.derived and node.names == node.source.names
