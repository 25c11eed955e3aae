"""Repeated keys in a stream that is sorted by them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, rebatch
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace


def duplicates(stream: Stream, keys: Sequence[str], ws: Workspace) -> Stream:
    """Every record whose key occurs more than once. A key with a null in it matches nothing."""

    def repeated() -> Iterator[pa.RecordBatch]:
        lone_last = None
        for batch, starts in key_runs(stream, keys):
            if lone_last is not None and not starts[0]:
                yield lone_last
            is_lone = starts & np.append(starts[1:], True)
            # Only the next batch can tell whether the last record stays alone.
            lone_last = batch.slice(batch.num_rows - 1) if is_lone[-1] else None
            yield gather(batch, np.flatnonzero(~is_lone))

    def without_nulls() -> Iterator[pa.RecordBatch]:
        for batch in repeated():
            yield gather(batch, np.flatnonzero(~SortKeys.of(batch, keys).nulls()))

    return Stream(stream.schema, rebatch(without_nulls(), ws.batch_bytes))


def distinct(stream: Stream, keys: Sequence[str]) -> Stream:
    """The first record of each key."""
    runs = key_runs(stream, keys)
    return Stream(stream.schema, (gather(batch, np.flatnonzero(starts)) for batch, starts in runs))
