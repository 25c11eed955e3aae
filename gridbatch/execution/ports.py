"""Steps that write a task's output as blocks, and read it back in a later stage."""

from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa

from gridbatch.columns.batching import empty_batch, workable
from gridbatch.columns.blocks import decode_block, encode_block, join_tiny
from gridbatch.columns.encodings import decoded_batch
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Slot, Task, dump_schema, load_schema
from gridbatch.ops.distribute import Router, scatter

_LOGICAL_SCHEMA = b"gridbatch.logical_schema"
"""In the metadata of a block that has cheaper forms."""

MakeRouter = Callable[[pa.Schema, Task], Router]


def write_batch(task: Task, part: int, batch: pa.RecordBatch, *, travels: bool = False) -> int:
    """Write one block and return its size. Only blocks that may cross a link are compressed."""
    block = encode_block(batch, travels and task.context.has_remote_readers)
    task.context.write_block(part, memoryview(block))
    task.context.counters.records += len(batch)
    return len(block)


def write_stream(task: Task, part: int, stream: Stream, *, travels: bool = False) -> int:
    """Write at least one block, so that the reader learns the schema."""
    batches = workable(stream.batches, task.workspace.batch_bytes)
    first = next(batches, None)
    opening = empty_batch(stream.schema) if first is None else first
    return sum(write_batch(task, part, b, travels=travels) for b in chain([opening], batches))


def keep(stream: Stream, task: Task) -> None:
    write_stream(task, 0, stream)


def send(stream: Stream, task: Task) -> None:
    write_stream(task, 0, stream, travels=True)


def send_to_all(stream: Stream, task: Task) -> None:
    task.context.counters.bytes_shuffled += write_stream(task, 0, stream, travels=True)


def send_routed(stream: Stream, make_router: MakeRouter, num_parts: int, task: Task) -> None:
    router = make_router(stream.schema, task)
    unwritten = set(range(num_parts))
    types, logical = stream.schema.types, {_LOGICAL_SCHEMA: dump_schema(stream.schema)}
    for part, piece in scatter(stream, router, num_parts, task.workspace):
        batch = piece if piece.schema.types == types else piece.replace_schema_metadata(logical)
        task.context.counters.bytes_shuffled += write_batch(task, part, batch, travels=True)
        unwritten.discard(part)
    if task.index == 0:  # One producer is enough to give every reader the schema.
        for part in sorted(unwritten):
            write_batch(task, part, empty_batch(stream.schema))


def read_blocks(task: Task, slot: Slot) -> Iterator[bytes]:
    return chain.from_iterable(task.context.blocks(task.position(slot)))


def read_batches(task: Task, slot: Slot) -> Iterator[pa.RecordBatch]:
    return map(decode_block, read_blocks(task, slot))


def records_per_producer(task: Task, slot: Slot) -> list[int]:
    producers = task.context.blocks(task.position(slot))
    return [sum(len(decode_block(block)) for block in blocks) for blocks in producers]


def receive(slot: Slot, task: Task, *, keeps_forms: bool = False) -> Stream:
    batches = join_tiny(read_batches(task, slot))
    first = next(batches)
    logical = (first.schema.metadata or {}).get(_LOGICAL_SCHEMA)
    schema = first.schema if logical is None else load_schema(logical)
    batches = chain([first], batches)
    if not keeps_forms:
        batches = (decoded_batch(batch, schema) for batch in batches)
    return Stream(schema, workable(batches, task.workspace.batch_bytes))
