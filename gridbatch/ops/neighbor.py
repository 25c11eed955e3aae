"""Windows of consecutive records."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, gather, rebatch
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace


def windows(
    stream: Stream, k: int, following: pa.RecordBatch | None, ws: Workspace
) -> AlignedStream:
    """Every k consecutive records that begin in the stream. `following` comes after its end."""
    batches = itertools.chain(stream.batches, [] if following is None else [following[: k - 1]])
    groups = (
        Aligned(tuple(batch.slice(start, batch.num_rows - k + 1) for start in range(k)))
        for batch in _overlapping(batches, k, ws)
    )
    return AlignedStream((stream.schema,) * k, groups)


def keyed_windows(stream: Stream, k: int, keys: Sequence[str], ws: Workspace) -> AlignedStream:
    """Every k consecutive records with one key, in a stream that is sorted by it."""

    def groups() -> Iterator[Aligned]:
        for batch in _overlapping(stream.batches, k, ws):
            sort_keys, count = SortKeys.of(batch, keys), batch.num_rows
            firsts, lasts = sort_keys.slice(0, count - k + 1), sort_keys.slice(k - 1, count)
            if len(rows := np.flatnonzero(firsts.equals(lasts))):
                yield Aligned(tuple(gather(batch, rows + shift) for shift in range(k)))

    return AlignedStream((stream.schema,) * k, groups())


def _overlapping(
    batches: Iterable[pa.RecordBatch], k: int, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    """Batches of k records or more, each beginning with the last k - 1 of the one before."""
    carried: list[pa.RecordBatch] = []
    # A record is in k windows, and whoever takes them may copy it for each.
    for batch in rebatch(batches, 2 * ws.batch_bytes // max(2, k)):
        batch = concatenate([*carried, batch])
        if batch.num_rows >= k:
            yield batch
        carried = [batch.slice(max(0, batch.num_rows - k + 1))] if k > 1 else []
