"""Dropping repeats that are cheap to find, before records are moved or sorted."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, workable
from gridbatch.columns.encodings import decoded_batch
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.stream import Stream, Workspace

_USEFUL_SHRINKAGE = 0.8
_BATCHES_BETWEEN_TRIALS = 8


def thinned(stream: Stream, keys: Sequence[str], ws: Workspace) -> Stream:
    """The records in their order, less some whose key came before. They may be in cheaper forms."""

    def batches() -> Iterator[pa.RecordBatch]:
        batches_to_pass = 0
        for batch in workable(stream.batches, ws.max_input_bytes):
            batches_to_pass -= 1
            if batches_to_pass >= 0:
                yield batch
                continue
            groups = Groups.by_hashing([batch.column(key) for key in keys], len(batch))
            if groups.count > _USEFUL_SHRINKAGE * len(batch):
                batches_to_pass = _BATCHES_BETWEEN_TRIALS
            yield batch if groups.is_one_each else gather(batch, np.sort(groups.first_rows()))

    return Stream(stream.schema, (decoded_batch(batch, stream.schema) for batch in batches()))
