"""Turning ranges of matching rows into aligned batches of bounded size."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, gather, record_size_bound, record_sizes
from gridbatch.columns.buffers import Numbers, as_arrow
from gridbatch.columns.stream import Aligned

MISSING = -1
"""The row number of the side that an outer join's unmatched record lacks."""
_ROW_NUMBERS_BYTES = 16


class Side:
    """Records that pairs are drawn from, measured once however often they are drawn from."""

    def __init__(self, batch: pa.RecordBatch, key_starts: Numbers | None = None) -> None:
        self.batch = batch
        self.key_starts = key_starts
        """The first row of each key, where there are several keys that repeat."""

    @functools.cached_property
    def _missing(self) -> pa.RecordBatch:
        return gather(self.batch, np.array([MISSING]))

    @functools.cached_property
    def widest_bytes(self) -> int:
        return max(map(record_size_bound, (self.batch, self._missing)))

    @functools.cached_property
    def usual_bytes(self) -> int:
        return int((self.batch.nbytes + self._missing.nbytes) // (self.batch.num_rows + 1))

    @functools.cached_property
    def sizes(self) -> Numbers:
        """The last, which MISSING indexes, is that of the nulls that stand in for a record."""
        return np.append(record_sizes(self.batch), record_sizes(self._missing))


def row_pairs(
    left: Side,
    right: Side,
    left_rows: Numbers,
    right_starts: Numbers,
    counts: Numbers | None,
    batch_bytes: int,
) -> Iterator[tuple[Numbers, Numbers]]:
    """Pair each of `left_rows` with the `counts` right rows from its start on. None is one each."""
    if not len(left_rows):
        return
    # Inputs come a batch from each side, and a batch of pairs may hold both whole.
    limit_bytes = max(1, min(2 * batch_bytes, MAX_BATCH_BYTES))
    if counts is None and len(left_rows) <= left.batch.num_rows:
        # No left record is repeated, so only the right ones can make the pairs too large.
        right_bytes = len(left_rows) * (right.widest_bytes + _ROW_NUMBERS_BYTES)
        if right_bytes <= batch_bytes:
            yield left_rows, right_starts
            return
    widest = left.widest_bytes + right.widest_bytes + _ROW_NUMBERS_BYTES
    usual = left.usual_bytes + right.usual_bytes + _ROW_NUMBERS_BYTES
    for rows in spell_out(left_rows, right_starts, counts, max(1, limit_bytes // usual)):
        ends: Numbers = np.empty(0, np.int64)
        if len(rows[0]) * widest > 1.5 * limit_bytes:
            reached = np.cumsum(left.sizes[rows[0]] + right.sizes[rows[1]])
            ends = np.flatnonzero(np.diff(reached // limit_bytes)) + 1
        yield from zip(np.split(rows[0], ends), np.split(rows[1], ends), strict=True)


def spell_out(
    left_rows: Numbers, right_starts: Numbers, counts: Numbers | None, step: int
) -> Iterator[tuple[Numbers, Numbers]]:
    """Both row numbers of each pair, `step` pairs at a time."""
    if counts is None:
        for start in range(0, len(left_rows), step):
            yield left_rows[start : start + step], right_starts[start : start + step]
        return
    ends = np.cumsum(counts)
    begins = ends - counts
    for start in range(0, int(ends[-1]), step):
        stop = min(start + step, int(ends[-1]))
        span = slice(np.searchsorted(ends, start, "right"), np.searchsorted(begins, stop))
        repeats = np.minimum(ends[span], stop) - np.maximum(begins[span], start)
        right_rows = np.repeat(right_starts[span] - begins[span], repeats)
        right_rows += np.arange(start, stop)
        yield np.repeat(left_rows[span], repeats), right_rows


def aligned(
    left: pa.RecordBatch, right: pa.RecordBatch, left_rows: Numbers, right_rows: Numbers
) -> Aligned:
    batches = (gather(left, left_rows), gather(right, right_rows))
    present = tuple(
        as_arrow(rows != MISSING) if rows.min() == MISSING else None
        for rows in (left_rows, right_rows)
    )
    return Aligned(batches, None if all(flags is None for flags in present) else present)
