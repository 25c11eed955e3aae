"""Steps that set a table's order or its chunks: distribute, sort, limit and rechunk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from gridbatch.columns.batching import head
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task, one_batch, project
from gridbatch.ops.distribute import Router
from gridbatch.ops.sort.ranges import choose_splitters, range_router, sample_keys
from gridbatch.ops.sort.top import top
from gridbatch.plan.arrangement import Arrangement, Names, listed
from gridbatch.plan.estimates import estimated_bytes
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.ordering import Distribute, Limit, Rechunk, Skip, Sort, Unordered
from gridbatch.plan.physical.staging.bundles import end_to_end
from gridbatch.plan.physical.staging.exchange import (
    chunks_for,
    gather,
    partition,
    rereadable,
    share,
    shuffle,
    sort_chunks,
    sort_step,
)
from gridbatch.plan.physical.staging.flow import Flow

_LIMITED_RECORD_BYTES = 1024


def plan_distribute(node: Distribute, flow: Flow) -> Flow:
    layout = replace(node.layout, num_chunks=node.layout.num_chunks or flow.default_chunks)
    if not flow.arrangement.is_laid_out_as(layout):
        return partition(flow, layout, node.operator, f"{node.operator} asks for this layout")
    flow = flow.in_place(f"{node.operator}: the records already have this layout, so nothing moves")
    flow = sort_chunks(flow, node.fields_used)
    return replace(flow, arrangement=replace(flow.arrangement, order=node.fields_used))


def plan_sort(node: Sort, flow: Flow) -> Flow:
    if node.limit is not None:
        return _first_in_order(node, node.limit, flow)
    num_chunks = flow.num_chunks
    if node.observed is not Observed.LAYOUT:
        num_chunks = chunks_for(estimated_bytes(node), max(num_chunks, flow.default_chunks))
    if not node.is_stable:
        flow = flow.given(any_order=True)
    result = sort(flow, node.keys, node.descending, num_chunks, "sort")
    if any(node.descending):
        # Keys would ascend in chunks that descend, so their order would follow the chunks' ends.
        return replace(result, arrangement=replace(result.arrangement, together=None))
    return result


def sort(
    flow: Flow, keys: Names, descending: tuple[bool, ...], num_chunks: int, operator: str
) -> Flow:
    movement = f"by ranges of {listed(keys)}, because {operator} needs one order over all chunks"
    if num_chunks > 1:
        flow = rereadable(flow)
        samples = gather(flow.then("sample", _sample, keys), "a sample of its keys")
        splitters = share(samples.then("choose ranges", _splitters, keys, descending, num_chunks))
        router = partial(_range_router, splitters.step, keys, descending)
        flow = shuffle(flow.beside(splitters), num_chunks, router, movement, by_value=True)
    elif flow.num_chunks > 1:
        flow = shuffle(flow, 1, _one_range, movement, by_value=True)
    ascending = tuple(takewhile(lambda name: not descending[keys.index(name)], keys))
    arrangement = Arrangement(together=keys, order=ascending)
    return flow.given(cheaper_forms=True).then(
        "sort chunk", sort_step, keys, descending, holds_memory=True, arrangement=arrangement
    )


def plan_limit(node: Limit, flow: Flow) -> Flow:
    num_records = node.num_records
    flow = first_of_each_chunk(flow, num_records)
    if flow.num_chunks > 1:
        flow = first_of_each_chunk(gather(flow, f"its first {num_records} records"), num_records)
    return _bounded(flow, num_records)


def plan_skip(node: Skip, flow: Flow) -> Flow:
    if flow.num_chunks > 1:
        flow = shuffle(flow, 1, _one_range, "into one chunk, because an offset counts over all")
    return flow.then("skip", _skip, node.num_records)


def plan_unordered(node: Unordered, flow: Flow) -> Flow:
    return replace(flow, arrangement=Arrangement())


def first_of_each_chunk(flow: Flow, num_records: int) -> Flow:
    return flow.then("limit", _head, num_records)


def plan_rechunk(node: Rechunk, flow: Flow) -> Flow:
    flow = rereadable(flow)
    counted = flow.given(any_order=True, cheaper_forms=True).then("count", _count)
    counts = share(gather(counted, "its number of records"))
    return shuffle(
        flow.beside(counts),
        node.num_chunks,
        partial(_even_router, counts.step, node.num_chunks),
        f"into {node.num_chunks} even chunks, because rechunk asks for them",
    )


def _first_in_order(node: Sort, num_records: int, flow: Flow) -> Flow:
    def best_of_each_chunk(flow: Flow) -> Flow:
        return flow.then("top", _top, node.keys, node.descending, num_records, holds_memory=True)

    flow = best_of_each_chunk(
        end_to_end(flow.given(any_order=not node.is_stable, cheaper_forms=True))
    )
    if flow.num_chunks > 1:
        flow = best_of_each_chunk(gather(flow, f"its first {num_records} records"))
    return _bounded(flow, num_records)


def _bounded(flow: Flow, num_records: int) -> Flow:
    bound_bytes = num_records * _LIMITED_RECORD_BYTES
    known_bytes = bound_bytes if flow.max_bytes is None else flow.max_bytes
    return replace(flow, max_bytes=min(known_bytes, bound_bytes))


def _single(batch: pa.RecordBatch) -> Stream:
    return Stream(batch.schema, iter([batch]))


def _head(stream: Stream, num_records: int, task: Task) -> Stream:
    return head(stream, num_records)


def _skip(stream: Stream, num_records: int, task: Task) -> Stream:
    def rest(left_to_skip: int) -> Iterator[pa.RecordBatch]:
        for batch in stream.batches:
            if len(batch) > left_to_skip:
                yield batch.slice(left_to_skip)
            left_to_skip = max(0, left_to_skip - len(batch))

    return Stream(stream.schema, rest(num_records))


def _top(
    stream: Stream, keys: Names, descending: Sequence[bool], num_records: int, task: Task
) -> Stream:
    return top(stream, keys, descending, num_records, task.workspace)


def _count(stream: Stream, task: Task) -> Stream:
    return _single(pa.record_batch({"records": [sum(map(len, stream.batches))]}))


def _sample(stream: Stream, keys: Names, task: Task) -> Stream:
    return _single(sample_keys(project(stream, keys), keys))


def _splitters(
    samples: Stream, keys: Names, descending: Sequence[bool], num_chunks: int, task: Task
) -> Stream:
    return _single(choose_splitters(samples, keys, descending, num_chunks, task.workspace))


def _range_router(
    splitters: Step, keys: Names, descending: Sequence[bool], schema: pa.Schema, task: Task
) -> Router:
    return range_router(one_batch(splitters(task)), keys, descending)


def _one_range(schema: pa.Schema, task: Task) -> Router:
    return lambda batch: (None, np.zeros(len(batch), np.intp))


def _even_router(counts: Step, num_chunks: int, schema: pa.Schema, task: Task) -> Router:
    records = one_batch(counts(task))["records"].to_pylist()
    start = sum(records[: task.index])
    size, longer_chunks = divmod(sum(records), num_chunks)
    ends = np.cumsum(size + (np.arange(num_chunks) < longer_chunks))

    def route(batch: pa.RecordBatch) -> tuple[None, npt.NDArray[np.intp]]:
        nonlocal start
        start += len(batch)
        return None, np.searchsorted(ends, np.arange(start - len(batch), start), side="right")

    return route
