"""Cutting a stream in which each key's records are side by side, so that no key is split."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import (
    MAX_BATCH_BYTES,
    batch_size,
    concatenate,
    gather,
    workable,
)
from gridbatch.columns.buffers import CACHED_ROWS, Flags, as_arrow
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.sort.external import sort

WholeKeys = tuple[pa.RecordBatch, Flags]
"""Records, and which of them start a key."""
LargeKey = Iterator[pa.RecordBatch]
"""It must be read to its end before the next piece is asked for."""

_WORKING_BYTES_PER_RECORD = 256
_PIECE_ROWS = 2 * CACHED_ROWS


def small_batches(batches: Iterator[pa.RecordBatch], ws: Workspace) -> Iterator[pa.RecordBatch]:
    """Of a size at which NumPy is fastest."""
    for batch in workable(batches, ws.batch_bytes):
        step = -(-len(batch) // -(-len(batch) // _PIECE_ROWS))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def key_pieces(
    stream: Stream, keys: Sequence[str], ws: Workspace
) -> Iterator[WholeKeys | LargeKey]:
    runs = key_runs(Stream(stream.schema, workable(stream.batches, ws.batch_bytes)), keys)
    ahead = next(runs, None)

    def one_key() -> LargeKey:
        """The key with which `ahead` starts."""
        nonlocal ahead
        skipped = 1
        while ahead is not None:
            batch, starts = ahead
            if starts[skipped:].any():
                stop = skipped + int(starts[skipped:].argmax())
                ahead = batch[stop:], starts[stop:]
                yield from [batch[:stop]] if stop else []
                return
            yield batch
            ahead, skipped = next(runs, None), 0

    while ahead is not None:
        batch, starts = ahead
        firsts = np.flatnonzero(starts)
        nearest = np.searchsorted(firsts, np.arange(0, firsts[-1], _PIECE_ROWS))
        for start, stop in itertools.pairwise(np.unique([*firsts[nearest], firsts[-1]])):
            yield batch[start:stop], starts[start:stop]
        ahead = batch[firsts[-1] :], starts[firsts[-1] :]
        yield _whole_if_small(one_key(), min(ws.memory_bytes // 2, MAX_BATCH_BYTES))


def _whole_if_small(key: LargeKey, room_bytes: int) -> WholeKeys | LargeKey:
    held: list[pa.RecordBatch] = []

    def all_of_it() -> LargeKey:
        yield from (held.pop(0) for _ in range(len(held)))
        yield from key

    for batch in key:
        held.append(batch)
        room_bytes -= 3 * batch_size(batch) + _WORKING_BYTES_PER_RECORD * len(batch)
        if room_bytes < 0 and len(held) > 1:
            return all_of_it()
    whole = concatenate(held)
    return whole, np.arange(len(whole)) == 0


def sorted_pieces(
    stream: Stream,
    keys: Sequence[str],
    order_by: Sequence[str],
    descending: Sequence[bool],
    ws: Workspace,
) -> Iterator[WholeKeys | LargeKey]:
    """As `key_pieces`, with each key's records put in order. Ties keep theirs."""
    for piece in key_pieces(stream, keys, ws):
        if not order_by:
            yield piece
        elif isinstance(piece, tuple):
            batch, starts = piece
            ids = as_arrow(starts.astype(np.int32).cumsum(dtype=np.int32))
            columns = [ids, *SortKeys.of(batch, order_by).columns]
            order = sort_order(SortKeys(columns, [False, *descending], len(batch)))
            yield gather(batch, order), starts
        else:
            half = replace(ws, memory_bytes=ws.memory_bytes // 2)
            yield sort(Stream(stream.schema, piece), order_by, half, descending).batches
