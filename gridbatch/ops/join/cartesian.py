"""Every pair of a left and a right record, or those that meet a condition."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import empty_batch, gather, rebatch
from gridbatch.columns.buffers import Flags, as_arrow
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace
from gridbatch.ops.join.matching import (
    FILTERING_JOINS,
    KEEPS_LEFT,
    KEEPS_RIGHT,
    JoinInput,
    Matches,
    Pairing,
    alone,
    mirrored,
)
from gridbatch.ops.join.row_ranges import Side
from gridbatch.ops.sort.external import sort

_ROW = "__gridbatch_left_row"
_INDEXED_OVER_HELD = 32


def cartesian_pairs(left: Stream, right: Stream, ws: Workspace) -> AlignedStream:
    """Pairs in left order, then right order."""
    pairs = all_pairs(left, right, Pairing("inner", None, ws.batch_bytes), ws)
    return AlignedStream((left.schema, right.schema), pairs)


def keyless_pairs(
    sides: Sequence[JoinInput], small_side: int | None, pairing: Pairing, ws: Workspace
) -> Iterator[Aligned]:
    """A join by its condition alone."""
    left, right = (side.carrying(side.stream.batches) for side in sides)
    if small_side == 0 and pairing.how not in FILTERING_JOINS:
        return map(mirrored, all_pairs(right, left, pairing.mirrored(), ws))
    return all_pairs(left, right, pairing, ws)


def all_pairs(left: Stream, right: Stream, pairing: Pairing, ws: Workspace) -> Iterator[Aligned]:
    """Any kind of join of records that all have one key. Unmatched right ones come last."""
    no_left, no_right = empty_batch(left.schema), empty_batch(right.schema)
    with Spool(ws) as spool:
        matched: list[Flags | None] = []
        # An index of the right is built for each batch of it, and anew for each left one.
        held_bytes = ws.batch_bytes
        if pairing.finder:
            held_bytes = max(held_bytes, ws.memory_bytes // _INDEXED_OVER_HELD)
        for batch in rebatch(right.batches, held_bytes):
            spool.append(batch)
            matched.append(np.zeros(len(batch), np.bool_) if pairing.how in KEEPS_RIGHT else None)
        if not spool.num_records and pairing.how not in KEEPS_LEFT:
            return
        only = Side(spool[0]) if spool.num_batches == 1 else None
        for batch in rebatch(left.batches, ws.batch_bytes if only else held_bytes):
            if only:
                matches = Matches.of_all(Side(batch), only)
                is_inner = pairing.how == "inner"
                settled = matches if is_inner else matches.settled(pairing, matched[0])
                yield from settled.settled_pairs(pairing)
            elif not spool.num_batches or pairing.how in FILTERING_JOINS:
                yield from _meet(Side(batch), spool, no_right, matched, pairing)
            elif pairing.finder:
                yield from _in_left_order(batch, spool, no_right, matched, pairing, ws)
            else:
                # A left record must meet all of the right before the next one meets any.
                for row in range(batch.num_rows):
                    yield from _meet(Side(batch.slice(row, 1)), spool, no_right, matched, pairing)
        for batch, flags in zip(spool if pairing.how in KEEPS_RIGHT else (), matched, strict=False):
            if flags is not None:
                yield from alone(gather(batch, np.flatnonzero(~flags)), no_left, 1, ws.batch_bytes)


def _in_left_order(
    left: pa.RecordBatch,
    spool: Spool,
    no_right: pa.RecordBatch,
    matched: list[Flags | None],
    pairing: Pairing,
    ws: Workspace,
) -> Iterator[Aligned]:
    """Meet each right batch with all of `left`, and then sort the pairs."""
    numbered = Side(left.append_column(_ROW, as_arrow(np.arange(len(left)))))
    widths = np.cumsum([left.num_columns + 1, no_right.num_columns])
    names = [*map(str, range(widths[-1])), "has right"]

    def flat(pair: Aligned) -> pa.RecordBatch:
        has_right = as_arrow(np.full(len(pair.batches[0]), pair.present is None))
        return pa.record_batch(
            [*pair.batches[0].columns, *pair.batches[1].columns, has_right], names
        )

    schema = flat(Aligned((numbered.batch[:0], no_right))).schema
    pairs = Stream(schema, map(flat, _meet(numbered, spool, no_right, matched, pairing)))
    half = replace(ws, memory_bytes=ws.memory_bytes // 2)
    for batch in sort(pairs, [str(left.num_columns)], half).batches:
        lefts = batch.select(range(left.num_columns)).rename_columns(left.schema.names)
        rights = batch.select(range(*widths)).rename_columns(no_right.schema.names)
        has_right = batch.column("has right")
        yield Aligned((lefts, rights), (None, has_right) if has_right.false_count else None)


def _meet(
    left: Side,
    spool: Spool,
    no_right: pa.RecordBatch,
    matched: list[Flags | None],
    pairing: Pairing,
) -> Iterator[Aligned]:
    found = np.zeros(left.batch.num_rows, np.bool_)
    for batch, flags in zip(spool, matched, strict=True):
        matches = Matches.of_all(left, Side(batch))
        if pairing.how != "inner":
            matches = matches.settled(pairing, flags)
        found |= matches.found
        if pairing.how not in FILTERING_JOINS:
            yield from matches.settled_pairs(replace(pairing, how="inner"))
    if pairing.how in FILTERING_JOINS:
        yield from replace(Matches.of_all(left, Side(no_right)), found=found).settled_pairs(pairing)
    elif pairing.how in KEEPS_LEFT:
        yield from alone(
            gather(left.batch, np.flatnonzero(~found)), no_right, 0, pairing.batch_bytes
        )
