"""Aggregate: in one pass where each key is in one chunk, and otherwise by partial results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.execution.task import Task, project
from gridbatch.model.tables import Layout
from gridbatch.ops.aggregate.functions import can_combine, states_of
from gridbatch.ops.aggregate.streams import (
    Aggregation,
    aggregate_sorted,
    aggregate_unordered,
    partial_aggregate,
)
from gridbatch.plan.arrangement import NO_CLAIMS, Arrangement, Names, listed, without_repeats
from gridbatch.plan.estimates import estimate, estimated_bytes
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.physical.staging.bundles import end_to_end, has_small_chunks, spanning
from gridbatch.plan.physical.staging.exchange import (
    chunks_for,
    chunks_to_hash,
    gather,
    layout_router,
    route,
    shuffle,
    sort_chunks,
    sort_step,
)
from gridbatch.plan.physical.staging.flow import Flow

Aggregator = Callable[[Stream, Names, Sequence[Aggregation], Workspace], Stream]
_FROM_PARTIALS = partial(aggregate_unordered, is_partial=True)
_TOTALS_BYTES = 1024
_FEW_KEYS = 1000
_CHUNK = "__gridbatch_chunk"
_REASON = "aggregate needs each key in one chunk"
_IN_PLACE = "aggregate: each key is already in one chunk, so nothing moves"


def plan_aggregate(node: Aggregate, flow: Flow) -> Flow:
    keys, known, promised = node.keys, flow.arrangement, node.promised
    records = flow.given(any_order=not node.observes_order, cheaper_forms=True)
    if _has_many_values_for_few_keys(node, flow):
        return _by_values(node, records)
    if not keys:
        partials = _partials(node, records)
        totals = gather(partials.in_place("aggregate: each chunk sums itself up"), "totals")
        return replace(_then(node, totals, "aggregate", _FROM_PARTIALS), max_bytes=_TOTALS_BYTES)
    is_ordered = node.observed is not Observed.RECORDS
    wanted = promised.layout if promised and is_ordered else None
    if not known.gathers(keys) or (wanted and not known.is_laid_out_as(wanted)):
        return _by_partials(node, flow.given(any_order=not node.observes_order), wanted)
    if known.has_runs_of(keys):
        runs = flow.given(cheaper_forms=True).in_place(_IN_PLACE)
        result = _then(node, runs, "aggregate", aggregate_sorted, known.keeping(keys))
    else:
        by_hashing = partial(aggregate_unordered, is_partial=False)
        unsorted = replace(known, order=())
        is_light = not is_ordered and has_small_chunks(flow, estimated_bytes(node.source))
        records = (spanning(records) if is_light else records).in_place(_IN_PLACE)
        result = _then(node, records, "aggregate", by_hashing, unsorted, ignores_chunks=is_light)
    if not is_ordered:
        return result
    return sort_chunks(result, promised.order if promised else known.key_order(keys))


def _by_partials(node: Aggregate, source: Flow, wanted: Layout | None) -> Flow:
    records = source.given(cheaper_forms=True)
    partials = _partials(node, records) if can_combine(node.aggregations) else source
    layout = wanted or Layout(node.keys, (), records.default_chunks)
    order = node.promised.order if node.promised else node.keys
    partial_bytes = _partial_bytes(node, records.num_chunks)
    num_chunks = chunks_to_hash(records, partial_bytes)
    if node.observed is Observed.LAYOUT or (node.observed is Observed.ORDER and num_chunks > 1):
        num_chunks = layout.num_chunks
    moved = route(partials, replace(layout, num_chunks=num_chunks), "aggregate", _REASON)
    moved = replace(moved, work_bytes=min(partial_bytes, moved.work_bytes or math.inf))
    result = _then(
        node, moved.given(cheaper_forms=True), "aggregate", _FROM_PARTIALS, moved.arrangement
    )
    if node.observed is Observed.RECORDS:
        return result
    if num_chunks == layout.num_chunks:
        return sort_chunks(result, order)
    # Only the order shows, so one task can stand in for all of the layout's chunks.
    return result.then("sort chunk", _in_key_order, layout, order, holds_memory=True)


def _partials(node: Aggregate, records: Flow) -> Flow:
    return _then(node, end_to_end(records), "partial aggregate", partial_aggregate)


def _partial_bytes(node: Aggregate, num_producers: int) -> float:
    if not can_combine(node.aggregations):
        return estimated_bytes(node.source)
    source, groups = estimate(node.source), estimate(node).records
    rows = groups + sum(groups * source.num_values([name]) for name in _counted_fields(node))
    return min(source.records, rows * num_producers) * estimated_bytes(node) / max(1.0, groups)


def _counted_fields(node: Aggregate) -> Names:
    counts = (each for each in node.aggregations if each.function == "count_distinct")
    return without_repeats(*(each.fields for each in counts))


def _has_many_values_for_few_keys(node: Aggregate, flow: Flow) -> bool:
    if not _counted_fields(node) or not can_combine(node.aggregations) or flow.num_chunks == 1:
        return False
    # A group of floats shows its first record's zero or NaN, which spreading it would forget.
    has_floats = any(pa.types.is_floating(node.types[key]) for key in node.keys)
    if has_floats or flow.arrangement.gathers(node.keys):
        return False
    is_large = chunks_for(_partial_bytes(node, flow.num_chunks), flow.default_chunks) > 1
    return is_large and estimate(node).records <= _FEW_KEYS


def _by_values(node: Aggregate, records: Flow) -> Flow:
    """Spread each key's distinct values over the chunks, and then add up the chunks' counts.

    A key's other states have no such value, so they all meet in one chunk. The rest give nulls.
    """
    partials = _partials(node, records)
    values = tuple(state.name for state in states_of(node.aggregations)[1])
    num_chunks = chunks_to_hash(records, _partial_bytes(node, records.num_chunks))
    moved = shuffle(
        partials,
        num_chunks,
        partial(layout_router, Layout(node.keys + values, (), num_chunks), "aggregate"),
        f"by {listed(node.keys + _counted_fields(node))} into {num_chunks} chunks,"
        " because aggregate counts each distinct value in one chunk",
    )
    shares = _then(node, moved, "aggregate", _FROM_PARTIALS)
    totals = tuple(
        Aggregation(each.name, "sum" if each.function.startswith("count") else "first", each.name)
        for each in node.aggregations
    )
    return plan_aggregate(replace(node, source=node, aggregations=totals), shares)


def _in_key_order(stream: Stream, layout: Layout, order: Names, task: Task) -> Stream:
    def numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
        chunks = bucket_numbers(batch, layout.index, layout.num_chunks)
        return batch.append_column(_CHUNK, as_arrow(chunks))

    schema = stream.schema.append(pa.field(_CHUNK, pa.int32()))
    ordered = sort_step(Stream(schema, map(numbered, stream.batches)), (_CHUNK, *order), None, task)
    return project(ordered, stream.schema.names)


def _then(
    node: Aggregate,
    flow: Flow,
    operator: str,
    aggregator: Aggregator,
    arrangement: Arrangement = NO_CLAIMS,
    ignores_chunks: bool = False,
) -> Flow:
    return flow.then(
        operator,
        _aggregate,
        aggregator,
        node.keys,
        node.aggregations,
        holds_memory=True,
        ignores_chunks=ignores_chunks,
        arrangement=arrangement,
    )


def _aggregate(
    stream: Stream,
    aggregator: Aggregator,
    keys: Names,
    aggregations: Sequence[Aggregation],
    task: Task,
) -> Stream:
    return aggregator(stream, keys, aggregations, task.workspace)
