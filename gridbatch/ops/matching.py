"""The merge of two sorted streams that every kind of join is made from."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.ops.batching import empty_batch, gather, rebatch
from gridbatch.ops.buffers import Flags, Numbers
from gridbatch.ops.cartesian import all_pairs
from gridbatch.ops.cursor import Cursor, Keyed, KeyReader
from gridbatch.ops.ordering import RowKey, SortKeys, has_null
from gridbatch.ops.pairing import MISSING, pair_up
from gridbatch.ops.searching import locate
from gridbatch.ops.stream import Aligned, Stream, Workspace

FILTERING_JOINS = ("semi", "anti")
_KEEPS_UNMATCHED = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "full": (True, True),
    "semi": (False, False),
    "anti": (True, False),
}


class MergeJoin:
    """Joins a batch from each side at a time. Only a key that outlasts a batch is set aside."""

    def __init__(
        self,
        streams: Sequence[Stream],
        key_readers: Sequence[KeyReader],
        fields: Sequence[Sequence[str]],
        how: str,
        ws: Workspace,
    ) -> None:
        self._streams, self._key_readers, self._fields = streams, key_readers, fields
        self._how, self._ws = how, ws
        self._keeps_left, self._keeps_right = _KEEPS_UNMATCHED[how]
        empties = [empty_batch(stream.schema) for stream in streams]
        self._no_left, self._no_right = (
            Keyed(batch, read(batch)) for batch, read in zip(empties, key_readers, strict=True)
        )

    def pairs(self) -> Iterator[Aligned]:
        left, right = cursors = [
            Cursor(rebatch(stream.batches, self._ws.batch_bytes), read_keys)
            for stream, read_keys in zip(self._streams, self._key_readers, strict=True)
        ]
        while (left.held and (right.held or self._keeps_left)) or (
            right.held and self._keeps_right
        ):
            bound = min(cursor.held[0].last for cursor in cursors if cursor.held)
            goes_on = any(len(c.held) > 1 and c.held[1].first == bound for c in cursors)
            yield from self._join_batches(
                left.pop_before(bound, inclusive=not goes_on) or self._no_left,
                right.pop_before(bound, inclusive=not goes_on) or self._no_right,
            )
            left.refill()
            right.refill()
            if goes_on:
                yield from self._join_one_key(left, right, bound)

    def _join_one_key(self, left: Cursor, right: Cursor, key: RowKey) -> Iterator[Aligned]:
        matches = not has_null(key) and all(
            c.held and c.held[0].first == key for c in (left, right)
        )
        lefts, rights = _run_of(left, key), _run_of(right, key)
        if not matches:
            for keyed in lefts:
                yield from self._join_batches(keyed, self._no_right)
            for keyed in rights:
                yield from self._join_batches(self._no_left, keyed)
        elif self._how in FILTERING_JOINS:
            for keyed in lefts:
                if self._how == "semi":
                    yield Aligned((self._output(keyed, 0),))
            # With the left's run gone, the right's is skipped like any unmatched one.
        else:
            yield from all_pairs(
                (self._output(keyed, 0) for keyed in lefts),
                (self._output(keyed, 1) for keyed in rights),
                self._ws,
            )

    def _join_batches(self, left: Keyed, right: Keyed) -> Iterator[Aligned]:
        """Join records of which none has a match outside these two batches."""
        places, matched, counts = _match(left.keys, right.keys)
        if self._how in FILTERING_JOINS:
            rows = np.flatnonzero(matched if self._how == "semi" else ~matched)
            if len(rows):
                yield Aligned((gather(self._output(left, 0), rows),))
            return
        if self._keeps_left:
            rows, starts = np.arange(len(matched)), np.where(matched, places, MISSING)
            counts = None if counts is None else np.where(matched, counts, 1)
        elif matched.all():
            rows, starts = np.arange(len(matched)), places
        else:
            rows = np.flatnonzero(matched)
            starts, counts = places[rows], None if counts is None else counts[rows]
        if self._keeps_right:
            alone = _uncovered(starts, counts, right.keys.num_rows)
            slots = np.searchsorted(places[rows], alone, "right")
            rows, starts = np.insert(rows, slots, MISSING), np.insert(starts, slots, alone)
            counts = None if counts is None else np.insert(counts, slots, 1)
        batches = self._output(left, 0), self._output(right, 1)
        yield from pair_up(*batches, rows, starts, counts, self._ws.batch_bytes)

    def _output(self, keyed: Keyed, side: int) -> pa.RecordBatch:
        return keyed.batch.select(self._fields[side])


def _run_of(cursor: Cursor, key: RowKey) -> Iterator[Keyed]:
    while keyed := cursor.pop_before(key, inclusive=True):
        cursor.refill()
        yield keyed


def _match(left: SortKeys, right: SortKeys) -> tuple[Numbers, Flags, Numbers | None]:
    """For each left key: the right keys before it, whether it matches, and if so how many.

    The last is None where the right keys are unique.
    """
    starts = right.starts()
    if starts.all():
        places, found = locate(right, left)
        return places, found & ~left.nulls(), None
    bounds = np.append(np.flatnonzero(starts), right.num_rows)
    runs, found = locate(right.take(bounds[:-1]), left)
    return bounds[runs], found & ~left.nulls(), np.diff(bounds).take(runs, mode="clip")


def _uncovered(starts: Numbers, counts: Numbers | None, num_rows: int) -> Numbers:
    """The rows that are in none of these ranges."""
    real = starts != MISSING
    ends = starts + (1 if counts is None else counts)
    opened, closed = (np.bincount(edges[real], minlength=num_rows + 1) for edges in (starts, ends))
    return np.flatnonzero(np.cumsum(opened - closed)[:num_rows] == 0)
