"""Union: one stage, in which each task takes the steps of the table that its chunk comes from."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from typing import Any

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Slot, Step, Task
from gridbatch.model.graph import TableInput
from gridbatch.plan.arrangement import without_repeats
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.physical.staging.drafts import Input, Port
from gridbatch.plan.physical.staging.exchange import paused
from gridbatch.plan.physical.staging.flow import Flow, Leeway, total_bytes

# Every input of a stage has an entry for every task.
_MAX_INPUTS = 64
_MAX_LINES_SHOWN = 20


def plan_union(node: Union, *tables: Flow) -> Flow:
    flows = [paused(flow) if _reads_every_producer(flow) else flow for flow in tables]
    while len(flows) > _MAX_INPUTS and _has_many_inputs(flows):
        starts = range(0, len(flows), _MAX_INPUTS)
        flows = [paused(_in_turn(flows[start : start + _MAX_INPUTS])) for start in starts]
    return _in_turn(flows)


def _reads_every_producer(flow: Flow) -> bool:
    return any(isinstance(read, Port) and read.producers is None for read in flow.reads.values())


def _has_many_inputs(flows: Sequence[Flow]) -> bool:
    return len({read for flow in flows for read in flow.reads.values()}) > _MAX_INPUTS


def _in_turn(flows: Sequence[Flow]) -> Flow:
    starts = list(accumulate((flow.num_chunks for flow in flows), initial=0))
    # The slots are new, as the same one may stand for other chunks in a union within this one.
    slots = {read: Slot() for flow in flows for read in flow.reads.values()}
    loosen = partial(_steps_in_turn, flows, starts, slots)
    operators = without_repeats(*(flow.operators for flow in flows))
    notes = dict.fromkeys(flow.notes for flow in flows)
    return Flow(
        loosen(Leeway()),
        starts[-1],
        flows[0].default_chunks,
        {slots[read]: shifted for read, shifted in _shifted_reads(flows, starts).items()},
        max_bytes=total_bytes(flow.max_bytes for flow in flows),
        work_bytes=total_bytes(flow.work_bytes for flow in flows),
        is_rereadable=all(flow.is_rereadable for flow in flows),
        operators=(*operators[:_MAX_LINES_SHOWN], "union"),
        notes=tuple(islice((line for lines in notes for line in lines), _MAX_LINES_SHOWN)),
        # Loosening goes through every table again, so unions of unions soon take a pause.
        depth=max(flow.depth for flow in flows) + 4,
        memory_holders=max(flow.memory_holders for flow in flows),
        slot_memory_bytes=flows[0].slot_memory_bytes,
        loosen=loosen,
    )


def _shifted_reads(flows: Sequence[Flow], starts: Sequence[int]) -> dict[Input, Input]:
    """Give each input to the tasks of the tables that read it, and nothing to the others."""
    users: dict[Input, dict[int, int]] = {}
    for flow, start in zip(flows, starts, strict=False):
        for read in flow.reads.values():
            users.setdefault(read, {})[start] = flow.num_chunks
    shifted: dict[Input, Input] = {}
    for read, counts in users.items():
        entries: list[Any] = [() if isinstance(read, Port) else None] * starts[-1]
        for start, count in counts.items():
            own = read.producers if isinstance(read, Port) else read.chunks
            entries[start : start + count] = range(count) if own is None else own
        if isinstance(read, TableInput):
            shifted[read] = replace(read, chunks=tuple(entries))
        else:
            shifted[read] = replace(read, producers=tuple(entries))
    return shifted


def _steps_in_turn(
    flows: Sequence[Flow], starts: Sequence[int], slots: Mapping[Input, Slot], leeway: Leeway
) -> Step:
    branches = {
        flow: (flow.step_given(leeway), {own: slots[read] for own, read in flow.reads.items()})
        for flow in dict.fromkeys(flows)
    }
    return partial(_own_step, [branches[flow] for flow in flows], starts)


def _own_step(
    branches: Sequence[tuple[Step, Mapping[Slot, Slot]]], starts: Sequence[int], task: Task
) -> Stream:
    table = bisect_right(starts, task.index) - 1
    step, slots = branches[table]
    return step(task.numbered(task.index - starts[table], slots))
