"""Routing the two sides of a hash join so that no key overloads one chunk.

Each task of the large side deals out the records of its frequent keys over all chunks, and says
which keys those were. The other side then sends its records with such a key to every chunk. Keys
are known by their default hash, which is the same on both sides whatever their types.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers
from gridbatch.columns.keys.hashing import buckets_of, key_hashes
from gridbatch.columns.keys.variety import sampled_rows
from gridbatch.ops.distribute import Router

_SAMPLED_RECORDS = 1024
_MIN_HOT_RECORDS = 2048
_MIN_HOT_SHARE = 0.02
_MAX_HOT_KEYS = 64


class Dealer:
    """The large side's router."""

    def __init__(self, keys: Sequence[str], num_chunks: int) -> None:
        self._keys, self._num_chunks = keys, num_chunks
        self._hot: Numbers = np.empty(0, np.uint32)

    def __call__(self, batch: pa.RecordBatch) -> tuple[None, Numbers]:
        hashes = key_hashes(batch, self._keys)
        chunks = buckets_of(hashes, self._num_chunks)
        step = len(hashes) // _SAMPLED_RECORDS + 1
        sampled, counts = np.unique(hashes[sampled_rows(len(hashes), step)], return_counts=True)
        share = max(_MIN_HOT_SHARE, 0.5 / self._num_chunks)
        hot = sampled[counts * step >= max(_MIN_HOT_RECORDS, share * len(hashes))]
        if len(self._hot) >= _MAX_HOT_KEYS:
            hot = np.intersect1d(hot, self._hot)
        if len(hot):
            self._hot = np.union1d(self._hot, hot)
            rows = np.flatnonzero(np.isin(hashes, hot))
            chunks[rows] = np.arange(len(rows)) * self._num_chunks // len(rows)
        return None, chunks

    def hot_keys(self) -> pa.RecordBatch:
        return pa.record_batch([as_arrow(self._hot)], ["hash"])


def copying_router(hot_keys: pa.RecordBatch, keys: Sequence[str], num_chunks: int) -> Router:
    """The other side's router, given the hot keys of all the dealers."""
    hot = np.unique(as_numbers(hot_keys.column("hash")))

    def route(batch: pa.RecordBatch) -> tuple[Numbers | None, Numbers]:
        hashes = key_hashes(batch, keys)
        chunks = buckets_of(hashes, num_chunks)
        if not len(hot) or not (is_hot := np.isin(hashes, hot)).any():
            return None, chunks
        rows = np.repeat(np.arange(len(hashes)), np.where(is_hot, num_chunks, 1))
        chunks = chunks[rows]
        chunks[is_hot[rows]] = np.tile(np.arange(num_chunks), np.count_nonzero(is_hot))
        return rows, chunks

    return route
