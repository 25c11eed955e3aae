"""Calling a function, and sorting what it returns or yields into its outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import cut
from gridbatch.columns.stream import Workspace
from gridbatch.columns.types.schemas import conform
from gridbatch.model.errors import SchemaError
from gridbatch.udf.function import Emitted, UserFunction, on_records
from gridbatch.udf.record_classes import is_class_record
from gridbatch.udf.records import BatchRecord
from gridbatch.udf.results.arrays import as_dict
from gridbatch.udf.results.batch_results import batches_of, is_one_record, is_table
from gridbatch.udf.results.origins import Origins
from gridbatch.udf.results.output import Output
from gridbatch.udf.reused_records import Refilled, kept

_END = object()
_RECORD_ADVICE = "it must return a dict, a record or None, or yield them."
_BATCH_ADVICE = "with batch=True it must return a batch, a table, a dict of arrays or None."


def _holds_only_records(items: tuple[Any, ...]) -> bool:
    present = [item for item in items if item is not None]
    return bool(present) and all(isinstance(item, Mapping) or is_table(item) for item in present)


class Emitter:
    def __init__(
        self,
        function: UserFunction,
        inputs: Sequence[pa.Schema],
        origins: Origins | None,
        ws: Workspace,
    ) -> None:
        self.place: Callable[[Sequence[object]], str] = on_records
        self.takes_records = not function.batch
        self._function, self._fn = function, function.prepare(ws)
        self._batch_bytes = ws.batch_bytes
        self._numbers = {name: number for number, name in enumerate(function.outputs or ())}
        self._outputs = [
            Output(function.schema_of(number), inputs, origins, ws.batch_bytes)
            for number in range(len(self._numbers) or 1)
        ]

    def call(self, calls: Iterable[Sequence[Any]]) -> Emitted:
        """Call the function on each tuple of arguments. What it emits may wait for `flush`."""
        fn, first = self._fn, self._outputs[0]
        items, numbers, pacer = first.items, first.calls, first.pacer
        is_simple = not self._numbers and not self._function.batch
        # Not map(), which would take the function's own StopIteration for the end of its input.
        for number, arguments in enumerate(calls):
            try:
                result = fn(*arguments)
            except BaseException as error:
                raise self._function.failure(error, self.place(arguments), arguments) from error
            if result is None:
                continue
            if is_simple and type(result) is dict:
                result = result.copy()  # The function may fill one dict again and again.
            elif (
                not is_simple
                or type(result) is GeneratorType
                or not isinstance(result, BatchRecord)
            ):
                yield from self._accept(result, number, arguments)
                continue
            elif isinstance(result, Refilled):
                result = kept(result)
            items.append(result)
            numbers.append(number)
            if len(items) >= pacer.limit:
                yield from self._flush(0)

    def flush(self) -> Emitted:
        for output in range(len(self._outputs)):
            yield from self._flush(output)

    def flush_soon(self) -> None:
        """Have waiting records let go of their batches as soon as another is emitted."""
        for output in self._outputs:
            if output.items:
                output.pacer.limit = 0

    def _flush(self, number: int) -> Emitted:
        try:
            for batch in self._outputs[number].flush():
                yield number, batch
        except SchemaError as error:
            raise SchemaError(f"{self._function.operator}: {error}") from error

    def _accept(self, result: Any, call: int, arguments: Sequence[Any]) -> Emitted:
        results = iter(result if self._is_several(result) else (result,))
        number, output, is_batch = 0, self._outputs[0], self._function.batch
        while True:
            try:
                item = next(results, _END)
            except BaseException as error:
                raise self._function.failure(error, self.place(arguments), arguments) from error
            if item is _END:
                return
            if self._numbers and item is not None:
                number, item = self._route(item, arguments)
                output = self._outputs[number]
            if item is None:
                continue
            if type(item) is not dict and is_class_record(item):
                item = as_dict(item)
            if is_batch and not (self.takes_records and is_one_record(item)):
                yield from self._flush(number)
                yield from self._accept_batch(item, number, arguments)
                continue
            if type(item) is dict or not isinstance(item, BatchRecord):
                item = item.copy() if type(item) is dict else self._as_dict(item, arguments)
            elif isinstance(item, Refilled):
                item = kept(item)
            output.items.append(item)
            output.calls.append(call)
            if len(output.items) >= output.pacer.limit:
                yield from self._flush(number)

    def _is_several(self, result: object) -> bool:
        if isinstance(result, tuple):
            if self._numbers:
                return not (result and isinstance(result[0], str))
            return not is_class_record(result) or _holds_only_records(result)
        return isinstance(result, GeneratorType | list | Iterator) and not is_table(result)

    def _route(self, item: object, arguments: Sequence[Any]) -> tuple[int, Any]:
        if not isinstance(item, tuple) or len(item) != 2 or not isinstance(item[0], str):
            example = f"({next(iter(self._numbers))!r}, record)"
            raise self._wrong(item, f"with outputs= it must emit pairs like {example}.", arguments)
        if item[0] not in self._numbers:
            raise self._wrong(item, self._function.unknown_output(item[0]), arguments)
        return self._numbers[item[0]], item[1]

    def _as_dict(self, item: object, arguments: Sequence[Any]) -> dict[str, Any]:
        if not isinstance(item, Mapping):
            raise self._wrong(item, _RECORD_ADVICE, arguments)
        return as_dict(item)

    def _wrong(self, item: object, advice: str, arguments: Sequence[Any]) -> Exception:
        return self._function.wrong_result(item, advice, self.place(arguments))

    def _accept_batch(self, item: Any, number: int, arguments: Sequence[Any]) -> Emitted:
        schema = self._outputs[number].schema
        if not is_table(item) and (not isinstance(item, Mapping) or is_one_record(item)):
            raise self._wrong(item, _BATCH_ADVICE, arguments)
        try:
            for batch in batches_of(item, schema):
                for piece in cut(batch, self._batch_bytes):
                    yield number, piece if schema is None else conform(piece, schema)
        except (SchemaError, pa.ArrowException) as error:
            raise SchemaError(f"{self._function.operator}: {error}") from error
