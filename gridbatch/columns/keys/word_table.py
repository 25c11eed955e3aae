"""A hash table that is built from whole arrays, and searched for whole arrays."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.keys.hashing import scramble

_GLANCED_ROWS = 1024

Confirm = Callable[[Numbers, Numbers], Flags]
"""Given rows of the table and rows of the keys sought, says which pairs are truly equal."""


class WordTable:
    """A hash table of keys of 64-bit words, in levels: those that lose a slot try the next level.

    A slot holds one more than its row, negated if some other key wanted it too.
    """

    def __init__(
        self, words: Sequence[Numbers], slots_per_row: int, confirm: Confirm | None = None
    ) -> None:
        self._words = words = [word.view(np.uint64) for word in words]
        self._levels: list[Numbers] = []
        self.first_rows: Numbers = np.empty(0, np.intp)
        """For each row, the first that has its key."""
        rows = np.arange(len(words[0]), dtype=np.int32)
        while len(rows):
            size = 1 << (slots_per_row * len(rows)).bit_length()
            slots = _slots(words, size, len(self._levels))
            level = first_in_each(slots, rows, size)
            winners = np.subtract(level.take(slots), 1, dtype=np.intp)
            lost = np.flatnonzero(~self._agree(winners, words, rows, confirm))
            level[slots.take(lost)] = ~winners.take(lost)
            if self._levels:
                self.first_rows[rows] = winners
            else:
                self.first_rows = winners
            self._levels.append(level)
            rows, words = rows.take(lost), [word.take(lost) for word in words]

    def find(
        self, words: Sequence[Numbers], confirm: Confirm | None = None
    ) -> tuple[Numbers, Flags]:
        """For each key, its first row and whether it has one."""
        words = [word.view(np.uint64) for word in words]
        rows: Numbers | None = None
        for depth, level in enumerate(self._levels):
            entries = level.take(_slots(words, len(level), depth))
            if rows is None and 3 * np.count_nonzero(entries[:_GLANCED_ROWS]) < _GLANCED_ROWS < len(
                entries
            ):
                # Most keys have met an empty slot, and need no more work.
                places, found = np.zeros(len(entries), np.intp), np.zeros(len(entries), np.bool_)
                rows = np.flatnonzero(entries != 0)
                entries, words = entries.take(rows), [word.take(rows) for word in words]
            candidates = np.subtract(np.abs(entries), 1, dtype=np.intp)
            agree = self._agree(candidates, words, rows, confirm)
            rest = np.flatnonzero((entries < 0) & ~agree)
            if rows is None:
                places, found, rows = candidates, agree, rest
            else:
                places[rows], found[rows], rows = candidates, agree, rows.take(rest)
            if not len(rest):
                break
            words = [word.take(rest) for word in words]
        return places, found

    def _agree(
        self,
        candidates: Numbers,
        words: Sequence[Numbers],
        rows: Numbers | None,
        confirm: Confirm | None,
    ) -> Flags:
        agree: Flags = candidates >= 0
        for own, sought in zip(self._words, words, strict=True):
            agree &= own.take(candidates, mode="clip") == sought
        if confirm is not None:
            hits = np.flatnonzero(agree)
            agree[hits] = confirm(candidates[hits], hits if rows is None else rows[hits])
        return agree


def first_in_each(slots: Numbers, rows: Numbers, size: int) -> Numbers:
    """A table with one more than the first of the `rows` that has each slot, or else 0."""
    table = np.zeros(size, np.int32)
    # Of several writes to one slot, the last stays.
    table[slots[::-1].copy()] = rows[::-1] + 1
    return table


def _slots(words: Sequence[Numbers], size: int, depth: int) -> Numbers:
    slots = words[0] * _factor(depth)
    for word in words[1:]:
        slots ^= slots >> np.uint64(29)
        slots += word
        slots *= _factor(depth)
    slots >>= np.uint64(65 - size.bit_length())
    return slots.view(np.int64)


@functools.cache
def _factor(depth: int) -> np.uint64:
    return np.uint64(scramble(np.array([depth], np.uint64))[0] | np.uint64(1))
