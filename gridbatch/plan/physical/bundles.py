"""Running several small chunks in one task, since a task has a cost however little it does.

The task does for each chunk in turn just what that chunk's own task would have done, so its output
is theirs laid end to end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gridbatch.execution.task import Sink, Slot, Task
from gridbatch.model.graph import TableInput
from gridbatch.model.units import KIB, MIB
from gridbatch.plan.physical.drafts import Draft, Input, by_input

_BYTES_FOR_A_SLOT = 256 * KIB
_BYTES_FOR_A_SECOND_TURN = 16 * MIB
_MAX_BUNDLE_BYTES = 64 * MIB
_MAX_INPUTS = 128


def bundle_size(draft: Draft, num_slots: int) -> int:
    """The most chunks for a task that leave the slots evenly busy."""
    work_bytes, num_chunks = draft.work_bytes, draft.num_tasks
    if work_bytes is None or num_chunks == 1:
        return 1
    turns = 2 if work_bytes > num_slots * _BYTES_FOR_A_SECOND_TURN else 1
    least_tasks = min(work_bytes / _BYTES_FOR_A_SLOT, turns * num_slots)
    least_tasks = max(1, least_tasks, work_bytes / _MAX_BUNDLE_BYTES)
    most = min(num_chunks // least_tasks, _MAX_INPUTS // max(1, len(by_input(draft.reads))))
    return next((size for size in range(int(most), 1, -1) if num_chunks % size == 0), 1)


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
    sink = partial(_each_in_turn, draft.sink, members)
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
