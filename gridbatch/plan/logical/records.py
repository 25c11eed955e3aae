"""Nodes that work record by record, with no user code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from gridbatch.expr.bound import Bound, column
from gridbatch.plan.arrangement import listed
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Passing, Unary, frozen, only

MAX_INLINED_SIZE = 32
"""An expression takes in those that it refers to, until it has this many parts."""


@frozen
class Project(Unary):
    """Exactly these columns, each computed from the source."""

    columns: tuple[tuple[str, Bound], ...]
    derived: FieldSet = frozenset()
    """The columns that are new fields. The rest are the source's, and keep its index and order."""
    operator: str | None = None

    def checked_schema(self) -> pa.Schema:
        self.source.require(self.fields_read(frozenset())[0], self.operator or "select")
        return pa.schema([(name, value.type) for name, value in self.columns])

    @cached_property
    def values(self) -> dict[str, Bound]:
        return dict(self.columns)

    @property
    def new_names(self) -> dict[str, str]:
        """For each field that it passes on, what it calls it."""
        return {
            value.field_name: name
            for name, value in self.columns
            if name not in self.derived and value.field_name is not None
        }

    @property
    def computed(self) -> FieldSet:
        return self.derived

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(name for name, value in self.columns if not value.operands)

    @property
    def details(self) -> str:
        return listed(n if v.field_name == n else f"{n} = {v}" for n, v in self.columns)

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(pair for pair in self.columns if pair[0] in wanted)
        is_same = len(kept) == len(self.columns)
        return self if is_same else replace(self, columns=kept, derived=self.derived & wanted)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (frozenset().union(*(value.fields for _, value in self.columns)),)

    def observes(self) -> Observed:
        return self.observed


@frozen
class Filter(Passing):
    conditions: tuple[Bound, ...]
    """Each sees only the records for which those before it are true."""

    def checked_schema(self) -> pa.Schema:
        self.source.require(self.fields_used, "filter")
        return self.source.schema

    @property
    def fields_used(self) -> Iterable[str]:
        return frozenset().union(*(condition.fields for condition in self.conditions))

    @property
    def details(self) -> str:
        return " and ".join(map(str, self.conditions))

    def observes(self) -> Observed:
        return self.observed


@frozen
class Conform(Unary):
    """The records in other types, with no value changed. A field that they lack is null."""

    target: pa.Schema
    table: str | None = None
    """The table that they are appended to, if that is the reason."""
    action: str = "append to"

    def checked_schema(self) -> pa.Schema:
        return self.target

    def narrowed(self, wanted: FieldSet) -> Node:
        is_same = len(wanted) == len(self.names)
        return self if is_same else replace(self, target=only(self.target, wanted))

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (wanted.intersection(self.source.names),)

    def observes(self) -> Observed:
        return self.observed


def columns_of(source: Node, names: Iterable[str] | None = None) -> dict[str, Bound]:
    chosen = source.names if names is None else names
    return {name: column(name, source.types[name]) for name in chosen}


def projected(
    source: Node,
    columns: Mapping[str, Bound],
    derived: Iterable[str] = (),
    operator: str | None = None,
) -> Project:
    return Project(source, tuple(columns.items()), frozenset(derived), operator)


def filtered(source: Node, conditions: Iterable[Bound]) -> Node:
    distinct = tuple(dict.fromkeys(conditions))
    return Filter(source, distinct) if distinct else source
