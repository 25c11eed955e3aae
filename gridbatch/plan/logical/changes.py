"""The nodes by which a stored table changes. ops/changes/edits.py says what edits are."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import Layout, Target
from gridbatch.ops.changes.edits import ORDINAL_FIELD, edit_schema
from gridbatch.ops.changes.net import CHANGE
from gridbatch.ops.changes.upsert import UpsertRule
from gridbatch.plan.arrangement import listed
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Passing, Unary, frozen
from gridbatch.plan.logical.results import End
from gridbatch.plan.logical.sources import PinnedTable


@frozen
class Present(Node):
    """The table that a change is planned on. A verb takes it apart, so it is in no plan."""

    name: str
    tables: tuple[PinnedTable, ...]
    """None if there is no such table yet. For an erasure, as `Dfs.pin_all` gives a history."""

    def checked_schema(self) -> pa.Schema:
        return pa.schema([])


@frozen
class Numbered(Unary):
    """Adds ORDINAL."""

    def checked_schema(self) -> pa.Schema:
        return self.source.schema.append(ORDINAL_FIELD)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (frozenset(self.source.names),)

    def observes(self) -> Observed:
        return Observed.ORDER


@frozen
class Within(Passing):
    """Fails the job at a record for which the condition is not true."""

    condition: Bound
    table: str

    @property
    def fields_used(self) -> Iterable[str]:
        return self.condition.fields


@frozen
class Resolve(Node):
    """The edits that an upsert makes."""

    new: Node
    stored: Node | None
    """At least those records of `table` that have a key of `new`."""
    table: PinnedTable | None
    rule: UpsertRule
    layout: Layout | None
    """The table's, if each key belongs to one of its chunks. `stored` then has those chunks."""

    is_pure = False

    def checked_schema(self) -> pa.Schema:
        return edit_schema(self.rule.schema)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.new,) if self.stored is None else (self.new, self.stored)

    @property
    def details(self) -> str:
        return f"on {listed(self.rule.keys)}"

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        new, stored = [*inputs, None][:2]
        assert new is not None
        return self if tuple(inputs) == self.inputs else replace(self, new=new, stored=stored)

    def observes(self) -> Observed:
        return Observed.LAYOUT if self.layout else Observed.RECORDS


@frozen
class Apply(End):
    """Takes edits to the chunks that they concern, and writes them or, to erase, copies those."""

    target: Target
    fields: pa.Schema
    table: PinnedTable | None
    is_in_place: bool
    """Chunk i of the source has the edits of the table's chunk i."""

    def observes(self) -> Observed:
        return Observed.LAYOUT if self.is_in_place else Observed.RECORDS


@frozen
class Together(Node):
    """Several ends of one change."""

    ends: tuple[Node, ...]

    def checked_schema(self) -> pa.Schema:
        return pa.schema([])

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.ends

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self if tuple(inputs) == self.ends else replace(self, ends=tuple(inputs))


@frozen
class Changes(Node):
    """The net difference between two versions, which are the sides of a `Difference`."""

    before: PinnedTable
    after: PinnedTable

    def checked_schema(self) -> pa.Schema:
        if CHANGE in self.after.schema.names:
            raise SchemaError(
                f"changes: {self.after.description!r} has a field {CHANGE!r} of its own. Rename it"
                " with alter."
            )
        return self.after.schema.append(pa.field(CHANGE, pa.string()))

    @property
    def details(self) -> str:
        return self.after.description

    @property
    def num_records(self) -> int:
        """About how many it reads."""
        chunks = zip(self.before.version.chunks, self.after.version.chunks, strict=True)
        pairs = (pair for a, b in chunks for pair in zip(a.segments, b.segments, strict=True))
        return sum(abs(was.num_dead - now.num_dead) for was, now in pairs)
