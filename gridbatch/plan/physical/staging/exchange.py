"""The ways to end a stage and start the next: in place, gathered, broadcast or shuffled."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.task import Slot, Task
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout
from gridbatch.model.units import KIB, MIB
from gridbatch.ops.distribute import Router, function_router, hash_router
from gridbatch.ops.sort.external import sort
from gridbatch.plan.arrangement import Arrangement, Names, listed, without_repeats
from gridbatch.plan.physical.staging.bundles import end_to_end
from gridbatch.plan.physical.staging.drafts import Draft, Port
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.udf.function import guarded
from gridbatch.udf.shipping.packing import unpack

# Steps call each other, and are pickled inside each other, so Python's stack limits a stage.
_MAX_DEPTH = 40
_BYTES_PER_TASK = 4 * MIB
_SLOT_OVER_HASHED = 32
_MAX_HASHED_CHUNKS = 256
_MANY_BLOCKS = 1024
_WORTHWHILE_BLOCK_BYTES = 4 * KIB


def next_stage(flow: Flow, port: Port, **changes: Any) -> Flow:
    """Start a stage that reads what `flow` left, and claim nothing about it."""
    slot = Slot()
    start = Flow(
        partial(ports.receive, slot),
        flow.num_chunks,
        flow.default_chunks,
        {slot: port},
        max_bytes=flow.max_bytes,
        is_rereadable=True,
        work_bytes=flow.work_bytes,
        slot_memory_bytes=flow.slot_memory_bytes,
    )
    return replace(start, **changes)


def after_pause(flow: Flow, draft: Draft) -> Flow:
    """The same chunks, read in a new stage on the nodes where they were left."""
    return next_stage(
        flow,
        Port(draft, producers=tuple((chunk,) for chunk in range(flow.num_chunks))),
        arrangement=flow.arrangement,
        lies_with_table=flow.lies_with_table,
        stays_local=flow.stays_local,
        called_on=flow.called_on,
    )


def paused(flow: Flow) -> Flow:
    return after_pause(flow, flow.draft(None, ports.keep, num_parts=1))


def rereadable(flow: Flow) -> Flow:
    """Make it safe to read twice, by running its steps once and keeping their output."""
    return flow if flow.is_rereadable else paused(flow)


def shallow(flow: Flow) -> Flow:
    return flow if flow.depth < _MAX_DEPTH else paused(flow)


def gather(flow: Flow, what: str, fan_in: int | None = None) -> Flow:
    """Bring small results together, in order: all in one chunk, or `fan_in` chunks in each."""
    fan_in = fan_in or flow.num_chunks
    chunks = range(flow.num_chunks)
    producers = tuple(tuple(chunks[start : start + fan_in]) for start in chunks[::fan_in])
    work_bytes = flow.work_bytes if len(producers) == 1 else None
    noted = flow.noting(f"hands on only {what}")
    draft = noted.draft(None, ports.send, num_parts=1, work_bytes=work_bytes)
    port = Port(draft, producers=producers, is_bulk=False)
    return next_stage(flow, port, num_chunks=len(producers), work_bytes=0)


def share(flow: Flow) -> Flow:
    """Let every task of a later stage read all of a small summary."""
    return next_stage(flow, Port(flow.draft(None, ports.send, num_parts=1), is_bulk=False))


def broadcast(flow: Flow, num_readers: int, reason: str) -> Flow:
    """A flow that has all of these records in each chunk."""
    movement = f"broadcast to each worker, because {reason}"
    draft = end_to_end(flow).draft(
        None, ports.send_to_all, num_parts=1, movement=movement, work_bytes=flow.work_bytes
    )
    return next_stage(flow, Port(draft), num_chunks=num_readers)


def shuffle(
    flow: Flow,
    num_chunks: int,
    make_router: ports.MakeRouter,
    movement: str,
    *,
    by_value: bool = False,
) -> Flow:
    """Route records to new chunks, where they keep their order in the table.

    Say `by_value` if the router looks only at the records, and can read their cheaper forms.
    """
    flow = end_to_end(flow.given(cheaper_forms=True)) if by_value else flow
    draft = replace(flow, memory_holders=flow.memory_holders + 1).draft(
        "shuffle",
        ports.send_routed,
        make_router,
        num_chunks,
        num_parts=num_chunks,
        movement=f"shuffle {movement}",
        work_bytes=flow.work_bytes,
    )
    return after_shuffle(flow, draft, num_chunks)


def after_shuffle(flow: Flow, draft: Draft, num_chunks: int) -> Flow:
    moved = next_stage(flow, Port(draft, part_per_task=True), num_chunks=num_chunks)
    (slot,) = moved.reads
    return replace(
        moved, loosen=lambda leeway: partial(ports.receive, slot, keeps_forms=leeway.cheaper_forms)
    )


def in_one_chunk(flow: Flow, reason: str) -> Flow:
    """All of the records in their order, however many they are."""
    if flow.num_chunks == 1:
        return replace(flow, arrangement=Arrangement())
    draft = flow.draft(None, ports.send_to_all, num_parts=1, movement=f"move, because {reason}")
    return next_stage(flow, Port(draft), num_chunks=1)


def chunks_for(num_bytes: float, most: int) -> int:
    """How many chunks to make where nothing observes their number."""
    wanted = max(1, min(most, num_bytes / _BYTES_PER_TASK))
    return (
        most if wanted == most else min(most, 1 << round(math.log2(wanted)))
    )  # These bundle evenly.


def chunks_to_hash(flow: Flow, num_bytes: float) -> int:
    """As `chunks_for`, but more than the default where their hash tables would not fit."""
    most = flow.default_chunks
    if flow.slot_memory_bytes and flow.work_bytes is not None:  # Else the size is a wild guess.
        needed = min(num_bytes, flow.work_bytes) * _SLOT_OVER_HASHED / flow.slot_memory_bytes
        while most < min(needed, _MAX_HASHED_CHUNKS):
            most *= 2
    return chunks_for(num_bytes, most) if most == flow.default_chunks else most


def route(flow: Flow, layout: Layout, operator: str, reason: str) -> Flow:
    """Shuffle into a layout's chunks, and leave them unsorted."""
    chunks = f"{layout.num_chunks} chunk{'s' * (layout.num_chunks != 1)}"
    if layout.partitioner != DEFAULT_PARTITIONER:
        flow = replace(flow, work_bytes=None)
    moved = shuffle(
        _with_few_producers(flow, layout.num_chunks),
        layout.num_chunks,
        partial(layout_router, layout, operator),
        f"by {listed(layout.index) or 'key'} into {chunks}, because {reason}",
        by_value=layout.partitioner == DEFAULT_PARTITIONER,
    )
    if layout.partitioner != DEFAULT_PARTITIONER:
        # Whether the function makes copies is known only once it has run.
        return replace(moved, arrangement=Arrangement(layout), max_bytes=None)
    return replace(moved, arrangement=Arrangement(layout, layout.index))


