"""Sending records to chunks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import batch_size, cut, gather, rebatch
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.encodings import with_decoded
from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.keys.kinds import key_values
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import JobError
from gridbatch.model.task import TaskCounters
from gridbatch.model.units import KIB

Router = Callable[[pa.RecordBatch], tuple[Numbers | None, Numbers]]
"""Gives ascending row numbers, or None for each row once, and the chunk that each goes to."""

_PIECE_BYTES = 256 * KIB
_MIN_REPEATS_OF_A_CODE = 16


def hash_router(keys: Sequence[str], num_chunks: int) -> Router:
    return lambda batch: (None, bucket_numbers(batch, keys, num_chunks))


def function_router(
    partition: Callable[[Any], int | list[int]],
    keys: Sequence[str],
    num_chunks: int,
    counters: TaskCounters,
) -> Router:
    def is_chunk(number: object) -> bool:
        is_integer = isinstance(number, int | np.integer) and not isinstance(number, bool)
        return is_integer and 0 <= number < num_chunks  # type: ignore[operator]

    def checked(key: object, answer: object) -> set[Any]:
        numbers = answer if isinstance(answer, list | tuple | set | range) else [answer]
        if not numbers or not all(map(is_chunk, numbers)):
            raise JobError(
                f"The partition function returned {answer!r:.200} for the key {key!r:.200}. It must"
                f" return a chunk number from 0 to {num_chunks - 1}, or a list of one or more."
            )
        return set(numbers)

    def route(batch: pa.RecordBatch) -> tuple[Numbers | None, Numbers]:
        values = key_values(batch, keys)
        answers: list[Any] = list(map(partition, values))
        if set(map(type, answers)) == {int} and is_chunk(min(answers)) and is_chunk(max(answers)):
            return None, np.array(answers)
        targets = list(map(checked, values, answers))
        chunks = np.fromiter(itertools.chain.from_iterable(targets), np.int64)
        if len(chunks) == len(targets):
            return None, chunks
        counters.made_copies = True
        return np.repeat(np.arange(len(targets)), list(map(len, targets))), chunks

    return route


def scatter(
    stream: Stream, router: Router, num_chunks: int, ws: Workspace
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Give (chunk, records). Each chunk's records keep their order, and may keep cheaper forms."""
    buffer_bytes = min(max(ws.batch_bytes, num_chunks * _PIECE_BYTES), ws.memory_bytes // 8)
    batches = (_worth_keeping(batch, stream.schema, num_chunks) for batch in stream.batches)
    for batch in rebatch(batches, buffer_bytes):
        rows, chunks = router(batch)
        if num_chunks == 1 and rows is None:
            yield from ((0, piece) for piece in cut(batch, ws.batch_bytes))
            continue
        # The narrowest type lets NumPy use its radix sort.
        order = np.argsort(chunks.astype(np.min_scalar_type(num_chunks - 1)), kind="stable")
        counts = np.bincount(chunks, minlength=num_chunks)
        yield from _pieces(batch, order if rows is None else rows[order], counts, ws.batch_bytes)


def _worth_keeping(batch: pa.RecordBatch, schema: pa.Schema, num_chunks: int) -> pa.RecordBatch:
    """Each chunk's piece carries a whole dictionary, so only small ones stay."""
    if batch.schema.types == schema.types:
        return batch
    costly = [
        name
        for name, column in zip(schema.names, batch.columns, strict=True)
        if pa.types.is_dictionary(column.type)
        and len(column.dictionary) * num_chunks * _MIN_REPEATS_OF_A_CODE > len(batch)
    ]
    return with_decoded(batch, schema, costly)


def _pieces(
    batch: pa.RecordBatch, rows: Numbers, counts: Numbers, batch_bytes: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Take `counts[i]` of the rows for chunk i. A small batch is reordered in one call."""
    is_small = len(rows) == len(batch) and batch_size(batch) <= batch_bytes
    ordered = gather(batch, rows) if is_small else None
    start = 0
    for chunk, count in enumerate(counts.tolist()):
        if count and ordered is not None:
            yield chunk, ordered.slice(start, count)
        elif count:
            records = gather(batch, rows[start : start + count])
            yield from ((chunk, piece) for piece in cut(records, batch_bytes))
        start += count


def check_layout(stream: Stream, keys: Sequence[str], router: Router, chunk: int) -> Stream:
    """Pass records on, and fail at the first that is not of `chunk` or is out of order."""

    def refuse(batch: pa.RecordBatch, row: int, fault: str) -> JobError:
        (key,) = key_values(batch.slice(row, 1), keys)
        return JobError(
            f"keeps_index=True does not hold: in chunk {chunk}, the function emitted a record with"
            f" {', '.join(keys)} = {key!r:.200}, which {fault}. Leave keeps_index out, and"
            " distribute the output if it needs an index."
        )

    def batches() -> Iterator[pa.RecordBatch]:
        previous = None
        for batch in stream.batches:
            if not (count := batch.num_rows):
                continue
            rows, chunks = router(batch)
            belongs = np.zeros(count, np.bool_)
            belongs[chunks == chunk if rows is None else rows[chunks == chunk]] = True
            if not belongs.all():
                raise refuse(batch, int(belongs.argmin()), "belongs in another chunk")
            sort_keys = SortKeys.of(batch, keys)
            descends = np.append(
                previous is not None and sort_keys.row(0) < previous,
                sort_keys.slice(1, count).precedes(sort_keys.slice(0, count - 1)),
            )
            if descends.any():
                raise refuse(batch, int(descends.argmax()), "sorts before the record ahead of it")
            previous = sort_keys.row(count - 1)
            yield batch

    return Stream(stream.schema, batches())
