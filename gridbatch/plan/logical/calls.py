"""Nodes that call users' functions, or otherwise make records that may be of unknown types."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from gridbatch.execution.task import Fields
from gridbatch.expr.bound import Bound
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.tables import Layout
from gridbatch.ops.join.matching import FILTERING_JOINS
from gridbatch.ops.join.streams import OutputField
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.joins import LEFT, Match
from gridbatch.plan.logical.node import Binary, FieldSet, Node, Passing, Unary, frozen
from gridbatch.plan.logical.ordering import with_keys
from gridbatch.plan.logical.sources import OpenSource
from gridbatch.udf.field_use import fields_read
from gridbatch.udf.function import UserFunction

NO_FIELDS = pa.schema([])
NO_PAIRS = pa.schema({"key": pa.null(), "value": pa.null()})


@dataclass(frozen=True, eq=False)
class Call:
    function: UserFunction
    keeps_index: bool = False
    sees_whole_records: bool = False
    """At a breakpoint, the user will want to see the fields that the function does not read."""

    def arguments_read(self, *tables: Node) -> tuple[Fields, ...]:
        """The fields to give the function in each of its record arguments."""
        if self.sees_whole_records:
            return (None,) * len(tables)
        used = fields_read(self.function.fn, len(tables))
        return tuple(
            names if names is not None and self._are_fields(names, table) else None
            for names, table in zip(used, tables, strict=True)
        )

    def _are_fields(self, names: FieldSet, table: Node) -> bool:
        # `batch.filter` is a method, even beside a field of that name.
        if self.function.batch and any(hasattr(pa.RecordBatch, name) for name in names):
            return False
        return names.issubset(table.names)  # If not, the error to come should list them all.


@frozen
class Producer(Node):
    """Unless it has one output of a known schema, only `Output` and `Untyped` nodes read it."""

    is_pure = False

    @property
    def output_schemas(self) -> tuple[pa.Schema | None, ...]:
        raise NotImplementedError

    @property
    def is_streamed(self) -> bool:
        return len(self.output_schemas) == 1 and self.output_schemas[0] is not None

    def check(self) -> None:
        pass

    def checked_schema(self) -> pa.Schema:
        self.check()
        return self.output_schemas[0] if self.is_streamed else NO_FIELDS


@frozen
class Output(Unary):
    """One of several outputs, all of known schemas."""

    number: int
    fields: pa.Schema

    def checked_schema(self) -> pa.Schema:
        return self.fields


@frozen
class RawRead(Producer):
    """Files whose types depend on their values. The second output is their rejected rows."""

    opened: OpenSource
    wanted: Fields = None

    @property
    def output_schemas(self) -> tuple[pa.Schema | None, ...]:
        return (None, REJECTS_SCHEMA) if self.opened.source.keeps_rejects else (None,)


@frozen
class Calling(Producer):
    call: Call

    @property
    def output_schemas(self) -> tuple[pa.Schema | None, ...]:
        function = self.call.function
        return tuple(function.schema_of(n) for n in range(len(function.outputs or "1")))

    @property
    def details(self) -> str:
        return self.call.function.operator


@frozen
class MapCall(Calling, Unary):
    @cached_property
    def arguments(self) -> Fields:
        return self.call.arguments_read(self.source)[0]

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (_or_all(self.arguments, self.source),)


@frozen
class PairsCall(MapCall):
    """The mapper of a mapreduce."""

    combiner: UserFunction | None


@frozen
class ReduceCall(Calling, Unary):
    routing: Layout
    """Its index is the pairs' key, and its `num_chunks` is 0 for the default."""

    def check(self) -> None:
        with_keys(self.source, self.routing.index, "mapreduce")


@frozen
class KeyedCall(Calling, Unary):
    keys: Names
    order_by: Names

    def check(self) -> None:
        with_keys(self.source, self.keys + self.order_by, self.call.function.operator)


@frozen
class GroupCall(KeyedCall):
    pass


@frozen
class RecurseCall(KeyedCall):
    schema_if_empty: pa.Schema | None


@frozen
class NeighborCall(KeyedCall):
    k: int

    @cached_property
    def arguments(self) -> FieldSet:
        used = self.call.arguments_read(*[self.source] * self.k)
        return frozenset(self.keys).union(*(_or_all(names, self.source) for names in used))

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (self.arguments.union(self.order_by),)


@frozen
class JoinCall(Calling, Binary):
    match: Match
    kept_index: Names = ()
    """The left side's index, if the output is to keep it."""
    where: Bound | None = None
    where_fields: tuple[OutputField, ...] = ()

    def check(self) -> None:
        self.match.check(self.left, self.right)

    @cached_property
    def arguments(self) -> tuple[Fields, ...]:
        if self.match.how in FILTERING_JOINS:
            return (*self.call.arguments_read(self.left), frozenset())
        return self.call.arguments_read(self.left, self.right)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return tuple(
            _or_all(self.arguments[side], table).union(
                self.match.keys[side],
                self.kept_index if side == LEFT else (),
                (source for at, source, _ in self.where_fields if at == side),
            )
            for side, table in enumerate(self.inputs)
        )


@frozen
class FilterCall(Passing):
    is_pure = False

    call: Call

    @property
    def fields_used(self) -> Iterable[str]:
        return _or_all(self.call.arguments_read(self.source)[0], self.source)


@frozen
class CheckIndex(Passing):
    """Fails unless a function's output lies as its input did."""

    arrangement: Arrangement
    operator: str
    needs_sort: bool

    def checked_schema(self) -> pa.Schema:
        return with_keys(self.source, self.fields_used, f"{self.operator} with keeps_index=True")

    @property
    def fields_used(self) -> Names:
        return self.arrangement.order


def _or_all(names: Fields, table: Node) -> FieldSet:
    return frozenset(table.names) if names is None else names
