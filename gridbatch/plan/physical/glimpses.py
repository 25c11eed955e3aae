"""Sample and profile."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Task
from gridbatch.formats.export.rendering import as_text
from gridbatch.ops import profiling, sampling
from gridbatch.ops.sort.top import top
from gridbatch.plan.logical.reshaping import Profile, Sample
from gridbatch.plan.physical.repeats import fingerprints_together, picked, sent_home
from gridbatch.plan.physical.staging.exchange import gather, rereadable
from gridbatch.plan.physical.staging.flow import Flow

_PROFILED_FIELD_BYTES = 1024


def plan_sample(node: Sample, flow: Flow) -> Flow:
    """Draw lots in one pass, and pick the winners out in a second."""
    flow = rereadable(flow)
    if node.goes_by_values:
        marks = fingerprints_together(flow, node.names, "a seed draws by the records' values")
        lots = marks.then("draw lots", _lots_by_value, node.seed, holds_memory=True)
    else:
        counted = flow.given(any_order=True, cheaper_forms=True)
        lots = counted.then("draw lots", _lots_by_position, node.seed)
    if node.num_records is None:
        winners = lots.then(None, _least_share, node.fraction)
        if not node.goes_by_values:
            return picked(flow, winners, "sample")
    else:
        least = lots.then(None, _least, node.num_records, holds_memory=True)
        winners = gather(least, "its best lots").then(
            "top", _least, node.num_records, holds_memory=True
        )
    return picked(flow, sent_home(winners, flow.num_chunks, "the winners'"), "sample")


def plan_profile(node: Profile, flow: Flow) -> Flow:
    records = flow.given(any_order=True, cheaper_forms=True)
    partials = records.then("partial profile", _partial_profile, holds_memory=True)
    totals = gather(partials.in_place("profile: each chunk sums itself up"), "totals")
    finished = totals.then("profile", _finish_profile, node.source.schema, holds_memory=True)
    return replace(finished, max_bytes=_PROFILED_FIELD_BYTES * len(node.source.names))


def _lots_by_value(marks: Stream, seed: int, task: Task) -> Stream:
    return sampling.lots_by_value(marks, seed, task.workspace)


def _lots_by_position(stream: Stream, seed: int, task: Task) -> Stream:
    return sampling.lots_by_position(stream, task.index, seed)


def _least_share(lots: Stream, fraction: float, task: Task) -> Stream:
    return sampling.least_share(lots, fraction)


def _least(lots: Stream, num_records: int, task: Task) -> Stream:
    return top(lots, ["lot"], [False], num_records, task.workspace)


def _partial_profile(stream: Stream, task: Task) -> Stream:
    return profiling.partial_profile(stream, task.workspace)


def _finish_profile(partials: Stream, fields: pa.Schema, task: Task) -> Stream:
    return profiling.finish_profile(partials, fields, as_text, task.workspace)
