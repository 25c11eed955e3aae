"""Finds the records that may be duplicates by shuffling fingerprints, so the rest need not move."""

from functools import partial

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task
from gridbatch.model.units import MIB
from gridbatch.ops.distribute import Router
from gridbatch.ops.duplicates import fingerprints as repeats
from gridbatch.plan.exchange import rereadable, shuffle
from gridbatch.plan.flow import Demand, Flow, Names, listed

# Below this, two more stages cost more than moving every record.
_MIN_BYTES = 16 * MIB


def likely_duplicates(source: Flow, keys: Names) -> Flow:
    """Keep every record whose key repeats, and hardly any other."""
    if source.max_bytes is not None and source.max_bytes < _MIN_BYTES:
        return source
    flow = rereadable(source)
    marks = flow.then("fingerprint", lambda d: partial(_mark, flow.build(d.just(keys)), keys))
    by_fingerprint = shuffle(
        marks,
        flow.default_chunks,
        lambda _: partial(_by_fingerprint, flow.default_chunks),
        None,
        f"of 16 bytes a record, because duplicates compares fingerprints of {listed(keys)} first",
    )
    repeated = by_fingerprint.then(
        "find repeats",
        lambda d: partial(_find_repeats, by_fingerprint.build(d.just(None).holding_memory())),
    )
    positions = shuffle(
        repeated,
        flow.num_chunks,
        lambda _: _by_chunk,
        None,
        "of the repeats' positions, because only their own chunks can pick them out",
    )

    def build(demand: Demand) -> Step:
        wanted = positions.build(demand.just(None).holding_memory())
        return partial(_pick, flow.build(demand), wanted)

    return flow.then("pick repeats", build)


def _mark(source: Step, keys: Names, task: Task) -> Stream:
    stream = source(task)
    check_keys(stream.schema, keys, "duplicates")
    return repeats.mark(stream, keys, task.index)


def _by_fingerprint(num_chunks: int, schema: pa.Schema, task: Task) -> Router:
    return repeats.fingerprint_router(num_chunks)


def _by_chunk(schema: pa.Schema, task: Task) -> Router:
    return repeats.route_to_own_chunk


def _find_repeats(marks: Step, task: Task) -> Stream:
    return repeats.repeated_positions(marks(task), task.workspace)


def _pick(source: Step, positions: Step, task: Task) -> Stream:
    return repeats.pick(source(task), positions(task), task.workspace)
