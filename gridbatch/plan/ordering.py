"""Steps that set a table's order or its chunks: sort, limit, union and rechunk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from gridbatch.columns.batching import head
from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Fields, Sink, Step, Task, one_batch, prune
from gridbatch.ops.distribute import Router
from gridbatch.ops.sort.ranges import choose_splitters, range_router, sample_keys
from gridbatch.plan.exchange import gather, rereadable, share, shuffle, sort_step
from gridbatch.plan.flow import Arrangement, Demand, Flow, Names, listed, without_repeats
from gridbatch.plan.settling import RawWriter, Unified, settled_reader
from gridbatch.plan.stages import Draft, StageReads

_LIMITED_RECORD_BYTES = 1024


def sort(keys: Names, descending: tuple[bool, ...], source: Flow, operator: str = "sort") -> Flow:
    flow = source.requiring(keys, operator)
    if flow.num_chunks > 1:
        flow = _cut_into_ranges(rereadable(flow), keys, descending, operator)
    ascending = tuple(takewhile(lambda name: not descending[keys.index(name)], keys))
    return flow.then(
        "sort chunk",
        lambda d: partial(
            sort_step, flow.build(d.plus(keys).holding_memory()), keys, descending, operator
        ),
        arrangement=Arrangement(together=keys, order=ascending),
    )


def limit(num_records: int, source: Flow) -> Flow:
    flow = first_of_each_chunk(num_records, source)
    if flow.num_chunks > 1:
        flow = first_of_each_chunk(num_records, gather(flow, f"its first {num_records} records"))
    bound_bytes = num_records * _LIMITED_RECORD_BYTES
    max_bytes = bound_bytes if flow.max_bytes is None else min(flow.max_bytes, bound_bytes)
    return replace(flow, arrangement=Arrangement(), max_bytes=max_bytes)


def first_of_each_chunk(num_records: int, flow: Flow) -> Flow:
    return flow.then("limit", lambda d: partial(_head, flow.build(d), num_records))


def union(*flows: Flow) -> Flow:
    names = [flow.fields for flow in flows if flow.fields is not None]
    sizes = [flow.max_bytes for flow in flows if flow.max_bytes is not None]
    return flows[0].next_stage(
        settled_reader([_union_draft(flow) for flow in flows], Unified()),
        num_chunks=sum(flow.num_chunks for flow in flows),
        fields=without_repeats(*names) if len(names) == len(flows) else None,
        max_bytes=sum(sizes) if len(sizes) == len(flows) else None,
        operators=("union",),
    )


def rechunk(num_chunks: int, source: Flow) -> Flow:
    flow = rereadable(source)
    counted = flow.then("count", lambda d: partial(_count, flow.build(d.just(()))))
    counts = share(gather(counted, "its number of records"))
    return shuffle(
        flow,
        num_chunks,
        lambda reads: partial(_even_router, counts(Demand(reads)), num_chunks),
        (),
        f"into {num_chunks} even chunks, because rechunk asks for them",
    )


def _cut_into_ranges(flow: Flow, keys: Names, descending: tuple[bool, ...], operator: str) -> Flow:
    sampled = flow.then(
        "sample", lambda d: partial(_sample, flow.build(d.just(keys)), keys, operator)
    )
    samples = gather(sampled, "a sample of its keys")
    chosen = samples.then(
        "choose ranges",
        lambda d: partial(_splitters, samples.build(d), keys, descending, flow.num_chunks),
    )
    splitters = share(chosen)
    return shuffle(
        flow,
        flow.num_chunks,
        lambda reads: partial(_range_router, splitters(Demand(reads)), keys, descending),
        keys,
        f"by ranges of {listed(keys)}, because {operator} needs one order over all chunks",
    )


def _union_draft(flow: Flow) -> Draft:
    def make_sink(reads: StageReads) -> Sink:
        fields = draft.wanted[0]
        if fields is not None and flow.fields is not None:
            fields = fields.intersection(flow.fields)
        records = flow.build(Demand(reads, fields))
        return partial(_write_for_union, records, fields, flow.fields is not None)

    draft = flow.draft(make_sink, num_parts=2)
    return draft


def _write_for_union(source: Step, fields: Fields, has_known_names: bool, task: Task) -> None:
    stream = prune(source(task), fields)
    writer = RawWriter(task, 0, fields)
    has_records = False
    for batch in stream.batches:
        writer.write(batch)
        has_records |= len(batch) > 0
    if has_records or not task.accepts_any_field:
        writer.write_schema(stream.schema)
    elif has_known_names:  # Later steps were planned with them, though their types are unknown.
        writer.write_schema(pa.schema(dict.fromkeys(stream.schema.names, pa.null())))


def _single(batch: pa.RecordBatch) -> Stream:
    return Stream(batch.schema, iter([batch]))


def _head(source: Step, num_records: int, task: Task) -> Stream:
    return head(source(task), num_records)


def _count(source: Step, task: Task) -> Stream:
    return _single(pa.record_batch({"records": [sum(map(len, source(task).batches))]}))


def _sample(source: Step, keys: Names, operator: str, task: Task) -> Stream:
    stream = source(task)
    check_keys(stream.schema, keys, operator)
    return _single(sample_keys(stream, keys))


def _splitters(
    samples: Step, keys: Names, descending: Sequence[bool], num_chunks: int, task: Task
) -> Stream:
    return _single(choose_splitters(samples(task), keys, descending, num_chunks, task.workspace))


def _range_router(
    splitters: Step, keys: Names, descending: Sequence[bool], schema: pa.Schema, task: Task
) -> Router:
    return range_router(one_batch(splitters(task)), keys, descending)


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
