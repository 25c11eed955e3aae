"""Where each key begins in a sorted stream."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.buffers import Flags
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream


def key_runs(stream: Stream, keys: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, Flags]]:
    """Give each non-empty batch with flags for the records that start a key. Nulls are one key."""
    previous = None
    for batch in stream.batches:
        if batch.num_rows:
            sort_keys = SortKeys.of(batch, keys)
            starts = sort_keys.starts()
            starts[0] = sort_keys.row(0) != previous
            previous = sort_keys.row(batch.num_rows - 1)
            yield batch, starts
