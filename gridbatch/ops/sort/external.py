"""A stable sort that spills sorted runs when its input outgrows memory."""

import functools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, concatenate, detach, gather_pieces, workable
from gridbatch.columns.encodings import decoded_batch, in_common_forms, with_decoded
from gridbatch.columns.keys.cursor import KeyReader
from gridbatch.columns.keys.permutation import sort_order, working_bytes
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.sort.merge import merge_sources, run_batch_bytes, spill_run


def sort(
    stream: Stream, keys: Sequence[str], ws: Workspace, descending: Sequence[bool] | None = None
) -> Stream:
    """Batches may come in cheaper forms."""
    read_keys = functools.partial(SortKeys.of, keys=keys, descending=descending)
    batches = (with_decoded(batch, stream.schema, keys) for batch in stream.batches)
    return Stream(stream.schema, sorted_batches(Stream(stream.schema, batches), read_keys, ws))


def sorted_batches(stream: Stream, read_keys: KeyReader, ws: Workspace) -> Iterator[pa.RecordBatch]:
    limit_bytes = min(ws.memory_bytes, 6 * MAX_BATCH_BYTES)
    runs = []
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for batch in workable(stream.batches, min(ws.batch_bytes, limit_bytes // 32)):
        size = working_bytes(batch)
        if held and held_bytes + size > limit_bytes:
            runs.append(
                spill_run(_drain_sorted(held, stream.schema, read_keys, run_batch_bytes(ws)), ws)
            )
            held_bytes = 0
            pa.default_memory_pool().release_unused()
        held.append(detach(batch))
        held_bytes += size
    if runs:
        runs.append(
            spill_run(_drain_sorted(held, stream.schema, read_keys, run_batch_bytes(ws)), ws)
        )
        pa.default_memory_pool().release_unused()
        yield from merge_sources(runs, read_keys, ws)
    elif held:
        yield from _drain_sorted(held, stream.schema, read_keys, ws.batch_bytes)


def _drain_sorted(
    held: list[pa.RecordBatch], schema: pa.Schema, read_keys: KeyReader, batch_bytes: int
) -> Iterator[pa.RecordBatch]:
    batch = concatenate(in_common_forms(held, schema))
    held.clear()
    pieces = gather_pieces(batch, sort_order(read_keys(batch)), batch_bytes)
    return (decoded_batch(piece, schema) for piece in pieces)
