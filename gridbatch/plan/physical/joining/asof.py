"""The as-of join: a merge of two sides that are sorted by key, and then by time."""

from dataclasses import replace

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task
from gridbatch.model.units import MIB
from gridbatch.ops.join.asof import Nearness, join_asof
from gridbatch.ops.join.streams import OutputField
from gridbatch.plan.arrangement import Names, without_repeats
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.joins import LEFT, RIGHT
from gridbatch.plan.physical.joining.meeting import meet_in_order
from gridbatch.plan.physical.ordering import sort
from gridbatch.plan.physical.staging.exchange import broadcast, sort_chunks
from gridbatch.plan.physical.staging.flow import Flow

_SMALL_BYTES = 8 * MIB


def plan_asof(node: AsOfJoin, left: Flow, right: Flow) -> Flow:
    at, keys = node.nearness.at, node.match.keys
    if keys[LEFT]:
        # Only all of the right side can tell which record is nearest, as in a left join.
        match = replace(node.match, how="left")
        meeting = meet_in_order(match, (left, right), then_by=((at[LEFT],), (at[RIGHT],)))
        keys = meeting.keys
        left, right = (
            sort_chunks(side, without_repeats(own, [name]))
            for side, own, name in zip(meeting.sides, keys, at, strict=True)
        )
    else:
        if right.max_bytes is None or right.max_bytes > _SMALL_BYTES:
            # Each chunk then has a stretch of time, and passes over the rest of the right.
            left = sort(left, (at[LEFT],), (False,), left.num_chunks, "join_asof")
        left = sort_chunks(left, (at[LEFT],))
        right = sort(right, (at[RIGHT],), (False,), right.num_chunks, "join_asof")
        right = broadcast(right, left.num_chunks, "join_asof has no key")
    new_names = {source: name for side, source, name in node.outputs if side == LEFT}
    return left.beside(right).then(
        "join_asof",
        _join,
        right.step,
        keys,
        node.nearness,
        node.match.how,
        node.outputs,
        arrangement=left.arrangement.carried(new_names),
        max_bytes=None,
    )


def _join(
    left: Stream,
    right: Step,
    keys: tuple[Names, Names],
    nearness: Nearness,
    how: str,
    fields: tuple[OutputField, ...],
    task: Task,
) -> Stream:
    return join_asof(left, right(task), keys, nearness, how, fields, task.workspace)
