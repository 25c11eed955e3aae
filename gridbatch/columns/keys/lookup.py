"""Finding keys among those of a join's small side."""

import math

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_limbs, as_numbers
from gridbatch.columns.keys.bytestrings import ByteStrings
from gridbatch.columns.keys.hashing import key_fingerprints
from gridbatch.columns.keys.packing import MAX_PACKED_TEXT_BYTES, above
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.keys.word_table import Confirm, WordTable, first_in_each

_MAX_DIRECT_SLOTS_PER_ROW = 12
_ALWAYS_DIRECT_SLOTS = 2**19
_CACHED_SLOTS = 2**16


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
