"""Diff and check."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform
from gridbatch.execution.task import Step, Task
from gridbatch.model.errors import SchemaError
from gridbatch.ops import checks
from gridbatch.ops.diff.merged import Comparison, diff
from gridbatch.ops.duplicates import fingerprints
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.joins import Match
from gridbatch.plan.logical.reconciling import IS_UNIQUE, Blank, Check, Diff, MarkUnique, Sift
from gridbatch.plan.physical.joining.meeting import meet_in_order
from gridbatch.plan.physical.repeats import positions_of_repeats
from gridbatch.plan.physical.staging.flow import Flow


def plan_diff(node: Diff, *sides: Flow) -> Flow:
    meeting = meet_in_order(Match((node.keys, node.keys), "full"), sides)
    left, right = (side.given(cheaper_forms=True) for side in meeting.sides)
    comparison = Comparison(
        node.keys, meeting.keys[0], dict(node.compared), node.shown, node.schema
    )
    arrangement = meeting.arrangement.keeping(node.keys)
    return left.beside(right).then(
        "diff", _diff, right.step, comparison, arrangement=arrangement, max_bytes=None
    )


def plan_blank(node: Blank, flow: Flow) -> Flow:
    arrangement = flow.arrangement.keeping(set(node.names) - {node.name})
    return flow.then(None, _blank, node.name, node.schema, node.complaint, arrangement=arrangement)


def plan_mark_unique(node: MarkUnique, records: Flow, keys: Flow) -> Flow:
    positions = positions_of_repeats(keys, node.right.names)
    return records.beside(positions).then(
        "mark repeats",
        _mark_unique,
        positions.step,
        holds_memory=True,
        arrangement=records.arrangement,
    )


def plan_check(node: Check, flow: Flow) -> Flow:
    checked = flow.then("check", _check, node.rules, node.schema, node.unique)
    return replace(checked, arrangement=flow.arrangement, is_rereadable=flow.is_rereadable)


def plan_sift(node: Sift, flow: Flow) -> Flow:
    sifted = flow.then("check", _sift, node.rules, node.schema, node.keeps_bad)
    kept = node.names[:-1] if node.keeps_bad else node.names
    return replace(sifted, arrangement=flow.arrangement.keeping(kept))


def _diff(left: Stream, right: Step, comparison: Comparison, task: Task) -> Stream:
    return diff(left, right(task), comparison, task.workspace)


def _blank(stream: Stream, name: str, schema: pa.Schema, complaint: str, task: Task) -> Stream:
    def retyped(batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch[name].null_count < len(batch):
            raise SchemaError(complaint)
        return conform(batch, schema)

    return Stream(schema, map(retyped, stream.batches))


def _mark_unique(stream: Stream, positions: Step, task: Task) -> Stream:
    return fingerprints.flag_others(stream, positions(task), IS_UNIQUE, task.workspace)


def _check(
    stream: Stream, rules: checks.Rules, schema: pa.Schema, unique: Names, task: Task
) -> Stream:
    checked = checks.enforce(stream, rules, schema, unique)
    task.read_to_the_end.append(checked)
    return checked


def _sift(
    stream: Stream, rules: checks.Rules, schema: pa.Schema, keeps_bad: bool, task: Task
) -> Stream:
    return checks.sift(stream, rules, schema, keeps_bad)
