"""MapReduce's map-side combiner, in bounded memory."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.stream import Workspace
from gridbatch.columns.types.schemas import conform, unify
from gridbatch.columns.values import to_python
from gridbatch.ops.mapreduce.entries import KEY, add_values, encode_keys, key_fields
from gridbatch.udf.function import UserFunction, on_key
from gridbatch.udf.results.building import Pacer
from gridbatch.udf.results.opaque import pickled_size

_ENTRY_BYTES = 160
"""A key's place in the dict, and its list."""
_OBJECT_BYTES = 56
_MEMORY_PER_PICKLED_BYTE = 8


def _estimate_bytes(values: Sequence[Any]) -> int:
    classes = set(map(type, values))
    if classes <= {float, bool} or (classes == {int} and max(map(abs, values)) < 2**64):
        return _OBJECT_BYTES * len(values)
    if classes <= {str, bytes}:
        return _OBJECT_BYTES * len(values) + 2 * sum(map(len, values))
    return _OBJECT_BYTES * len(values) + _MEMORY_PER_PICKLED_BYTE * pickled_size(values)


class Combiner:
    """Gathers each key's values in order, combines them when memory fills, and gives them up when
    that no longer makes room."""

    def __init__(self, function: UserFunction, ws: Workspace) -> None:
        self._function, self._fn = function, function.prepare(ws)
        self._most_bytes = ws.memory_bytes // 2
        self._batch_bytes = ws.batch_bytes
        self._values: dict[Any, list[Any]] = defaultdict(list)
        self._key_bytes = self._value_bytes = 0
        self._key_schema = pa.schema([])

    def add(self, keys: Sequence[Any], values: Sequence[Any]) -> int:
        """Return about how many bytes the pairs took."""
        gathered, known = self._values, len(self._values)
        lists = map(gathered.__getitem__, self._checked(keys))
        deque(map(list.append, lists, values), maxlen=0)
        new_keys = list(itertools.islice(reversed(gathered), len(gathered) - known))
        key_bytes = _estimate_bytes(new_keys) + _ENTRY_BYTES * len(new_keys)
        value_bytes = _estimate_bytes(values)
        self._key_bytes += key_bytes
        self._value_bytes += value_bytes
        return key_bytes + value_bytes

    def _checked(self, keys: Sequence[Any]) -> Sequence[Any]:
        """Note every key's type, which the dict would forget, and make equal keys equal to it."""
        classes = set(map(type, keys))
        is_simple = classes in ({str}, {int})
        batch = encode_keys(
            keys[:1] if classes == {str} else (min(keys), max(keys)) if is_simple else keys
        )
        self._key_schema = unify([self._key_schema, batch.schema])
        names = key_fields(self._key_schema)
        if not any(map(_compares_oddly, batch.columns)):
            return keys
        parts = list(map(_comparable, batch.columns))
        return parts[0] if names == [KEY] else list(zip(*parts, strict=True))

    def make_room(self) -> Iterator[pa.RecordBatch]:
        if self._key_bytes + self._value_bytes > self._most_bytes:
            combined = self._combine()
            self._value_bytes = _estimate_bytes(combined)
            if self._key_bytes + self._value_bytes > self._most_bytes // 2:
                yield from self._give_up(combined)

    def flush(self) -> Iterator[pa.RecordBatch]:
        return self._give_up(self._combine())

    def _combine(self) -> list[Any]:
        fn, combined = self._fn, []
        for key, values in self._values.items():
            try:
                value = fn(key, iter(values.copy()))
            except BaseException as error:
                raise self._function.failure(error, on_key([key])) from error
            values[:] = (value,)
            combined.append(value)
        return combined

    def _give_up(self, values: list[Any]) -> Iterator[pa.RecordBatch]:
        keys = list(self._values)
        self._values.clear()
        self._key_bytes = self._value_bytes = 0
        pacer, start = Pacer(self._batch_bytes), 0
        while start < len(keys):
            rows = slice(start, start + pacer.limit)
            start = rows.stop
            yield from pacer.build(self._make_batch, keys[rows], values[rows])

    def _make_batch(self, keys: Sequence[Any], values: Sequence[Any]) -> pa.RecordBatch:
        return add_values(conform(encode_keys(keys), self._key_schema), values)


def _compares_oddly(column: pa.Array) -> bool:
    """In Python a NaN differs from itself, and the hour that autumn repeats equals its twin."""
    if pa.types.is_floating(column.type):
        return bool(pc.is_nan(column).true_count)
    return pa.types.is_timestamp(column.type) and column.type.tz not in (None, "UTC")


def _comparable(column: pa.Array) -> list[Any]:
    if not _compares_oddly(column):
        return to_python(column)
    if pa.types.is_timestamp(column.type):
        return to_python(column.cast(pa.timestamp(column.type.unit, "UTC")))
    return [math.nan if value != value else value for value in to_python(column)]
