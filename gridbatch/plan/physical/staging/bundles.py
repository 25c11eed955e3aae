"""Running several small chunks in one task, since a task has a cost however little it does.

The task does for each chunk in turn just what that chunk's own task would have done, so its output
is theirs laid end to end. The steps after `end_to_end` run once for all of the chunks, and so do
those just before it that ignore chunks.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Sink, Slot, Step, Task
from gridbatch.model.graph import TableInput
from gridbatch.model.units import KIB, MIB
from gridbatch.plan.physical.staging.drafts import Draft, Input, by_input
from gridbatch.plan.physical.staging.flow import Flow, Spanning

_BYTES_FOR_A_SLOT = 256 * KIB
_BYTES_FOR_A_SECOND_TURN = 16 * MIB
_MAX_BUNDLE_BYTES = 64 * MIB
_MAX_JOINED_BYTES = 512 * MIB
_MAX_INPUTS = 128
_SMALL_CHUNK_BYTES = 2 * MIB


def bundle_size(draft: Draft, num_slots: int) -> int:
    """The most chunks for a task that leave the slots evenly busy."""
    work_bytes, num_chunks = draft.work_bytes, draft.num_tasks
    if work_bytes is None or num_chunks == 1:
        return 1
    is_long = work_bytes > num_slots * _BYTES_FOR_A_SECOND_TURN
    turns = 2 if is_long and not draft.joins_chunks else 1
    least_tasks = min(work_bytes / _BYTES_FOR_A_SLOT, turns * num_slots)
    max_bytes = _MAX_JOINED_BYTES if draft.joins_chunks else _MAX_BUNDLE_BYTES
    least_tasks = max(1, least_tasks, work_bytes / max_bytes)
    most = min(num_chunks // least_tasks, _MAX_INPUTS // max(1, len(by_input(draft.reads))))
    sizes = [size for size in range(max(1, int(most)), 0, -1) if num_chunks % size == 0]
    # In long work, a last turn that leaves slots idle costs more than further tasks do.
    return min(sizes, key=lambda size: is_long * size * math.ceil(num_chunks / size / num_slots))


def end_to_end(flow: Flow) -> Flow:
    """For a stage's last steps, if they ignore chunks and do better the more records they see."""
    if flow.num_chunks == 1 or flow.joins_chunks:
        return flow
    return replace(spanning(flow), joins_chunks=True)


def spanning(flow: Flow) -> Flow:
    """For an operator that ignores chunks, so that it can be set up once for all of a task's."""
    step = flow.step if isinstance(flow.step, Spanning) else Spanning(_with_followers, flow.step)
    return replace(flow, step=step, loosen=None)


def has_small_chunks(flow: Flow, num_bytes: float) -> bool:
    """Whether setting up an operator for each chunk would cost about as much as its work."""
    return flow.num_chunks > 1 and num_bytes <= flow.num_chunks * _SMALL_CHUNK_BYTES


def bundled(draft: Draft, size: int) -> Draft:
    if size == 1:
        return draft
    reads: dict[Slot, Input] = {}
    members: list[dict[Slot, Slot]] = [{} for _ in range(size)]
    for slots, read in by_input(draft.reads):
        for member, renamed in enumerate(members):
            own = Slot()
            reads[own] = _of_member(read, member, size, draft.num_tasks)
            renamed.update(dict.fromkeys(slots, own))
    sink = partial(_all_at_once if draft.joins_chunks else _each_in_turn, draft.sink, members)
    return replace(draft, num_tasks=draft.num_tasks // size, sink=sink, reads=reads)


def _of_member(read: Input, member: int, size: int, num_chunks: int) -> Input:
    if isinstance(read, TableInput):
        return replace(read, chunks=tuple(map(read.chunk_for, range(member, num_chunks, size))))
    if read.part_per_task:
        read = replace(read, part=read.part + member, part_stride=size)
    return replace(read, producers=read.producers and read.producers[member::size])


def _each_in_turn(sink: Sink, members: Sequence[Mapping[Slot, Slot]], task: Task) -> None:
    for member, slots in enumerate(members):
        task.whole_inputs.clear()
        sink(task.numbered(task.index * len(members) + member, slots))


def _all_at_once(sink: Sink, members: Sequence[Mapping[Slot, Slot]], task: Task) -> None:
    start = task.index * len(members)
    first, *rest = (task.numbered(start + member, slots) for member, slots in enumerate(members))
    first.followers = rest
    sink(first)


def _with_followers(step: Step, task: Task) -> Stream:
    if not task.followers:
        return step(task)
    first, *rest = task.chunk_by_chunk()
    num_checked = len(task.read_to_the_end)
    stream = step(first)
    later = (batch for follower in rest for batch in step(follower).batches)
    whole = Stream(stream.schema, itertools.chain(stream.batches, later))
    if len(task.read_to_the_end) > num_checked:  # Then no follower may stay unopened.
        task.read_to_the_end.append(whole)
    return whole
