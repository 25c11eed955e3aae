"""A plan under construction. In a subquery, it may depend on the record of an outer query.

Such a subquery is worked out for all outer records at once. Its `links` are the conditions on outer
fields that have been put off, and they end as the conditions of a join with the outer query.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa

from gridbatch.columns.types.families import is_list
from gridbatch.expr.bound import Bound, column, conjuncts, substitute
from gridbatch.expr.trees import bottom_up, reduce_tree
from gridbatch.model.errors import SchemaError
from gridbatch.ops.aggregate.streams import Aggregation
from gridbatch.plan.logical.conditions import equated, join_on
from gridbatch.plan.logical.generated import Constants, Generated
from gridbatch.plan.logical.joins import Join
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Unordered
from gridbatch.plan.logical.records import columns_of, filtered, projected
from gridbatch.plan.logical.reshaping import Explode
from gridbatch.sql.scalars.calling import call, literal

_MAX_NAME_CHARACTERS = 60


@dataclass
class Context:
    """What all parts of one statement share."""

    tables: dict[int, Node]
    """By the `id` of each tree that names one."""
    parameters: Mapping[int, Bound]
    """Likewise."""
    now: datetime
    default_chunks: int
    _uses: dict[str, int] = field(default_factory=dict)

    def fresh(self, name: str, table: str | None = None) -> str:
        """A name that no other field of the statement has. Plans and errors show it."""
        if name in self._uses and table:
            name = f"{table}.{name}"
        unused = name
        while unused in self._uses:
            self._uses[name] += 1
            unused = f"{name}#{self._uses[name]}"
        self._uses[unused] = 1
        return unused

    def constants(self, columns: Mapping[str, pa.Array]) -> Node:
        batch = pa.record_batch(dict(columns))
        return Generated(batch.schema, Constants(batch), self.default_chunks)

    def one_record(self) -> Node:
        return self.constants({self.fresh("one"): literal(True).detail})


@dataclass(eq=False)
class Rows:
    context: Context
    node: Node
    outer: tuple["Rows", ...] = ()
    """The queries around it, nearest first."""
    links: list[Bound] = field(default_factory=list)
    copies: dict[str, Bound] = field(default_factory=dict)
    """For outer fields, the fields here that a link makes the same."""
    grouped: dict[Bound, Bound] = field(default_factory=dict)
    """For what was grouped by, the field that now holds it."""

    def branch(self) -> "Rows":
        return Rows(self.context, self.node, self.outer, list(self.links), dict(self.copies))

    def local(self, values: Iterable[Bound], beside: Set[str] = frozenset()) -> list[Bound]:
        """The same values, in terms of the fields that are here, or `beside` in a join."""
        regrouped = list(map(self.regrouped, values))
        names = {name for value in regrouped for name in value.fields}
        self._copy(sorted(names - self.node.types.keys() - self.copies.keys() - beside))
        return [substitute(value, self.copies) for value in regrouped]

    def regrouped(self, value: Bound) -> Bound:
        if not self.grouped:
            return value
        return reduce_tree(
            value, lambda part, new: self.grouped.get(part) or part.with_operands(new)
        )

    def check_known(self, value: Bound) -> None:
        for name in sorted(value.fields - self.node.types.keys()):
            self._holder_of(name)

    def as_fields(self, values: Iterable[Bound]) -> list[Bound]:
        local = self.local(values)
        computed = [value for value in dict.fromkeys(local) if value.field_name is None]
        added = dict(zip(computed, self.new_fields(computed), strict=True))
        return [added.get(value, value) for value in local]

    def names_of(self, values: Iterable[Bound]) -> tuple[str, ...]:
        return tuple(value.detail for value in self.as_fields(values))

    def keep(self, values: Iterable[Bound]) -> None:
        """Drop the fields that neither these nor the links use."""
        used = {name for value in (*values, *self.links) for name in value.fields}
        kept = [name for name in self.node.names if name in used]
        if 0 < len(kept) < len(self.node.names):
            self.node = projected(self.node, columns_of(self.node, kept))
        self.grouped = {}

    def where(self, conditions: Iterable[Bound]) -> None:
        own: list[Bound] = []
        for test in (term for each in conditions for term in conjuncts(self.regrouped(each))):
            if test.fields <= self.node.types.keys():
                # A link may be what guards it.
                (self.links if test.can_fail and self.links else own).append(test)
            else:
                self.check_known(test)
                self.links.append(test)
        self.node = filtered(self.node, own)

    def join(self, other: "Rows", how: str, conditions: Sequence[Bound] = ()) -> None:
        """The other's links may use these rows' fields."""
        conditions = [*other.links, *conditions]
        if how == "inner":
            self.node = join_on(self.node, other.node, how, [])
            self.where(conditions)
        else:
            conditions = self.local(conditions, other.node.types.keys())
            self.node = join_on(self.node, other.node, how, conditions)

    def explode(self, lists: Bound) -> Bound:
        """Repeat each record for each item of its list, and return the item."""
        if not (is_list(lists.type) or lists.type == pa.null()):
            raise SchemaError(f"unnest takes a list, and {lists} is {lists.type}.")
        (name,) = (field.detail for field in self.new_fields(self.local([lists])))
        self.node = Explode(self.node, name, keeps_empty=False)
        return column(name, self.node.types[name])

    def free_order(self) -> None:
        if not isinstance(self.node, Unordered):
            self.node = Unordered(self.node)

    def link_keys(self) -> tuple[str, ...]:
        """Make each link an equality with a new field. Each outer record then meets one key."""
        own = self.node.types.keys()
        if not all(equated(link, own) for link in self.links if not link.fields <= own):
            self.unlink(self.outer_fields())
            self.links = [self._same_as_outer(name) for name in self.copies]
        own = self.node.types.keys()
        self.node = filtered(self.node, (link for link in self.links if link.fields <= own))
        pairs = [(link, pair[0]) for link in self.links if (pair := equated(link, own))]
        keys = self.new_fields([inner for _, inner in pairs])
        moved = {inner: key for (_, inner), key in zip(pairs, keys, strict=True)}
        self.copies = {name: moved[copy] for name, copy in self.copies.items()}
        self.links = [
            link.with_operands(moved.get(operand, operand) for operand in link.operands)
            for link, _ in pairs
        ]
        return tuple(dict.fromkeys(key.detail for key in moved.values()))

    def outer_fields(self) -> list[Bound]:
        found = {
            part
            for link in self.links
            for part in bottom_up(link)
            if part.field_name is not None and part.field_name not in self.node.types
        }
        return sorted(found, key=str)

    def unlink(self, outer_fields: Sequence[Bound]) -> list[Bound]:
        """Apply the links to copies of these fields, which the caller must link again."""
        copies = self.local(outer_fields)
        self.node, self.links = filtered(self.node, self.local(list(self.links))), []
        return copies

    def aggregate(self, keys: Iterable[str], aggregations: Iterable[Aggregation] = ()) -> None:
        """For each outer record apart. One with no records gets no group."""
        all_keys = tuple(dict.fromkeys((*self.link_keys(), *keys)))
        self.node = Unordered(Aggregate(self.node, all_keys, tuple(aggregations)))

    def new_fields(self, values: Sequence[Bound]) -> list[Bound]:
        new = {self.context.fresh(short_name(value)): value for value in values}
        if new:
            derived = [name for name, value in new.items() if value.field_name is None]
            self.node = projected(self.node, columns_of(self.node) | new, derived, "derive")
        return [column(name, value.type) for name, value in new.items()]

    def _copy(self, names: Sequence[str]) -> None:
        """Pair each record with every combination of values that these outer fields have."""
        by_holder: dict[Rows, list[str]] = {}
        for name in names:
            by_holder.setdefault(self._holder_of(name), []).append(name)
        for holder, held in by_holder.items():
            source = _least_part_with(holder.node, frozenset(held))
            new = {self.context.fresh(name): column(name, source.types[name]) for name in held}
            values = Aggregate(projected(source, new), tuple(new), ())
            self.node = Unordered(join_on(self.node, values, "inner", []))
            self.copies |= zip(held, columns_of(values).values(), strict=True)
            self.links += map(self._same_as_outer, held)

    def _same_as_outer(self, name: str) -> Bound:
        return call("same_as", self.copies[name], column(name, self.copies[name].type))

    def _holder_of(self, name: str) -> "Rows":
        for rows in self.outer:
            if name in rows.node.types:
                return rows
        raise SchemaError(f"{name!r} must be grouped by, or be used in an aggregate such as min.")


def short_name(value: Bound) -> str:
    return value.field_name or (str(value)[:_MAX_NAME_CHARACTERS] if value.size < 30 else "value")


def _least_part_with(node: Node, names: frozenset[str]) -> Node:
    """A cross join has no values that its sides lack, and may be far larger."""
    while isinstance(node, Join) and node.match.how == "inner":
        sides = [side for side in node.inputs if names <= side.types.keys()]
        if not sides:
            break
        node = sides[0]
    return node
