"""Finding repeated keys by their fingerprints, and picking those records out by position."""

from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow, as_numbers
from gridbatch.columns.keys.digests import any_fingerprints
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.distribute import Router
from gridbatch.ops.duplicates.sorted_keys import duplicates
from gridbatch.ops.sort.external import sort

# A position holds a chunk number above these bits, and a row number in them.
_ROW_BITS = 40
_MARKS = pa.schema({"fingerprint": pa.uint64(), "position": pa.int64()})
_POSITIONS = pa.schema({"position": pa.int64()})
_BESIDE_KEYS = pa.field("gridbatch.position", pa.int64())


def mark(stream: Stream, keys: Sequence[str], chunk: int) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        for batch in with_positions(stream, chunk).batches:
            hashes = any_fingerprints(batch.select(keys).columns or [pa.nulls(len(batch))])
            yield pa.record_batch([as_arrow(hashes), batch.columns[-1]], _MARKS)

    return Stream(_MARKS, batches())


def with_positions(stream: Stream, chunk: int) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        start = chunk << _ROW_BITS
        for batch in stream.batches:
            positions = np.arange(start, start + len(batch), dtype=np.int64)
            start += len(batch)
            yield batch.append_column(_BESIDE_KEYS, as_arrow(positions))

    return Stream(stream.schema.append(_BESIDE_KEYS), batches())


def only_positions(stream: Stream) -> Stream:
    columns = (batch.column(_BESIDE_KEYS.name) for batch in stream.batches)
    return Stream(_POSITIONS, (pa.record_batch([each], _POSITIONS) for each in columns))


def fingerprint_router(num_chunks: int) -> Router:
    def route(marks: pa.RecordBatch) -> tuple[None, npt.NDArray[np.int64]]:
        return None, (as_numbers(marks["fingerprint"]) % np.uint64(num_chunks)).astype(np.int64)

    return route


def route_to_own_chunk(positions: pa.RecordBatch) -> tuple[None, npt.NDArray[np.int64]]:
    return None, as_numbers(positions["position"]) >> _ROW_BITS


def repeated_positions(marks: Stream, workspace: Workspace) -> Stream:
    repeated = duplicates(sort(marks, ["fingerprint"], workspace), ["fingerprint"], workspace)
    return Stream(_POSITIONS, (batch.select(["position"]) for batch in repeated.batches))


def pick(stream: Stream, positions: Stream, workspace: Workspace) -> Stream:
    """Keep the records of one chunk that are at the given positions."""

    def batches() -> Iterator[pa.RecordBatch]:
        batch, start, stop = None, 0, 0
        for wanted in sort(positions, ["position"], workspace).batches:
            rows = as_numbers(wanted["position"]) & ((1 << _ROW_BITS) - 1)
            while len(rows):
                while batch is None or rows[0] >= stop:
                    batch = next(stream.batches)
                    start, stop = stop, stop + len(batch)
                here, rows = np.split(rows, [int(np.searchsorted(rows, stop))])
                yield batch.take(as_arrow(here - start))

    return Stream(stream.schema, batches())


def flag_others(stream: Stream, positions: Stream, flag: pa.Field, workspace: Workspace) -> Stream:
    """Add to the records of one chunk a field that is false at the given positions."""

    def batches() -> Iterator[pa.RecordBatch]:
        ordered = sort(positions, ["position"], workspace).batches
        rows, start = np.zeros(0, np.int64), 0
        for batch in stream.batches:
            stop = start + len(batch)
            while (
                not (len(rows) and rows[-1] >= stop) and (more := next(ordered, None)) is not None
            ):
                rows = np.append(rows, as_numbers(more["position"]) & ((1 << _ROW_BITS) - 1))
            here, rows = np.split(rows, [int(np.searchsorted(rows, stop))])
            flags = np.ones(len(batch), np.bool_)
            flags[here - start], start = False, stop
            yield batch.append_column(flag, as_arrow(flags))

    return Stream(stream.schema.append(flag), batches())
