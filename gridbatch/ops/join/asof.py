"""Each record with the one of its key that is nearest to it in time, or in any other order."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, empty_batch, gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers
from gridbatch.columns.kernels import decimals
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.cursor import Cursor, Keyed
from gridbatch.columns.keys.kinds import canonical_floats
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.widening import widen
from gridbatch.ops.join.row_ranges import MISSING, Side, row_pairs
from gridbatch.ops.join.streams import OutputField, join_schema
from gridbatch.ops.window.offsets import Offset, check_offset, measurable, moved, places_among
from gridbatch.ops.window.pieces import small_batches

DIRECTIONS = ("backward", "forward", "nearest")


@dataclass(frozen=True)
class Nearness:
    at: tuple[str, str]
    direction: str = "backward"
    """Of right records that tie, backward takes the last and forward the first."""
    is_strict: bool = False
    """An equal `at` is no match. This is not for `nearest`."""
    tolerance: Offset | None = None

    def measured_type(self, left: pa.Schema, right: pa.Schema) -> pa.DataType | None:
        """The type in which distances are measured, if any are."""
        if self.tolerance is None and self.direction != "nearest":
            return None
        kind = widen(self.at[0], left.field(self.at[0]).type, right.field(self.at[1]).type)
        check_offset(self.tolerance or 0, pa.field(self.at[0], kind), "join_asof")
        return kind


def join_asof(
    left: Stream,
    right: Stream,
    keys: tuple[Sequence[str], Sequence[str]],
    nearness: Nearness,
    how: str,
    fields: Sequence[OutputField],
    ws: Workspace,
) -> Stream:
    """Both streams are sorted by their keys and then by `at`. The result is in the left's order."""
    schema = join_schema(left.schema, right.schema, (), (), how, fields)
    matcher = _Matcher(left.schema, right.schema, keys, nearness)
    shown = [[old for at, old, _ in fields if at == side] for side in (0, 1)]

    def batches() -> Iterator[pa.RecordBatch]:
        for lefts, rights in matcher.meetings(left, right, ws):
            partners = matcher.partners(lefts, rights)
            rows = np.arange(len(partners))
            if how == "inner":
                rows = np.flatnonzero(partners != MISSING)
                partners = partners.take(rows)
            sides = Side(lefts.batch.select(shown[0])), Side(rights.batch.select(shown[1]))
            for pair in row_pairs(*sides, rows, partners, None, ws.batch_bytes):
                taken = [gather(side.batch, own) for side, own in zip(sides, pair, strict=True)]
                columns = [taken[side].column(old) for side, old, _ in fields]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)

    return Stream(schema, batches())


class _Matcher:
    def __init__(
        self,
        left: pa.Schema,
        right: pa.Schema,
        keys: tuple[Sequence[str], Sequence[str]],
        nearness: Nearness,
    ) -> None:
        self._nearness = nearness
        at = nearness.at
        self._readers = common_key_readers(left, [*keys[0], at[0]], right, [*keys[1], at[1]])
        read_key, _ = common_key_readers(left, keys[0], right, keys[1])
        self._num_key_columns = len(read_key(empty_batch(left)).columns)
        self._measured_type = nearness.measured_type(left, right)
        self._passes_equals = (nearness.direction == "forward") == nearness.is_strict
        """A left record is placed after the right ones that equal it, not before them."""

    def meetings(self, left: Stream, right: Stream, ws: Workspace) -> Iterator[tuple[Keyed, Keyed]]:
        """Left records, and right ones among which are the neighbours on both sides of each."""
        lefts = Cursor(small_batches(left.batches, ws), self._readers[0])
        before = empty_batch(right.schema)
        for batch in itertools.chain(small_batches(right.batches, ws), [None]):
            if not lefts.held:
                return
            bound = None if batch is None else self._readers[1](batch[-1:]).row(0)
            rights = None
            while keyed := lefts.pop_before(bound, inclusive=not self._passes_equals):
                if rights is None:
                    joined = before if batch is None else concatenate([before, batch])
                    rights = Keyed(joined, self._readers[1](joined))
                yield keyed, rights
                lefts.refill()
            before = before if batch is None else batch[-1:]

    def partners(self, lefts: Keyed, rights: Keyed) -> Numbers:
        count, direction = len(lefts.batch), self._nearness.direction
        if not len(rights.batch):
            return np.full(count, MISSING)
        places = places_among(rights.keys, lefts.keys, np.full(count, self._passes_equals))
        if direction != "nearest":
            return self._checked(lefts, rights, places - (direction == "backward"), direction)
        earlier = self._checked(lefts, rights, places - 1, "backward")
        later = self._checked(lefts, rights, places, "forward")
        own, theirs = self._measured(lefts, 0), self._measured(rights, 1)
        is_nearer = _is_nearer_to_later(gather(theirs, earlier), own, gather(theirs, later))
        return np.where((earlier == MISSING) | (is_nearer & (later != MISSING)), later, earlier)

    def _checked(self, lefts: Keyed, rights: Keyed, rows: Numbers, direction: str) -> Numbers:
        """The same right rows, or MISSING for those that are no match."""
        inside = rows.clip(0, len(rights.batch) - 1)
        is_match = (inside == rows) & ~lefts.keys.nulls()
        if (nulls := rights.keys.nulls()).any():
            is_match &= ~nulls.take(inside)
        is_match &= self._key_of(lefts).equals(self._key_of(rights).take(inside))
        if (tolerance := self._nearness.tolerance) is not None:
            # The far end of a range that runs from the left record, backwards or forwards.
            is_back, own = direction == "backward", self._measured(lefts, 0)
            limits, _ = moved(own, tolerance, is_end=True, is_descending=is_back)
            theirs = gather(measurable(self._measured(rights, 1)), inside)
            limit, found = (SortKeys([each], [is_back], len(rows)) for each in (limits, theirs))
            is_match &= ~limit.precedes(found)
        return np.where(is_match, rows, MISSING)

    def _key_of(self, keyed: Keyed) -> SortKeys:
        count = self._num_key_columns
        return SortKeys(keyed.keys.columns[:count], [False] * count, keyed.keys.num_rows)

    def _measured(self, keyed: Keyed, side: int) -> pa.Array:
        name = self._nearness.at[side]
        return cast_exactly(keyed.batch.column(name), self._measured_type, name)


def _is_nearer_to_later(earlier: pa.Array, own: pa.Array, later: pa.Array) -> Flags:
    points = (earlier, own, later)
    if pa.types.is_floating(own.type):
        low, middle, high = map(canonical_floats, points)
        with np.errstate(all="ignore"):
            flags: Flags = high - middle < middle - low
        return flags
    earlier, own, later = map(measurable, points)
    gaps = (SortKeys([_gaps(*ends)], [False], len(own)) for ends in ((own, later), (earlier, own)))
    return next(gaps).precedes(next(gaps))


def _gaps(low: pa.Array, high: pa.Array) -> pa.Array:
    if pa.types.is_decimal(low.type):
        return decimals.calculate("-", high, low, low.type)
    return as_arrow(as_numbers(high).astype(np.uint64) - as_numbers(low).astype(np.uint64))
