"""Operators that work on all the records of a key: Distribute, group, distinct and the like."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import Stream, Workspace
from gridbatch.execution.task import Step, Task
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Layout
from gridbatch.ops.aggregate import streams as aggregate_ops
from gridbatch.ops.aggregate.streams import Aggregation
from gridbatch.ops.duplicates import sorted_keys as duplicate_ops
from gridbatch.ops.group.calling import group as call_per_key
from gridbatch.ops.mapreduce import streams as mapreduce_ops
from gridbatch.plan.candidates import likely_duplicates
from gridbatch.plan.exchange import (
    gather,
    gather_keys,
    key_order,
    partition,
    partition_by_found_keys,
    sort_chunks,
    sort_step,
)
from gridbatch.plan.flow import Arrangement, Demand, Flow, Names, without_repeats
from gridbatch.plan.functions import Call, Emission, EmitStep, Flows, emit
from gridbatch.udf.function import UserFunction

_AGGREGATE_RECORD_BYTES = 1024
Aggregator = Callable[[Stream, Names, Sequence[Aggregation], Workspace], Stream]


def distribute(wanted: Layout, source: Flow, like: Flow | None = None) -> Flow:
    """`wanted.num_chunks` is 0 for the default."""
    layout = replace(wanted, num_chunks=wanted.num_chunks or source.default_chunks)
    if like is not None:
        model = like.arrangement.layout
        if model is None:
            raise UsageError("distribute: like= needs an indexed table, and this one has no index.")
        layout = replace(model, index=wanted.index, order_by=wanted.order_by, has_copies=False)
    flow = lay_out(source, layout, "distribute")
    return replace(flow, before_distribute=source)


def lay_out(source: Flow, layout: Layout, operator: str) -> Flow:
    order = layout.index + layout.order_by
    flow = source.requiring(order, operator)
    present = flow.arrangement.layout
    if not (present and present.index == layout.index and routes_alike(present, layout)):
        return partition(flow, layout, operator, f"{operator} asks for this layout")
    flow = flow.in_place(f"{operator}: the records already have this layout, so nothing moves")
    flow = sort_chunks(flow, order, operator)
    return replace(flow, arrangement=replace(flow.arrangement, order=order))


def routes_alike(first: Layout | None, second: Layout | None) -> bool:
    if first is None or second is None:
        return False
    return (first.partitioner, first.num_chunks) == (second.partitioner, second.num_chunks)


def group(call: Call, keys: Names, order_by: Names, source: Flow) -> Flows:
    flow = gather_keys(source, keys, order_by, "group")

    def build(demand: Demand) -> EmitStep:
        return partial(_group, flow.build(demand.just(None)), call.function, keys)

    return emit(call, flow, build)


def duplicates(keys: Names, source: Flow) -> Flow:
    flow = source.requiring(keys, "duplicates")
    if not flow.arrangement.gathers(keys):
        flow = likely_duplicates(flow, keys)
    gathered = gather_keys(flow, keys, (), "duplicates")
    return gathered.then(
        "duplicates", lambda d: partial(_duplicates, gathered.build(d.plus(keys)), keys)
    )


def distinct(keys: Names | None, source: Flow) -> Flow:
    if keys is not None:
        gathered = gather_keys(source, keys, (), "distinct")
        return gathered.then(
            "distinct", lambda d: partial(_distinct, gathered.build(d.plus(keys)), keys)
        )
    known = source.arrangement
    if known.together is None:
        template = Layout((), (), source.default_chunks)
        flow = partition_by_found_keys(source, partial(_all_fields, ()), template, "distinct")
    else:
        find_keys = partial(_all_fields, known.order)
        flow = source.in_place("distinct: equal records share a chunk, so nothing moves").then(
            "sort chunk",
            lambda d: partial(
                sort_step, source.build(d.holding_memory()), find_keys, None, "distinct"
            ),
        )
    return flow.then("distinct", lambda d: partial(_distinct, flow.build(d.just(None)), None))


def aggregate(aggregations: tuple[Aggregation, ...], keys: Names, source: Flow) -> Flow:
    used = without_repeats(keys, (item.field for item in aggregations if item.field is not None))
    flow = source.requiring(used, "aggregate")
    known = flow.arrangement

    def then(flow: Flow, name: str, aggregator: Aggregator, fields: Names | None) -> Flow:
        def build(demand: Demand) -> Step:
            records = flow.build(demand.just(fields).holding_memory())
            return partial(_aggregate, aggregator, records, keys, aggregations)

        return flow.then(name, build, fields=None, arrangement=keyed_only(flow.arrangement, keys))

    if keys and known.gathers(keys) and set(known.order[: len(keys)]) == set(keys):
        flow = gather_keys(flow, keys, (), "aggregate")
        result = then(flow, "aggregate", aggregate_ops.aggregate_sorted, used)
    else:
        partials = then(flow, "partial aggregate", aggregate_ops.partial_aggregate, used)
        if not keys:
            partials = gather(partials.in_place("aggregate: each chunk sums itself up"), "totals")
            partials = replace(partials, max_bytes=_AGGREGATE_RECORD_BYTES)
        elif known.gathers(keys):
            partials = partials.in_place("aggregate: each key is in one chunk, so nothing moves")
            unsorted = replace(partials, arrangement=replace(partials.arrangement, order=()))
            partials = sort_chunks(unsorted, key_order(known, keys), "aggregate")
        else:
            partials = gather_keys(
                replace(partials, arrangement=Arrangement()), keys, (), "aggregate"
            )
        result = then(partials, "aggregate", aggregate_ops.finish_aggregate, None)
    return replace(result, fields=keys + tuple(item.name for item in aggregations))


def keyed_only(known: Arrangement, keys: Names) -> Arrangement:
    """What is left of an arrangement when only the key fields survive."""
    return known.keeping(keys.__contains__)


def mapreduce(
    mapper: UserFunction,
    combiner: UserFunction | None,
    reducer: UserFunction,
    routing: Layout,
    source: Flow,
) -> Flow:
    def build_map(demand: Demand) -> EmitStep:
        (fields,) = Call(mapper).arguments_read(demand, 1)
        return partial(_map_pairs, source.build(demand.just(fields)), mapper, combiner)

    (pairs,) = emit(Call(mapper), source, build_map)
    template = replace(routing, num_chunks=routing.num_chunks or source.default_chunks)
    gathered = partition_by_found_keys(pairs, mapreduce_ops.key_fields, template, "mapreduce")
    (reduced,) = emit(
        Call(reducer), gathered, lambda d: partial(_reduce, gathered.build(d.just(None)), reducer)
    )
    return replace(reduced, fields=("key", "value"))


def _all_fields(first: Names, schema: pa.Schema) -> Names:
    return without_repeats(first, schema.names)


def _group(source: Step, function: UserFunction, keys: Names, task: Task) -> Emission:
    return Emission(call_per_key(function, source(task), keys, task.workspace))


def _duplicates(source: Step, keys: Names, task: Task) -> Stream:
    return duplicate_ops.duplicates(source(task), keys, task.workspace)


def _distinct(source: Step, keys: Names | None, task: Task) -> Stream:
    stream = source(task)
    names = keys or stream.schema.names
    return duplicate_ops.distinct(stream, names) if names else stream


def _aggregate(
    aggregator: Aggregator,
    source: Step,
    keys: Names,
    aggregations: Sequence[Aggregation],
    task: Task,
) -> Stream:
    stream = source(task)
    return aggregator(stream, keys, aggregations, task.workspace)


def _map_pairs(
    source: Step, mapper: UserFunction, combiner: UserFunction | None, task: Task
) -> Emission:
    return Emission(mapreduce_ops.map_pairs(mapper, combiner, source(task), task.workspace))


def _reduce(source: Step, reducer: UserFunction, task: Task) -> Emission:
    stream = source(task)
    no_pairs = pa.schema({"key": pa.null(), "value": pa.null()})
    if not stream.schema.names:
        return Emission(iter(()), no_pairs)
    return Emission(mapreduce_ops.reduce_pairs(reducer, stream, task.workspace), no_pairs)
