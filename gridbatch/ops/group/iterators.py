"""A sorted stream as a key and an iterator for each group, however large or small the groups."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream
from gridbatch.model.errors import UsageError
from gridbatch.udf.records import slice_starts

T = TypeVar("T")


def sliced_runs(
    stream: Stream, keys: Sequence[str], whole_batches: bool = False
) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
    """Batches small enough to turn into Python objects, with the rows at which a key starts."""
    for batch, is_start in key_runs(stream, keys):
        starts = (
            range(0, 1, len(batch)) if whole_batches else slice_starts(len(batch), [stream.schema])
        )
        for start in starts:
            rows = slice(start, start + starts.step)
            yield batch[rows], np.flatnonzero(is_start[rows])


class KeyGroups:
    """Iterate for `(key, items)`. A subclass says what the keys and the items of a batch are."""

    def __init__(self, stream: Stream, keys: Sequence[str], whole_batches: bool = False) -> None:
        self._slices = sliced_runs(stream, keys, whole_batches)
        self._input_error: BaseException | None = None
        self._batch: pa.RecordBatch | None = None
        self._starts: Numbers = np.empty(0, np.int64)
        self._items: Any = None
        self._open_group: object = None

    def keys_of(self, batch: pa.RecordBatch, rows: Numbers) -> list[Any]:
        raise NotImplementedError

    def items_of(self, batch: pa.RecordBatch) -> Any:
        raise NotImplementedError

    def part(self, items: Any, start: int, end: int, is_first: bool) -> Iterator[Any]:
        """The items of some rows, which are a group's first ones or follow its last part."""
        part: Iterator[Any] = iter(items[start:end])
        return part

    def __iter__(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        self._advance()
        while self._batch is not None:
            keys, starts = self.keys_of(self._batch, self._starts), self._starts.tolist()
            items, length = self._converted(), len(self._batch)
            parts = map(
                self.part, itertools.repeat(items), starts, starts[1:], itertools.repeat(True)
            )
            yield from zip(keys[:-1], parts, strict=True)

            # A batch's last group may go on in the batches that follow.
            last = self._batch
            self._open_group = group = object()
            first_part = self.part(items, starts[-1], length, True)
            yield (
                keys[-1],
                itertools.chain(first_part, itertools.chain.from_iterable(self._rest(group))),
            )
            self._open_group = None
            self._raise_input_error()
            if self._batch is last:
                self._advance()
            while self._batch is not None and not len(self._starts):
                self._advance()

    def _rest(self, group: object) -> Iterator[Iterator[Any]]:
        while True:
            if self._open_group is not group:
                raise UsageError("A group's iterator works only until its function call ends.")
            try:
                self._advance()
                if self._batch is None:
                    return
                is_last = len(self._starts) > 0
                end = int(self._starts[0]) if is_last else len(self._batch)
                part = self.part(self._converted(), 0, end, False) if end else iter(())
            except BaseException as error:
                self._input_error = error
                raise
            yield part
            if is_last:
                return

    def _advance(self) -> None:
        self._items = None
        self._batch, self._starts = next(self._slices, (None, self._starts))

    def _converted(self) -> Any:
        if self._items is None:
            self._items = self.items_of(self._batch)
        return self._items

    def _raise_input_error(self) -> None:
        if self._input_error is not None:
            raise self._input_error

    def with_input_errors(self, results: Iterator[T]) -> Iterator[T]:
        """A failure of the input is raised inside the user's code, which must not hide it."""
        try:
            for result in results:
                self._raise_input_error()
                yield result
        except Exception:
            self._raise_input_error()
            raise
