"""Each record with the one of its key that is nearest to it in time, or in any other order."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, empty_batch, gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers
from gridbatch.columns.kernels import decimals
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.cursor import Cursor, Keyed
from gridbatch.columns.keys.kinds import canonical_floats
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.widening import widen
from gridbatch.model.values import value
from gridbatch.ops.join.row_ranges import MISSING, Side
from gridbatch.ops.join.streams import OutputField, join_schema
from gridbatch.ops.window.offsets import Offset, check_offset, measurable, moved
from gridbatch.ops.window.pieces import small_batches
from gridbatch.ops.window.searching import places_among

DIRECTIONS = ("backward", "forward", "nearest")


@value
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
        held: tuple[Keyed, Side] | None = None
        for lefts, rights in matcher.meetings(left, right, ws):
            partners = matcher.partners(lefts, rights)
            records = lefts.batch.select(shown[0])
            if how == "inner":
                rows = np.flatnonzero(partners != MISSING)
                records, partners = gather(records, rows), partners.take(rows)
            if held is None or held[0] is not rights:
                held = rights, Side(rights.batch.select(shown[1]))
            # One wide record may be the partner of many.
            step = max(1, ws.batch_bytes // max(1, held[1].widest_bytes))
            for start in range(0, len(partners), step):
                piece = slice(start, start + step)
                taken = records[piece], gather(held[1].batch, partners[piece])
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
        places, starts, stops = self._places(lefts.keys, rights.keys)

        def neighbours(is_back: bool) -> Numbers:
            rows, is_match = (places - 1, places > starts) if is_back else (places, places < stops)
            is_match &= self._are_near(lefts, rights, rows, is_back)
            return np.where(is_match, rows, MISSING)

        if direction != "nearest":
            return neighbours(direction == "backward")
        earlier, later = neighbours(is_back=True), neighbours(is_back=False)
        own, theirs = self._measured(lefts, 0), self._measured(rights, 1)
        is_nearer = _is_nearer_to_later(gather(theirs, earlier), own, gather(theirs, later))
        return np.where((earlier == MISSING) | (is_nearer & (later != MISSING)), later, earlier)

    def _places(self, left: SortKeys, right: SortKeys) -> tuple[Numbers, Numbers, Numbers]:
        """Where each left record falls among the right ones, and where its key starts and stops.

        Keys are compared once for each run. The records then go by numbers that stand for them.
        """
        width = self._num_key_columns
        keys = [SortKeys(s.columns[:width], [False] * width, s.num_rows) for s in (left, right)]
        own, theirs = (np.append(np.flatnonzero(each.starts()), each.num_rows) for each in keys)
        runs, found = np.zeros(1, np.int64), np.ones(1, np.bool_)
        if width:
            runs, found = locate(
                keys[1].take(theirs[:-1]), keys[0].take(own[:-1]), needles_sorted=True
            )
        # Keys that the right lacks may share an even number, since they all fall in one place.
        sizes, met = np.diff(own), np.arange(runs[0], runs[-1] + found[-1])
        first, stop = int(theirs[runs[0]]), int(theirs[runs[-1] + found[-1]])
        sought = _labelled((2 * runs + found).repeat(sizes), left, width)
        known = _labelled(
            (2 * met + 1).repeat(np.diff(theirs)[met]), right.slice(first, stop), width
        )
        places = places_among(known, sought, np.full(left.num_rows, self._passes_equals))
        places += first
        return places, theirs[runs].repeat(sizes), theirs[runs + found].repeat(sizes)

    def _are_near(self, lefts: Keyed, rights: Keyed, rows: Numbers, is_back: bool) -> Flags:
        """Whether neither has a null, and they are within the tolerance."""
        flags = ~lefts.keys.nulls()
        if (nulls := rights.keys.nulls()).any():
            flags &= ~nulls.take(rows, mode="clip")
        if (tolerance := self._nearness.tolerance) is not None:
            # The far end of a range that runs from the left record, backwards or forwards.
            ends, _ = moved(self._measured(lefts, 0), tolerance, is_end=True, is_descending=is_back)
            theirs = gather(measurable(self._measured(rights, 1)), rows.clip(0, len(nulls) - 1))
            limit, found = (SortKeys([each], [is_back], len(rows)) for each in (ends, theirs))
            flags &= ~limit.precedes(found)
        return flags

    def _measured(self, keyed: Keyed, side: int) -> pa.Array:
        name = self._nearness.at[side]
        return cast_exactly(keyed.batch.column(name), self._measured_type, name)


def _labelled(labels: Numbers, keys: SortKeys, width: int) -> SortKeys:
    """With the labels in the place of the first `width` columns."""
    columns = [as_arrow(labels), *keys.columns[width:]]
    return SortKeys(columns, [False] * len(columns), len(labels))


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
