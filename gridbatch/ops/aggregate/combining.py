"""Shrinking records to partial results before they move, for as long as that pays."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.batching import batch_size, concatenate, detach, gather
from gridbatch.columns.kernels.groups import Groups
from gridbatch.model.units import KIB, MIB
from gridbatch.ops.aggregate.functions import State

_MAX_HELD_BYTES = 32 * MIB
_PEAK_OVER_HELD = 8
"""A merge also holds the joined copy, hash tables, group numbers and its result."""
_COLUMN_OVERHEAD_BYTES = 2 * KIB
_USEFUL_SHRINKAGE = 0.8
_BATCHES_BETWEEN_TRIALS = 16
_FIRST_PAUSE_FACTOR = 4


def reduce_batch(
    batch: pa.RecordBatch,
    keys: Sequence[str],
    states: Sequence[State],
    groups: Groups,
    *,
    is_partial: bool,
) -> pa.RecordBatch:
    """Give one row for each group: its first key, then its states."""
    reduced = batch.select(keys)
    if keys and not groups.is_one_each:
        reduced = gather(reduced, groups.first_rows())
    columns = [(s.of_partials if is_partial else s.of_records)(batch, groups) for s in states]
    return pa.record_batch([*reduced.columns, *columns], [*keys, *(s.name for s in states)])


class Combiner:
    """Merges the rows of each key in bounded memory. A key may still come out several times."""

    def __init__(self, keys: Sequence[str], states: Sequence[State], memory_bytes: int) -> None:
        self._keys, self._states = keys, states
        self._limit_bytes = min(memory_bytes // _PEAK_OVER_HELD, _MAX_HELD_BYTES)
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._num_records = 0
        """How many records the held rows stand for."""
        self._batches_until_trial = 0
        self._records_to_pass = 0
        self._pause_factor = _FIRST_PAUSE_FACTOR

    def unmerged(self, records: pa.RecordBatch) -> pa.RecordBatch:
        groups = Groups.one_each(len(records))
        return reduce_batch(records, self._keys, self._states, groups, is_partial=False)

    def add(self, records: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if self._records_to_pass > 0:
            self._records_to_pass -= len(records)
            yield self.unmerged(records)
            return
        self._hold(self._shrunk(records))
        self._num_records += len(records)
        if self._held_bytes > self._limit_bytes:
            self._merge_held()
            if self._held_bytes > self._limit_bytes // 2:
                self._consider_a_pause()
                yield from self.flush()

    def flush(self) -> Iterator[pa.RecordBatch]:
        if len(self._held) > 1:
            self._merge_held()
        held, self._held, self._held_bytes, self._num_records = self._held, [], 0, 0
        yield from held

    def _shrunk(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Merge within one batch, unless keys have lately repeated only across batches."""
        if self._batches_until_trial > 1:
            self._batches_until_trial -= 1
            return self.unmerged(records)
        reduced = self._reduce(records, is_partial=False)
        is_useful = len(reduced) <= _USEFUL_SHRINKAGE * len(records)
        self._batches_until_trial = 0 if is_useful else _BATCHES_BETWEEN_TRIALS
        return reduced

    def _consider_a_pause(self) -> None:
        """Let records through for ever longer spells while merging gains little."""
        if self._keys and len(self._held[0]) > _USEFUL_SHRINKAGE * self._num_records:
            self._records_to_pass = self._pause_factor * self._num_records
            self._pause_factor *= 2
        else:
            self._pause_factor = _FIRST_PAUSE_FACTOR

    def _hold(self, partials: pa.RecordBatch) -> None:
        self._held.append(detach(partials))
        self._held_bytes += batch_size(partials) + _COLUMN_OVERHEAD_BYTES * partials.num_columns

    def _merge_held(self) -> None:
        partials, self._held, self._held_bytes = concatenate(self._held), [], 0
        self._hold(self._reduce(partials, is_partial=True))

    def _reduce(self, batch: pa.RecordBatch, *, is_partial: bool) -> pa.RecordBatch:
        groups = Groups.by_hashing([batch.column(key) for key in self._keys], len(batch))
        return reduce_batch(batch, self._keys, self._states, groups, is_partial=is_partial)
