"""Aggregate: partial results on each chunk, then the final ones by hashing or in key order.

A partial row has the key, one column for each state, and one for the values of each
count_distinct. A row fills either the states or one of those value columns, and is null in the
rest, so that no row grows with the number of distinct values. Where the aggregations cannot be
combined (`can_combine`), the partial rows are the records themselves.

Records may come in the cheaper forms of their fields. What comes out has the logical types.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.batching import cut, empty_batch, rebatch
from gridbatch.columns.encodings import decoded_batch
from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.aggregate.combining import Combiner, Held, Reduction, held_limit_bytes
from gridbatch.ops.aggregate.finishing import Finisher, SortedRuns
from gridbatch.ops.aggregate.functions import (
    Aggregation,
    State,
    can_combine,
    parse_aggregations,
    states_of,
)
from gridbatch.ops.sort.external import sort

__all__ = [
    "Aggregation",
    "aggregate_sorted",
    "aggregate_unordered",
    "can_combine",
    "finish_aggregate",
    "parse_aggregations",
    "partial_aggregate",
    "result_schema",
]


def result_schema(
    schema: pa.Schema, by: Sequence[str], aggregations: Sequence[Aggregation]
) -> pa.Schema:
    """The keys and then the results. Raises SchemaError for what cannot be computed."""
    return _finisher(schema, by, aggregations, is_partial=False).schema


def partial_aggregate(
    stream: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Shrink records in any order. Each key's rows come out in the order of their records."""
    _check(stream.schema, by, aggregations)
    if not can_combine(aggregations):
        return _decoded(stream.schema, stream.batches)
    states, distincts = states_of(aggregations)
    no_records = _with_values(empty_batch(stream.schema), distincts)
    # A null value is kept like any other, so each combiner gives a key first as it first came.
    reductions = [Reduction([*by, state.name], [], no_records.schema) for state in distincts]
    if states or not distincts:
        reductions.append(Reduction(by, states, no_records.schema))
    schema = pa.schema({f.name: f.type for r in reductions for f in r.unmerged(no_records).schema})

    def partials() -> Iterator[pa.RecordBatch]:
        combiners = [Combiner(each, ws.memory_bytes // len(reductions)) for each in reductions]
        for batch in _pieces(stream.batches, ws):
            records = _with_values(batch, distincts)
            for combiner in combiners:
                yield from combiner.add(records)
        for combiner in combiners:
            yield from combiner.flush()

    pieces = (p for batch in partials() for p in cut(batch, ws.batch_bytes // len(reductions)))
    return Stream(schema, (_padded(piece, schema) for piece in pieces))


def aggregate_unordered(
    stream: Stream,
    by: Sequence[str],
    aggregations: Sequence[Aggregation],
    ws: Workspace,
    *,
    is_partial: bool,
) -> Stream:
    """Give the results in any order, from records or from partial rows in producer order.

    With no aggregations, these are the distinct keys. What outgrows memory is sorted instead.
    """
    finisher = _finisher(stream.schema, by, aggregations, is_partial=is_partial)
    if not by and not finisher.whole:
        return Stream(finisher.schema, _in_one_group(stream, aggregations, ws, is_partial))
    route = _from_whole_groups if finisher.whole else _from_states
    return Stream(finisher.schema, route(stream, finisher, aggregations, ws))


def _in_one_group(
    stream: Stream, aggregations: Sequence[Aggregation], ws: Workspace, is_partial: bool
) -> Iterator[pa.RecordBatch]:
    partials = stream if is_partial else partial_aggregate(stream, [], aggregations, ws)
    return finish_aggregate(partials, [], aggregations, ws).batches


def _from_states(
    stream: Stream, finisher: Finisher, aggregations: Sequence[Aggregation], ws: Workspace
) -> Iterator[pa.RecordBatch]:
    combiner = Combiner(finisher.reduction, ws.memory_bytes, is_final=True)
    add = combiner.add_partials if finisher.is_partial else combiner.add
    overflow = itertools.chain.from_iterable(map(add, _pieces(stream.batches, ws)))
    if (first := next(overflow, None)) is None:
        yield from map(finisher.results, rebatch(combiner.flush(), ws.batch_bytes))
        return
    partials = Stream(first.schema, itertools.chain([first], overflow, combiner.flush()))
    yield from _by_sorting(partials, finisher.reduction.keys, aggregations, ws)


def _from_whole_groups(
    stream: Stream, finisher: Finisher, aggregations: Sequence[Aggregation], ws: Workspace
) -> Iterator[pa.RecordBatch]:
    held, by = Held(stream.schema), finisher.reduction.keys
    batches = _pieces(stream.batches, ws)
    for batch in batches:
        held.add(batch)
        if held.num_bytes > held_limit_bytes(ws.memory_bytes):
            rest = Stream(stream.schema, itertools.chain(held.drain(), batches))
            if not finisher.is_partial:
                rest = partial_aggregate(rest, by, aggregations, _share(ws))
            yield from _by_sorting(rest, by, aggregations, ws)
            return
    batch = held.joined() if held.batches else empty_batch(stream.schema)
    states = finisher.states(batch, finisher.reduction.groups(batch))
    yield from map(finisher.results, cut(states, ws.batch_bytes))


def _by_sorting(
    partials: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Iterator[pa.RecordBatch]:
    ordered = sort(partials, by, _share(ws)) if by else partials
    return finish_aggregate(ordered, by, aggregations, _share(ws)).batches


def _share(ws: Workspace) -> Workspace:
    return dataclasses.replace(ws, memory_bytes=ws.memory_bytes // 2)


def finish_aggregate(
    partials: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Give the results, in key order, from partial results that are stably sorted by `by`."""
    finisher = _finisher(partials.schema, by, aggregations, is_partial=True)
    return Stream(finisher.schema, SortedRuns(finisher, ws).results(partials.batches))


def aggregate_sorted(
    stream: Stream, by: Sequence[str], aggregations: Sequence[Aggregation], ws: Workspace
) -> Stream:
    """Give the results, in key order, from records that are sorted by `by`."""
    finisher = _finisher(stream.schema, by, aggregations, is_partial=False)
    return Stream(finisher.schema, SortedRuns(finisher, ws).results(stream.batches))


def _finisher(
    schema: pa.Schema, by: Sequence[str], aggregations: Sequence[Aggregation], *, is_partial: bool
) -> Finisher:
    if not is_partial:
        _check(schema, by, aggregations)
    return Finisher(schema, by, aggregations, is_partial=is_partial and can_combine(aggregations))


def _check(schema: pa.Schema, by: Sequence[str], aggregations: Sequence[Aggregation]) -> None:
    check_keys(schema, by, "aggregate")
    for aggregation in aggregations:
        aggregation.check(schema)
        if aggregation.name in by:
            raise SchemaError(
                f"aggregate: {aggregation.name!r} names both a key and a result. Rename the result."
            )


def _pieces(batches: Iterable[pa.RecordBatch], ws: Workspace) -> Iterator[pa.RecordBatch]:
    return (piece for batch in batches for piece in cut(batch, ws.max_input_bytes))


def _decoded(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Stream:
    return Stream(schema, (decoded_batch(batch, schema) for batch in batches))


def _with_values(records: pa.RecordBatch, distincts: Sequence[State]) -> pa.RecordBatch:
    for state in distincts:
        records = records.append_column(state.name, records.column(state.field))
    return records


def _padded(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [given[f.name] if f.name in given else pa.nulls(len(batch), f.type) for f in schema]
    return pa.record_batch(columns, schema=schema)
