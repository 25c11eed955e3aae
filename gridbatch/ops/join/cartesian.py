"""Every pair of a left and a right record."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import rebatch
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace
from gridbatch.ops.join.row_ranges import Side, pair_up


def cartesian_pairs(left: Stream, right: Stream, ws: Workspace) -> AlignedStream:
    """Pairs in left order, then right order."""
    return AlignedStream((left.schema, right.schema), all_pairs(left.batches, right.batches, ws))


def all_pairs(
    left: Iterable[pa.RecordBatch], right: Iterable[pa.RecordBatch], ws: Workspace
) -> Iterator[Aligned]:
    with Spool(ws) as spool:
        for batch in rebatch(right, ws.batch_bytes):
            spool.append(batch)
        if not spool.num_records:
            return
        for batch in rebatch(left, ws.batch_bytes):
            # A left record must meet all of the right before the next one meets any.
            step = batch.num_rows if spool.num_batches == 1 else 1
            for start in range(0, batch.num_rows, step):
                outer, rows = Side(batch.slice(start, step)), np.arange(step)
                for inner in spool:
                    counts = np.full(step, inner.num_rows)
                    yield from pair_up(outer, Side(inner), rows, rows * 0, counts, ws.batch_bytes)
