"""What each kind of join makes of the matches between two batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.keys.cursor import KeyReader
from gridbatch.columns.stream import Aligned, Stream
from gridbatch.ops.join.row_ranges import MISSING, Side, pair_up

FILTERING_JOINS = ("semi", "anti")
KEEPS_LEFT = ("left", "full", "anti")
KEEPS_RIGHT = ("right", "full")


@dataclass(frozen=True)
class JoinInput:
    stream: Stream
    read_keys: KeyReader
    fields: Sequence[str]
    """Those that the pairs carry."""


@dataclass(frozen=True)
class Matches:
    """For each left record, the range of right records with its key."""

    found: Flags
    places: Numbers
    """Where the range starts. For a join that keeps the right, also where an empty one would."""
    counts: Numbers | None
    """None where the right keys are unique."""

    def pairs(
        self, left: pa.RecordBatch, right: Side, how: str, batch_bytes: int
    ) -> Iterator[Aligned]:
        found, places, counts = self.found, self.places, self.counts
        if how in FILTERING_JOINS:
            if len(rows := np.flatnonzero(found if how == "semi" else ~found)):
                yield Aligned((gather(left, rows),))
            return
        if found.all():
            rows, starts = np.arange(len(found)), places
        elif how in KEEPS_LEFT:
            rows, starts = np.arange(len(found)), np.where(found, places, MISSING)
            counts = None if counts is None else np.where(found, counts, 1)
        else:
            rows = np.flatnonzero(found)
            starts, counts = places[rows], None if counts is None else counts[rows]
        if how in KEEPS_RIGHT:
            alone = _uncovered(starts, counts, right.batch.num_rows)
            slots = np.searchsorted(places[rows], alone, "right")
            rows, starts = np.insert(rows, slots, MISSING), np.insert(starts, slots, alone)
            counts = None if counts is None else np.insert(counts, slots, 1)
        yield from pair_up(Side(left), right, rows, starts, counts, batch_bytes)


def _uncovered(starts: Numbers, counts: Numbers | None, num_rows: int) -> Numbers:
    """The rows that are in none of these ranges."""
    real = starts != MISSING
    ends = starts + (1 if counts is None else counts)
    opened, closed = (np.bincount(edges[real], minlength=num_rows + 1) for edges in (starts, ends))
    return np.flatnonzero(np.cumsum(opened - closed)[:num_rows] == 0)
