"""Which group each row of a batch belongs to, and the simple reductions over such groups."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import (
    Flags,
    Numbers,
    as_arrow,
    as_numbers,
    null_flags,
    zero_filled,
)
from gridbatch.columns.keys.packing import pack
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.keys.word_table import WordTable
from gridbatch.columns.keys.words import word_readers

_MAX_DIRECT_SLOTS_PER_ROW = 3
_LEADING_ROWS_PER_GROUP = 16


class Groups:
    """The group of each row, numbered in no order. As many groups as rows are 0, 1, 2..."""

    def __init__(
        self, ids: Numbers, count: int, sizes: Numbers | None = None, firsts: Numbers | None = None
    ) -> None:
        self.ids, self.count = ids, count
        self._sizes, self._firsts = sizes, firsts

    @classmethod
    def by_hashing(cls, keys: Sequence[pa.Array], num_rows: int) -> "Groups":
        """Group rows in any order, under the key rules. Keys may be in their cheaper forms."""
        if not keys:
            return cls(np.zeros(num_rows, np.intp), 1)
        if not num_rows:
            return cls.one_each(0)
        words, sizes = zip(*pack(keys), strict=True)
        if len(words) == 1 and sizes[0] <= _MAX_DIRECT_SLOTS_PER_ROW * num_rows:
            return cls._of_slots(words[0])
        first_rows = WordTable(words, 1).first_rows
        firsts = np.flatnonzero(first_rows == np.arange(num_rows))
        if len(firsts) == num_rows:
            return cls(firsts, num_rows)
        return cls(_renumbered(first_rows, firsts), len(firsts), firsts=firsts)

    @classmethod
    def from_starts(cls, starts: Flags) -> "Groups":
        """Group sorted rows. The first is in group 0 even if its key began earlier."""
        firsts = np.flatnonzero(starts)
        if not starts[0]:
            firsts = np.append(0, firsts)
        ids = np.cumsum(starts, dtype=np.intp)
        ids -= int(starts[0])
        return cls(ids, len(firsts), np.diff(firsts, append=len(starts)), firsts)

    @classmethod
    def one_each(cls, num_rows: int) -> "Groups":
        return cls(np.arange(num_rows), num_rows)

    @classmethod
    def _of_slots(cls, slots: Numbers) -> "Groups":
        """Group small whole numbers through a table, which is several times faster than hashing."""
        sizes = np.bincount(slots)
        used = np.flatnonzero(sizes > 0)
        if len(used) == len(slots):
            return cls.one_each(len(slots))
        ids = slots if len(used) == len(sizes) else _renumbered(slots, used)
        return cls(ids, len(used), sizes.take(used))

    @property
    def is_one_each(self) -> bool:
        return self.count == len(self.ids)

    def total(self, numbers: Numbers) -> Numbers:
        """Add up each group. The caller sees to it that nothing overflows."""
        if self.is_one_each:
            return numbers
        if self.count == 1:
            return np.array([numbers.sum()])
        return self.reduce(np.add, numbers, 0)

    def reduce(self, pick: np.ufunc, numbers: Numbers, start: float) -> Numbers:
        if self.count == 1:
            return np.array([pick.reduce(numbers, initial=start)], numbers.dtype)
        # NumPy is fast at this only for its own instance of a type, which a view may lack.
        numbers = numbers.view(numbers.dtype.type)
        results = np.full(self.count, start, numbers.dtype)
        pick.at(results, self.ids, numbers)
        return results

    def size(self, chosen: Flags | None = None) -> Numbers:
        """Count each group's rows, or only the chosen ones."""
        if self.count == 1:
            return np.array([len(self.ids) if chosen is None else np.count_nonzero(chosen)])
        if chosen is not None:
            return self.total(chosen.astype(np.int64))
        if self._sizes is None:
            is_lone = self.is_one_each
            self._sizes = (
                np.ones(self.count, np.int64)
                if is_lone
                else np.bincount(self.ids, minlength=self.count)
            )
        return self._sizes

    def first_rows(self, chosen: Flags | None = None) -> Numbers:
        """Return each group's first row among the chosen, or -1."""
        if chosen is not None:
            return self._last_written(np.flatnonzero(chosen)[::-1])
        if self._firsts is None:
            leading = (self.count + 64) * _LEADING_ROWS_PER_GROUP
            if 4 * leading < len(self.ids):
                self._firsts = self._last_written(np.arange(leading)[::-1])
            if self._firsts is None or self._firsts.min() < 0:
                self._firsts = self._last_written(np.arange(len(self.ids))[::-1])
        return self._firsts

    def last_rows(self, chosen: Flags | None = None) -> Numbers:
        return self._last_written(
            np.arange(len(self.ids)) if chosen is None else np.flatnonzero(chosen)
        )

    def _last_written(self, rows: Numbers) -> Numbers:
        rows = np.ascontiguousarray(rows)
        found = np.full(self.count, -1)
        found[self.ids.take(rows)] = rows
        return found


