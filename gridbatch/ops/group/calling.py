"""Calling a function once for each key."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.kinds import key_values
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.values import Typed
from gridbatch.ops.group.iterators import KeyGroups
from gridbatch.udf.function import Emitted, UserFunction, on_key
from gridbatch.udf.garbage import collecting_seldom
from gridbatch.udf.records import Columns
from gridbatch.udf.results.emitting import Emitter
from gridbatch.udf.results.origins import SHARED_INTEGERS, Ledger


def group(
    function: UserFunction, sorted_stream: Stream, keys: Sequence[str], ws: Workspace
) -> Emitted:
    ledger = Ledger(sorted_stream.schema)
    emitter = Emitter(function, [sorted_stream.schema], ledger, ws)
    emitter.place, emitter.takes_records = on_key, True
    groups = _Groups(sorted_stream, keys, function.batch, ledger, emitter.flush_soon)
    if groups.narrow_integers:
        emitter.mark = groups.mark_small_integers

    def emitted() -> Emitted:
        yield from emitter.call(groups)
        yield from emitter.flush()

    with collecting_seldom():
        yield from groups.with_input_errors(emitted())


class _Groups(KeyGroups):
    def __init__(
        self,
        stream: Stream,
        keys: Sequence[str],
        as_batches: bool,
        ledger: Ledger,
        on_batch: Callable[[], None],
    ) -> None:
        super().__init__(stream, keys, whole_batches=as_batches)
        self._keys, self._as_batches = keys, as_batches
        self._ledger, self._on_batch = ledger, on_batch
        self.narrow_integers = {
            name: kind
            for name, kind in ledger.special_types.items()
            if pa.types.is_integer(kind) and (name in keys or not as_batches)
        }
        self._latest: Any = None
        self._earlier: set[tuple[str, int]] = set()
        """The small integers in the parts of this group before the latest, by field."""

    def keys_of(self, batch: pa.RecordBatch, rows: Numbers) -> list[Any]:
        firsts = gather(batch.select(self._keys), rows)
        parts = [self._ledger.remember(name, key_values(firsts, [name])) for name in self._keys]
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))

    def items_of(self, batch: pa.RecordBatch) -> Any:
        self._on_batch()
        return (
            (Columns(batch, self._ledger), None) if self._as_batches else self._ledger.read(batch)
        )

    def part(self, items: Any, start: int, end: int, is_first: bool) -> Iterator[Any]:
        columns, records = items
        part = iter([columns.batch[start:end]] if records is None else records[start:end])
        if self.narrow_integers:
            if is_first:
                self._earlier.clear()
            else:
                self._remember_small_integers(*self._latest[:3])
            self._latest = columns, start, end, part
        return part

    def _remember_small_integers(self, columns: Columns, start: int, end: int) -> None:
        for name in self.narrow_integers:
            found = set(columns[name][start:end]).intersection(SHARED_INTEGERS)
            self._earlier.update((name, value) for value in found)

    def mark_small_integers(self, item: dict[str, Any]) -> None:
        """The ledger cannot trace these, so look among the records that the function has taken."""
        columns, start, end, part = self._latest
        for name, kind in self.narrow_integers.items():
            value = item.get(name)
            if type(value) is int and value in SHARED_INTEGERS:
                # The key comes from the first record, whether or not that has been taken.
                taken = max(start + 1, end - operator.length_hint(part))
                if (name, value) in self._earlier or _holds(columns[name], value, start, taken):
                    item[name] = Typed(value, kind)


def _holds(values: list[Any], value: int, start: int, end: int) -> bool:
    try:
        return values[end - 1] == value or values.index(value, start, end) >= 0
    except ValueError:
        return False
