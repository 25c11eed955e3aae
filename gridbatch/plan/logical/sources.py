"""The leaves of a plan: stored tables, users' files, and what a running job has already made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from gridbatch.execution.task import load_schema
from gridbatch.expr.bound import Bound
from gridbatch.formats.source import Source, Split
from gridbatch.model.tables import TableVersion
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.node import FieldSet, Node, frozen, only


@dataclass(frozen=True, eq=False)
class PinnedTable:
    version: TableVersion
    position: int
    """Among the job's tables."""
    default_chunks: int
    uploaded_from: "OpenSource | None" = None
    slot_memory_bytes: int | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        return load_schema(self.version.schema)

    @property
    def description(self) -> str:
        if self.uploaded_from is not None:
            return self.uploaded_from.source.description
        return self.version.name or "cached table"


@dataclass(frozen=True, eq=False)
class OpenSource:
    source: Source
    splits: Sequence[Split]
    default_chunks: int
    needs_upload: bool = False
    """Only the client can see it."""
    slot_memory_bytes: int | None = None


@frozen
class Leaf(Node):
    fields: pa.Schema

    def checked_schema(self) -> pa.Schema:
        return self.fields

    @property
    def is_cheap_to_reread(self) -> bool:
        return True

    def narrowed(self, wanted: FieldSet) -> Node:
        is_same = len(wanted) == len(self.names)
        return self if is_same else replace(self, fields=only(self.fields, wanted))


@frozen
class Scan(Leaf):
    table: PinnedTable
    conditions: tuple[Bound, ...] = ()
    """None of them can fail. They may use fields that the scan does not give."""
    limit: int | None = None
    """No record after these is looked at."""

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset().union(*(condition.fields for condition in self.conditions))

    @property
    def details(self) -> str:
        limit = "" if self.limit is None else f", the first {self.limit}"
        return f"{self.table.description}: {listed(self.names)}{where(self.conditions)}{limit}"


@frozen
class Read(Leaf):
    """Files or values whose types are known before they are read."""

    opened: OpenSource
    hints: tuple[Bound, ...] = ()
    """The source may leave out the records for which one is not true."""

    @property
    def is_cheap_to_reread(self) -> bool:
        return self.opened.source.is_cheap_to_reread

    @property
    def details(self) -> str:
        return f"{self.opened.source.description}: {listed(self.names)}{where(self.hints)}"


@frozen
class Staged(Leaf):
    """What earlier stages of this job left on the workers."""

    read: Callable[[Names], Any]
    """Gives the flow of some of its fields."""
    max_bytes: int | None


def where(conditions: Sequence[Bound]) -> str:
    return f" where {' and '.join(map(str, conditions))}" if conditions else ""
