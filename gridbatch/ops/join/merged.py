"""The join of two streams that are sorted by their keys."""

from collections.abc import Iterator

import numpy as np

from gridbatch.columns.batching import empty_batch, workable
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.keys.cursor import Cursor, Keyed
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import RowKey, SortKeys, has_null
from gridbatch.columns.stream import Aligned, Workspace
from gridbatch.ops.join.cartesian import all_pairs
from gridbatch.ops.join.matching import (
    FILTERING_JOINS,
    KEEPS_LEFT,
    KEEPS_RIGHT,
    JoinInput,
    Matches,
    Pairing,
)
from gridbatch.ops.join.row_ranges import Side


class MergeJoin:
    """Joins a batch from each side at a time. Only a key that outlasts a batch is set aside."""

    def __init__(self, left: JoinInput, right: JoinInput, pairing: Pairing, ws: Workspace) -> None:
        self._left, self._right, self._pairing, self._ws = left, right, pairing, ws
        self._how = pairing.how
        self._no_left, self._no_right = map(_no_records, (left, right))

    def pairs(self) -> Iterator[Aligned]:
        left, right = cursors = [
            Cursor(workable(side.stream.batches, self._ws.max_input_bytes), side.read_keys)
            for side in (self._left, self._right)
        ]
        keeps_left, keeps_right = self._how in KEEPS_LEFT, self._how in KEEPS_RIGHT
        while (left.held and (right.held or keeps_left)) or (right.held and keeps_right):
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
        elif self._how in FILTERING_JOINS and self._pairing.condition is None:
            for keyed in lefts:
                if self._how == "semi":
                    yield Aligned((keyed.batch.select(self._left.fields),))
            # With the left's run gone, the right's is skipped like any unmatched one.
        else:
            yield from all_pairs(
                self._left.carrying(keyed.batch for keyed in lefts),
                self._right.carrying(keyed.batch for keyed in rights),
                self._pairing,
                self._ws,
            )

    def _join_batches(self, left: Keyed, right: Keyed) -> Iterator[Aligned]:
        """Join records of which none has a match outside these two batches."""
        lefts = Side(left.batch.select(self._left.fields))
        starts = right.keys.starts()
        key_starts = None if starts.all() else np.flatnonzero(starts)
        rights = Side(right.batch.select(self._right.fields), key_starts)
        return Matches(lefts, rights, *_match(left.keys, right.keys, key_starts)).pairs(
            self._pairing
        )


def _no_records(side: JoinInput) -> Keyed:
    batch = empty_batch(side.stream.schema)
    return Keyed(batch, side.read_keys(batch))


def _run_of(cursor: Cursor, key: RowKey) -> Iterator[Keyed]:
    while keyed := cursor.pop_before(key, inclusive=True):
        cursor.refill()
        yield keyed


def _match(
    left: SortKeys, right: SortKeys, key_starts: Numbers | None
) -> tuple[Flags, Numbers, Numbers | None]:
    if key_starts is None:
        places, found = locate(right, left, needles_sorted=True)
        return found & ~left.nulls(), places, None
    bounds = np.append(key_starts, right.num_rows)
    runs, found = locate(right.take(bounds[:-1]), left, needles_sorted=True)
    return found & ~left.nulls(), bounds[runs], np.diff(bounds).take(runs, mode="clip")
