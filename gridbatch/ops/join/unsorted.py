"""The join of streams in any order: by hashing, or by sorting once a side outgrows memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, concatenate, detach, empty_batch
from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.keys.permutation import working_bytes
from gridbatch.columns.stream import Aligned, Stream, Workspace
from gridbatch.ops.join.hashed import BuiltSide, probe
from gridbatch.ops.join.matching import FILTERING_JOINS, JoinInput, Pairing
from gridbatch.ops.join.merged import MergeJoin
from gridbatch.ops.sort.external import sort, sorted_batches

_ROW = "__gridbatch_row"


def unsorted_pairs(
    sides: Sequence[JoinInput], small_side: int, pairing: Pairing, ws: Workspace
) -> Iterator[Aligned]:
    small, large = sides[small_side], sides[1 - small_side]
    held, room_bytes = [empty_batch(small.stream.schema)], min(ws.memory_bytes, 4 * MAX_BATCH_BYTES)
    for batch in small.stream.batches:
        held.append(detach(batch))
        room_bytes -= working_bytes(batch)
        if room_bytes < 0:
            rest = itertools.chain((held.pop(0) for _ in range(len(held))), small.stream.batches)
            small = replace(small, stream=Stream(small.stream.schema, rest))
            sides = (large, small) if small_side else (small, large)
            yield from _by_sorting(sides, small_side, pairing, ws)
            return
    batch = concatenate(held[1:] or held)
    held.clear()
    built = BuiltSide(batch.select(small.fields), small.read_keys(batch))
    yield from probe(built, small_side, large, pairing)


def _by_sorting(
    sides: Sequence[JoinInput], small_side: int, pairing: Pairing, ws: Workspace
) -> Iterator[Aligned]:
    """Merge the sides, and sort the pairs back into the order that hashing gives."""
    ws = replace(ws, memory_bytes=ws.memory_bytes // 3)
    left, right = (_numbered_and_sorted(side, ws) for side in sides)
    shown = [left] if pairing.how in FILTERING_JOINS else [left, right]

    def flat(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        return pa.record_batch(
            {f"{at}.{n}": b.column(n) for at, b in enumerate(batches) for n in b.schema.names}
        )

    pairs = (flat(pair.batches) for pair in MergeJoin(left, right, pairing, ws).pairs())
    stream = Stream(flat([side.no_records() for side in shown]).schema, pairs)
    order = [f"{at}.{_ROW}" for at in (1 - small_side, small_side) if at < len(shown)]
    for batch in sort(stream, order, ws).batches:
        numbered = [
            batch.select([f"{at}.{name}" for name in side.fields]).rename_columns(list(side.fields))
            for at, side in enumerate(shown)
        ]
        present = tuple(b[_ROW].is_valid() if b[_ROW].null_count else None for b in numbered)
        is_whole = all(flags is None for flags in present)
        batches = tuple(b.select(side.fields) for b, side in zip(numbered, sides, strict=False))
        yield Aligned(batches, None if is_whole else present)


def _numbered_and_sorted(side: JoinInput, ws: Workspace) -> JoinInput:
    def numbered() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in side.stream.batches:
            yield batch.append_column(_ROW, as_arrow(np.arange(start, start + len(batch))))
            start += len(batch)

    schema = side.stream.schema.append(pa.field(_ROW, pa.int64()))
    stream = Stream(schema, sorted_batches(numbered(), side.read_keys, ws))
    return JoinInput(stream, side.read_keys, [*side.fields, _ROW])
