"""Operators that follow a table's order across its chunks: Neighbor and Recurse."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream, Workspace
from gridbatch.execution import ports
from gridbatch.execution.task import Fields, Sink, Step, Task, one_batch, prune
from gridbatch.ops import recurse as recurse_ops
from gridbatch.ops.neighbor import keyed_windows, windows
from gridbatch.plan.exchange import gather, gather_keys, reader_of, rereadable, sort_chunks
from gridbatch.plan.flow import Arrangement, Build, Demand, Flow, Names
from gridbatch.plan.functions import AlignedStep, Call, Emission, Flows, call_on_aligned, emit
from gridbatch.plan.keyed import keyed_only
from gridbatch.plan.ordering import first_of_each_chunk, sort
from gridbatch.plan.stages import Draft, Port, StageReads, union_of
from gridbatch.udf.function import UserFunction

Folder = Callable[[UserFunction, Stream, Names, Workspace], Stream]


def neighbor(call: Call, k: int, keys: Names, order_by: Names, source: Flow) -> Flows:
    following: Build | None = None
    if keys:
        flow = gather_keys(source, keys, order_by, "neighbor")
    else:
        flow = _in_order(source, order_by, "neighbor")
        if k > 1 and flow.num_chunks > 1:
            flow = rereadable(flow)
            following = _following_records(flow, k - 1)

    def build(demand: Demand) -> AlignedStep:
        fields: Fields = frozenset(keys)
        for used in call.arguments_read(demand, k):
            fields = union_of(fields, used)
        records = flow.build(demand.just(fields))
        return partial(
            _windows, records, following and following(demand.just(None)), fields, k, keys
        )

    return call_on_aligned(call, flow, build)


def recurse(call: Call, keys: Names, order_by: Names, source: Flow) -> Flows:
    def fold(flow: Flow, folder: Folder) -> Flow:
        return flow.then(
            "recurse",
            lambda d: partial(_fold, folder, flow.build(d.just(None)), call.function, keys),
            fields=None,
            arrangement=keyed_only(flow.arrangement, keys),
        )

    if not keys:
        partials = fold(_in_order(source, order_by, "recurse"), recurse_ops.fold)
        while partials.num_chunks > 1:
            partials = fold(gather(partials, "one record", fan_in=2), recurse_ops.fold_partials)
    elif order_by or source.arrangement.gathers(keys):
        partials = fold(gather_keys(source, keys, order_by, "recurse"), recurse_ops.fold)
    else:
        # Each chunk folds its own share of a key first, so that one record a key moves.
        flow = sort_chunks(source.requiring(keys, "recurse"), keys, "recurse")
        own = replace(fold(flow, recurse_ops.fold), arrangement=Arrangement())
        partials = fold(gather_keys(own, keys, (), "recurse"), recurse_ops.fold_partials)
    # `emit` names the operator once more.
    last = replace(partials, operators=partials.operators[:-1])
    return emit(call, last, lambda d: partial(_finish, last.build(d), call.function))


def _in_order(flow: Flow, order_by: Names, operator: str) -> Flow:
    if order_by:
        return sort(order_by, (False,) * len(order_by), flow, operator)
    if flow.arrangement.layout is None:
        return flow
    return flow.in_place(f"{operator}: it runs where each chunk lies")


def _following_records(flow: Flow, num_records: int) -> Build:
    """Give task i the records that come next after chunk i, however short the chunks are."""
    heads = first_of_each_chunk(num_records, flow)
    heads = replace(heads, notes=(f"hands on only the first {num_records} records of each chunk",))
    heads_draft = heads.draft(
        lambda reads: partial(ports.send, heads.build(Demand(reads)), None), num_parts=1
    )

    def make_sink(reads: StageReads) -> Sink:
        return partial(_deal_heads, reads.add_port(Port(heads_draft, is_bulk=False)), num_records)

    dealing = Draft(("boundary records",), 1, make_sink, num_parts=flow.num_chunks)
    return reader_of(Port(dealing, part_per_task=True, is_bulk=False))


def _deal_heads(stage_input: int, num_records: int, task: Task) -> None:
    heads = one_batch(ports.receive(stage_input, None, task))
    sizes = (
        sum(len(ports.open_block(block)[0]) for block in blocks)
        for blocks in task.context.blocks(stage_input)
    )
    for chunk, end in enumerate(accumulate(sizes)):
        ports.write_batch(task, chunk, heads.slice(end, num_records))


def _windows(
    source: Step, following: Step | None, fields: Fields, k: int, keys: Names, task: Task
) -> AlignedStream:
    stream = prune(source(task), fields)
    if keys:
        return keyed_windows(stream, k, keys, task.workspace)
    after: pa.RecordBatch | None = None
    if following is not None:
        after = one_batch(following(task)).select(stream.schema.names)
    return windows(stream, k, after, task.workspace)


def _fold(folder: Folder, source: Step, function: UserFunction, keys: Names, task: Task) -> Stream:
    return folder(function, source(task), keys, task.workspace)


def _finish(source: Step, function: UserFunction, task: Task) -> Emission:
    partials = source(task)
    emitted = recurse_ops.finish(function, partials, task.workspace)
    # An input of unknown schema has only the fields that earlier steps happened to name.
    default_schema = None if task.accepts_any_field else recurse_ops.input_schema(partials.schema)
    return Emission(emitted, default_schema)
