"""Duplicates and distinct."""

from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task
from gridbatch.model.tables import Layout
from gridbatch.model.units import MIB
from gridbatch.ops.distribute import Router
from gridbatch.ops.duplicates import fingerprints, sorted_keys
from gridbatch.ops.duplicates.thinning import thinned
from gridbatch.plan.arrangement import Names, listed, without_repeats
from gridbatch.plan.logical.keyed import Distinct, Duplicates
from gridbatch.plan.physical.staging.exchange import (
    gather_keys,
    partition,
    rereadable,
    shuffle,
    sort_chunks,
)
from gridbatch.plan.physical.staging.flow import Flow

# Below this, two more stages cost more than moving every record.
_MIN_FINGERPRINTED_BYTES = 16 * MIB


def plan_duplicates(node: Duplicates, flow: Flow) -> Flow:
    return _repeated(flow, node.keys)


def positions_of_repeats(flow: Flow, keys: Names) -> Flow:
    """Give task i the positions of those records of chunk i whose key repeats."""
    numbered = flow.then(
        None, _with_positions, arrangement=flow.arrangement, is_rereadable=flow.is_rereadable
    )
    positions = _repeated(numbered, keys).then(None, _only_positions)
    return (
        positions
        if flow.arrangement.gathers(keys)
        else sent_home(positions, flow.num_chunks, "the repeats'")
    )


def plan_distinct(node: Distinct, flow: Flow) -> Flow:
    known = flow.arrangement
    if node.keys and not known.has_runs_of(node.keys):
        flow = flow.given(cheaper_forms=True).then(None, _thinned, node.keys, arrangement=known)
    if not node.is_whole_record:
        flow = gather_keys(flow, node.keys, (), "distinct")
        return flow.then("distinct", _distinct, node.keys, arrangement=flow.arrangement)
    if known.together is None:
        layout = Layout(node.keys, (), flow.default_chunks)
        flow = partition(flow, layout, "distinct", "distinct needs each key in one chunk")
        return flow.then("distinct", _distinct, node.keys)
    flow = flow.in_place("distinct: equal records share a chunk, so nothing moves")
    flow = sort_chunks(flow, without_repeats(known.order, node.keys))
    return flow.then("distinct", _distinct, node.keys, arrangement=known)


def _repeated(flow: Flow, keys: Names) -> Flow:
    is_small = flow.max_bytes is not None and flow.max_bytes < _MIN_FINGERPRINTED_BYTES
    if not (is_small or flow.arrangement.gathers(keys)):
        flow = _likely_duplicates(rereadable(flow), keys)
    flow = gather_keys(flow, keys, (), "duplicates")
    return flow.then("duplicates", _duplicates, keys, arrangement=flow.arrangement)


def _likely_duplicates(flow: Flow, keys: Names) -> Flow:
    """Keep every record whose key repeats, and hardly any other, by shuffling fingerprints."""
    reason = f"duplicates compares fingerprints of {listed(keys)} first"
    marks = fingerprints_together(flow, keys, reason)
    repeats = marks.then("find repeats", _find_repeats, holds_memory=True)
    return picked(flow, sent_home(repeats, flow.num_chunks, "the repeats'"), "pick repeats")


def fingerprints_together(flow: Flow, keys: Names, reason: str) -> Flow:
    """Each record's fingerprint and position, with equal fingerprints in one chunk."""
    return shuffle(
        flow.then("fingerprint", _mark, keys),
        flow.default_chunks,
        partial(_by_fingerprint, flow.default_chunks),
        f"of 16 bytes a record, because {reason}",
    )


def sent_home(positions: Flow, num_chunks: int, whose: str) -> Flow:
    movement = f"of {whose} positions, because only their own chunks can pick them out"
    return shuffle(positions, num_chunks, _by_chunk, movement)


def picked(flow: Flow, positions: Flow, operator: str) -> Flow:
    """Of each chunk, the records at the positions in that chunk of `positions`."""
    return flow.beside(positions).then(
        operator, _pick, positions.step, holds_memory=True, arrangement=flow.arrangement
    )


def _with_positions(stream: Stream, task: Task) -> Stream:
    return fingerprints.with_positions(stream, task.index)


def _only_positions(stream: Stream, task: Task) -> Stream:
    return fingerprints.only_positions(stream)


def _duplicates(stream: Stream, keys: Names, task: Task) -> Stream:
    return sorted_keys.duplicates(stream, keys, task.workspace)


def _distinct(stream: Stream, keys: Names, task: Task) -> Stream:
    return sorted_keys.distinct(stream, keys) if keys else stream


def _thinned(stream: Stream, keys: Names, task: Task) -> Stream:
    return thinned(stream, keys, task.workspace)


def _mark(stream: Stream, keys: Names, task: Task) -> Stream:
    return fingerprints.mark(stream, keys, task.index)


def _by_fingerprint(num_chunks: int, schema: pa.Schema, task: Task) -> Router:
    return fingerprints.fingerprint_router(num_chunks)


def _by_chunk(schema: pa.Schema, task: Task) -> Router:
    return fingerprints.route_to_own_chunk


def _find_repeats(marks: Stream, task: Task) -> Stream:
    return fingerprints.repeated_positions(marks, task.workspace)


def _pick(stream: Stream, positions: Step, task: Task) -> Stream:
    return fingerprints.pick(stream, positions(task), task.workspace)
