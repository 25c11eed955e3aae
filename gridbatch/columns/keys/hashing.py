"""Hashes of keys: the default one, which stored tables depend on, and a faster one for a job.

docs/keys.md defines the default hash. Changing any result of it needs a new partitioner name.
"""

from collections.abc import Sequence

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import CACHED_ROWS, Numbers, as_limbs, as_numbers, null_flags
from gridbatch.columns.keys.bytestrings import ByteStrings
from gridbatch.columns.keys.kinds import (
    DAY_NANOSECONDS,
    canonical_floats,
    low_64_bits,
    storage,
    tick_nanoseconds,
)
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.types.families import KeyKind, key_kind

_MAX_VECTORIZED_BYTES = 128
"""Beyond this length, a call for each value is cheaper than a pass for each block."""
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def bucket_numbers(batch: pa.RecordBatch, keys: Sequence[str], num_chunks: int) -> Numbers:
    return buckets_of(key_hashes(batch, keys), num_chunks)


def buckets_of(hashes: Numbers, num_chunks: int) -> Numbers:
    hashes = hashes & np.uint32(0x7FFFFFFF)
    # NumPy divides by a constant with vector instructions, but takes remainders one by one.
    hashes -= hashes // np.uint32(num_chunks) * np.uint32(num_chunks)
    return hashes.view(np.int32)


