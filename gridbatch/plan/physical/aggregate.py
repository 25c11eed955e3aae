"""Aggregate: in one pass where each key is in one chunk, and otherwise by partial results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gridbatch.columns.stream import Stream, Workspace
from gridbatch.execution.task import Task
from gridbatch.model.tables import Layout
from gridbatch.ops.aggregate.streams import (
    Aggregation,
    aggregate_sorted,
    aggregate_unordered,
    finish_aggregate,
    partial_aggregate,
)
from gridbatch.plan.arrangement import NO_CLAIMS, Arrangement, Names
from gridbatch.plan.estimates import estimated_bytes
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.physical.exchange import chunks_for, gather, route, sort_chunks
from gridbatch.plan.physical.flow import Flow

Aggregator = Callable[[Stream, Names, Sequence[Aggregation], Workspace], Stream]
_TOTALS_BYTES = 1024
_IN_PLACE = "aggregate: each key is already in one chunk, so nothing moves"


def plan_aggregate(node: Aggregate, flow: Flow) -> Flow:
    keys, known, promised = node.keys, flow.arrangement, node.promised
    records = flow.given(any_order=not node.observes_order, cheaper_forms=True)
    if not keys:
        partials = _then(node, records, "partial aggregate", partial_aggregate)
        totals = gather(partials.in_place("aggregate: each chunk sums itself up"), "totals")
        return replace(_then(node, totals, "aggregate", finish_aggregate), max_bytes=_TOTALS_BYTES)
    is_ordered = node.observed is not Observed.RECORDS
    wanted = promised.layout if promised and is_ordered else None
    if not known.gathers(keys) or (wanted and not known.is_laid_out_as(wanted)):
        return _by_partials(node, records, wanted)
    if known.has_runs_of(keys):
        runs = flow.given(cheaper_forms=True).in_place(_IN_PLACE)
        result = _then(node, runs, "aggregate", aggregate_sorted, known.keeping(keys))
    else:
        by_hashing = partial(aggregate_unordered, is_partial=False)
        unsorted = replace(known, order=())
        result = _then(node, records.in_place(_IN_PLACE), "aggregate", by_hashing, unsorted)
    if not is_ordered:
        return result
    return sort_chunks(result, promised.order if promised else known.key_order(keys))


def _by_partials(node: Aggregate, records: Flow, wanted: Layout | None) -> Flow:
    num_chunks = records.default_chunks
    if node.observed is Observed.RECORDS:
        num_chunks = chunks_for(estimated_bytes(node) * _partials_per_key(node), num_chunks)
    layout = wanted or Layout(node.keys, (), num_chunks)
    partials = _then(node, records, "partial aggregate", partial_aggregate)
    moved = route(partials, layout, "aggregate", "aggregate needs each key in one chunk")
    by_hashing = partial(aggregate_unordered, is_partial=True)
    result = _then(node, moved, "aggregate", by_hashing, moved.arrangement)
    if node.observed is Observed.RECORDS:
        return result
    return sort_chunks(result, node.promised.order if node.promised else node.keys)


def _partials_per_key(node: Aggregate) -> float:
    """A key's partial results come from many chunks, and some of them keep every value."""
    return max(1.0, estimated_bytes(node.source) / max(1.0, estimated_bytes(node))) ** 0.5


def _then(
    node: Aggregate,
    flow: Flow,
    operator: str,
    aggregator: Aggregator,
    arrangement: Arrangement = NO_CLAIMS,
) -> Flow:
    arguments = (aggregator, node.keys, node.aggregations)
    return flow.then(operator, _aggregate, *arguments, holds_memory=True, arrangement=arrangement)


def _aggregate(
    stream: Stream,
    aggregator: Aggregator,
    keys: Names,
    aggregations: Sequence[Aggregation],
    task: Task,
) -> Stream:
    return aggregator(stream, keys, aggregations, task.workspace)
