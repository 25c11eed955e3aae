"""Nodes that set a table's order or its chunks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_keys
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Passing, frozen


@frozen
class Distribute(Passing):
    layout: Layout
    """Its `num_chunks` is 0 for the default."""
    operator: str = "distribute"

    def checked_schema(self) -> pa.Schema:
        return with_keys(self.source, self.fields_used, self.operator)

    @property
    def fields_used(self) -> Names:
        return self.layout.index + self.layout.order_by

    @property
    def keeps_records(self) -> bool:
        """A user's partition function may copy a record, or drop it."""
        return self.layout.partitioner == DEFAULT_PARTITIONER

    @property
    def details(self) -> str:
        return f"by {listed(self.fields_used)}"

    def observes(self) -> Observed:
        # A table that has a function's layout already is not routed again.
        return self.observed if self.keeps_records else Observed.LAYOUT


@frozen
class Sort(Passing):
    keys: Names
    descending: tuple[bool, ...]
    is_stable: bool = True
    """False where ties may come in any order, or there are none."""
    limit: int | None = None
    """Only the first records are kept, in one chunk."""

    def checked_schema(self) -> pa.Schema:
        return with_keys(self.source, self.keys, "sort")

    @property
    def fields_used(self) -> Iterable[str]:
        return self.keys

    @property
    def details(self) -> str:
        keys = (
            f"{k} descending" if d else k for k, d in zip(self.keys, self.descending, strict=True)
        )
        return f"by {listed(keys)}" + ("" if self.limit is None else f", the first {self.limit}")

    def observes(self) -> Observed:
        if self.limit is None and self.observed is not Observed.ORDER:
            return self.observed
        return Observed.ORDER if self.is_stable else Observed.RECORDS


@frozen
class Limit(Passing):
    num_records: int

    @property
    def details(self) -> str:
        return str(self.num_records)

    def observes(self) -> Observed:
        return Observed.ORDER


@frozen
class Skip(Passing):
    """All but the first records, in one chunk."""

    num_records: int

    @property
    def details(self) -> str:
        return str(self.num_records)

    def observes(self) -> Observed:
        return Observed.ORDER


@frozen
class Unordered(Passing):
    """The same records, with no promise of their order or their chunks."""

    def observes(self) -> Observed:
        return Observed.RECORDS


@frozen
class Rechunk(Passing):
    num_chunks: int

    def observes(self) -> Observed:
        return min(self.observed, Observed.ORDER)


@frozen
class Union(Node):
    """The chunks of each table in turn. They all have one schema."""

    tables: tuple[Node, ...]

    def checked_schema(self) -> pa.Schema:
        schema = self.tables[0].schema
        assert all(table.schema == schema for table in self.tables)
        return schema

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.tables

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self if tuple(inputs) == self.tables else replace(self, tables=tuple(inputs))

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (wanted,) * len(self.tables)

    def observes(self) -> Observed:
        return self.observed


def with_keys(source: Node, keys: Names, operator: str) -> pa.Schema:
    """The source's schema, once it is known to have fields that can be these keys."""
    source.require(keys, operator)
    check_keys(source.schema, keys, operator)
    return source.schema
