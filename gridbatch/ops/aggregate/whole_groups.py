"""Results that need all of a group's values at once: distinct counts, quantiles and lists."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, concatenate, detach, gather
from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.kernels import statistics
from gridbatch.columns.kernels.groups import Groups, present
from gridbatch.columns.keys.packing import pack
from gridbatch.columns.keys.permutation import sort_order, working_bytes
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.aggregate.functions import State
from gridbatch.ops.sort.external import sort

_FIELD = "value"
_MAX_LIST_BYTES = 2 * MAX_BATCH_BYTES


def within_batch(state: State, values: pa.Array, groups: Groups) -> pa.Array:
    if state.kind == "count_distinct":
        return _count_distinct(values, groups)
    if state.kind == "list":
        return _lists(values, groups)
    return statistics.quantiles(values, groups, state.fraction)


def _count_distinct(values: pa.Array, groups: Groups) -> pa.Array:
    ids = groups.ids
    if (chosen := present(values)) is not None:
        values, ids = values.filter(as_arrow(chosen)), ids[chosen]
    if len(values) and len(words := pack([values])) == 1:
        digits, size = words[0]
        if len(values) < groups.count * size < 2**63:
            # Sorting plain integers is quicker than hashing them.
            packed = np.sort(ids * size + digits)
            distinct = packed[np.append(True, packed[1:] != packed[:-1])]
            return as_arrow(np.diff(np.searchsorted(distinct, np.arange(groups.count + 1) * size)))
    pairs = Groups.by_hashing([as_arrow(ids), values], len(values))
    firsts = ids if pairs.is_one_each else ids.take(pairs.first_rows())
    return as_arrow(np.bincount(firsts, minlength=groups.count))


def _lists(values: pa.Array, groups: Groups) -> pa.Array:
    order = sort_order(SortKeys([as_arrow(groups.ids)], [False], len(values)))
    offsets = as_arrow(np.append(0, np.cumsum(groups.size())).astype(np.int32))
    lists = pa.ListArray.from_arrays(offsets, gather(values, order))
    return lists if len(values) else pa.nulls(groups.count, lists.type)


class Collector:
    """Takes the values of one group that spans batches. What outgrows memory is sorted on disk."""

    def __init__(self, state: State, ws: Workspace) -> None:
        self._state = state
        self._ws = dataclasses.replace(ws, memory_bytes=ws.memory_bytes * 3 // 4)
        self._spool = Spool(ws)
        self._value_bytes = self._working_bytes = 0

    def add(self, values: pa.Array) -> None:
        if self._state.kind != "list":
            values = values.drop_null()
        if self._state.kind == "count_distinct":
            values = gather(values, Groups.by_hashing([values], len(values)).first_rows())
        batch = pa.record_batch([values], [_FIELD])
        self._spool.append(batch)
        self._value_bytes += batch.nbytes
        self._working_bytes += working_bytes(batch)
        if self._state.kind == "list" and self._value_bytes > _MAX_LIST_BYTES:
            raise SchemaError(
                f"aggregate: one key's list of {self._state.field!r} takes more than 1 GiB,"
                " which is too large for one record. Use group, which streams a key's records."
            )

    def result(self) -> pa.Array:
        """One value. Everything is released."""
        with self._spool as spool:
            fits = self._working_bytes <= min(self._ws.memory_bytes, 2 * MAX_BATCH_BYTES)
            if fits or self._state.kind == "list" or not spool.num_records:
                values = concatenate(list(spool)).column(0)
                return within_batch(self._state, values, Groups.by_hashing([], len(values)))
            ordered = sort(Stream(next(iter(spool)).schema, iter(spool)), [_FIELD], self._ws)
            if self._state.kind == "quantile":
                return self._quantile(ordered.batches, spool.num_records)
            runs = key_runs(ordered, [_FIELD])
            return as_arrow(np.array([sum(np.count_nonzero(starts) for _, starts in runs)]))

    def _quantile(self, ordered: Iterator[pa.RecordBatch], count: int) -> pa.Array:
        ranks, steps = statistics.quantile_ranks(np.array([count]), self._state.fraction)
        wanted, ends = [ranks[0], ranks[0] + (steps[0] > 0)], []
        for batch in ordered:
            ends += [detach(batch.slice(at, 1)).column(0) for at in wanted if 0 <= at < len(batch)]
            wanted = [at - len(batch) for at in wanted]
        return statistics.interpolate(ends[0], ends[1], steps, self._state.fraction)
