"""The join of streams in any order: by hashing, or by sorting once a side outgrows memory."""

import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import (
    MAX_BATCH_BYTES,
    batch_size,
    concatenate,
    detach,
    empty_batch,
    workable,
)
from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.stream import Aligned, Stream, Workspace
from gridbatch.model.units import KIB
from gridbatch.ops.join.hashed import BuiltSide, probe
from gridbatch.ops.join.matching import FILTERING_JOINS, JoinInput, Pairing
from gridbatch.ops.join.merged import MergeJoin
from gridbatch.ops.sort.external import sort, sorted_batches

_ROW = "__gridbatch_row"
_TABLE_BYTES_PER_RECORD = 80
_MAX_CODES = 2048
_MAX_DICTIONARY_BYTES = 64 * KIB


def unsorted_pairs(
    sides: Sequence[JoinInput],
    small_side: int,
    pairing: Pairing,
    ws: Workspace,
    encoded: Collection[str] = (),
    shared_as: Hashable | None = None,
) -> Iterator[Aligned]:
    """`encoded` are fields of the small side that are best given in their cheaper forms."""
    small, large = sides[small_side], sides[1 - small_side]
    large = replace(
        large,
        stream=Stream(large.stream.schema, workable(large.stream.batches, ws.max_input_bytes)),
    )
    if shared_as in ws.stage_state:
        yield from probe(ws.stage_state[shared_as], small_side, large, pairing)
        return
    batches = small.logical_batches()
    held, held_bytes = [empty_batch(small.stream.schema)], 0
    for batch in batches:
        held.append(detach(batch))
        held_bytes += 2 * batch_size(batch) + _TABLE_BYTES_PER_RECORD * len(batch)
        if held_bytes > min(ws.memory_bytes, 3 * MAX_BATCH_BYTES):
            rest = itertools.chain((held.pop(0) for _ in range(len(held))), batches)
            small = replace(small, stream=Stream(small.stream.schema, rest))
            sides = (large, small) if small_side else (small, large)
            yield from _by_sorting(sides, small_side, pairing, ws)
            return
    batch = concatenate(held[1:] or held)
    held.clear()
    built = BuiltSide(_cheapened(batch.select(small.fields), encoded), small.read_keys(batch))
    del batch
    if shared_as is not None:
        ws.stage_state[shared_as] = built
    yield from probe(built, small_side, large, pairing)


def _cheapened(batch: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    """Text with few values, such as a name to group by, then leaves the join as codes."""
    for place, field in enumerate(batch.schema):
        cheaper = cheaper_type(field.type)
        if field.name not in names or cheaper == field.type:
            continue
        column = batch.column(place)
        if pa.types.is_decimal(cheaper):
            column = column.cast(cheaper, safe=False)
        elif len(column[: 2 * _MAX_CODES].unique()) <= _MAX_CODES:
            codes = column.dictionary_encode()
            column = codes if codes.dictionary.nbytes <= _MAX_DICTIONARY_BYTES else column
        batch = batch.set_column(place, field.name, column)
    return batch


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
        for batch in side.logical_batches():
            yield batch.append_column(_ROW, as_arrow(np.arange(start, start + len(batch))))
            start += len(batch)

    schema = side.stream.schema.append(pa.field(_ROW, pa.int64()))
    stream = Stream(schema, sorted_batches(Stream(schema, numbered()), side.read_keys, ws))
    return replace(side, stream=stream, fields=[*side.fields, _ROW])
