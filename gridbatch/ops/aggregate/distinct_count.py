"""Counting distinct values, however many there are."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow
from gridbatch.columns.kernels.groups import Groups, present
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.aggregate.combining import Combiner
from gridbatch.ops.sort.external import sort

_FIELD = "value"


def count_within_batch(values: pa.Array, groups: Groups) -> Numbers:
    chosen = present(values)
    ids = groups.ids
    if chosen is not None:
        values, ids = values.filter(as_arrow(chosen)), ids[chosen]
    pairs = Groups.by_hashing([values, as_arrow(ids)], len(values))
    return np.bincount(ids[pairs.first_rows()], minlength=groups.count)


class DistinctCounter:
    """Counts the values of one group that spans batches: by hashing, or else by sorting."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = dataclasses.replace(ws, memory_bytes=ws.memory_bytes * 3 // 4)
        self._combiner = Combiner([_FIELD], [], self._ws.memory_bytes)
        self._spool = Spool(ws)

    def add(self, values: pa.Array) -> None:
        if values.null_count < len(values):
            batch = pa.record_batch([orderable(values).drop_null()], [_FIELD])
            for overflow in self._combiner.add(batch):
                self._spool.append(overflow)

    def count(self) -> int:
        """Give the count, and release everything."""
        with self._spool as spool:
            if not spool.num_records:
                return sum(len(pc.unique(held.column(0))) for held in self._combiner.flush())
            for held in self._combiner.flush():
                spool.append(held)
            values = Stream(next(iter(spool)).schema, iter(spool))
            runs = key_runs(sort(values, [_FIELD], self._ws), [_FIELD])
            return sum(int(np.count_nonzero(starts)) for _, starts in runs)