def _renumbered(numbers: Numbers, used: Numbers) -> Numbers:
    """The place of each number among `used`, which ascend."""
    places = np.empty(used[-1] + 1, np.intp)
    places[used] = np.arange(len(used))
    return places.take(numbers)


def present(values: pa.Array) -> Flags | None:
    """Flag the values that are not null. None stands for all of them."""
    return ~null_flags(values) if values.null_count else None


def count(values: pa.Array, groups: Groups) -> pa.Array:
    return as_arrow(groups.size(present(values)))


def add_counts(counts: pa.Array, groups: Groups) -> pa.Array:
    return as_arrow(groups.total(zero_filled(counts)))


def first(values: pa.Array, groups: Groups) -> pa.Array:
    return values if groups.is_one_each else gather(values, groups.first_rows(present(values)))


def last(values: pa.Array, groups: Groups) -> pa.Array:
    return values if groups.is_one_each else gather(values, groups.last_rows(present(values)))


def smallest(values: pa.Array, groups: Groups) -> pa.Array:
    return _extreme(values, groups, np.minimum)


def largest(values: pa.Array, groups: Groups) -> pa.Array:
    return _extreme(values, groups, np.maximum)


def _extreme(values: pa.Array, groups: Groups, pick: np.ufunc) -> pa.Array:
    """Take each group's first value among those that are least or greatest in key order."""
    if groups.is_one_each:
        return values
    kind = values.type
    is_float = kind in (pa.float32(), pa.float64())
    is_short_decimal = pa.types.is_decimal64(kind)
    if len(values) and (
        is_float or is_short_decimal or pa.types.is_integer(kind) or pa.types.is_temporal(kind)
    ):
        valid = present(values)
        best = _best(as_numbers(values), valid, groups, pick)
        # Only the first record tells which zero or which NaN it is.
        if not is_float or (np.abs(best) > 0).all():
            return as_arrow(best, None if valid is None else groups.size(valid) == 0).view(kind)
    return gather(values, extreme_rows(values, groups, pick))


def extreme_rows(values: pa.Array, groups: Groups, pick: np.ufunc) -> Numbers:
    """Each group's first row with the least (`np.minimum`) or greatest value, or -1 for none."""
    if values.null_count == len(values):
        return np.full(groups.count, -1)
    if pa.types.is_dictionary(values.type):
        values = _ranks(values)
    keys = SortKeys([orderable(values)], [pick is np.maximum], len(values))
    # Word by word, only the rows that tie for the best go on.
    rows, ties = None, groups
    for read in word_readers(keys):
        words = read(rows)
        kept = np.flatnonzero(words == _best(words, None, ties, np.minimum).take(ties.ids))
        rows, ties = kept if rows is None else rows[kept], Groups(ties.ids[kept], groups.count)
        if len(rows) == groups.count:
            break
    firsts = ties.first_rows() if rows is None else rows[ties.first_rows()]
    return np.where(null_flags(values)[firsts], -1, firsts) if values.null_count else firsts


def _ranks(encoded: pa.DictionaryArray) -> pa.Array:
    count = len(encoded.dictionary)
    ranks = np.empty(count, np.int64)
    ranks[sort_order(SortKeys([orderable(encoded.dictionary)], [False], count))] = np.arange(count)
    return as_arrow(ranks).take(encoded.indices)


def _best(numbers: Numbers, valid: Flags | None, groups: Groups, pick: np.ufunc) -> Numbers:
    if numbers.dtype.kind == "f":
        worst = np.inf if pick is np.minimum else -np.inf
    else:
        worst = np.iinfo(numbers.dtype).max if pick is np.minimum else np.iinfo(numbers.dtype).min
    with np.errstate(invalid="ignore"):
        return groups.reduce(
            pick, numbers if valid is None else np.where(valid, numbers, worst), worst
        )
