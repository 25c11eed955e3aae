"""Which group each row of a batch belongs to, and the simple reductions over such groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.keys.sort_keys import orderable


@dataclass(frozen=True)
class Groups:
    """Groups numbered in order of first appearance, so as many groups as rows means 0, 1, 2..."""

    ids: Numbers
    count: int

    @classmethod
    def by_hashing(cls, keys: Sequence[pa.Array], num_rows: int) -> "Groups":
        """Group rows in any order, under the key rules."""
        if not keys:
            return cls(np.zeros(num_rows, np.intp), 1)
        groups = cls._of_values(orderable(keys[0]))
        for key in keys[1:]:
            if groups.count < num_rows:
                inner = cls._of_values(orderable(key))
                groups = cls._of_values(as_arrow(groups.ids * inner.count + inner.ids))
        return groups

    @classmethod
    def from_starts(cls, starts: Flags) -> "Groups":
        """Group sorted rows. The first is in group 0 even if its key began earlier."""
        ids = np.cumsum(starts, dtype=np.intp) - int(starts[0])
        return cls(ids, int(ids[-1]) + 1)

    @classmethod
    def one_each(cls, num_rows: int) -> "Groups":
        return cls(np.arange(num_rows), num_rows)

    @classmethod
    def _of_values(cls, values: pa.Array) -> "Groups":
        if pa.types.is_integer(values.type) and len(values) and not values.null_count:
            numbers = as_numbers(values)
            lowest = numbers.min()
            span = int(numbers.max()) - int(lowest) + 1
            if span <= len(numbers):
                return cls._of_slots(
                    np.subtract(numbers, lowest, dtype=np.intp, casting="unsafe"), span
                )
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        return cls(as_numbers(encoded.indices).astype(np.intp), len(encoded.dictionary))

    @classmethod
    def _of_slots(cls, slots: Numbers, num_slots: int) -> "Groups":
        """Group small whole numbers through a table, which is several times faster than hashing."""
        firsts = cls(slots, num_slots).first_rows()
        ordered = slots[np.sort(firsts[firsts >= 0])]
        ids = np.empty(num_slots, np.intp)
        ids[ordered] = np.arange(len(ordered))
        return cls(ids[slots], len(ordered))

    @property
    def is_one_each(self) -> bool:
        return self.count == len(self.ids)

    def total(self, numbers: Numbers) -> Numbers:
        """Add up each group. The caller sees to it that nothing overflows."""
        if self.is_one_each:
            return numbers
        if self.count == 1:
            return np.array([numbers.sum()])
        totals = np.zeros(self.count, numbers.dtype)
        np.add.at(totals, self.ids, numbers)
        return totals

    def size(self, chosen: Flags | None = None) -> Numbers:
        """Count each group's rows, or only the chosen ones."""
        if self.count == 1:
            return np.array([len(self.ids) if chosen is None else np.count_nonzero(chosen)])
        return np.bincount(self.ids if chosen is None else self.ids[chosen], minlength=self.count)

    def first_rows(self, chosen: Flags | None = None) -> Numbers:
        """Return each group's first row among the chosen, or -1."""
        rows = self._extreme_rows(np.minimum, len(self.ids), chosen)
        return np.where(rows == len(self.ids), -1, rows)

    def last_rows(self, chosen: Flags | None = None) -> Numbers:
        return self._extreme_rows(np.maximum, -1, chosen)

    def _extreme_rows(self, pick: np.ufunc, absent: int, chosen: Flags | None) -> Numbers:
        found = np.full(self.count, absent)
        if chosen is None:
            pick.at(found, self.ids, np.arange(len(self.ids)))
        else:
            rows = np.flatnonzero(chosen)
            pick.at(found, self.ids[rows], rows)
        return found


def present(values: pa.Array) -> Flags | None:
    """Flag the values that are not null. None stands for all of them."""
    return ~null_flags(values) if values.null_count else None


def zero_filled(values: pa.Array) -> Numbers:
    numbers = as_numbers(values)
    return np.where(null_flags(values), 0, numbers) if values.null_count else numbers


def count(values: pa.Array, groups: Groups) -> pa.Array:
    return as_arrow(groups.size(present(values)))


def add_counts(counts: pa.Array, groups: Groups) -> pa.Array:
    return as_arrow(groups.total(zero_filled(counts)))


def first(values: pa.Array, groups: Groups) -> pa.Array:
    return values if groups.is_one_each else gather(values, groups.first_rows(present(values)))


def last(values: pa.Array, groups: Groups) -> pa.Array:
    return values if groups.is_one_each else gather(values, groups.last_rows(present(values)))


def smallest(values: pa.Array, groups: Groups) -> pa.Array:
    return _extreme(values, groups, "min")


def largest(values: pa.Array, groups: Groups) -> pa.Array:
    return _extreme(values, groups, "max")


def _extreme(values: pa.Array, groups: Groups, which: str) -> pa.Array:
    """Take each group's first value among those that are least or greatest in key order."""
    if groups.is_one_each:
        return values
    if values.null_count == len(values):
        return pa.nulls(groups.count, values.type)
    keys = orderable(values)
    if not pa.types.is_integer(keys.type):
        table = pa.table([as_arrow(groups.ids), keys], ["group", "key"])
        found = table.group_by("group", use_threads=False).aggregate([("key", which)])
        winners = found.sort_by("group")[f"key_{which}"].combine_chunks()
        # Decimals are compared without their scale, so a cast would change their value.
        return (winners.view if pa.types.is_decimal(keys.type) else winners.cast)(values.type)
    numbers, valid = as_numbers(keys), ~null_flags(values)
    limits = np.iinfo(numbers.dtype)
    pick, worst = (np.minimum, limits.max) if which == "min" else (np.maximum, limits.min)
    best = np.full(groups.count, worst, numbers.dtype)
    pick.at(best, groups.ids, np.where(valid, numbers, worst) if keys.null_count else numbers)
    return gather(values, groups.first_rows((numbers == best[groups.ids]) & valid))
