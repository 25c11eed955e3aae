"""Finding the right records that meet one or two inequalities, without trying the others.

Each key's records are sorted by the first inequality's value, so those that meet it are a range.
A tree of the best values for the second then leads to the ones in that range that meet both.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import CACHED_ROWS, Flags, Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.kernels.comparison import comparable
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.expr.evaluate import evaluate
from gridbatch.model.errors import SchemaError
from gridbatch.ops.join.inequalities import Inequality
from gridbatch.ops.join.row_ranges import MISSING, Side, spell_out
from gridbatch.ops.window.searching import places_among

RowPairs = tuple[Numbers, Numbers]

_FANOUT_BITS = 3
_FEW_CANDIDATES = 12
_ROW_BITS = 32


class RangeFinder:
    """Keeps an index for each right side, for as long as that is in use."""

    def __init__(self, inequalities: Sequence[Inequality]) -> None:
        self._inequalities = [each for each in inequalities if _has_order(each)]
        self._indexes: WeakKeyDictionary[Side, _Index] = WeakKeyDictionary()

    def mirrored(self) -> "RangeFinder":
        return RangeFinder([each.mirrored() for each in self._inequalities])

    def candidates(
        self, left: Side, right: Side, rows: Numbers, starts: Numbers, counts: Numbers
    ) -> "Candidates | None":
        """For left rows and the right's ranges with their keys. None if it is best to try all."""
        unindexed = 0 if right in self._indexes else right.batch.num_rows
        is_worth_it = counts.sum() > _FEW_CANDIDATES * (len(rows) + unindexed)
        if not (is_worth_it and self._inequalities and len(left.batch) and len(right.batch)):
            return None
        try:
            if right not in self._indexes:
                self._indexes[right] = _Index(right, self._inequalities)
            return self._indexes[right].candidates(left.batch, rows, starts)
        except SchemaError:
            return None  # The rest of the condition may guard the records that a value fails on.


def _has_order(inequality: Inequality) -> bool:
    return not any(pa.types.is_null(value.type) for value in inequality.values)


def _keys(inequality: Inequality, side: int, batch: pa.RecordBatch) -> tuple[SortKeys, Flags]:
    """In an order in which the right values that meet it come first, and which can meet none."""
    types = [value.type for value in inequality.values]
    schemas = [
        pa.schema({"value": comparable(pa.nulls(0, own), other).type})
        for own, other in (types, types[::-1])
    ]
    values = comparable(evaluate(inequality.values[side], batch, "join"), types[1 - side])
    if pa.types.is_floating(values.type):
        values = as_arrow(as_numbers(values), null_flags(values) | np.isnan(as_numbers(values)))
    read = common_key_readers(schemas[0], ["value"], schemas[1], ["value"])[side]
    columns = read(pa.record_batch([values], ["value"])).columns
    descending = [inequality.is_left_less] * len(columns)
    return SortKeys(columns, descending, len(values)), null_flags(values)


def _within(key_starts: Numbers | None, keys: SortKeys) -> SortKeys:
    if key_starts is None:
        return keys
    return SortKeys([as_arrow(key_starts), *keys.columns], [False, *keys.descending], keys.num_rows)


