"""The first records of a sort, without sorting the others."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import concatenate, detach, gather, head
from gridbatch.columns.buffers import Flags, as_flags, as_numbers
from gridbatch.columns.encodings import decoded, decoded_batch
from gridbatch.columns.keys.permutation import sort_order, working_bytes
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.sort.external import sort

_MIN_SAMPLING_STEP = 4


def top(
    stream: Stream, keys: Sequence[str], descending: Sequence[bool], n: int, ws: Workspace
) -> Stream:
    """The first `n` records of a stable sort, in its order. Batches may be in cheaper forms."""
    ranking = _Ranking(stream.schema, keys, descending, n)
    return head(Stream(stream.schema, ranking.best(stream.batches, ws)), n)


class _Ranking:
    def __init__(
        self, schema: pa.Schema, keys: Sequence[str], descending: Sequence[bool], n: int
    ) -> None:
        self._schema, self._keys, self._descending, self._n = schema, keys, descending, n
        self._last: pa.RecordBatch | None = None
        """The n-th record so far. Only one that sorts before it can still get in."""

    def best(self, batches: Iterator[pa.RecordBatch], ws: Workspace) -> Iterator[pa.RecordBatch]:
        contenders = (batch for batch in map(self._contenders, batches) if len(batch))
        held: list[pa.RecordBatch] = []
        held_records = held_bytes = 0
        for batch in contenders:
            held.append(detach(batch))
            held_records += len(batch)
            held_bytes += working_bytes(batch)
            if held_records >= 2 * self._n:
                held = [detach(self._first(concatenate(held)))]
                held_records, held_bytes = self._n, working_bytes(held[0])
                self._last = held[0].slice(self._n - 1)
            if held_bytes > ws.memory_bytes // 2:
                break
        rest = itertools.chain((held.pop(0) for _ in range(len(held))), contenders)
        yield from sort(Stream(self._schema, rest), self._keys, ws, self._descending).batches

    def _contenders(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._last is not None:
            batch = self._before(batch, self._last, inclusive=False)
        step = math.isqrt(len(batch) // self._n)
        if step >= _MIN_SAMPLING_STEP:
            # The n-th of a sample is a bound too, and one that follows an input in reverse order.
            sample = decoded_batch(gather(batch, np.arange(0, len(batch), step)), self._schema)
            batch = self._before(batch, self._first(sample).slice(self._n - 1), inclusive=True)
        return decoded_batch(batch, self._schema)

    def _first(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return gather(batch, sort_order(self._keys_of(batch))[: self._n])

    def _before(
        self, batch: pa.RecordBatch, bound: pa.RecordBatch, *, inclusive: bool
    ) -> pa.RecordBatch:
        limit = bound.column(self._keys[0])
        if not limit.null_count:
            leading = decoded(batch.column(self._keys[0]), limit.type)
            batch = gather(batch, np.flatnonzero(~_beyond(leading, limit, self._descending[0])))
        keys = self._keys_of(decoded_batch(batch, self._schema))
        bounds = self._keys_of(bound).take(np.zeros(len(batch), np.intp))
        flags = ~bounds.precedes(keys) if inclusive else keys.precedes(bounds)
        return gather(batch, np.flatnonzero(flags))

    def _keys_of(self, batch: pa.RecordBatch) -> SortKeys:
        return SortKeys.of(batch, self._keys, self._descending)


def _beyond(column: pa.Array, limit: pa.Array, is_descending: bool) -> Flags:
    """Flag values that surely sort after the one in `limit`. A null or a NaN may go unflagged."""
    if pa.types.is_floating(column.type):
        flags: Flags = (np.less if is_descending else np.greater)(
            as_numbers(column), as_numbers(limit)[0]
        )
        return flags
    return as_flags(
        (pc.less if is_descending else pc.greater)(orderable(column), orderable(limit)[0])
    )
