"""Keys packed into as few 64-bit words as tell them apart. The words do not keep their order."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_limbs, as_numbers, null_flags
from gridbatch.columns.keys.bytestrings import ByteStrings
from gridbatch.columns.keys.hashing import key_fingerprints
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.keys.word_table import WordTable

MAX_PACKED_TEXT_BYTES = 40
_GLANCED_ROWS = 1024
_WHOLE_WORD = 2**64

Digits = tuple[Numbers, int]
"""Integers, and a number that they are all below when read as unsigned."""


def pack(keys: Sequence[pa.Array]) -> list[Digits]:
    """Words of int64 that are all equal for two rows just if their keys are.

    The keys are not empty, and may be in their cheaper forms. Words of two calls are unrelated.
    """
    words: list[Digits] = []
    for key in keys:
        for digits, size in _digits(key):
            if words and words[-1][1] * size < 2**63:
                word = words[-1][0] * size
                word += digits
                words[-1] = word, words[-1][1] * size
            else:
                words.append((digits.astype(np.int64, copy=False), size))
    return words


def above(numbers: Numbers, least: int) -> Numbers:
    """Each integer minus `least`, modulo 2**64, as a new array of int64."""
    wrapped = np.int64((least + 2**63) % 2**64 - 2**63)
    differences: Numbers = np.subtract(numbers, wrapped, dtype=np.int64, casting="unsafe")
    return differences


def _digits(key: pa.Array) -> Iterator[Digits]:
    nulls = null_flags(key) if key.null_count else None
    if nulls is not None:
        yield nulls, 2
        if key.null_count == len(key):
            return
    if pa.types.is_dictionary(key.type):
        yield _filled(as_numbers(key.indices), nulls), len(key.dictionary)
        return
    key = orderable(key)
    if pa.types.is_integer(key.type):
        yield _ranged(_filled(as_numbers(key), nulls))
    elif pa.types.is_decimal(key.type):
        yield from (_ranged(_filled(limb, nulls)) for limb in as_limbs(key).T)
    else:
        yield from _text_digits(key, nulls)


def _text_digits(key: pa.Array, nulls: Flags | None) -> Iterator[Digits]:
    strings = ByteStrings(key)
    is_even = strings.shortest == strings.longest <= MAX_PACKED_TEXT_BYTES
    if not is_even and len(key[:_GLANCED_ROWS].unique()) <= _GLANCED_ROWS // 4:
        encoded = key.dictionary_encode()  # Arrow's table is the quicker while it is small.
        yield _filled(as_numbers(encoded.indices), nulls), len(encoded.dictionary)
    elif strings.longest > MAX_PACKED_TEXT_BYTES:
        yield _first_equal_rows(SortKeys([key], [False], len(key))), len(key)
    else:
        words = [_filled(word.view(np.int64), nulls) for word in strings.words(strings.longest)]
        yield from ((word, _WHOLE_WORD) for word in words[:-1])
        yield from map(_ranged, words[-1:])
        if strings.shortest < strings.longest or not words:
            yield _filled(strings.lengths, nulls), strings.longest + 1


def _first_equal_rows(keys: SortKeys) -> Numbers:
    def confirm(firsts: Numbers, rows: Numbers) -> Flags:
        agree = firsts == rows
        others = np.flatnonzero(~agree)
        agree[others] = keys.take(firsts[others]).equals(keys.take(rows[others]))
        return agree

    return WordTable([key_fingerprints(keys)], 1, confirm).first_rows


def _filled(numbers: Numbers, nulls: Flags | None) -> Numbers:
    """Give each null one real value, which does not widen the range."""
    return numbers if nulls is None else np.where(nulls, numbers[nulls.argmin()], numbers)


def _ranged(numbers: Numbers) -> Digits:
    least, most = int(numbers.min()), int(numbers.max())
    if least == 0 and numbers.dtype != np.uint64:
        return numbers, most + 1
    return above(numbers, least), most - least + 1
