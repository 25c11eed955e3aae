"""Pairing each record with the nearest one of another table."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_comparable
from gridbatch.ops.join.asof import Nearness
from gridbatch.ops.join.streams import OutputField, join_schema
from gridbatch.plan.logical.joins import LEFT, RIGHT, Match
from gridbatch.plan.logical.node import Binary, FieldSet, Node, Observed, frozen


@frozen
class AsOfJoin(Binary):
    match: Match
    """It is left or inner."""
    nearness: Nearness
    outputs: tuple[OutputField, ...]

    def checked_schema(self) -> pa.Schema:
        left, right = self.left.schema, self.right.schema
        compared = [(*self.match.keys[side], self.nearness.at[side]) for side in (LEFT, RIGHT)]
        for table, names in zip(self.inputs, compared, strict=True):
            table.require(names, "join_asof")
        check_comparable(left, compared[LEFT], right, compared[RIGHT])
        self.nearness.measured_type(left, right)
        return join_schema(left, right, (), (), self.match.how, self.outputs)

    @property
    def details(self) -> str:
        return f"{self.match}, {self.nearness.direction} from {self.nearness.at[LEFT]}"

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(output for output in self.outputs if output[2] in wanted)
        return self if len(kept) == len(self.outputs) else replace(self, outputs=kept)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return tuple(
            frozenset((*keys, self.nearness.at[side])).union(
                source for at, source, _ in self.outputs if at == side
            )
            for side, keys in enumerate(self.match.keys)
        )

    def observes(self) -> Observed:
        return Observed.ORDER if self.observed is Observed.RECORDS else Observed.LAYOUT
