"""Reading the same few bytes of every value in a column of text or bytes at once."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import CACHED_ROWS, Numbers, value_offsets

WORD_BYTES = 8
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(WORD_BYTES + 1)], np.uint64)


class ByteStrings:
    """The values of a non-empty array. Those under a null are arbitrary."""

    def __init__(self, array: pa.Array) -> None:
        offsets = value_offsets(array)
        self.lengths: Numbers = np.diff(offsets)
        self.shortest, self.longest = int(self.lengths.min()), int(self.lengths.max())
        self._offsets = offsets
        self._data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]

    @functools.cached_property
    def _starts(self) -> Numbers:
        return self._offsets[:-1].astype(np.int64) - int(self._offsets[0])

    def word(self, start: int, rows: Numbers | None) -> Numbers:
        """Eight bytes from `start` on, filled up with zeros, as numbers that order like them."""
        if self.shortest == self.longest >= WORD_BYTES:
            # A word that would run past the end is read from earlier on, and shifted.
            overrun = max(0, start + WORD_BYTES - self.longest)
            words = np.ndarray(
                len(self.lengths), ">u8", self._data, start - overrun, (self.longest,)
            )
            words = (words if rows is None else words[rows]).astype(np.uint64)
            return np.left_shift(words, np.uint64(8 * overrun), out=words) if overrun else words
        places = (self._starts if rows is None else self._starts[rows]) + start
        words = self._read(places, WORD_BYTES).view("<u8")
        if start + WORD_BYTES > self.shortest:
            lengths = self.lengths if rows is None else self.lengths[rows]
            words &= _FIRST_BYTES.take(lengths - start, mode="clip")
        return words.byteswap(inplace=True)

    def words(self, num_bytes: int) -> list[Numbers]:
        """Enough little-endian words for each value's first `num_bytes`, filled up with zeros."""
        count = -(-num_bytes // WORD_BYTES)
        padded = np.empty(len(self._data) // WORD_BYTES + count + 2, np.uint64)
        padded.view(np.uint8)[: len(self._data)] = self._data
        if self.shortest == self.longest:
            shape, strides = (count, len(self.lengths)), (WORD_BYTES, self.longest)
            strided = np.ndarray(shape, np.uint64, padded, 0, strides)
            return [
                row & _FIRST_BYTES[min(max(self.longest - WORD_BYTES * at, 0), WORD_BYTES)]
                for at, row in enumerate(strided)
            ]
        words = np.empty((count, len(self.lengths)), np.uint64)
        for start in range(0, len(self.lengths), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            starts = np.subtract(self._offsets[:-1][rows], self._offsets[0], dtype=np.int64)
            self._fill(words[:, rows], padded, starts, self.lengths[rows].astype(np.intp))
        return list(words)

    def _fill(self, words: Numbers, padded: Numbers, starts: Numbers, lengths: Numbers) -> None:
        """Two aligned reads and their shifts are faster than NumPy's one unaligned read."""
        places, down = starts >> 3, (starts << 3 & 63).view(np.uint64)
        up, low = np.uint64(64) - down, padded.take(places)
        for at, word in enumerate(words):
            high = padded[at + 1 :].take(places)
            np.bitwise_or(low >> down, high << up, out=word)
            if WORD_BYTES * (at + 1) > self.shortest:
                word &= _FIRST_BYTES.take(lengths - WORD_BYTES * at, mode="clip")
            low = high

    def blocks(self, block_bytes: int, max_bytes: int) -> Iterator[tuple[Numbers | slice, Numbers]]:
        """Give the values of up to `max_bytes` as little-endian blocks, those of a size together.

        Each item is some rows and a new matrix with a column for each of them: its whole blocks,
        then one more with the rest of its bytes, if any, and zeros.
        """
        counts = self.lengths // block_bytes
        counts[self.lengths > max_bytes] = max_bytes // block_bytes + 1
        fewest, most = int(counts.min()), int(counts.max())
        dtype = np.dtype(f"<u{block_bytes}")
        for count in range(fewest, min(most, max_bytes // block_bytes) + 1):
            rows = slice(None) if fewest == most else np.flatnonzero(counts == count)
            lengths = self.lengths[rows]
            if not len(lengths):
                continue
            if self.shortest == self.longest:
                shape, strides = (count + 1, len(lengths)), (block_bytes, self.longest)
                matrix = np.ndarray(
                    shape, dtype, _padded(self._data, block_bytes), 0, strides
                ).copy()
            else:
                values = self._read(self._starts[rows], (count + 1) * block_bytes)
                matrix = values.view(dtype).reshape(-1, count + 1).T.copy()
            matrix[-1] &= _FIRST_BYTES.astype(dtype).take(lengths - count * block_bytes)
            yield rows, matrix

    def longer_than(self, max_bytes: int) -> Iterator[tuple[int, memoryview]]:
        for row in np.flatnonzero(self.lengths > max_bytes).tolist():
            start = self._starts[row]
            yield row, self._data[start : start + self.lengths[row]].data

    def _read(self, places: Numbers, width: int) -> Numbers:
        """The `width` bytes from each place on, with zeros beyond the end of the data."""
        last = len(self._data) - width
        if last < 0:
            return _windows(_padded(self._data, width), width).take(places, mode="clip")
        late = np.flatnonzero(places > last)
        values: Numbers = _windows(self._data, width)[np.minimum(places, last)]
        ending = _windows(_padded(self._data[last:], width), width)
        values[late] = ending.take(places[late] - last, mode="clip")
        return values


def _padded(data: Numbers, num_bytes: int) -> Numbers:
    return np.concatenate([data, np.zeros(num_bytes, np.uint8)])


def _windows(data: Numbers, width: int) -> Numbers:
    """A view whose item i is the `width` bytes from byte i on."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, 0, (1,))
