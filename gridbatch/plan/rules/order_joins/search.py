"""Choosing the order: the cheapest plan of each set of tables, from those of the smaller sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gridbatch.expr.bound import Bound
from gridbatch.model.units import MIB
from gridbatch.plan.logical.conditions import equal_keys, join_on
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.records import columns_of, filtered, projected
from gridbatch.plan.rules.order_joins.graph import Graph
from gridbatch.plan.rules.order_joins.sizes import Sizes, Tables, numbers_in
from gridbatch.plan.rules.push_filters import are_alike

# Costs are in bytes that an operator writes. The first two are for each record.
_PROBE_COST, _BUILD_COST, _MOVED_BYTE_COST = 8, 32, 4
_MAX_BROADCAST_BYTES, _BROADCAST_COPIES = 32 * MIB, 4
_SEARCH_EFFORT = 30_000
"""Over the cube of the number of tables, it is how many sets of each size are kept."""


@dataclass(frozen=True)
class Plan:
    tables: Tables
    records: float
    record_bytes: float
    index: frozenset[str]
    """The fields that it is partitioned by, each named as the first that is equal to it."""
    cost: float = 0
    sides: tuple["Plan", ...] = ()

    @property
    def num_bytes(self) -> float:
        return self.records * self.record_bytes


def cheapest_plan(graph: Graph) -> Node:
    sizes = Sizes(graph)
    count = len(graph.members)
    by_size = {1: [Plan(1 << n, *sizes.of_member(n)) for n in range(count)]}
    for size in range(2, count + 1):
        pairs = [
            (first, second)
            for smaller in range(1, size // 2 + 1)
            for first in by_size[size - smaller]
            for second in by_size[smaller]
            if not first.tables & second.tables
        ]
        allowed = list(_in_allowed_order(pairs, sizes))
        linked = [(a, b) for a, b in allowed if sizes.are_linked(a.tables, b.tables)]
        best: dict[Tables, Plan] = {}
        for plan in (_joined(*pair, sizes) for pair in linked or allowed):
            if plan.tables not in best or plan.cost < best[plan.tables].cost:
                best[plan.tables] = plan
        by_cost = sorted(best.values(), key=lambda plan: plan.cost)
        by_size[size] = by_cost[: max(1, _SEARCH_EFFORT // count**3)]
    return _finished(by_size[count][0], graph, sizes)


def _in_allowed_order(
    pairs: Iterable[tuple[Plan, Plan]], sizes: Sizes
) -> Iterator[tuple[Plan, Plan]]:
    for left, right in pairs:
        if left.tables not in sizes.needs and not sizes.needs.get(right.tables, 0) & ~left.tables:
            yield left, right


def _joined(left: Plan, right: Plan, sizes: Sizes) -> Plan:
    records, keys, has_keys = sizes.of_join(left.tables, left.records, right.tables, right.records)
    small, big = sorted((left, right), key=lambda side: side.num_bytes)
    is_inner = right.tables not in sizes.needs
    staying = [side for side in (big, small) if side.index and side.index <= keys]
    stays: Plan | None
    if len(staying) == 2 and big.index == small.index:
        moved_bytes, stays = 0.0, left
    elif big in staying:
        moved_bytes, stays = small.num_bytes, big
    elif small.num_bytes <= _MAX_BROADCAST_BYTES and (is_inner or small is right):
        moved_bytes, stays = small.num_bytes * _BROADCAST_COPIES, big
    else:
        moved_bytes = big.num_bytes + (0 if staying else small.num_bytes)
        stays = small if staying else None
    tables = left.tables | right.tables
    record_bytes = sizes.record_bytes(tables)
    probes = big.records if has_keys else big.records * max(1.0, small.records)
    cost = (
        (left.cost + right.cost + moved_bytes * _MOVED_BYTE_COST)
        + (probes * _PROBE_COST + small.records * _BUILD_COST)
        + records * record_bytes
    )
    # A join's result is known to lie as its left side did.
    sides = (right, left) if is_inner and (stays or big) is right else (left, right)
    return Plan(tables, records, record_bytes, stays.index if stays else keys, cost, sides)


def _finished(plan: Plan, graph: Graph, sizes: Sizes) -> Node:
    node, leading = _built(plan, graph, sizes)
    node = filtered(node, (each for each in graph.last_conditions if each not in sizes.conditions))
    columns = {}
    for name, value in graph.outputs.items():
        # Of equal fields, only the leading one shows later steps how the records lie.
        equal = leading.get(sizes.first_equal(value.detail), value)
        columns[name] = equal if are_alike(equal.type, value.type) else value
    return (
        node
        if list(columns.items()) == list(columns_of(node).items())
        else projected(node, columns)
    )


def _built(plan: Plan, graph: Graph, sizes: Sizes) -> tuple[Node, dict[str, Bound]]:
    """Also return one field for each set of equal ones."""
    if not plan.sides:
        (number,) = numbers_in(plan.tables)
        table = graph.members[number].table
        own: dict[str, list[Bound]] = defaultdict(list)
        for name, value in columns_of(table).items():
            if name in sizes.equal_to:
                own[sizes.equal_to[name]].append(value)
        alike = [equal_keys(first, other) for first, *others in own.values() for other in others]
        return filtered(table, alike), {key: fields[0] for key, fields in own.items()}
    (left, left_keys), (right, right_keys) = (_built(side, graph, sizes) for side in plan.sides)
    left_tables, right_tables = (side.tables for side in plan.sides)
    conditions = sizes.conditions_between(left_tables, right_tables)
    if right_tables in sizes.needs:
        member = graph.members[next(numbers_in(right_tables))]
        node = filtered(_join(left, right, member.how, member.conditions), conditions)
        return node, left_keys
    keys = [equal_keys(left_keys[key], right_keys[key]) for key in left_keys if key in right_keys]
    return _join(left, right, "inner", keys + conditions), right_keys | left_keys


def _join(left: Node, right: Node, how: str, conditions: Sequence[Bound]) -> Node:
    return join_on(left, right, how, conditions).seen_as(Observed.RECORDS)
