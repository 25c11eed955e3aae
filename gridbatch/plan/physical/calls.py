"""Steps that call users' functions on records, keys and pairs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream
from gridbatch.execution.task import Fields, Task, prune
from gridbatch.model.tables import Layout
from gridbatch.ops.calls import call_each, filter_with
from gridbatch.ops.distribute import check_layout
from gridbatch.ops.group.calling import group
from gridbatch.ops.mapreduce.streams import map_pairs, reduce_pairs
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.calls import (
    NO_PAIRS,
    Calling,
    CheckIndex,
    FilterCall,
    GroupCall,
    MapCall,
    PairsCall,
    ReduceCall,
)
from gridbatch.plan.physical.outputs import Emission, written
from gridbatch.plan.physical.staging.exchange import (
    gather_keys,
    layout_router,
    partition,
    sort_chunks,
)
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.udf.function import UserFunction


def plan_map(node: MapCall, flow: Flow) -> Flow:
    return call_on_aligned(node, flow.then(None, _singly, node.arguments), flow.arrangement)


def plan_filter_call(node: FilterCall, flow: Flow) -> Flow:
    function, arrangement = node.call.function, flow.arrangement
    return flow.then("filter", _filter, function, arrangement=arrangement, work_bytes=None)


def plan_group(node: GroupCall, flow: Flow) -> Flow:
    flow = gather_keys(flow, node.keys, node.order_by, "group")
    return emit(node, flow, flow.arrangement, _group, node.keys)


def plan_pairs(node: PairsCall, flow: Flow) -> Flow:
    return emit(node, flow, flow.arrangement, _map_pairs, node.combiner)


def plan_reduce(node: ReduceCall, flow: Flow) -> Flow:
    layout = replace(node.routing, num_chunks=node.routing.num_chunks or flow.default_chunks)
    flow = partition(flow, layout, "mapreduce", "mapreduce needs each key in one chunk")
    return emit(node, flow, Arrangement(), _reduce)


def plan_check_index(node: CheckIndex, flow: Flow) -> Flow:
    if node.needs_sort:
        flow = sort_chunks(flow, node.arrangement.order)
    claims: dict[str, Any] = {"arrangement": node.arrangement, "is_rereadable": flow.is_rereadable}
    return flow.then("check index", _check_index, node.arrangement.layout, node.operator, **claims)


def call_on_aligned(node: Calling, aligned: Flow, called_on: Arrangement) -> Flow:
    return emit(node, aligned, called_on, _call)


def emit(
    node: Calling,
    flow: Flow,
    called_on: Arrangement,
    calling: Callable[..., Emission],
    *arguments: Any,
) -> Flow:
    """Go on with `calling(stream, function, *arguments, task)`."""
    function = node.call.function
    emitting = flow.then(
        function.operator,
        calling,
        function,
        *arguments,
        max_bytes=None,
        work_bytes=None,
        called_on=called_on,
    )
    if node.is_streamed:
        return emitting.then(None, _only_output, node.schema)
    # The stage is placed by its input's layout, which the outputs do not claim.
    return written(replace(emitting, arrangement=called_on), node.output_schemas)


def _singly(stream: Stream, fields: Fields, task: Task) -> AlignedStream:
    return AlignedStream.of(prune(stream, fields))


def _call(aligned: AlignedStream, function: UserFunction, task: Task) -> Emission:
    return Emission(call_each(function, aligned, task.workspace))


def _filter(stream: Stream, function: UserFunction, task: Task) -> Stream:
    return filter_with(function, stream, task.workspace)


def _group(stream: Stream, function: UserFunction, keys: Names, task: Task) -> Emission:
    return Emission(group(function, stream, keys, task.workspace))


def _map_pairs(
    stream: Stream, mapper: UserFunction, combiner: UserFunction | None, task: Task
) -> Emission:
    return Emission(map_pairs(mapper, combiner, stream, task.workspace))


def _reduce(stream: Stream, reducer: UserFunction, task: Task) -> Emission:
    reduced = reduce_pairs(reducer, stream, task.workspace) if stream.schema.names else iter(())
    return Emission(reduced, NO_PAIRS)


def _only_output(emission: Emission, schema: pa.Schema, task: Task) -> Stream:
    return Stream(schema, (batch for _, batch in emission.batches))


def _check_index(stream: Stream, layout: Layout, operator: str, task: Task) -> Stream:
    router = layout_router(layout, operator, stream.schema, task)
    return check_layout(stream, layout.index, router, task.index)
