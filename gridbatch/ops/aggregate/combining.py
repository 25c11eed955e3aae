"""Shrinking records to partial results, for as long as that pays."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, batch_size, concatenate, detach, gather
from gridbatch.columns.encodings import decoded, in_common_forms
from gridbatch.columns.kernels.groups import Groups
from gridbatch.model.units import KIB, MIB
from gridbatch.model.values import value
from gridbatch.ops.aggregate.functions import State

_MAX_WINDOW_BYTES = 32 * MIB
_PEAK_OVER_HELD = 8
"""A merge also holds the joined copy, hash tables, group numbers and its result."""
_COLUMN_OVERHEAD_BYTES = 2 * KIB
_MIN_WINDOW_RECORDS = 30_000
_WINDOW_RECORDS_PER_GROUP = 6
_TELLING_RECORDS = 60_000
_USEFUL_SHRINKAGE = 0.8
_FIRST_PAUSE_FACTOR = 4


@value
class Reduction:
    """Makes one row for each group: its first key, then its states."""

    keys: Sequence[str]
    states: Sequence[State]
    schema: pa.Schema
    """The logical one of the input."""

    def groups(self, batch: pa.RecordBatch) -> Groups:
        return Groups.by_hashing([batch.column(key) for key in self.keys], len(batch))

    def of(self, batch: pa.RecordBatch, groups: Groups, *, is_partial: bool) -> pa.RecordBatch:
        firsts = batch.select(self.keys)
        if self.keys and not groups.is_one_each:
            firsts = gather(firsts, groups.first_rows())
        columns = [decoded(firsts.column(key), self.schema.field(key).type) for key in self.keys]
        for state in self.states:
            columns.append(
                state.of_partials(batch, groups)
                if is_partial
                else state.of_records(batch, groups, self.schema)
            )
        return pa.record_batch(columns, [*self.keys, *(state.name for state in self.states)])

    def unmerged(self, records: pa.RecordBatch) -> pa.RecordBatch:
        return self.of(records, Groups.one_each(len(records)), is_partial=False)


def without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Batches have a dictionary each, and decoding them is cheaper than uniting them."""
    if not any(map(pa.types.is_dictionary, batch.schema.types)):
        return batch
    columns = [
        c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.columns
    ]
    return pa.record_batch(columns, batch.schema.names)


class Held:
    """Batches that wait to be joined, in cheaper forms of `schema` or all of one schema."""

    def __init__(self, schema: pa.Schema | None = None) -> None:
        self._schema = schema
        self.batches: list[pa.RecordBatch] = []
        self.num_rows = self.num_bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        batch = detach(without_dictionaries(batch))
        self.batches.append(batch)
        self.num_rows += len(batch)
        self.num_bytes += batch_size(batch) + _COLUMN_OVERHEAD_BYTES * batch.num_columns

    def drain(self) -> Iterator[pa.RecordBatch]:
        batches, self.batches, self.num_rows, self.num_bytes = self.batches[::-1], [], 0, 0
        return (batches.pop() for _ in range(len(batches)))

    def joined(self) -> pa.RecordBatch:
        batches = list(self.drain())
        return concatenate(
            batches if self._schema is None else in_common_forms(batches, self._schema)
        )


def held_limit_bytes(memory_bytes: int) -> int:
    return min(memory_bytes // _PEAK_OVER_HELD, MAX_BATCH_BYTES)


class Combiner:
    """Merges the rows of each key in bounded memory. A key may still come out several times.

    Records wait until there are several for each group that was found last time, so that few groups
    are reduced while their batch is in the cache, and many are not reduced again and again.
    """

    def __init__(self, reduction: Reduction, memory_bytes: int, *, is_final: bool = False) -> None:
        """A final one gives nothing before `flush` unless its groups outgrow memory."""
        self._reduction, self._is_final = reduction, is_final
        self._limit_bytes = held_limit_bytes(memory_bytes)
        self._window_bytes = min(self._limit_bytes // 2, _MAX_WINDOW_BYTES)
        if not is_final:
            self._limit_bytes = min(self._limit_bytes, _MAX_WINDOW_BYTES)
        self._records, self._partials = Held(reduction.schema), Held()
        self._window_records = _MIN_WINDOW_RECORDS
        self._num_records = 0
        """How many records the partial rows stand for."""
        self._may_repeat = False
        self._records_to_pass = 0
        self._pause_factor = _FIRST_PAUSE_FACTOR

    def add(self, records: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if self._records_to_pass > 0:
            self._records_to_pass -= len(records)
            if not self._is_final:
                yield self._reduction.unmerged(records)
                return
            self._hold(self._reduction.unmerged(records))
        elif len(records) >= self._window_records and not self._records.batches:
            self._reduce(records)
        else:
            self._records.add(records)
            waiting = self._records
            if waiting.num_rows >= self._window_records or waiting.num_bytes > self._window_bytes:
                self._reduce(waiting.joined())
        yield from self._overflow()

    def add_partials(self, partials: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        self._hold(partials)
        yield from self._overflow()

    def flush(self) -> Iterator[pa.RecordBatch]:
        """At most one batch, in which no key repeats."""
        if self._records.batches:
            self._reduce(self._records.joined())
        if self._may_repeat:
            self._merge()
        self._num_records = 0
        yield from self._partials.drain()

    def _hold(self, unmerged: pa.RecordBatch) -> None:
        self._partials.add(unmerged)
        self._num_records += len(unmerged)
        self._may_repeat = True

    def _reduce(self, records: pa.RecordBatch) -> None:
        groups = self._reduction.groups(records)
        self._may_repeat = bool(self._partials.batches)
        self._partials.add(self._reduction.of(records, groups, is_partial=False))
        self._num_records += len(records)
        self._window_records = max(_MIN_WINDOW_RECORDS, _WINDOW_RECORDS_PER_GROUP * groups.count)
        if len(records) >= _TELLING_RECORDS:
            self._consider_a_pause(groups.count, len(records))

    def _overflow(self) -> Iterator[pa.RecordBatch]:
        if self._partials.num_bytes > self._limit_bytes:
            self._merge()
            if self._partials.num_bytes > self._limit_bytes // 2:
                self._is_final = False
                self._consider_a_pause(self._partials.num_rows, self._num_records)
                yield from self.flush()
        if self._records_to_pass > 0 and not self._is_final:
            yield from self.flush()

    def _consider_a_pause(self, num_groups: int, num_records: int) -> None:
        """Let records through for ever longer spells while merging gains little."""
        if self._reduction.keys and num_groups > _USEFUL_SHRINKAGE * num_records:
            self._records_to_pass = self._pause_factor * num_records
            self._pause_factor *= 2
        else:
            self._pause_factor = _FIRST_PAUSE_FACTOR

    def _merge(self) -> None:
        partials, self._may_repeat = self._partials.joined(), False
        groups = self._reduction.groups(partials)
        self._partials.add(
            partials
            if groups.is_one_each
            else self._reduction.of(partials, groups, is_partial=True)
        )
