"""Where plans end: in a count, at the client, in files, or in a stored table."""

from collections.abc import Callable

import pyarrow as pa

from gridbatch.formats.export.destinations import Attempt
from gridbatch.formats.export.exporting import ExportPlan
from gridbatch.model.tables import Target
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Unary, frozen


@frozen
class End(Unary):
    is_pure = False

    def checked_schema(self) -> pa.Schema:
        return pa.schema([])


@frozen
class Count(End):
    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (frozenset(),)

    def observes(self) -> Observed:
        return Observed.RECORDS


@frozen
class Deliver(End):
    shown: Observed = Observed.ORDER

    def observes(self) -> Observed:
        return self.shown


@frozen
class WriteFiles(End):
    """Each task writes its chunk's files of an export, and the client gets their receipts."""

    plan: ExportPlan
    new_attempt: Callable[[], Attempt]

    def observes(self) -> Observed:
        return Observed.LAYOUT


@frozen
class Save(End):
    target: Target
    takes_layout: bool
    """The table gets whatever index the records have."""


@frozen
class KnownCount(Node):
    """A count that the catalog already has."""

    table: str
    num_records: int

    def checked_schema(self) -> pa.Schema:
        return pa.schema([])
