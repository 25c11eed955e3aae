"""Nodes that go through the records of each key in an order."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.top import Ranking
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.node import FieldSet, Node, Observed, Passing, Unary, frozen
from gridbatch.plan.logical.ordering import with_keys


@frozen
class Window(Unary):
    """The source's fields, then a new one for each function. Nulls are last in either direction."""

    windowing: Windowing

    def checked_schema(self) -> pa.Schema:
        self.source.require(self.windowing.fields_compared, "window")
        schema = with_keys(self.source, self.keys + self.windowing.order_by, "window")
        return self.windowing.result_schema(schema)

    @property
    def keys(self) -> Names:
        return self.windowing.by

    @property
    def computed(self) -> FieldSet:
        return frozenset(function.name for function in self.windowing.functions)

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(self.keys + self.windowing.order_by)

    @property
    def details(self) -> str:
        return f"{listed(f.name for f in self.windowing.functions)} {_sequence(self.windowing)}"

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(function for function in self.windowing.functions if function.name in wanted)
        is_same = len(kept) == len(self.windowing.functions)
        return self if is_same else replace(self, windowing=replace(self.windowing, functions=kept))

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return ((wanted - self.computed).union(self.keys, self.windowing.fields_compared),)

    def observes(self) -> Observed:
        if self.observed is not Observed.RECORDS:
            return Observed.LAYOUT
        sees_ties = any(function.observes_ties for function in self.windowing.functions)
        return Observed.ORDER if sees_ties else Observed.RECORDS


@frozen
class Top(Passing):
    """The first records of each key in an order. Ties go by table order."""

    ranking: Ranking

    def checked_schema(self) -> pa.Schema:
        return with_keys(self.source, self.keys + self.ranking.order_by, "top")

    @property
    def keys(self) -> Names:
        return self.ranking.by

    @property
    def fields_used(self) -> Iterable[str]:
        return self.keys + self.ranking.order_by

    @property
    def details(self) -> str:
        return f"{self.ranking.n} {_sequence(self.ranking)}"

    def observes(self) -> Observed:
        return Observed.ORDER if self.observed is Observed.RECORDS else Observed.LAYOUT


def _sequence(settings: Windowing | Ranking) -> str:
    fields = zip(settings.order_by, settings.descending, strict=True)
    order = listed(f"{name} descending" if is_down else name for name, is_down in fields)
    keys = f"by {listed(settings.by)}" if settings.by else "over all"
    return f"{keys} in order of {order}" if order else keys
