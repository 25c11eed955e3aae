"""Keys as sequences of unsigned 64-bit words that compare as the keys do.

Words are read one at a time and only for the rows that still need them, because the first few
bits that vary nearly always settle an order. They mean nothing outside the keys they came from.
"""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import CACHED_ROWS, Flags, Numbers, as_limbs, as_numbers, null_flags
from gridbatch.columns.keys.bytestrings import WORD_BYTES, ByteStrings
from gridbatch.columns.keys.sort_keys import SortKeys

WordReader = Callable[[Numbers | None], Numbers]
"""Gives a new array with one word for each of these rows, or for all rows."""

_MAX_TEXT_WORDS = 5
_PREFIX_WORTH_SKIPPING_BYTES = 4


def word_readers(keys: SortKeys, extremes: Numbers | None = None) -> Iterator[WordReader]:
    """`extremes` are a few rows among which the first and the last key are known to be."""
    for number, (column, is_descending) in enumerate(
        zip(keys.columns, keys.descending, strict=True)
    ):
        if column.null_count == len(column):
            continue
        nulls = null_flags(column) if column.null_count else None
        if nulls is not None:
            yield functools.partial(_unsigned, nulls)
        spans_all = extremes is not None and number == 0 and nulls is None
        for read in _value_readers(column, extremes if spans_all else None):
            yield functools.partial(_directed, read, nulls, is_descending)


def squeeze(words: Numbers, varying: int) -> tuple[Numbers, int]:
    """Keep only the bits that are set in `varying`, side by side. Also say how many they are."""
    moves, num_bits = [], 0
    for run in re.finditer("1+", f"{varying:b}"[::-1]):
        mask = (2 ** len(run[0]) - 1) << num_bits
        moves.append((np.uint64(run.start() - num_bits), np.uint64(mask)))
        num_bits += len(run[0])
    if len(moves) == 1:
        return (words >> moves[0][0] if moves[0][0] else words) & moves[0][1], num_bits
    squeezed = np.zeros(len(words), np.uint64)
    for start in range(0, len(words), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        for shift, bits in moves:
            piece = words[rows] >> shift
            piece &= bits
            squeezed[rows] |= piece
    return squeezed, num_bits


def varying_bits(words: Numbers, compared: Flags | None = None) -> int:
    """The bits in which some word differs from the next. `compared` picks among those pairs."""
    if compared is None:
        return int(np.bitwise_or.reduce(words) ^ np.bitwise_and.reduce(words))
    return int(np.bitwise_or.reduce((words[1:] ^ words[:-1]) * compared))


def _directed(
    read: WordReader, nulls: Flags | None, is_descending: bool, rows: Numbers | None
) -> Numbers:
    words = read(rows)
    if nulls is not None:
        are_null = nulls if rows is None else nulls[rows]
        # Any one word will do, and that of a real value makes no more bits vary.
        words[are_null] = words[are_null.argmin()]
    return np.invert(words, out=words) if is_descending else words


def _value_readers(column: pa.Array, extremes: Numbers | None) -> Iterator[WordReader]:
    if pa.types.is_integer(column.type):
        yield functools.partial(_above_least, as_numbers(column))
    elif pa.types.is_decimal(column.type):
        limbs = as_limbs(column)
        if (limbs[:, 1:] == limbs[:, :1] >> 63).all():
            yield functools.partial(_above_least, limbs[:, 0])
        else:
            yield functools.partial(_above_least, limbs[:, -1])
            for limb in limbs.T[-2::-1]:
                yield functools.partial(_unsigned, limb)
    else:
        spanning = column if extremes is None else gather(column, extremes)
        yield from _text_readers(column, _common_prefix_bytes(spanning))


def _text_readers(column: pa.Array, prefix_bytes: int) -> Iterator[WordReader]:
    strings = ByteStrings(column)
    covered_bytes = min(strings.longest, prefix_bytes + _MAX_TEXT_WORDS * WORD_BYTES)
    for start in range(prefix_bytes, covered_bytes, WORD_BYTES):
        yield functools.partial(strings.word, start)
    if covered_bytes < strings.longest:
        yield functools.partial(_ranks, column)
    elif strings.shortest < strings.longest:
        # Only its length tells a value that ends in zero bytes from a shorter one.
        yield functools.partial(_unsigned, strings.lengths)


def _common_prefix_bytes(column: pa.Array) -> int:
    first, last = column[0].as_py(), column[-1].as_py()
    if None not in (first, last) and _shared_bytes(first, last) < _PREFIX_WORTH_SKIPPING_BYTES:
        return 0
    return _shared_bytes(*pc.min_max(column).as_py().values())


def _shared_bytes(left: bytes, right: bytes) -> int:
    length = min(len(left), len(right))
    differs = np.frombuffer(left, np.uint8, length) != np.frombuffer(right, np.uint8, length)
    return int(np.append(differs, True).argmax())


def _unsigned(values: Numbers, rows: Numbers | None) -> Numbers:
    return (values if rows is None else values[rows]).astype(np.uint64)


def _above_least(values: Numbers, rows: Numbers | None) -> Numbers:
    values = values if rows is None else values[rows]
    words = values.astype(np.uint64)
    words -= values.min().astype(np.uint64)
    return words


def _ranks(column: pa.Array, rows: Numbers | None) -> Numbers:
    """One word for values of any length, at the price of comparing them whole."""
    encoded = (column if rows is None else gather(column, rows)).dictionary_encode("encode")
    ranks: Numbers = as_numbers(pc.rank(encoded.dictionary))[as_numbers(encoded.indices)]
    return ranks
