"""The join of a stream in any order with a small one that is held in memory."""

from collections.abc import Iterator

import numpy as np

from gridbatch.columns.batching import concatenate, detach, empty_batch, gather, rebatch
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.hashing import key_fingerprints
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Aligned, Workspace
from gridbatch.ops.join.matching import JoinInput, Matches
from gridbatch.ops.join.row_ranges import Side


def broadcast_right(
    left: JoinInput, right: JoinInput, how: str, ws: Workspace
) -> Iterator[Aligned]:
    """An inner, left, semi or anti join, in left order and then right order."""
    table = _HashTable(right)
    for batch in rebatch(left.stream.batches, ws.batch_bytes):
        matches = table.match(left.read_keys(batch))
        yield from matches.pairs(batch.select(left.fields), table.records, how, ws.batch_bytes)


def broadcast_left(left: JoinInput, right: JoinInput, how: str, ws: Workspace) -> Iterator[Aligned]:
    """An inner or right join, in right order and then left order."""
    for pair in broadcast_right(right, left, {"inner": "inner", "right": "left"}[how], ws):
        yield Aligned(pair.batches[::-1], pair.present and pair.present[::-1])


class _HashTable:
    """Records grouped by key. The keys lie in fingerprint order, found by their leading bits."""

    def __init__(self, small: JoinInput) -> None:
        batch = concatenate([empty_batch(small.stream.schema), *map(detach, small.stream.batches)])
        keys = small.read_keys(batch)
        order = sort_order(keys)
        order = order[~keys.nulls()[order]]
        self.records = Side(gather(batch.select(small.fields), order))

        starts = np.flatnonzero(keys.take(order).starts())
        distinct = keys.take(order[starts])
        prints = key_fingerprints(distinct)
        slots = np.argsort(prints)
        self._keys, self._prints, self._starts = distinct.take(slots), prints[slots], starts[slots]
        is_unique = len(starts) == len(order)
        self._counts = None if is_unique else np.diff(starts, append=len(order))[slots]
        bucket_bits = len(slots).bit_length() + 1
        self._shift = np.uint64(64 - bucket_bits)
        sizes = np.bincount(self._buckets(self._prints), minlength=2**bucket_bits)
        self._bucket_starts = np.append(0, np.cumsum(sizes))

    def match(self, keys: SortKeys) -> Matches:
        found, slots = np.zeros(keys.num_rows, np.bool_), np.zeros(keys.num_rows, np.int64)
        if not self._keys.num_rows:
            return Matches(found, slots, None)
        prints = key_fingerprints(keys)
        rows, tried = np.arange(keys.num_rows), self._bucket_starts[self._buckets(prints)]
        while len(rows):
            there = self._prints.take(tried, mode="clip")
            goes_on = (there <= prints) & (tried < self._keys.num_rows)
            hits = np.flatnonzero(goes_on & (there == prints))
            hits = hits[self._keys.take(tried[hits]).equals(keys.take(rows[hits]))]
            found[rows[hits]], slots[rows[hits]], goes_on[hits] = True, tried[hits], False
            rest = np.flatnonzero(goes_on)
            rows, prints, tried = rows[rest], prints[rest], tried[rest] + 1
        counts = None if self._counts is None else self._counts[slots]
        return Matches(found, self._starts[slots], counts)

    def _buckets(self, prints: Numbers) -> Numbers:
        return (prints >> self._shift).view(np.int64)