def _with_few_producers(flow: Flow, num_consumers: int) -> Flow:
    """Each producer writes a block for each consumer, so a small table is gathered first."""
    num_blocks, num_bytes = flow.num_chunks * num_consumers, flow.max_bytes
    if (
        num_blocks <= _MANY_BLOCKS
        or num_bytes is None
        or num_bytes > num_blocks * _WORTHWHILE_BLOCK_BYTES
    ):
        return flow
    fan_in = -(-flow.num_chunks // chunks_for(num_bytes, flow.num_chunks))
    if fan_in < 4:
        return flow
    return replace(gather(flow, "its few records", fan_in), work_bytes=flow.work_bytes)


def partition(flow: Flow, layout: Layout, operator: str, reason: str) -> Flow:
    """Shuffle into a layout, and sort each chunk."""
    moved = route(flow, layout, operator, reason)
    if not layout.index:  # No record has shown the key's fields, but `explain` shows the sort.
        return replace(moved, operators=(*moved.operators, "sort chunk"))
    return sort_chunks(moved, layout.index + layout.order_by)


def gather_keys(flow: Flow, keys: Names, order_by: Names, operator: str) -> Flow:
    """Put each key's records side by side, moving them only if they may be in several chunks."""
    known = flow.arrangement
    if not known.gathers(keys):
        layout = Layout(keys, without_repeats(keys, order_by)[len(keys) :], flow.default_chunks)
        return partition(flow, layout, operator, f"{operator} needs each key in one chunk")
    flow = flow.in_place(f"{operator}: each key is already in one chunk, so nothing moves")
    return sort_chunks(flow, without_repeats(known.key_order(keys), order_by))


def sort_chunks(flow: Flow, keys: Names) -> Flow:
    if flow.arrangement.order[: len(keys)] == keys:
        return flow
    arrangement = flow.arrangement.sorted_by(keys)
    return flow.given(cheaper_forms=True).then(
        "sort chunk", sort_step, keys, None, holds_memory=True, arrangement=arrangement
    )


def sort_step(stream: Stream, keys: Names, descending: Sequence[bool] | None, task: Task) -> Stream:
    return sort(stream, keys, task.workspace, descending)


def layout_router(layout: Layout, operator: str, schema: pa.Schema, task: Task) -> Router:
    if layout.partitioner == DEFAULT_PARTITIONER:
        return hash_router(layout.index, layout.num_chunks)
    state = task.workspace.job_state
    if layout.partitioner not in state:
        function = unpack(layout.partition_code, beside_job=True)
        state[layout.partitioner] = guarded(function, f"{operator}'s partition", task.workspace)
    counters = task.context.counters
    return function_router(state[layout.partitioner], layout.index, layout.num_chunks, counters)
