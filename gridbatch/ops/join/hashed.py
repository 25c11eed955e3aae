"""The join of a stream in any order with one that is held in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import cut, gather
from gridbatch.columns.buffers import Numbers, as_numbers, null_flags
from gridbatch.columns.keys.lookup import KeyTable
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Aligned
from gridbatch.ops.join.matching import (
    FILTERING_JOINS,
    KEEPS_LEFT,
    KEEPS_RIGHT,
    JoinInput,
    Matches,
    Pairing,
    alone,
    mirrored,
)
from gridbatch.ops.join.row_ranges import Side


class BuiltSide:
    """Records, with those of each key side by side, and a table that finds them."""

    def __init__(self, batch: pa.RecordBatch, keys: SortKeys) -> None:
        self.given = batch
        self.rows: Numbers | None = None
        """Which of the given rows each of `records` is, unless they are all there in order."""
        if (nulls := keys.nulls()).any():
            self.rows = np.flatnonzero(~nulls)
            keys = keys.take(self.rows)
        self._table = KeyTable(keys) if keys.num_rows else None
        self._starts: Numbers | None = None
        self._counts: Numbers | None = None
        if self._table is not None:
            self._bring_together(self._table.first_rows)
        sizes = None if self._counts is None else self._counts[self._counts > 0]
        key_starts = None if sizes is None else np.cumsum(sizes) - sizes
        self.records = Side(batch if self.rows is None else gather(batch, self.rows), key_starts)

    def _bring_together(self, first_rows: Numbers) -> None:
        own_rows = np.arange(len(first_rows))
        if (first_rows == own_rows).all():
            return
        self._counts = np.bincount(first_rows)
        if (first_rows[1:] < first_rows[:-1]).any():
            self._starts = np.cumsum(self._counts) - self._counts
            order = np.sort(first_rows << 32 | own_rows) & (2**32 - 1)
            self.rows = order if self.rows is None else self.rows[order]

    def match(self, batch: pa.RecordBatch, side: JoinInput) -> Matches:
        records = Side(batch.select(side.fields))
        if self._table is None:
            return Matches.of_all(records, self.records)
        key = batch.column(side.keys[0])
        if len(side.keys) == 1 and pa.types.is_dictionary(key.type) and len(key.dictionary):
            rows, found = self._table.find(
                side.read_keys(pa.record_batch([key.dictionary], side.keys))
            )
            codes = as_numbers(key.indices).astype(np.intp)
            rows, found = (
                rows.take(codes, mode="clip"),
                found.take(codes, mode="clip") & ~null_flags(key),
            )
        else:
            rows, found = self._table.find(side.read_keys(batch))
        places = rows if self._starts is None else self._starts.take(rows, mode="clip")
        counts = None if self._counts is None else self._counts.take(rows, mode="clip")
        return Matches(records, self.records, found, places, counts)


def probe(built: BuiltSide, side: int, other: JoinInput, pairing: Pairing) -> Iterator[Aligned]:
    """Pairs in the order of `other`, then those built records that come out without a partner.

    `side` says which side of the join the built one is.
    """
    how = pairing.how
    is_filtered = side == 0 and how in FILTERING_JOINS
    if side == 0:
        pairing = pairing.mirrored()
    wants_built = is_filtered or pairing.how in KEEPS_RIGHT
    matched = np.zeros(built.records.batch.num_rows, np.bool_) if wants_built else None
    can_pair = built.records.batch.num_rows or (pairing.how in KEEPS_LEFT and not is_filtered)
    for batch in other.stream.batches if can_pair else ():
        matches = built.match(batch, other)
        if how != "inner":
            matches = matches.settled(pairing, matched)
        if not is_filtered:
            pairs = matches.settled_pairs(pairing)
            yield from map(mirrored, pairs) if side == 0 else pairs
    if matched is None:
        return
    flags = np.zeros(built.given.num_rows, np.bool_)
    flags[slice(None) if built.rows is None else built.rows] = matched
    for batch in cut(
        gather(built.given, np.flatnonzero(flags == (how == "semi"))), pairing.batch_bytes
    ):
        if is_filtered:
            yield Aligned((batch,))
        else:
            yield from alone(batch, other.no_records(), side, pairing.batch_bytes)
