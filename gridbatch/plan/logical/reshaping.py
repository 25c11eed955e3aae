"""Nodes that turn records into fields or fields into records, and those that give a glimpse."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.nesting import entry_type
from gridbatch.columns.types.families import is_list
from gridbatch.expr.coercion import mixable
from gridbatch.model.errors import SchemaError
from gridbatch.model.values import value
from gridbatch.ops.profiling import PROFILE
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.calls import Producer
from gridbatch.plan.logical.node import Binary, FieldSet, Node, Observed, Passing, Unary, frozen
from gridbatch.plan.logical.records import columns_of

MAX_PIVOT_FIELDS = 10_000


@frozen
class Explode(Unary):
    field: str
    keeps_empty: bool

    def checked_schema(self) -> pa.Schema:
        self.source.require([self.field], "explode")
        kind = self.source.types[self.field]
        if is_list(kind) or pa.types.is_map(kind):
            kind = entry_type(kind)
        elif kind != pa.null():
            raise SchemaError(
                f"explode: {self.field!r} is {kind}, not a list. .str.split() makes one of text."
            )
        return pa.schema(self.source.types | {self.field: kind})

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset([self.field])

    @property
    def details(self) -> str:
        return self.field

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (wanted | {self.field},)

    def observes(self) -> Observed:
        return self.observed


@frozen
class Unpivot(Unary):
    fields: Names
    name: str
    value: str

    def checked_schema(self) -> pa.Schema:
        self.source.require(self.fields, "unpivot")
        kept = {name: kind for name, kind in self.source.types.items() if name not in self.fields}
        for argument, name in (("name", self.name), ("value", self.value)):
            if name in kept:
                raise SchemaError(
                    f"unpivot: the table has a field {name!r} already. Give another {argument}=."
                )
        try:
            _, kind = mixable(tuple(columns_of(self.source, self.fields).values()))
        except TypeError as error:
            raise SchemaError(f"unpivot: {error}.") from None
        return pa.schema(kept | {self.name: pa.string(), self.value: kind})

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset([self.value])

    @property
    def details(self) -> str:
        return listed(self.fields)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return ((wanted - {self.name, self.value}).union(self.fields),)

    def observes(self) -> Observed:
        return self.observed


@value
class Cells:
    """The fields of a table that has a record for each cell of a pivot."""

    keys: Names
    on: str
    value: str
    is_count: bool

    def spread_schema(self, cells: pa.Schema, names: Sequence[str]) -> pa.Schema:
        for name in set(names).intersection(self.keys):
            raise SchemaError(
                f"pivot: {name!r} is both a value of {self.on!r} and a field of by. Rename that."
            )
        kind = cells.field(self.value).type
        return pa.schema([*map(cells.field, self.keys), *((name, kind) for name in names)])


@frozen
class Spread(Unary):
    """A pivot whose fields were named."""

    cells: Cells
    columns: tuple[tuple[str, str | None], ...]
    """Each new field, and the value of `on` that it stands for, as text."""

    def checked_schema(self) -> pa.Schema:
        return self.cells.spread_schema(self.source.schema, [name for name, _ in self.columns])

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(self.cells.keys)

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(pair for pair in self.columns if pair[0] in wanted)
        return self if len(kept) == len(self.columns) else replace(self, columns=kept)

    def observes(self) -> Observed:
        is_seen = self.cells.keys and self.observed is not Observed.RECORDS
        return Observed.LAYOUT if is_seen else Observed.RECORDS


@frozen
class SpreadAll(Producer, Binary):
    """A pivot of the cells on the left, with a field for each of the values on the right."""

    cells: Cells

    @property
    def output_schemas(self) -> tuple[pa.Schema | None, ...]:
        return (None,)


@frozen
class Sample(Passing):
    num_records: int | None
    fraction: float | None
    seed: int
    goes_by_values: bool
    """Otherwise which records are drawn depends on where they lie."""

    @property
    def fields_used(self) -> Iterable[str]:
        return self.source.names if self.goes_by_values else ()

    @property
    def cheap_fields(self) -> FieldSet:
        return self.source.cheap_fields

    def observes(self) -> Observed:
        return self.observed if self.goes_by_values else Observed.LAYOUT


@frozen
class Profile(Unary):
    def checked_schema(self) -> pa.Schema:
        return PROFILE

    def observes(self) -> Observed:
        return Observed.RECORDS
