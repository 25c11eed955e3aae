"""Every pair of a left and a right record, or those that meet a condition."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import empty_batch, gather, rebatch
from gridbatch.columns.buffers import Flags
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
        for batch in rebatch(right.batches, ws.batch_bytes):
            spool.append(batch)
            matched.append(np.zeros(len(batch), np.bool_) if pairing.how in KEEPS_RIGHT else None)
        if not spool.num_records and pairing.how not in KEEPS_LEFT:
            return
        for batch in rebatch(left.batches, ws.batch_bytes):
            # A left record must meet all of the right before the next one meets any.
            is_whole = spool.num_batches < 2 or pairing.how in FILTERING_JOINS
            step = batch.num_rows if is_whole else 1
            for start in range(0, batch.num_rows, step):
                yield from _meet(Side(batch.slice(start, step)), spool, no_right, matched, pairing)
        for batch, flags in zip(spool if pairing.how in KEEPS_RIGHT else (), matched, strict=False):
            if flags is not None:
                yield from alone(gather(batch, np.flatnonzero(~flags)), no_left, 1, ws.batch_bytes)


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
        if spool.num_batches == 1:
            yield from matches.settled_pairs(pairing)
            return
        found |= matches.found
        if pairing.how not in FILTERING_JOINS:
            yield from matches.settled_pairs(replace(pairing, how="inner"))
    if pairing.how in FILTERING_JOINS or not found.any():
        yield from replace(Matches.of_all(left, Side(no_right)), found=found).settled_pairs(pairing)
