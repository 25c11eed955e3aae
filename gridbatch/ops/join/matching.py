"""What each kind of join makes of the matches between two batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import empty_batch, gather
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.encodings import decoded_batch, with_decoded
from gridbatch.columns.keys.cursor import KeyReader
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Aligned, Stream
from gridbatch.model.values import value
from gridbatch.ops.join.range_index import Candidates, RangeFinder, RowPairs
from gridbatch.ops.join.row_ranges import MISSING, Side, aligned, row_pairs

FILTERING_JOINS = ("semi", "anti")
KEEPS_LEFT = ("left", "full", "anti")
KEEPS_RIGHT = ("right", "full")
_MIRRORED = {"left": "right", "right": "left"}

Condition = Callable[[pa.RecordBatch, Numbers, pa.RecordBatch, Numbers], Flags]
"""Given the left records and rows of them, then the same for the right, says which pairs match."""


@value
class JoinInput:
    stream: Stream
    """Its batches may be in cheaper forms."""
    keys: Sequence[str]
    key_reader: KeyReader
    fields: Sequence[str]
    """Those that the pairs carry."""

    def read_keys(self, batch: pa.RecordBatch) -> SortKeys:
        return self.key_reader(with_decoded(batch, self.stream.schema, self.keys))

    def logical_batches(self) -> Iterator[pa.RecordBatch]:
        return (decoded_batch(batch, self.stream.schema) for batch in self.stream.batches)

    def no_records(self) -> pa.RecordBatch:
        return empty_batch(self.stream.schema).select(self.fields)

    def carrying(self, batches: Iterator[pa.RecordBatch]) -> Stream:
        return Stream(
            self.no_records().schema,
            (decoded_batch(batch, self.stream.schema).select(self.fields) for batch in batches),
        )


@value
class Pairing:
    how: str
    condition: Condition | None
    batch_bytes: int
    finder: RangeFinder | None = None
    """Rules out most of the pairs that fail the condition."""

    def mirrored(self) -> "Pairing":
        """For the same join with its sides swapped. Semi and anti joins keep their names."""
        test = self.condition
        swapped: Condition | None = test and (
            lambda a, a_rows, b, b_rows: test(b, b_rows, a, a_rows)
        )
        return Pairing(
            _MIRRORED.get(self.how, self.how),
            swapped,
            self.batch_bytes,
            self.finder and self.finder.mirrored(),
        )


@value
class Matches:
    """For each left record, the range of right records with its key."""

    left: Side
    right: Side
    found: Flags
    places: Numbers
    """Where the range starts. For a join that keeps the right, also where an empty one would."""
    counts: Numbers | None
    """None where the right keys are unique."""

    @classmethod
    def of_all(cls, left: Side, right: Side) -> "Matches":
        """Every left record with every right one."""
        counts = np.full(left.batch.num_rows, right.batch.num_rows)
        return cls(left, right, counts > 0, np.zeros_like(counts), counts)

    def pairs(self, pairing: Pairing) -> Iterator[Aligned]:
        """In left order, with each unmatched right record after the left ones of its key."""
        if pairing.how == "inner":
            return self.settled_pairs(pairing)
        matched = (
            np.zeros(self.right.batch.num_rows, np.bool_) if pairing.how in KEEPS_RIGHT else None
        )
        settled = self.settled(pairing, matched)
        return settled.settled_pairs(pairing, None if matched is None else np.flatnonzero(~matched))

    def settled(self, pairing: Pairing, matched: Flags | None) -> "Matches":
        """Keep `found` where a pair meets the condition, and flag its right in `matched`."""
        if pairing.condition is None:
            if matched is not None:
                self._flag_ranges(matched)
            return self
        found = np.zeros(len(self.found), np.bool_)
        ranges = self._ranges()
        candidates = self._candidates(*ranges, pairing)
        if candidates is not None and matched is None:
            # One match is enough, so the other candidates are only for the rows that it fails.
            for left_rows, _ in self._tested(*candidates.firsts(), None, pairing):
                found[left_rows] = True
            candidates.leave_out(found)
        for left_rows, right_rows in self._tested(*ranges, pairing, candidates):
            found[left_rows] = True
            if matched is not None:
                matched[right_rows] = True
        return replace(self, found=found)

    def settled_pairs(self, pairing: Pairing, alone: Numbers | None = None) -> Iterator[Aligned]:
        """`alone` are right rows to give without a partner. An inner join needs no settling."""
        found, places, counts = self.found, self.places, self.counts
        if pairing.how in FILTERING_JOINS:
            if len(rows := np.flatnonzero(found if pairing.how == "semi" else ~found)):
                yield Aligned((gather(self.left.batch, rows),))
            return
        if pairing.how in KEEPS_LEFT and not found.all():
            rows, starts = np.arange(len(found)), places | (found.view(np.int8) - 1)  # Or MISSING.
            counts = None if counts is None else np.where(found, counts, 1)
        else:
            rows, starts, counts = self._ranges()
        if alone is not None:
            slots = np.searchsorted(places[rows], alone, "right")
            rows, starts = np.insert(rows, slots, MISSING), np.insert(starts, slots, alone)
            counts = None if counts is None else np.insert(counts, slots, 1)
        candidates = self._candidates(rows, starts, counts, pairing)
        for left_rows, right_rows in self._tested(rows, starts, counts, pairing, candidates):
            yield aligned(self.left.batch, self.right.batch, left_rows, right_rows)

    def _candidates(
        self, rows: Numbers, starts: Numbers, counts: Numbers | None, pairing: Pairing
    ) -> Candidates | None:
        if pairing.finder is None or counts is None:
            return None
        return pairing.finder.candidates(self.left, self.right, rows, starts, counts)

    def _ranges(self) -> tuple[Numbers, Numbers, Numbers | None]:
        """The left rows that found a range, and its start and length."""
        if self.found.all():
            return np.arange(len(self.found)), self.places, self.counts
        rows = np.flatnonzero(self.found)
        return rows, self.places.take(rows), None if self.counts is None else self.counts.take(rows)

    def _tested(
        self,
        rows: Numbers,
        starts: Numbers,
        counts: Numbers | None,
        pairing: Pairing,
        candidates: Candidates | None = None,
    ) -> Iterator[RowPairs]:
        """Spell out the pairs, less those of two real records that fail the condition."""
        left, right = self.left, self.right
        spans: Iterable[tuple[Numbers, Numbers, Numbers | None]] = [(rows, starts, counts)]
        if candidates is not None:
            spans = ((*pairs, None) for pairs in candidates.pairs())
        pieces = (
            piece for span in spans for piece in row_pairs(left, right, *span, pairing.batch_bytes)
        )
        for lefts, rights in pieces:
            if pairing.condition is None:
                yield lefts, rights
                continue
            kept = (lefts == MISSING) | (rights == MISSING)
            real = np.flatnonzero(~kept) if kept.any() else slice(None)
            kept[real] = pairing.condition(left.batch, lefts[real], right.batch, rights[real])
            if len(chosen := np.flatnonzero(kept)):
                yield lefts.take(chosen), rights.take(chosen)

    def _flag_ranges(self, matched: Flags) -> None:
        _, starts, counts = self._ranges()
        if counts is None:
            matched[starts] = True
            return
        # Ranges are equal or apart, so one that is flagged at its start is flagged throughout.
        is_new = ~matched[starts]
        starts, firsts = np.unique(starts[is_new], return_index=True)
        counts = counts[is_new][firsts]
        matched[
            np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        ] = True


def alone(
    records: pa.RecordBatch, other: pa.RecordBatch, side: int, batch_bytes: int
) -> Iterator[Aligned]:
    """Records of one side, each beside nulls in the fields of `other`."""
    count = records.num_rows
    nothing = Matches(Side(records), Side(other), np.zeros(count, np.bool_), np.arange(count), None)
    pairs = nothing.pairs(Pairing("left", None, batch_bytes))
    return map(mirrored, pairs) if side else pairs


def mirrored(pair: Aligned) -> Aligned:
    return Aligned(pair.batches[::-1], pair.present and pair.present[::-1])
