"""Reading a sorted stream up to a key."""

import collections
from collections.abc import Callable, Iterable
from functools import cached_property

import pyarrow as pa

from gridbatch.columns.keys.sort_keys import RowKey, SortKeys
from gridbatch.model.values import value

KeyReader = Callable[[pa.RecordBatch], SortKeys]


@value
class Keyed:
    """Sorted records with their keys."""

    batch: pa.RecordBatch
    keys: SortKeys

    @cached_property
    def first(self) -> RowKey:
        return self.keys.row(0)

    @cached_property
    def last(self) -> RowKey:
        return self.keys.row(self.keys.num_rows - 1)

    def slice(self, start: int, stop: int) -> "Keyed":
        return Keyed(self.batch.slice(start, stop - start), self.keys.slice(start, stop))


class Cursor:
    """Holds the next two batches of a stream, so that it can tell whether a key goes on."""

    def __init__(self, batches: Iterable[pa.RecordBatch], read_keys: KeyReader) -> None:
        self.held: collections.deque[Keyed] = collections.deque()
        self.holds_the_rest = False
        self._batches = iter(batches)
        self._read_keys = read_keys
        self.refill()

    def refill(self) -> None:
        while len(self.held) < 2 and not self.holds_the_rest:
            batch = next(self._batches, None)
            if batch is None:
                self.holds_the_rest = True
            elif batch.num_rows:
                self.held.append(Keyed(batch, self._read_keys(batch)))

    def pop_before(self, bound: RowKey | None, *, inclusive: bool) -> Keyed | None:
        """Remove the first held batch's records that precede `bound`, or all if there is none."""
        if not self.held:
            return None
        keyed = self.held[0]
        if bound is None or keyed.last < bound or (inclusive and keyed.last == bound):
            return self.held.popleft()
        if bound < keyed.first or (not inclusive and keyed.first == bound):
            return None
        count = keyed.keys.count_before(bound, inclusive=inclusive)
        self.held[0] = keyed.slice(count, keyed.keys.num_rows)
        return keyed.slice(0, count)
