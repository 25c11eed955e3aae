"""Hash tables of whole arrays: finding the first row that has each key."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_numbers
from gridbatch.columns.keys.hashing import key_fingerprints, scramble
from gridbatch.columns.keys.sort_keys import SortKeys

_MAX_DIRECT_SLOTS_PER_ROW = 12
_ALWAYS_DIRECT_SLOTS = 2**19
_MIN_SLOTS_PER_ROW = 3

Confirm = Callable[[Numbers, Numbers], Flags]
"""Given rows of the table and rows of the keys sought, says which pairs are truly equal."""


class WordTable:
    """A hash table of 64-bit words, in levels: those that lose their slot go to the next one.

    A slot holds one more than its row, negated if some other word wanted it too.
    """

    def __init__(self, words: Numbers, confirm: Confirm | None = None) -> None:
        self._words = words = words.view(np.uint64)
        self._levels: list[Numbers] = []
        self.first_rows: Numbers = np.empty(0, np.intp)
        """For each row, the first that has its word."""
        rows = np.arange(len(words), dtype=np.int32)
        while len(rows):
            size = 1 << (_MIN_SLOTS_PER_ROW * len(rows)).bit_length()
            slots = _slots(words, size, len(self._levels))
            level = np.zeros(size, np.int32)
            # Of several writes to one slot the last stays, so this leaves the first row in each.
            level[slots[::-1].copy()] = rows[::-1] + 1
            winners = np.subtract(level.take(slots), 1, dtype=np.intp)
            lost = np.flatnonzero(~self._agree(winners, words, rows, confirm))
            level[slots[lost]] = ~winners[lost]
            if self._levels:
                self.first_rows[rows] = winners
            else:
                self.first_rows = winners
            self._levels.append(level)
            rows, words = rows[lost], words[lost]

    def find(self, words: Numbers, confirm: Confirm | None = None) -> tuple[Numbers, Flags]:
        """For each word, its first row and whether it has one."""
        words = words.view(np.uint64)
        rows: Numbers | None = None
        for depth, level in enumerate(self._levels):
            entries = level.take(_slots(words, len(level), depth))
            candidates = np.subtract(np.abs(entries), 1, dtype=np.intp)
            agree = self._agree(candidates, words, rows, confirm)
            rest = np.flatnonzero((entries < 0) & ~agree)
            if rows is None:
                places, found, rows = candidates, agree, rest
            else:
                places[rows], found[rows], rows = candidates, agree, rows[rest]
            if not len(rest):
                break
            words = words[rest]
        return places, found

    def _agree(
        self, candidates: Numbers, words: Numbers, rows: Numbers | None, confirm: Confirm | None
    ) -> Flags:
        agree: Flags = self._words.take(candidates, mode="clip") == words
        if confirm is not None:
            hits = np.flatnonzero(agree & (candidates >= 0))
            agree[:] = False
            agree[hits] = confirm(candidates[hits], hits if rows is None else rows[hits])
        return agree


def _slots(words: Numbers, size: int, depth: int) -> Numbers:
    factor = scramble(np.array([depth], np.uint64))[0] | np.uint64(1)
    slots = words * factor
    slots >>= np.uint64(65 - size.bit_length())
    return slots.view(np.int64)


class KeyTable:
    """Finds keys among at least one given key. None of those has a null.

    Integers are packed into one word, which is the place in a table if their range is small.
    Other keys go by their fingerprints, and are compared whole.
    """

    def __init__(self, keys: SortKeys) -> None:
        self._keys = keys
        self._ranges = _integer_ranges(keys)
        self._direct: Numbers | None = None
        words = self._words(keys)
        span = math.prod(size for _, size in self._ranges) if self._ranges else math.inf
        if span > max(_ALWAYS_DIRECT_SLOTS, _MAX_DIRECT_SLOTS_PER_ROW * keys.num_rows):
            self._hashed = WordTable(words, self._confirmer(keys))
            self.first_rows = self._hashed.first_rows
            return
        # The slots at both ends stay empty, for the words that are out of range.
        self._direct = np.zeros(int(span) + 2, np.int32)
        self._direct[words[::-1].copy()] = np.arange(keys.num_rows, 0, -1, dtype=np.int32)
        self.first_rows = np.subtract(self._direct.take(words), 1, dtype=np.intp)

    def find(self, keys: SortKeys) -> tuple[Numbers, Flags]:
        """For each key, its first row and whether it has one."""
        words = self._words(keys)
        if self._direct is None:
            places, found = self._hashed.find(words, self._confirmer(keys))
        else:
            entries = self._direct.take(words, mode="clip")
            places, found = np.subtract(entries, 1, dtype=np.intp), entries > 0
        if any(column.null_count for column in keys.columns):
            found &= ~keys.nulls()
        return places, found

    def _words(self, keys: SortKeys) -> Numbers:
        """Packed keys count from 1. Subtraction wraps, so no two values give one word."""
        if not self._ranges:
            return key_fingerprints(keys)
        if len(self._ranges) == 1:
            return above(as_numbers(keys.columns[0]), self._ranges[0][0] - 1)
        words, is_inside = np.zeros(keys.num_rows, np.int64), np.ones(keys.num_rows, np.bool_)
        for column, (least, size) in zip(keys.columns, self._ranges, strict=True):
            digits = above(as_numbers(column), least)
            is_inside &= digits.view(np.uint64) < size
            words *= size
            words += digits
        words += 1
        words *= is_inside
        return words

    def _confirmer(self, keys: SortKeys) -> Confirm | None:
        if self._ranges:
            return None
        return lambda mine, theirs: self._keys.take(mine).equals(keys.take(theirs))


def above(numbers: Numbers, least: int) -> Numbers:
    """Each integer minus `least`, modulo 2**64, as a new array of int64."""
    wrapped = np.int64((least + 2**63) % 2**64 - 2**63)
    differences: Numbers = np.subtract(numbers, wrapped, dtype=np.int64, casting="unsafe")
    return differences


def _integer_ranges(keys: SortKeys) -> list[tuple[int, int]]:
    """The least value and the size of the range of each field, if they fit in one word."""
    if not all(pa.types.is_integer(column.type) for column in keys.columns):
        return []
    ends = [(int(values.min()), int(values.max())) for values in map(as_numbers, keys.columns)]
    ranges = [(least, most - least + 1) for least, most in ends]
    return ranges if len(ranges) == 1 or math.prod(size for _, size in ranges) < 2**63 else []
