"""Merging sorted streams."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, concatenate, gather_pieces, rebatch
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.cursor import Cursor, Keyed, KeyReader
from gridbatch.columns.keys.permutation import sort_order, working_bytes
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.units import MIB

_MAX_FAN_IN = 128
_DOMINANT_SHARE = 0.8

Batches = Iterable[pa.RecordBatch]


def merge(
    streams: Sequence[Stream],
    keys: Sequence[str],
    ws: Workspace,
    descending: Sequence[bool] | None = None,
    file_reader_bytes: int = 2 * MIB,
) -> Stream:
    """Merge one or more streams of one schema. Equal keys come in the order of their streams.

    `file_reader_bytes` is what each stream holds beside its batch.
    """
    if len(streams) == 1:
        return streams[0]
    read_keys = functools.partial(SortKeys.of, keys=keys, descending=descending)
    sources = [stream.batches for stream in streams]
    reader_bytes = ws.batch_bytes + file_reader_bytes
    return Stream(streams[0].schema, merge_sources(sources, read_keys, ws, reader_bytes))


def run_batch_bytes(ws: Workspace) -> int:
    """The size of batch in which to spill a sorted run, so that many can be merged at once."""
    return min(ws.batch_bytes, ws.memory_bytes // 512)


def spill_run(batches: Batches, ws: Workspace) -> Batches:
    spool = Spool(ws, memory_bytes=0)
    for batch in batches:
        spool.append(batch)
    return spool.drain()


def merge_sources(
    sources: Sequence[Batches], read_keys: KeyReader, ws: Workspace, reader_bytes: int = 0
) -> Iterator[pa.RecordBatch]:
    """Merge as many at once as fit in memory, and spill those merges until all of them fit.

    `reader_bytes` is what a source holds by itself until it is read to its end. Sources are opened
    from the last, since in a table that is appended to the first is the largest.
    """
    earlier = [(source, reader_bytes) for source in sources]
    later: list[tuple[Batches, int]] = []
    while True:
        cursors: list[Cursor] = []
        room_bytes = min(ws.memory_bytes, 2 * MAX_BATCH_BYTES) * 3 // 4
        while (earlier or later) and (
            len(cursors) < 2 or (room_bytes > 0 and len(cursors) < _MAX_FAN_IN)
        ):
            place = 0 if earlier else len(cursors)
            source, own_bytes = earlier.pop() if earlier else later.pop(0)
            cursor = Cursor(source, read_keys)
            cursors.insert(place, cursor)
            room_bytes -= sum(working_bytes(keyed.batch) for keyed in cursor.held)
            room_bytes -= 0 if cursor.holds_the_rest else own_bytes
        if not earlier and not later:
            yield from _merge_cursors(cursors, ws.batch_bytes)
            return
        later.insert(0, (spill_run(_merge_cursors(cursors, run_batch_bytes(ws)), ws), 0))
        if not earlier:
            earlier, later = later, []


def _merge_cursors(cursors: Sequence[Cursor], batch_bytes: int) -> Iterator[pa.RecordBatch]:
    def rounds() -> Iterator[pa.RecordBatch]:
        while parts := _pop_settled(cursors):
            if len(parts) == 1:
                yield from (keyed.batch for keyed in parts[0])
            else:
                order = _merge_order(parts)
                batch = concatenate([keyed.batch for part in parts for keyed in part])
                parts.clear()
                yield from gather_pieces(batch, order, batch_bytes)
                del batch, order
            for cursor in cursors:
                cursor.refill()

    return rebatch(rounds(), batch_bytes)


def _pop_settled(cursors: Sequence[Cursor]) -> list[list[Keyed]]:
    """From each cursor that has any, the held records that no unread record can precede."""
    bound, bounding = min(
        (
            (cursor.held[-1].last, number)
            for number, cursor in enumerate(cursors)
            if not cursor.holds_the_rest
        ),
        default=(None, 0),
    )
    parts = []
    for number, cursor in enumerate(cursors):
        part = []
        while keyed := cursor.pop_before(bound, inclusive=number <= bounding):
            part.append(keyed)
        if part:
            parts.append(part)
    return parts


def _merge_order(parts: Sequence[Sequence[Keyed]]) -> Numbers:
    firsts = [keyed.keys for keyed in parts[0]]
    laters = [keyed.keys for part in parts[1:] for keyed in part]
    num_first, num_later = (sum(keys.num_rows for keys in side) for side in (firsts, laters))
    if num_first < _DOMINANT_SHARE * (num_first + num_later):
        return sort_order(SortKeys.concatenate([*firsts, *laters]))
    # Only the few later records need sorting. Each goes in after its equals among the first.
    first, others = SortKeys.concatenate(firsts), SortKeys.concatenate(laters)
    order = sort_order(others)
    places, found = locate(first, others.take(order), needles_sorted=True)
    if found.any():
        run_ends = np.append(np.flatnonzero(first.starts()), num_first)
        places[found] = run_ends[np.searchsorted(run_ends, places[found], "right")]
    return np.insert(np.arange(num_first), places, order + num_first)
