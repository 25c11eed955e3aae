"""Leave out of a subplan with several readers the records that each of them would drop."""

from collections import defaultdict
from collections.abc import Sequence

from gridbatch.expr.bound import Bound, all_of, any_of
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Filter, filtered
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild, walk

# With more, the test would cost about as much as the readers' own.
_MAX_READERS = 16


def filter_shared(roots: Roots) -> Roots:
    readers = count_readers(roots)
    filters: dict[Node, list[Filter]] = defaultdict(list)
    for node in walk(roots):
        if isinstance(node, Filter):
            filters[node.source].append(node)

    def narrowed(old: Node, inputs: Sequence[Node]) -> Node:
        node = old.with_inputs(inputs)
        if 1 < len(filters[old]) == readers[old] <= _MAX_READERS:
            return filtered(node, _implied_by_each(filters[old], node))
        return node

    return rebuild(roots, narrowed)


def _implied_by_each(filters: Sequence[Filter], source: Node) -> list[Bound]:
    """A condition for each field alone, since only such a one can pass an aggregate or a join."""
    implied = []
    for name in source.names:
        own = [[c for c in f.conditions if c.fields == {name} and not c.can_fail] for f in filters]
        if all(own):
            implied.append(any_of(dict.fromkeys(map(all_of, own))))
    return implied
