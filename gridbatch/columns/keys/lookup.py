"""Hash tables of whole arrays: finding the first row that has each key."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_limbs, as_numbers
from gridbatch.columns.keys.bytestrings import ByteStrings
from gridbatch.columns.keys.hashing import key_fingerprints, scramble
from gridbatch.columns.keys.packing import MAX_PACKED_TEXT_BYTES, above
from gridbatch.columns.keys.sort_keys import SortKeys

_MAX_DIRECT_SLOTS_PER_ROW = 12
_ALWAYS_DIRECT_SLOTS = 2**19
_GLANCED_ROWS = 1024
_CACHED_SLOTS = 2**16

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


class KeyTable:
    """Finds keys among at least one given key. None of those has a null.

    Integers are packed into one word, which is a place in a table if their range is small.
    Keys with long text go by their fingerprints, and are then compared whole.
    """

    def __init__(self, keys: SortKeys) -> None:
        self._keys = keys
        self._ranges = _integer_ranges(keys)
        self._text_bytes = [ByteStrings(c).longest if _is_text(c) else 0 for c in keys.columns]
        self._is_exact = max(self._text_bytes) <= MAX_PACKED_TEXT_BYTES
        self._direct: Numbers | None = None
        words = self._words(keys)
        span = math.prod(size for _, size in self._ranges) if self._ranges else math.inf
        if span > max(_ALWAYS_DIRECT_SLOTS, _MAX_DIRECT_SLOTS_PER_ROW * keys.num_rows):
            self._hashed = WordTable(
                words, max(3, min(16, _CACHED_SLOTS // keys.num_rows)), self._confirmer(keys)
            )
            self.first_rows = self._hashed.first_rows
            return
        # The slots at both ends stay empty, for the words that are out of range.
        rows = np.arange(keys.num_rows, dtype=np.int32)
        self._direct = first_in_each(words[0], rows, int(span) + 2)
        self._direct = self._direct.astype(np.intp) if span <= _CACHED_SLOTS else self._direct
        self._direct -= 1
        self.first_rows = self._direct.take(words[0]).astype(np.intp, copy=False)

    def find(self, keys: SortKeys) -> tuple[Numbers, Flags]:
        """For each of one or more keys, its first row and whether it has one."""
        words = self._words(keys)
        if self._direct is None:
            places, found = self._hashed.find(words, self._confirmer(keys))
        else:
            places = self._direct.take(words[0], mode="clip")
            found = places >= 0
        if any(column.null_count for column in keys.columns):
            found &= ~keys.nulls()
        return places, found

    def _words(self, keys: SortKeys) -> list[Numbers]:
        if self._ranges:
            return [self._packed(keys)]
        if not self._is_exact:
            return [key_fingerprints(keys)]
        words: list[Numbers] = []
        for column, text_bytes in zip(keys.columns, self._text_bytes, strict=True):
            if _is_text(column):
                strings = ByteStrings(column)
                words += [*strings.words(text_bytes), strings.lengths.astype(np.int64)]
            elif pa.types.is_decimal(column.type):
                words += map(np.ascontiguousarray, as_limbs(column).T)
            else:
                words.append(above(as_numbers(column), 0))
        return words

    def _packed(self, keys: SortKeys) -> Numbers:
        """They count from 1. Subtraction wraps, so no two values give one word."""
        if len(self._ranges) == 1:
            numbers, least = as_numbers(keys.columns[0]), self._ranges[0][0]
            return numbers.astype(np.int64, copy=False) if least == 1 else above(numbers, least - 1)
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
        if self._is_exact:
            return None
        return lambda mine, theirs: self._keys.take(mine).equals(keys.take(theirs))


def _is_text(column: pa.Array) -> bool:
    return column.type in (pa.binary(), pa.large_binary())


def _integer_ranges(keys: SortKeys) -> list[tuple[int, int]]:
    """The least value and the size of the range of each field, if they fit in one word."""
    if not all(pa.types.is_integer(column.type) for column in keys.columns):
        return []
    ends = [(int(values.min()), int(values.max())) for values in map(as_numbers, keys.columns)]
    ends = [(1 if 0 < least < most // 8 else least, most) for least, most in ends]
    ranges = [(least, most - least + 1) for least, most in ends]
    return ranges if len(ranges) == 1 or math.prod(size for _, size in ranges) < 2**63 else []
