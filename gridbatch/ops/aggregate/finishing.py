"""From groups of records, or of partial rows, to results."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, detach, empty_batch, workable
from gridbatch.columns.buffers import Flags
from gridbatch.columns.encodings import decoded, with_decoded
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.aggregate.combining import Reduction, without_dictionaries
from gridbatch.ops.aggregate.functions import Aggregation, State, states_of
from gridbatch.ops.aggregate.whole_groups import Collector, within_batch


class Finisher:
    def __init__(
        self,
        schema: pa.Schema,
        by: Sequence[str],
        aggregations: Sequence[Aggregation],
        *,
        is_partial: bool,
    ) -> None:
        self._aggregations, self.is_partial = aggregations, is_partial
        states, self.whole = states_of(aggregations)
        self.reduction = Reduction(by, states, schema)
        self.schema = self.results(self.states(empty_batch(schema), Groups.one_each(0))).schema

    def states(self, batch: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
        """Give the final states of keys that lie wholly in `batch`."""
        whole = [within_batch(state, self.values(batch, state), groups) for state in self.whole]
        return self.with_whole(self.reduction.of(batch, groups, is_partial=self.is_partial), whole)

    def values(self, batch: pa.RecordBatch, state: State) -> pa.Array:
        name = state.name if self.is_partial else state.field
        return decoded(batch.column(name), self.reduction.schema.field(name).type)

    def with_whole(self, states: pa.RecordBatch, whole: Sequence[pa.Array]) -> pa.RecordBatch:
        names = [*states.schema.names, *(state.name for state in self.whole)]
        return pa.record_batch([*states.columns, *whole], names)

    def results(self, states: pa.RecordBatch) -> pa.RecordBatch:
        by = self.reduction.keys
        columns = [aggregation.result(states) for aggregation in self._aggregations]
        names = [*by, *(aggregation.name for aggregation in self._aggregations)]
        return pa.record_batch([*map(states.column, by), *columns], names)


class SortedRuns:
    """Reduces runs of equal keys. Only the last key of a batch stays open for the next one."""

    def __init__(self, finisher: Finisher, ws: Workspace) -> None:
        self._finisher, self._reduction = finisher, finisher.reduction
        self._batch_bytes, self._input_bytes = ws.batch_bytes, ws.max_input_bytes
        share_bytes = ws.memory_bytes // max(1, len(finisher.whole))
        self._collector_ws = dataclasses.replace(ws, memory_bytes=share_bytes)
        self._open: pa.RecordBatch | None = None
        """The open key and its states so far, as one row."""
        self._collectors: list[Collector] = []

    def results(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(self._finisher.results, workable(self._closed_keys(batches), self._batch_bytes))

    def _closed_keys(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema, by = self._reduction.schema, self._reduction.keys
        joined = Stream(schema, workable(map(self._with_plain_keys, batches), self._input_bytes))
        for batch, starts in key_runs(joined, by):
            yield from self._add(batch, starts)
        if self._open is not None:
            yield self._close()
        elif not by:
            yield self._finisher.states(empty_batch(schema), Groups.by_hashing([], 0))

    def _with_plain_keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return without_dictionaries(
            with_decoded(batch, self._reduction.schema, self._reduction.keys)
        )

    def _add(self, batch: pa.RecordBatch, starts: Flags) -> Iterator[pa.RecordBatch]:
        cuts = np.flatnonzero(starts)
        if not len(cuts):
            self._extend(batch)
            return
        first_start, last_start = int(cuts[0]), int(cuts[-1])
        if first_start:
            self._extend(batch.slice(0, first_start))
        if self._open is not None:
            yield self._close()
        if first_start < last_start:
            groups = Groups.from_starts(starts[first_start:last_start])
            yield self._finisher.states(batch.slice(first_start, last_start - first_start), groups)
        self._collectors = [Collector(state, self._collector_ws) for state in self._finisher.whole]
        self._extend(batch.slice(last_start))

    def _extend(self, batch: pa.RecordBatch) -> None:
        states = self._one_key(batch, self._finisher.is_partial)
        if self._open is not None and self._reduction.states:
            states = self._one_key(concatenate([self._open, states]), is_partial=True)
        elif self._open is not None:
            states = self._open
        self._open = detach(states)
        for collector, state in zip(self._collectors, self._finisher.whole, strict=True):
            collector.add(self._finisher.values(batch, state))

    def _close(self) -> pa.RecordBatch:
        states, self._open = self._open, None
        return self._finisher.with_whole(states, [each.result() for each in self._collectors])

    def _one_key(self, batch: pa.RecordBatch, is_partial: bool) -> pa.RecordBatch:
        return self._reduction.of(batch, Groups.by_hashing([], len(batch)), is_partial=is_partial)