def key_hashes(batch: pa.RecordBatch, keys: Sequence[str]) -> Numbers:
    """The default 32-bit hash of each record's key."""
    hashes = np.zeros(batch.num_rows, np.uint32)
    for number, key in enumerate(keys):
        column = storage(batch.column(key))
        by_code = None
        if pa.types.is_dictionary(column.type):  # One more, since it may be empty.
            by_code = np.append(_value_hashes(column.dictionary), np.uint32(0))
        for start in range(0, len(column), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            if by_code is None:
                own = _value_hashes(column[rows])
            else:
                own = by_code.take(as_numbers(column.indices[rows]), mode="clip")
                own[null_flags(column[rows])] = 0
            hashes[rows] = _murmur3(np.stack([hashes[rows], own]), None, 8) if number else own
    return hashes


def fingerprints(batch: pa.RecordBatch, keys: Sequence[str]) -> Numbers:
    """A well-mixed 64-bit hash, alike for equal keys of one schema. It is never stored."""
    return key_fingerprints(SortKeys.of(batch, keys))


def key_fingerprints(keys: SortKeys) -> Numbers:
    hashes = np.zeros(keys.num_rows, np.uint64)
    for column in keys.columns:
        for start in range(0, len(column), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            hashes[rows] = scramble(hashes[rows] ^ _value_fingerprints(column[rows]))
    return hashes


def scramble(words: Numbers) -> Numbers:
    """Spread each bit of a uint64 over all of its bits, in place, as SplitMix64 does."""
    words += _GOLDEN_RATIO
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def _value_fingerprints(column: pa.Array) -> Numbers:
    if pa.types.is_integer(column.type):
        hashes = as_numbers(column).astype(np.uint64)
    elif pa.types.is_decimal(column.type):
        hashes = _fold(np.zeros(len(column), np.uint64), as_limbs(column).T.view(np.uint64))
    else:
        strings = ByteStrings(column)
        hashes = strings.lengths.astype(np.uint64)
        for rows, blocks in strings.blocks(8, _MAX_VECTORIZED_BYTES):
            hashes[rows] = _fold(hashes[rows], blocks)
        for row, value in strings.longer_than(_MAX_VECTORIZED_BYTES):
            hashes[row] = xxhash.xxh3_64_intdigest(value)
    if column.null_count:
        hashes[null_flags(column)] = _GOLDEN_RATIO
    return hashes


def _fold(hashes: Numbers, blocks: Numbers) -> Numbers:
    for block in blocks:
        scramble(hashes)
        hashes ^= block
    return hashes


def _value_hashes(column: pa.Array) -> Numbers:
    hashes = np.zeros(len(column), np.uint32)
    if column.null_count == len(column):
        return hashes
    if key_kind(column.type) in (KeyKind.TEXT, KeyKind.BYTES):
        strings = ByteStrings(orderable(column))
        for rows, blocks in strings.blocks(4, _MAX_VECTORIZED_BYTES):
            hashes[rows] = _murmur3(
                blocks[:-1], blocks[-1], strings.lengths[rows].astype(np.uint32)
            )
        for row, value in strings.longer_than(_MAX_VECTORIZED_BYTES):
            hashes[row] = mmh3.mmh3_32_uintdigest(value)
    else:
        hashes = _murmur3(_as_longs(column).view("<u4").reshape(-1, 2).T.copy(), None, 8)
    if column.null_count:
        hashes[null_flags(column)] = 0
    return hashes


def _as_longs(column: pa.Array) -> Numbers:
    """The 64 bits that stand for each value that is neither text nor bytes."""
    kind = column.type
    if pa.types.is_floating(kind):
        return _floats_as_longs(canonical_floats(column))
    if pa.types.is_decimal(kind):
        return _decimals_as_longs(column)
    longs: Numbers = as_numbers(orderable(column)).astype(np.int64)
    if pa.types.is_temporal(kind):
        tick, unit = tick_nanoseconds(kind), DAY_NANOSECONDS if pa.types.is_date(kind) else 1000
        return longs * (tick // unit) if tick >= unit else longs // (unit // tick)
    return longs


def _floats_as_longs(floats: Numbers) -> Numbers:
    is_whole = np.isfinite(floats) & (floats == np.floor(floats))
    return np.where(is_whole, low_64_bits(np.where(is_whole, floats, 0)), floats.view(np.uint64))


def _decimals_as_longs(column: pa.Array) -> Numbers:
    scale = column.type.scale
    unscaled = orderable(column)
    if pa.types.is_integer(unscaled.type):
        unscaled = unscaled.cast(pa.decimal128(38, 0))
    # Long division by hand, because Arrow's gets some quotients wrong, such as 2**64 - 1.
    digits = as_limbs(pc.abs(unscaled)).view("<u4").T.astype(np.uint64, order="C")
    is_whole = np.ones(len(column), np.bool_)
    for places_left in range(scale, 0, -9):
        divisor, remainders = np.uint64(10 ** min(places_left, 9)), np.zeros_like(digits[0])
        for digit in digits[::-1]:
            dividend = remainders << np.uint64(32) | digit
            digit[:] = dividend // divisor
            remainders = dividend - digit * divisor
        is_whole &= remainders == 0
    magnitudes = (digits[1] << np.uint64(32) | digits[0]) * np.uint64(10 ** max(0, -scale) % 2**64)
    longs = np.where(as_limbs(unscaled)[:, -1] < 0, -magnitudes, magnitudes)
    fractions = np.flatnonzero(~is_whole)
    # Arrow's direct cast can miss the nearest float; its parser does not.
    nearest = gather(column, fractions).cast(pa.large_string()).cast(pa.float64())
    longs[fractions] = as_numbers(nearest, np.uint64)
    return longs


def _murmur3(blocks: Numbers, tail: Numbers | None, length: Numbers | int) -> Numbers:
    """MurmurHash3 (x86, 32 bits, seed 0) of each column of `blocks`, which it overwrites."""
    hashes = np.zeros(blocks.shape[1], np.uint32)
    for block in blocks:
        hashes ^= _mix_block(block)
        _rotate_left(hashes, 13)
        hashes *= np.uint32(5)
        hashes += np.uint32(0xE6546B64)
    if tail is not None:
        hashes ^= _mix_block(tail)
    hashes ^= length
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashes ^= hashes >> np.uint32(shift)
        hashes *= np.uint32(factor)
    hashes ^= hashes >> np.uint32(16)
    return hashes


def _mix_block(block: Numbers) -> Numbers:
    block *= np.uint32(0xCC9E2D51)
    _rotate_left(block, 15)
    block *= np.uint32(0x1B873593)
    return block


def _rotate_left(values: Numbers, bits: int) -> None:
    carried = values >> np.uint32(32 - bits)
    values <<= np.uint32(bits)
    values |= carried