class _Index:
    def __init__(self, side: Side, inequalities: Sequence[Inequality]) -> None:
        self._inequalities, count = inequalities, side.batch.num_rows
        self._has_keys = side.key_starts is not None
        key_starts = np.zeros(count, np.int64)
        if side.key_starts is not None:
            key_starts = side.key_starts.repeat(np.diff(side.key_starts, append=count))
        first = _within(
            key_starts if self._has_keys else None, _keys(inequalities[0], 1, side.batch)[0]
        )
        order = sort_order(first)
        self._sorted = [first.take(order)]
        ranks = np.zeros(count, np.int32)
        for inequality in inequalities[1:]:
            second = _keys(inequality, 1, side.batch)[0]
            by_second = sort_order(second)
            self._sorted.append(second.take(by_second))
            ranks[by_second] = np.arange(count, dtype=np.int32)
        ranks = ranks.take(order)
        reach = np.maximum.accumulate((key_starts << _ROW_BITS) - ranks)
        self._reach = SortKeys([as_arrow(reach)], [False], count)
        """It ascends with the keys, and within one as the best rank so far falls."""
        # The last place stands for the partner of a record that has none.
        self.rows = np.append(order, MISSING)
        self.best_ranks = [np.append(ranks, np.int32(-1))]
        """Each level has the least of several in the level before."""
        while len(level := self.best_ranks[-1]) > 1:
            self.best_ranks.append(
                np.minimum.reduceat(level, np.arange(0, len(level), 1 << _FANOUT_BITS))
            )

    def candidates(self, left: pa.RecordBatch, rows: Numbers, key_starts: Numbers) -> "Candidates":
        is_pair = (rows != MISSING) & (key_starts != MISSING)
        can_match = is_pair.copy()
        places: list[Numbers] = []
        for inequality, known in zip(self._inequalities, self._sorted, strict=True):
            keys, nulls = _keys(inequality, 0, left)
            can_match &= ~nulls.take(rows)
            sought = _within(key_starts if self._has_keys and not places else None, keys.take(rows))
            is_past = np.full(len(rows), not inequality.is_strict)
            places.append(places_among(known, sought, is_past, are_sorted=False))
        starts, stops, limits = key_starts, places[0], np.ones(len(rows), np.int64)
        if len(places) > 1:
            limits = places[1]
            sought = SortKeys([as_arrow((key_starts << _ROW_BITS) - limits)], [False], len(rows))
            starts = places_among(
                self._reach, sought, np.ones(len(rows), np.bool_), are_sorted=False
            )
        stops = np.where(can_match, stops, 0)
        if not is_pair.all():
            last = len(self.rows) - 1
            starts, stops = np.where(is_pair, starts, last), np.where(is_pair, stops, last + 1)
        return Candidates(self, rows, key_starts, starts, stops, limits)


class Candidates:
    """For each of some left rows, a range of the index, and a limit for the ranks in it."""

    def __init__(
        self,
        index: _Index,
        rows: Numbers,
        key_starts: Numbers,
        starts: Numbers,
        stops: Numbers,
        limits: Numbers,
    ) -> None:
        self._index, self._rows, self._key_starts = index, rows, key_starts
        self._starts, self._stops, self._limits = starts, stops, limits
        self._entries = np.flatnonzero(starts < stops)

    def firsts(self) -> RowPairs:
        """One for each left row that has any. It is likely a match."""
        return self._rows.take(self._entries), self._index.rows.take(self._starts[self._entries])

    def leave_out(self, left_flags: Flags) -> None:
        self._entries = self._entries[~left_flags.take(self._rows.take(self._entries))]

    def pairs(self) -> Iterator[RowPairs]:
        """In left order, then right order. An entry that lacks a side comes as it was given."""
        entries = self._entries
        if not len(entries):
            return
        starts, stops = self._starts.take(entries), self._stops.take(entries)
        mean_length = int((stops - starts).sum()) // len(entries)
        level = max(0, mean_length.bit_length() - 1) // _FANOUT_BITS
        unfinished: list[Numbers] = []
        for found, places in self._descend(level, entries, starts, stops):
            packed = found << _ROW_BITS | self._index.rows.take(places) + 1
            if last_start := int(np.searchsorted(found, found[-1])):
                yield self._in_order([*unfinished, packed[:last_start]])
                unfinished = []
            elif unfinished and unfinished[0][0] >> _ROW_BITS != found[0]:
                yield self._in_order(unfinished)
                unfinished = []
            unfinished.append(packed[last_start:])
        if unfinished:
            yield self._in_order(unfinished)

    def _descend(
        self, level: int, entries: Numbers, starts: Numbers, stops: Numbers
    ) -> Iterator[RowPairs]:
        shift, limits = level * _FANOUT_BITS, self._limits.take(entries)
        firsts = starts >> shift
        counts = ((stops - 1) >> shift) - firsts + 1
        for own, nodes in spell_out(np.arange(len(entries)), firsts, counts, 2 * CACHED_ROWS):
            kept = np.flatnonzero(self._index.best_ranks[level].take(nodes) < limits.take(own))
            own, nodes = own.take(kept), nodes.take(kept)
            if len(kept) and level:
                inner_starts = np.maximum(starts.take(own), nodes << shift)
                inner_stops = np.minimum(stops.take(own), (nodes + 1) << shift)
                yield from self._descend(level - 1, entries.take(own), inner_starts, inner_stops)
            elif len(kept):
                yield entries.take(own), nodes

    def _in_order(self, pieces: list[Numbers]) -> RowPairs:
        packed = np.concatenate(pieces)
        packed.sort()
        entries, rights = packed >> _ROW_BITS, (packed & (2**_ROW_BITS - 1)) - 1
        if rights.min() == MISSING:
            rights = np.where(rights == MISSING, self._key_starts.take(entries), rights)
        return self._rows.take(entries), rights
