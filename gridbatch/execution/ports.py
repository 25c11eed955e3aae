"""Steps that write a task's output as blocks, and read it back in a later stage."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import pyarrow as pa

from gridbatch.columns.batching import empty_batch, rebatch
from gridbatch.columns.blocks import decode_block, encode_block, join_tiny
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Fields, Step, Task, prune
from gridbatch.ops.distribute import Router, scatter

_ACCEPTS_ANY_FIELD = b"gridbatch.accepts_any_field"

MakeRouter = Callable[[pa.Schema, Task], Router]


def write_batch(task: Task, part: int, batch: pa.RecordBatch, *, travels: bool = False) -> int:
    """Write one block and return its size. Only blocks that may cross a link are compressed."""
    if task.accepts_any_field:
        unsuffixed = json.dumps(sorted(task.unsuffixed_fields))
        batch = batch.replace_schema_metadata({_ACCEPTS_ANY_FIELD: unsuffixed})
    block = encode_block(batch, travels and task.context.has_remote_readers)
    task.context.write_block(part, memoryview(block))
    task.context.counters.records += len(batch)
    return len(block)


def write_stream(task: Task, part: int, stream: Stream, *, travels: bool = False) -> int:
    """Write at least one block, so that the reader learns the schema."""
    batches = rebatch(stream.batches, task.workspace.batch_bytes)
    first = next(batches, None)
    opening = empty_batch(stream.schema) if first is None else first
    return sum(write_batch(task, part, b, travels=travels) for b in chain([opening], batches))


def keep(source: Step, fields: Fields, task: Task) -> None:
    write_stream(task, 0, prune(source(task), fields))


def send(source: Step, fields: Fields, task: Task) -> None:
    write_stream(task, 0, prune(source(task), fields), travels=True)


def send_to_all(source: Step, fields: Fields, task: Task) -> None:
    sent_bytes = write_stream(task, 0, prune(source(task), fields), travels=True)
    task.context.counters.bytes_shuffled += sent_bytes


def send_routed(
    source: Step, fields: Fields, make_router: MakeRouter, num_parts: int, task: Task
) -> None:
    stream = prune(source(task), fields)
    router = make_router(stream.schema, task)
    unwritten = set(range(num_parts))
    for part, batch in scatter(stream, router, num_parts, task.workspace):
        task.context.counters.bytes_shuffled += write_batch(task, part, batch, travels=True)
        unwritten.discard(part)
    if task.index == 0:  # One producer is enough to give every reader the schema.
        for part in sorted(unwritten):
            write_batch(task, part, empty_batch(stream.schema))


def read_blocks(task: Task, stage_inputs: Iterable[int]) -> Iterator[bytes]:
    for stage_input in stage_inputs:
        for blocks in task.context.blocks(stage_input):
            yield from blocks


def read_batches(task: Task, stage_inputs: Iterable[int]) -> Iterator[pa.RecordBatch]:
    for block in read_blocks(task, stage_inputs):
        batch, unsuffixed = open_block(block)
        if unsuffixed is not None:
            task.accepts_any_field = True
            task.unsuffixed_fields.update(unsuffixed)
        yield batch


def open_block(block: bytes) -> tuple[pa.RecordBatch, list[str] | None]:
    """Return a block's records and, if their schema is still unknown, its unsuffixed fields."""
    batch = decode_block(block)
    if unsuffixed := (batch.schema.metadata or {}).get(_ACCEPTS_ANY_FIELD):
        return batch.replace_schema_metadata(None), json.loads(unsuffixed)
    return batch, None


def receive(stage_input: int, fields: Fields, task: Task) -> Stream:
    batches = join_tiny(read_batches(task, [stage_input]))
    first = next(batches)
    stream = prune(Stream(first.schema, chain([first], batches)), fields)
    return Stream(stream.schema, rebatch(stream.batches, task.workspace.batch_bytes))
