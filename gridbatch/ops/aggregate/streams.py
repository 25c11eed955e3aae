"""Aggregate: partial results on each chunk, then one pass over them in key order.

A partial row has the key, one column for each state, and one for the values of each
count_distinct. A row fills either the states or one of those value columns, and is null in the
rest, so that no row grows with the number of distinct values.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, detach, empty_batch, rebatch
from gridbatch.columns.buffers import Flags, Numbers, as_arrow
from gridbatch.columns.encodings import decoded_batch
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.aggregate.combining import Combiner, reduce_batch
from gridbatch.ops.aggregate.distinct_count import DistinctCounter, count_within_batch
from gridbatch.ops.aggregate.functions import Aggregation, State, parse_aggregations, states_of
from gridbatch.ops.sort.external import sort

__all__ = [
    "Aggregation",
    "aggregate_sorted",
    "aggregate_unordered",
    "finish_aggregate",
    "parse_aggregations",
    "partial_aggregate",
    "result_schema",
]


def result_schema(
    schema: pa.Schema, by: Sequence[str], aggregations: Sequence[Aggregation]
) -> pa.Schema:
    """The keys and then the results. Raises SchemaError for what cannot be computed."""
    unused = Workspace(1, 1, Path())
    return aggregate_sorted(Stream(schema, iter(())), by, aggregations, unused).schema


def aggregate_unordered(
    stream: Stream,
    by: Sequence[str],
    aggregations: Sequence[Aggregation],
    ws: Workspace,
    *,
    is_partial: bool,
) -> Stream:
    """Give the results in any order, from records or from partial rows in producer order.

    With no aggregations, these are the distinct keys.
    """
    partials = stream if is_partial else partial_aggregate(stream, by, aggregations, ws)
    return finish_aggregate(sort(partials, by, ws) if by else partials, by, aggregations, ws)


def _decoded(stream: Stream) -> Stream:
    return Stream(stream.schema, (decoded_batch(batch, stream.schema) for batch in stream.batches))


def partial_aggregate(
    stream: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Shrink records in any order. Each key's rows come out in the order of their records."""
    _check(stream.schema, by, aggregations)
    states, distincts = states_of(aggregations)
    share_bytes = ws.memory_bytes // (1 + len(distincts))
    # A null value is kept like any other, so each combiner gives a key first as it first came.
    combiners = [Combiner([*by, state.name], [], share_bytes) for state in distincts]
    if states or not distincts:
        combiners.append(Combiner(by, states, share_bytes))
    no_records = _with_values(empty_batch(stream.schema), distincts)
    fields = {f.name: f.type for each in combiners for f in each.unmerged(no_records).schema}
    schema = pa.schema(fields)

    def partials() -> Iterator[pa.RecordBatch]:
        for batch in rebatch(_decoded(stream).batches, ws.batch_bytes):
            records = _with_values(batch, distincts)
            for combiner in combiners:
                yield from combiner.add(records)
        for combiner in combiners:
            yield from combiner.flush()

    padded = (
        _padded(piece, schema)
        for batch in partials()
        for piece in rebatch([batch], ws.batch_bytes // len(combiners))
    )
    return Stream(schema, rebatch(padded, ws.batch_bytes))


def finish_aggregate(
    partials: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Give the results, in key order, from partial results that are stably sorted by `by`."""
    return _SortedAggregation(by, aggregations, ws, is_partial=True).run(partials)


def aggregate_sorted(
    stream: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Give the results, in key order, from records that are sorted by `by`."""
    _check(stream.schema, by, aggregations)
    return _SortedAggregation(by, aggregations, ws, is_partial=False).run(_decoded(stream))


def _check(schema: pa.Schema, by: Sequence[str], aggregations: Sequence[Aggregation]) -> None:
    check_keys(schema, by, "aggregate")
    for aggregation in aggregations:
        aggregation.check(schema)
        if aggregation.name in by:
            raise SchemaError(
                f"aggregate: {aggregation.name!r} names both a key and a result. Rename the result."
            )


def _with_values(records: pa.RecordBatch, distincts: Sequence[State]) -> pa.RecordBatch:
    for state in distincts:
        records = records.append_column(state.name, records.column(state.field))
    return records


def _padded(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [given[f.name] if f.name in given else pa.nulls(len(batch), f.type) for f in schema]
    return pa.record_batch(columns, schema=schema)


class _SortedAggregation:
    """Reduces runs of equal keys. Only the last key of a batch stays open for the next one."""

    def __init__(
        self,
        by: Sequence[str],
        aggregations: Sequence[Aggregation],
        ws: Workspace,
        *,
        is_partial: bool,
    ) -> None:
        self._by, self._aggregations, self._is_partial = by, aggregations, is_partial
        self._states, self._distincts = states_of(aggregations)
        self._batch_bytes = ws.batch_bytes
        share_bytes = ws.memory_bytes // max(1, len(self._distincts))
        self._counter_ws = dataclasses.replace(ws, memory_bytes=share_bytes)
        self._open: pa.RecordBatch | None = None
        """The open key and its states so far, as one row."""
        self._counters: list[DistinctCounter] = []

    def run(self, stream: Stream) -> Stream:
        no_rows = empty_batch(stream.schema)
        schema = self._results(self._reduce(no_rows, Groups.one_each(0))).schema
        results = map(self._results, rebatch(self._closed_keys(stream), self._batch_bytes))
        return Stream(schema, results)

    def _closed_keys(self, stream: Stream) -> Iterator[pa.RecordBatch]:
        joined = Stream(stream.schema, rebatch(stream.batches, self._batch_bytes))
        for batch, starts in key_runs(joined, self._by):
            yield from self._add(batch, starts)
        if self._open is not None:
            yield self._close()
        elif not self._by:
            yield self._reduce(empty_batch(stream.schema), Groups.by_hashing([], 0))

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
            yield self._reduce(batch.slice(first_start, last_start - first_start), groups)
        self._counters = [DistinctCounter(self._counter_ws) for _ in self._distincts]
        self._extend(batch.slice(last_start))

    def _reduce(self, batch: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
        """Give the final states of keys that lie wholly in `batch`."""
        counts = [count_within_batch(values, groups) for values in self._distinct_values(batch)]
        return self._with_counts(self._states_of(batch, groups, self._is_partial), counts)

    def _extend(self, batch: pa.RecordBatch) -> None:
        states = self._one_key(batch, self._is_partial)
        if self._open is not None:
            states = self._one_key(concatenate([self._open, states]), is_partial=True)
        self._open = detach(states)
        for counter, values in zip(self._counters, self._distinct_values(batch), strict=True):
            counter.add(values)

    def _close(self) -> pa.RecordBatch:
        counts = [np.array([counter.count()]) for counter in self._counters]
        states, self._open = self._open, None
        return self._with_counts(states, counts)

    def _one_key(self, batch: pa.RecordBatch, is_partial: bool) -> pa.RecordBatch:
        return self._states_of(batch, Groups.by_hashing([], len(batch)), is_partial)

    def _states_of(self, batch: pa.RecordBatch, groups: Groups, is_partial: bool) -> pa.RecordBatch:
        return reduce_batch(batch, self._by, self._states, groups, is_partial=is_partial)

    def _distinct_values(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch.column(s.name if self._is_partial else s.field) for s in self._distincts]

    def _with_counts(self, states: pa.RecordBatch, counts: Sequence[Numbers]) -> pa.RecordBatch:
        names = [*states.schema.names, *(state.name for state in self._distincts)]
        return pa.record_batch([*states.columns, *map(as_arrow, counts)], names)

    def _results(self, states: pa.RecordBatch) -> pa.RecordBatch:
        columns = [aggregation.result(states) for aggregation in self._aggregations]
        names = [*self._by, *(aggregation.name for aggregation in self._aggregations)]
        return pa.record_batch([*map(states.column, self._by), *columns], names)
