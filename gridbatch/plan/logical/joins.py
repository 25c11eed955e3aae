"""Pairing the records of two tables, and naming the result's fields."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_comparable
from gridbatch.expr.bound import Bound
from gridbatch.model.values import value
from gridbatch.ops.join.matching import FILTERING_JOINS, KEEPS_LEFT, KEEPS_RIGHT
from gridbatch.ops.join.streams import OutputField, join_schema
from gridbatch.plan.arrangement import Names, listed, without_repeats
from gridbatch.plan.logical.node import Binary, FieldSet, Node, Observed, frozen

LEFT, RIGHT = 0, 1
CLASH_SUFFIX = "_right"
JOIN_KINDS = ("inner", "left", "right", "full", "semi", "anti")
KEEPS_UNMATCHED = {LEFT: KEEPS_LEFT, RIGHT: KEEPS_RIGHT}


@value
class Match:
    keys: tuple[Names, Names] = ((), ())
    """With none, every record meets every other."""
    how: str = "inner"
    is_local: bool = False
    """Chunk i meets only chunk i."""

    def check(self, left: Node, right: Node) -> None:
        left.require(self.keys[LEFT], "join")
        right.require(self.keys[RIGHT], "join")
        check_comparable(left.schema, self.keys[LEFT], right.schema, self.keys[RIGHT])

    def partners(self, side: int) -> dict[str, str]:
        """For each key field of one side, the other side's."""
        return dict(zip(self.keys[side], self.keys[1 - side], strict=True))

    def __str__(self) -> str:
        pairs = listed(a if a == b else f"{a} = {b}" for a, b in zip(*self.keys, strict=True))
        return f"{self.how} on {pairs}" if pairs else self.how


@frozen
class Join(Binary):
    match: Match
    outputs: tuple[OutputField, ...]
    where: Bound | None = None
    """Only the pairs for which it is true are matches."""
    where_fields: tuple[OutputField, ...] = ()
    """What the names in `where` stand for."""
    merges_keys: bool = True
    """Where the left record is missing, its key fields take the right's values."""
    is_declared: bool = False
    """As in SQL, which does not say in what order the conditions on its pairs are tested."""

    def checked_schema(self) -> pa.Schema:
        self.match.check(self.left, self.right)
        merged = self.match.keys if self.merges_keys else ((), ())
        schemas = (self.left.schema, self.right.schema)
        return join_schema(*schemas, *merged, self.match.how, self.outputs)

    def fills_from_right(self, side: int, source: str) -> str | None:
        """The right key field that stands in for this one where the left record is missing."""
        if side == LEFT and self.merges_keys and self.match.how in KEEPS_RIGHT:
            return self.match.partners(LEFT).get(source)
        return None

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(new for side, old, new in self.outputs if old in self.match.keys[side])

    @property
    def details(self) -> str:
        return f"{self.match}" + ("" if self.where is None else f" where {self.where}")

    def narrowed(self, wanted: FieldSet) -> Node:
        kept = tuple(output for output in self.outputs if output[2] in wanted)
        return self if len(kept) == len(self.outputs) else replace(self, outputs=kept)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        used = self.outputs + self.where_fields
        return tuple(
            frozenset(keys).union(source for at, source, _ in used if at == side)
            for side, keys in enumerate(self.match.keys)
        )

    def observes(self) -> Observed:
        is_free = self.observed is Observed.RECORDS and not self.match.is_local
        return Observed.RECORDS if is_free else Observed.LAYOUT


def output_fields(
    left: Sequence[str], right: Sequence[str], match: Match
) -> tuple[OutputField, ...]:
    """The key once under its left name, then the other fields of each side."""
    if match.how in FILTERING_JOINS:
        return tuple((LEFT, name, name) for name in left)
    fields = [(LEFT, name, name) for name in without_repeats(match.keys[LEFT], left)]
    right_names = [name for name in right if name not in match.keys[RIGHT]]
    left_names = set(left)
    taken = left_names.union(right_names)
    for name in right_names:
        new_name = name
        if name in left_names:
            while new_name in taken:
                new_name += CLASH_SUFFIX
            taken.add(new_name)
        fields.append((RIGHT, name, new_name))
    return tuple(fields)
