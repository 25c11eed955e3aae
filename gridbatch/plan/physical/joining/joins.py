"""Join and Cartesian, with and without a function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream
from gridbatch.execution.task import Fields, Slot, Step, Task, kept_fields, project
from gridbatch.ops.join.matching import FILTERING_JOINS
from gridbatch.ops.join.streams import join_pairs, join_records
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.estimates import estimate, estimated_bytes
from gridbatch.plan.logical.calls import JoinCall
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.logical.node import Observed, only
from gridbatch.plan.physical.calls import call_on_aligned
from gridbatch.plan.physical.joining.meeting import Meeting, meet_in_any_order, meet_in_order
from gridbatch.plan.physical.joining.wanted_keys import joined_origins, with_wanted_keys
from gridbatch.plan.physical.staging.bundles import spanning
from gridbatch.plan.physical.staging.flow import Flow, Leeway, Spanning


def plan_join(node: Join, *sides: Flow) -> Flow:
    match = node.match
    if node.observes() is Observed.RECORDS:
        meeting = meet_in_any_order(
            match,
            sides,
            list(map(estimated_bytes, node.inputs)),
            match.how in FILTERING_JOINS and node.where is None,
        )
    else:
        meeting = meet_in_order(match, sides)
    cheap_sides = [side.given(cheaper_forms=True) for side in meeting.sides]
    if meeting.ignores_chunks:
        shared = meeting.held_side if meeting.is_broadcast else None
        cheap_sides = [
            side if n == shared else spanning(side) for n, side in enumerate(cheap_sides)
        ]
    meeting = with_wanted_keys(node, _opened_late(node, replace(meeting, sides=cheap_sides)))
    join = partial(
        join_records,
        how=match.how,
        fields=node.outputs,
        small_side=meeting.held_side,
        where=node.where,
        where_fields=node.where_fields,
        merges_keys=node.merges_keys,
    )

    def joined(leeway: Leeway) -> Flow:
        shared_as = Slot() if meeting.is_broadcast else None
        run = partial(join, keeps_forms=leeway.cheaper_forms, shared_as=shared_as)
        operator = "join" if match.keys[LEFT] else "cartesian"
        has_lone_record = any(estimate(side).records <= 1 for side in node.inputs)
        flow = _pairing(meeting, operator, _records, run, has_lone_record=has_lone_record)
        return replace(flow, step=Spanning(flow.step)) if meeting.ignores_chunks else flow

    return replace(
        joined(Leeway()),
        loosen=lambda leeway: joined(leeway).step,
        arrangement=_arrangement(node, meeting),
        origins=joined_origins(node, meeting),
        max_bytes=sides[LEFT].max_bytes if match.how in FILTERING_JOINS else None,
    )


def plan_join_call(node: JoinCall, *sides: Flow) -> Flow:
    meeting = with_wanted_keys(node, meet_in_order(node.match, sides, node.call.keeps_index))
    join = partial(
        join_pairs,
        how=node.match.how,
        small_side=meeting.held_side,
        where=node.where,
        where_fields=node.where_fields,
    )
    pairs = _pairing(meeting, None, _pairs, join, node.arguments)
    return call_on_aligned(node, pairs, meeting.arrangement)


def _opened_late(node: Join, meeting: Meeting) -> Meeting:
    """A task that finds the broadcast side already built need not read any of it."""
    if not meeting.is_broadcast or meeting.held_side is None:
        return meeting
    sides, held = list(meeting.sides), meeting.held_side
    needed = node.fields_read(frozenset(node.names))[held]
    step = partial(_when_read, sides[held].step, only(node.inputs[held].schema, needed))
    sides[held] = replace(sides[held], step=step)
    return replace(meeting, sides=sides)


def _when_read(step: Step, schema: pa.Schema, task: Task) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        yield from project(step(task), schema.names).batches

    return Stream(schema, batches())


def _pairing(
    meeting: Meeting,
    operator: str | None,
    function: Callable[..., Any],
    *arguments: Any,
    has_lone_record: bool = False,
) -> Flow:
    left, right = meeting.sides
    both = left.beside(right)
    if not meeting.keys[LEFT] and not has_lone_record:
        both = replace(both, work_bytes=None)
    return both.then(operator, function, right.step, meeting.keys, *arguments, holds_memory=True)


def _arrangement(node: Join, meeting: Meeting) -> Arrangement:
    if node.match.how in KEEPS_UNMATCHED[RIGHT] and not node.merges_keys:
        return Arrangement()  # The left key is null where the left record is missing.
    new_names = {source: name for side, source, name in node.outputs if side == LEFT}
    return meeting.arrangement.carried(new_names)


def _records(
    left: Stream, right: Step, keys: tuple[Names, Names], join: Callable[..., Stream], task: Task
) -> Stream:
    return join(left, right(task), *keys, ws=task.workspace)


def _pairs(
    left: Stream,
    right_step: Step,
    keys: tuple[Names, Names],
    join: Callable[..., AlignedStream],
    fields: Sequence[Fields],
    task: Task,
) -> AlignedStream:
    right = right_step(task)
    return join(
        left,
        right,
        *keys,
        ws=task.workspace,
        left_fields=kept_fields(left.schema, fields[LEFT]),
        right_fields=kept_fields(right.schema, fields[RIGHT]),
    )
