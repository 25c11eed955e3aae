"""Operators that follow a table's order across its chunks: Neighbor and Recurse."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream, Workspace
from gridbatch.execution import ports
from gridbatch.execution.task import Fields, Slot, Step, Task, one_batch, prune
from gridbatch.ops import recurse
from gridbatch.ops.neighbor import keyed_windows, windows
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.calls import NeighborCall, RecurseCall
from gridbatch.plan.physical.calls import call_on_aligned, emit
from gridbatch.plan.physical.ordering import first_of_each_chunk, sort
from gridbatch.plan.physical.outputs import Emission
from gridbatch.plan.physical.staging.drafts import Draft, Port
from gridbatch.plan.physical.staging.exchange import (
    gather,
    gather_keys,
    next_stage,
    rereadable,
    sort_chunks,
)
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.udf.function import UserFunction

Folder = Callable[[UserFunction, Stream, Names, Workspace], Stream]


def plan_neighbor(node: NeighborCall, flow: Flow) -> Flow:
    following = None
    if node.keys:
        flow = gather_keys(flow, node.keys, node.order_by, "neighbor")
    else:
        flow = _in_order(flow, node.order_by, "neighbor")
        if node.k > 1 and flow.num_chunks > 1:
            flow = rereadable(flow)
            next_records = _following_records(flow, node.k - 1)
            flow, following = flow.beside(next_records), next_records.step
    aligned = flow.then(None, _windows, following, node.arguments, node.k, node.keys)
    return call_on_aligned(node, aligned, flow.arrangement)


def plan_recurse(node: RecurseCall, flow: Flow) -> Flow:
    keys = node.keys

    def fold(flow: Flow, folder: Folder) -> Flow:
        arrangement = flow.arrangement.keeping(keys)
        return flow.then(
            "recurse",
            _fold,
            folder,
            node.call.function,
            keys,
            arrangement=arrangement,
            work_bytes=None,
        )

    if not keys:
        partials = fold(_in_order(flow, node.order_by, "recurse"), recurse.fold)
        while partials.num_chunks > 1:
            partials = fold(gather(partials, "one record", fan_in=2), recurse.fold_partials)
    elif node.order_by or flow.arrangement.gathers(keys):
        partials = fold(gather_keys(flow, keys, node.order_by, "recurse"), recurse.fold)
    else:
        # Each chunk folds its own share of a key first, so that one record a key moves.
        own = replace(fold(sort_chunks(flow, keys), recurse.fold), arrangement=Arrangement())
        partials = fold(gather_keys(own, keys, (), "recurse"), recurse.fold_partials)
    # `emit` names the operator once more.
    last = replace(partials, operators=partials.operators[:-1])
    return emit(node, last, last.arrangement, _finish, node.schema_if_empty)


def _in_order(flow: Flow, order_by: Names, operator: str) -> Flow:
    if order_by:
        return sort(flow, order_by, (False,) * len(order_by), flow.num_chunks, operator)
    if flow.arrangement.layout is None:
        return flow
    return flow.in_place(f"{operator}: it runs where each chunk lies")


def _following_records(flow: Flow, num_records: int) -> Flow:
    """Give task i the records that come next after chunk i, however short the chunks are."""
    note = f"hands on only the first {num_records} records of each chunk"
    heads = replace(first_of_each_chunk(flow, num_records), notes=(note,))
    slot = Slot()
    dealing = Draft(
        ("boundary records",),
        1,
        partial(_deal_heads, slot, num_records),
        {slot: Port(heads.draft(None, ports.send, num_parts=1), is_bulk=False)},
        num_parts=flow.num_chunks,
    )
    return next_stage(flow, Port(dealing, part_per_task=True, is_bulk=False))


def _deal_heads(slot: Slot, num_records: int, task: Task) -> None:
    heads = one_batch(ports.receive(slot, task))
    for chunk, end in enumerate(accumulate(ports.records_per_producer(task, slot))):
        ports.write_batch(task, chunk, heads.slice(end, num_records))


def _windows(
    records: Stream, following: Step | None, fields: Fields, k: int, keys: Names, task: Task
) -> AlignedStream:
    stream = prune(records, fields)
    if keys:
        return keyed_windows(stream, k, keys, task.workspace)
    after = None if following is None else one_batch(following(task)).select(stream.schema.names)
    return windows(stream, k, after, task.workspace)


def _fold(
    stream: Stream, folder: Folder, function: UserFunction, keys: Names, task: Task
) -> Stream:
    return folder(function, stream, keys, task.workspace)


def _finish(
    partials: Stream, function: UserFunction, schema_if_empty: pa.Schema | None, task: Task
) -> Emission:
    return Emission(recurse.finish(function, partials, task.workspace), schema_if_empty)
