"""The stable order of keys that are in memory."""

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import batch_size
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.keys.words import squeeze, varying_bits, word_readers

_WORKING_BYTES_PER_RECORD = 96
_GLANCED_ROWS = 256


def working_bytes(batch: pa.RecordBatch) -> int:
    """The memory that a batch takes at the peak of being joined to others and sorted."""
    return 5 * batch_size(batch) // 2 + _WORKING_BYTES_PER_RECORD * int(batch.num_rows)


def sort_order(keys: SortKeys) -> Numbers:
    """The row numbers in key order, and in their own order where keys are equal.

    NumPy sorts plain integers far faster than anything else. So each round packs into one word a
    row's group of ties, the next bits of its key, and its place, which keeps the sort stable.
    Only the rows that still tie go on to another round.
    """
    order = np.arange(keys.num_rows)
    if keys.num_rows < 2:
        return order
    bits = _KeyBits(keys)
    places: Numbers | slice = slice(None)
    rows: Numbers | None = None
    ties_next: Flags | None = None
    packed = np.zeros(keys.num_rows, np.uint64)
    while True:
        place_bits = (len(packed) - 1).bit_length()
        room_bits = 64 - place_bits - int(packed[-1]).bit_length()
        if not bits.shift_into(packed, room_bits, rows, ties_next):
            return order
        is_sorted = _ascends(packed[:_GLANCED_ROWS]) and _ascends(packed)
        if is_sorted and bits.is_spent:
            return order
        packed <<= np.uint64(place_bits)
        packed |= (order if rows is None else np.arange(len(packed))).view(np.uint64)
        if not is_sorted:
            packed.sort()
        moves = (packed & np.uint64(2**place_bits - 1)).view(np.int64)
        rows = moves if rows is None else rows[moves]
        if isinstance(places, slice):
            order = rows
        else:
            order[places] = rows
        if bits.is_spent:
            return order

        packed >>= np.uint64(place_bits)
        ties_previous = np.append(False, packed[1:] == packed[:-1])
        tied = np.flatnonzero(ties_previous | np.roll(ties_previous, -1))
        if not len(tied):
            return order
        places = tied if isinstance(places, slice) else places[tied]
        rows, ties_next = rows[tied], ties_previous[tied[1:]]
        bits.keep(moves[tied])
        packed = np.append(0, np.cumsum(~ties_next)).astype(np.uint64)


def _ascends(words: Numbers) -> bool:
    return bool((words[1:] >= words[:-1]).all())


class _KeyBits:
    """Deals out the bits of the keys from the top, leaving out those that cannot break a tie."""

    def __init__(self, keys: SortKeys) -> None:
        self._readers = list(word_readers(keys))[::-1]
        self._rest: Numbers = np.empty(0, np.uint64)
        self._rest_bits = 0

    @property
    def is_spent(self) -> bool:
        return not self._readers and not self._rest_bits

    def shift_into(
        self, packed: Numbers, room_bits: int, rows: Numbers | None, ties_next: Flags | None
    ) -> int:
        """Append up to `room_bits` to each of `packed`, and say how many."""
        free_bits = room_bits
        while free_bits and not self.is_spent:
            if not self._rest_bits:
                words = self._readers.pop()(rows)
                self._rest, self._rest_bits = squeeze(words, varying_bits(words, ties_next))
                continue
            count = min(free_bits, self._rest_bits)
            free_bits -= count
            self._rest_bits -= count
            packed <<= np.uint64(count)
            if self._rest_bits:
                packed |= self._rest >> np.uint64(self._rest_bits)
                self._rest &= np.uint64(2**self._rest_bits - 1)
            else:
                packed |= self._rest
        return room_bits - free_bits

    def keep(self, places: Numbers) -> None:
        """Follow the rows as they are reordered and thinned out."""
        if self._rest_bits:
            self._rest = self._rest[places]
