"""The nodes for what is not known of a schema. Neither reaches an executor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from gridbatch.expr.bound import constant
from gridbatch.model.tables import TableVersion
from gridbatch.plan.logical.joins import CLASH_SUFFIX
from gridbatch.plan.logical.node import FieldSet, Observed, Passing, Unary, frozen
from gridbatch.plan.logical.records import columns_of, projected


class Typing(Protocol):
    def settle(self, evidence: Sequence[bytes]) -> pa.Schema: ...

    def convert(self, raw: pa.RecordBatch, schema: pa.Schema, /) -> pa.RecordBatch: ...


@frozen
class Untyped(Unary):
    """An output whose types are known only when all of its records have been seen.

    The job runs this far, and planning then resumes. Until then its types are null, and the plan
    past it serves only to check names, to tell which fields to read, and to explain.
    """

    output: int
    typing: Typing
    expected: pa.Schema

    def checked_schema(self) -> pa.Schema:
        return self.expected


@frozen
class Open(Passing):
    """A table that may have any other field, since no record has shown what its fields are."""

    unsuffixed: FieldSet = frozenset()
    """A join's right fields that kept their names, as the left side's names were unknown."""
    guessed: FieldSet = frozenset()
    """The fields that it has only because a step asked for them."""

    def with_field(self, name: str, operator: str | None) -> "Open":
        source = self.source
        if name.endswith(CLASH_SUFFIX) and name.removesuffix(CLASH_SUFFIX) in self.unsuffixed:
            source = Empty(
                source,
                f"{operator + ': ' if operator else ''}there is no field {name!r}, because the left"
                " side of a join has no records to show which names clash. Name that side's fields"
                " with select() or schema=.",
            )
        columns = {**columns_of(source), name: constant(pa.NA)}
        return replace(
            self, source=projected(source, columns, [name]), guessed=self.guessed | {name}
        )


@frozen
class Empty(Passing):
    """Fails the job if there is a record."""

    complaint: str

    def observes(self) -> Observed:
        return self.observed


def has_no_types(schema: pa.Schema) -> bool:
    return all(pa.types.is_null(kind) for kind in schema.types)


def has_unknown_schema(table: TableVersion, schema: pa.Schema) -> bool:
    return not table.num_records and has_no_types(schema)
