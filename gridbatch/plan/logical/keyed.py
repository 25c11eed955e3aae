"""Nodes that work on all the records of a key."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from gridbatch.ops.aggregate.streams import Aggregation, result_schema
from gridbatch.plan.arrangement import Arrangement, Names, listed, without_repeats
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Passing, Unary, frozen
from gridbatch.plan.logical.ordering import with_keys


@frozen
class Aggregate(Unary):
    keys: Names
    aggregations: tuple[Aggregation, ...]
    promised: Arrangement | None = None
    """How the result must lie, however the source does. By default that follows from the source."""

    def checked_schema(self) -> pa.Schema:
        self.source.require(self.fields_used, "aggregate")
        return result_schema(self.source.schema, self.keys, self.aggregations)

    @property
    def fields_used(self) -> Names:
        return without_repeats(self.keys, *(each.fields for each in self.aggregations))

    @property
    def observes_order(self) -> bool:
        return any(each.observes_order for each in self.aggregations)

    @property
    def computed(self) -> FieldSet:
        return frozenset(self.names)

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(self.keys)

    @property
    def details(self) -> str:
        results = listed(each.name for each in self.aggregations)
        return f"{results} by {listed(self.keys)}".strip() if self.keys else results

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(each for each in self.aggregations if each.name in wanted)
        return self if len(kept) == len(self.aggregations) else replace(self, aggregations=kept)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (frozenset(self.fields_used),)

    def observes(self) -> Observed:
        if self.keys and self.observed is not Observed.RECORDS and self.promised is None:
            return Observed.LAYOUT
        return Observed.ORDER if self.observes_order else Observed.RECORDS


@frozen
class Keyed(Passing):
    keys: Names

    def checked_schema(self) -> pa.Schema:
        return with_keys(self.source, self.keys, type(self).__name__.lower())

    @property
    def fields_used(self) -> Iterable[str]:
        return self.keys

    @property
    def details(self) -> str:
        return f"by {listed(self.keys)}"


@frozen
class Duplicates(Keyed):
    def observes(self) -> Observed:
        return Observed.RECORDS if self.observed is Observed.RECORDS else Observed.LAYOUT


@frozen
class Distinct(Keyed):
    """The first record of each key."""

    is_whole_record: bool = False
    """No key was named, so the result gains no index."""

    def observes(self) -> Observed:
        return Observed.ORDER if self.observed is Observed.RECORDS else Observed.LAYOUT
