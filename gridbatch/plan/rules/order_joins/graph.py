"""Taking adjacent joins apart, into their tables and the conditions among those."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gridbatch.expr.bound import Bound, column, substitute
from gridbatch.model.values import value
from gridbatch.plan.logical.conditions import conditions_of
from gridbatch.plan.logical.joins import LEFT, Join
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.records import Filter, Project, projected

# So that planning time follows a plan's length. Further joins are ordered among themselves.
_MAX_JOINS = 31


@value
class Member:
    table: Node
    how: str = "inner"
    """Of any other kind, it is the right side, and is joined on just its own conditions."""
    conditions: tuple[Bound, ...] = ()


@dataclass
class Graph:
    """No two members have a field name in common."""

    members: list[Member] = field(default_factory=list)
    conditions: list[Bound] = field(default_factory=list)
    """None of them can fail."""
    last_conditions: list[Bound] = field(default_factory=list)
    """Those that can, which must meet no more records than they did."""
    is_declared: bool = True
    """All of its joins are, so one of those conditions may yet be a key."""
    outputs: dict[str, Bound] = field(default_factory=dict)


def region_under(root: Node, readers: Mapping[Node, int]) -> list[Node]:
    """The nodes from this one down that may be rearranged, each before its inputs."""
    if root.observed is not Observed.RECORDS or not isinstance(root, Filter | Join):
        return []
    region: list[Node] = []
    num_joins = 0
    pending: list[Node] = [root]
    while pending and num_joins < _MAX_JOINS:
        node = pending.pop()
        is_own = node is root or readers[node] == 1
        if is_own and _can_move(node, node is root) and _leads_to_join(node, root, readers):
            region.append(node)
            num_joins += isinstance(node, Join)
            is_one_sided = isinstance(node, Join) and node.match.how != "inner"
            pending += node.inputs[:1] if is_one_sided else node.inputs
    return region


def _can_move(node: Node, is_root: bool) -> bool:
    match node:
        case Filter():
            return is_root or not any(condition.can_fail for condition in node.conditions)
        case Project():
            return all(value.field_name is not None for _, value in node.columns)
        case Join() if node.where is None or not node.where.can_fail:
            return node.match.how in ("inner", "left", "semi", "anti") and not node.match.is_local
    return False


def _leads_to_join(node: Node, root: Node, readers: Mapping[Node, int]) -> bool:
    while isinstance(node, Filter | Project) and _can_move(node, node is root):
        node = node.source
        if readers[node] > 1:
            return False
    return isinstance(node, Join) and _can_move(node, False)


def graph_of(region: list[Node], new: Mapping[Node, Node]) -> Graph:
    """`new` has what replaces each node below the region."""
    graph = Graph()
    used_names: set[str] = set()
    meanings: dict[Node, dict[str, Bound]] = {}

    def renamed(source: Node) -> tuple[Node, dict[str, Bound]]:
        table, names = new[source], {}
        for name in table.names:
            names[name] = name
            while names[name] in used_names:
                names[name] += "'"
            used_names.add(names[name])
        fields = {old: column(name, table.types[old]) for old, name in names.items()}
        if tuple(names.values()) != table.names:
            table = projected(table, {name: column(o, table.types[o]) for o, name in names.items()})
        return table, fields

    def fields_of(source: Node) -> dict[str, Bound]:
        if source in meanings:
            return meanings[source]
        table, fields = renamed(source)
        graph.members.append(Member(table))
        return fields

    for node in reversed(region):
        own = meanings[node] = fields_of(node.inputs[LEFT])
        if isinstance(node, Filter):
            for condition in node.conditions:
                among = graph.last_conditions if condition.can_fail else graph.conditions
                among.append(substitute(condition, own))
        elif isinstance(node, Project):
            meanings[node] = {name: substitute(value, own) for name, value in node.columns}
        elif isinstance(node, Join):
            graph.is_declared &= node.is_declared
            if node.match.how == "inner":
                other = fields_of(node.right)
                graph.conditions += conditions_of(node, own, other)
            else:
                table, other = renamed(node.right)
                conditions = tuple(conditions_of(node, own, other))
                graph.members.append(Member(table, node.match.how, conditions))
            meanings[node] = {name: (own, other)[side][old] for side, old, name in node.outputs}
    graph.outputs = meanings[region[0]]
    return graph
