"""Drawing lots for a sample: a random word for each record, of which the least win."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers
from gridbatch.columns.keys.hashing import scramble
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.duplicates.fingerprints import with_positions
from gridbatch.ops.sort.external import sort

LOTS = pa.schema({"lot": pa.uint64(), "position": pa.int64()})


def lots_by_position(stream: Stream, chunk: int, seed: int) -> Stream:
    positions = (batch.columns[-1] for batch in with_positions(stream, chunk).batches)
    return Stream(LOTS, (_lots(as_numbers(each, np.uint64), each, seed) for each in positions))


def lots_by_value(marks: Stream, seed: int, ws: Workspace) -> Stream:
    """A lot follows from a record's fingerprint, and from how many equal ones came before it.

    So the same records win, however the table is cut and ordered.
    """

    def batches() -> Iterator[pa.RecordBatch]:
        carried = 0
        for batch, starts in key_runs(sort(marks, ["fingerprint"], ws), ["fingerprint"]):
            rows = np.arange(len(batch))
            turns = rows - np.maximum.accumulate(np.where(starts, rows, -carried))
            carried = turns[-1] + 1
            words = as_numbers(batch["fingerprint"]) + turns.astype(np.uint64)
            yield _lots(words, batch["position"], seed)

    return Stream(LOTS, batches())


def least_share(lots: Stream, fraction: float) -> Stream:
    def winners(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.filter(as_arrow(as_numbers(batch["lot"]) >> np.uint64(11) < fraction * 2**53))

    return Stream(LOTS, map(winners, lots.batches))


def _lots(words: Numbers, positions: pa.Array, seed: int) -> pa.RecordBatch:
    salt = scramble(np.array([seed], np.uint64))
    return pa.record_batch([as_arrow(scramble(scramble(words.copy()) ^ salt)), positions], LOTS)
