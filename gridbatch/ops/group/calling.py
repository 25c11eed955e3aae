"""Calling a function once for each key."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.kinds import key_values
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.group.iterators import KeyGroups
from gridbatch.udf.function import Emitted, UserFunction, on_key
from gridbatch.udf.garbage import collecting_seldom
from gridbatch.udf.records import Columns
from gridbatch.udf.results.emitting import Emitter
from gridbatch.udf.results.origins import Ledger


def group(
    function: UserFunction, sorted_stream: Stream, keys: Sequence[str], ws: Workspace
) -> Emitted:
    ledger = Ledger(sorted_stream.schema, traces_integers=function.traces_integers)
    emitter = Emitter(function, [sorted_stream.schema], ledger, ws)
    emitter.place, emitter.takes_records = on_key, True
    groups = _Groups(sorted_stream, keys, function.batch, ledger, emitter.flush_soon)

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

    def keys_of(self, batch: pa.RecordBatch, rows: Numbers) -> list[Any]:
        firsts = gather(batch.select(self._keys), rows)
        parts = [self._ledger.traced(name, key_values(firsts, [name])) for name in self._keys]
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))

    def items_of(self, batch: pa.RecordBatch) -> Any:
        self._on_batch()
        return (
            (Columns(batch, self._ledger), None) if self._as_batches else self._ledger.read(batch)
        )

    def part(self, items: Any, start: int, end: int, is_first: bool) -> Iterator[Any]:
        columns, records = items
        return iter([columns.batch[start:end]] if records is None else records[start:end])
