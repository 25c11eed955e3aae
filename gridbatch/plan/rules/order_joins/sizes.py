"""What links the tables of a graph, and how many records their joins will have."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.bound import Bound
from gridbatch.plan.estimates import Estimate, estimate, num_key_values, record_bytes, share_passing
from gridbatch.plan.logical.conditions import compares_offsets, equated, is_key_equality
from gridbatch.plan.logical.records import filtered
from gridbatch.plan.physical.planner import flow_of
from gridbatch.plan.rules.order_joins.graph import Graph

Tables = int
"""A set of the graph's members, with a bit for each."""

_KEY_BYTES = 8
_MAX_SHARE_OF_SEMI, _SHARE_OF_ANTI = 0.7, 0.5


class Sizes:
    """Making one moves each condition on a single table into that member of the graph."""

    def __init__(self, graph: Graph) -> None:
        self._members = members = graph.members
        self._owners = {name: n for n, each in enumerate(members) for name in each.table.names}
        self.needs: dict[Tables, Tables] = {
            1 << n: self._tables_of(each.conditions) & ~(1 << n)
            for n, each in enumerate(members)
            if each.how != "inner"
        }
        """For each member that can only be a right side, what the left must hold."""
        self.equal_to: dict[str, str] = {}
        """For fields that the conditions make equal, the first of them."""
        self.conditions: dict[Bound, Tables] = {}
        """The other conditions, with the tables that they need."""
        self._neighbours = [0] * len(members)
        for condition in graph.conditions:
            self._add(condition)
        self._equal: dict[str, list[str]] = defaultdict(list)
        for name, first in self.equal_to.items():
            self._equal[first].append(name)
        self._holders = {key: self._holding(names) for key, names in self._equal.items()}
        for tables in self._holders.values():
            self._link(tables)
        for condition in graph.last_conditions if graph.is_declared else ():
            # The alternative is to compute it for every pair of records.
            if self._is_edge(condition) and (
                compares_offsets(condition) or not self._is_connected(self._tables_of([condition]))
            ):
                self._add(condition)
        self._estimates = [estimate(each.table) for each in members]
        self._key_values = {
            key: self._num_values_among(names) for key, names in self._equal.items()
        }
        self._shares = {condition: self._share(condition) for condition in self.conditions}
        self._one_sided = {bit: self._of_one_sided(bit.bit_length() - 1) for bit in self.needs}
        carried = [*graph.outputs.values(), *graph.last_conditions, *self.conditions]
        wanted = frozenset().union(*(value.fields for value in carried))
        self._widths = [
            record_bytes(pa.schema(each for each in member.table.schema if each.name in wanted))
            for member in members
        ]

    def first_equal(self, name: str) -> str:
        return self.equal_to.get(name, name)

    def of_member(self, number: int) -> tuple[float, float, frozenset[str]]:
        """Its records, the bytes of one, and its index."""
        table = self._members[number].table
        layout = flow_of(table).arrangement.layout
        index = frozenset(self._as_key(name) for name in layout.index) if layout else frozenset()
        return max(1.0, self._estimates[number].records), record_bytes(table.schema), index

    def record_bytes(self, tables: Tables) -> float:
        return _KEY_BYTES + sum(self._widths[number] for number in numbers_in(tables))

    def are_linked(self, left: Tables, right: Tables) -> bool:
        """Whether a key joins them, or else none joins one of them to anything."""
        if right in self.needs:
            return True
        reached = self._reach(left) & ~left
        return bool(reached & right) or not (reached and self._reach(right) & ~right)

    def conditions_between(self, left: Tables, right: Tables) -> list[Bound]:
        return [
            condition
            for condition, needed in self.conditions.items()
            if not needed & ~(left | right)
            and needed & ~left
            and (needed & ~right or right in self.needs)
        ]

    def of_join(
        self, left: Tables, left_records: float, right: Tables, right_records: float
    ) -> tuple[float, frozenset[str], bool]:
        """Its records, the fields among its keys, and whether it has any key."""
        conditions = self.conditions_between(left, right)
        share = math.prod(self._shares[condition] for condition in conditions)
        if right in self.needs:
            kept, keys, has_keys = self._one_sided[right]
            return max(1.0, left_records * kept * share), keys, has_keys
        shared = [key for key, tables in self._holders.items() if tables & left and tables & right]
        records = left_records * right_records * share / self._num_keys(shared, left, right)
        return max(1.0, records), frozenset(shared), bool(self._reach(left) & right)

    def _num_keys(self, keys: list[str], left: Tables, right: Tables) -> float:
        counts = [self._key_values[key] for key in keys]
        having_all = left | right
        for key in keys:
            having_all &= self._holders[key]
        if len(keys) < 2 or not (having_all & left and having_all & right):
            return math.prod(counts)
        # One key of several fields, which has no more values than either table has records.
        stored = (self._estimates[number].stored_records for number in numbers_in(having_all))
        return max(*counts, min(math.prod(counts), *stored))

    def _of_one_sided(self, number: int) -> tuple[float, frozenset[str], bool]:
        member = self._members[number]
        own = frozenset(member.table.names)
        pairs = [pair for each in member.conditions if (pair := equated(each, own))]
        num_keys = max((min(map(self._values_of, pair)) for pair in pairs), default=1.0)
        matches = self._estimates[number].records / num_keys
        found = self._estimates[number].records / max(
            (self._values_of(p[0]) for p in pairs), default=1.0
        )
        kept = {"semi": min(found, matches, _MAX_SHARE_OF_SEMI), "anti": _SHARE_OF_ANTI}
        keys = frozenset(self.first_equal(other.field_name or "") for _, other in pairs)
        return kept.get(member.how, max(1.0, matches)), keys, bool(pairs)

    def _as_key(self, name: str) -> str:
        for condition in self._members[self._owners[name]].conditions:
            pair = equated(condition, {name})
            if pair and pair[0].field_name and pair[1].field_name:
                return self.first_equal(pair[1].field_name)
        return self.first_equal(name)

    def _add(self, condition: Bound) -> None:
        tables = self._tables_of([condition])
        is_inner = not any(tables & other for other in self.needs)
        if is_inner and tables.bit_count() <= 1:
            inner = (n for n, each in enumerate(self._members) if each.how == "inner")
            number = next(numbers_in(tables) if tables else inner)
            member = self._members[number]
            self._members[number] = replace(member, table=filtered(member.table, [condition]))
            return
        names = [operand.field_name for operand in condition.operands]
        if is_inner and _equates_fields(condition):
            kept, merged = (self.equal_to.setdefault(name or "", name or "") for name in names)
            self.equal_to.update({n: kept for n, first in self.equal_to.items() if first == merged})
            return
        self.conditions[condition] = tables
        if self._is_edge(condition):
            self._link(tables)

    def _is_edge(self, condition: Bound) -> bool:
        if not is_key_equality(condition):
            return False
        left, right = (self._holding(operand.fields) for operand in condition.operands)
        return bool(left and right and not left & right)

    def _link(self, tables: Tables) -> None:
        for number in numbers_in(tables):
            self._neighbours[number] |= tables

    def _reach(self, tables: Tables) -> Tables:
        reached = tables
        for number in numbers_in(tables):
            reached |= self._neighbours[number]
        return reached

    def _is_connected(self, tables: Tables) -> bool:
        reached = tables & -tables
        while (further := self._reach(reached)) != reached:
            reached = further
        return not tables & ~reached

    def _share(self, condition: Bound) -> float:
        if self._is_edge(condition):
            return 1 / min(map(self._values_of, condition.operands))
        values = {name: self._values(name) for name in condition.fields}
        return share_passing(condition, Estimate(max(values.values()), values))

    def _num_values_among(self, names: Iterable[str]) -> float:
        return num_key_values((self._estimates[self._owners[name]], name) for name in names)

    def _values(self, name: str) -> float:
        return self._estimates[self._owners[name]].num_values([name])

    def _values_of(self, value: Bound) -> float:
        return max(map(self._values, value.fields))

    def _holding(self, names: Iterable[str]) -> Tables:
        return sum({1 << self._owners[name] for name in names})

    def _tables_of(self, conditions: Iterable[Bound]) -> Tables:
        return self._holding(name for condition in conditions for name in condition.fields)


def _equates_fields(condition: Bound) -> bool:
    is_bare = all(each.field_name and each.type != pa.null() for each in condition.operands)
    return is_bare and condition.function != "same_as" and is_key_equality(condition)


def numbers_in(tables: Tables) -> Iterator[int]:
    while tables:
        yield (tables & -tables).bit_length() - 1
        tables &= tables - 1
