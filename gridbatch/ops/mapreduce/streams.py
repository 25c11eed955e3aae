"""MapReduce's map side and reduce side. The planner moves and sorts the pairs between them."""

import itertools
import operator
from collections.abc import ItemsView, Iterator, Sequence
from types import GeneratorType
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.keys.kinds import key_values
from gridbatch.columns.stream import AlignedStream, Stream, Workspace
from gridbatch.columns.types.schemas import conform
from gridbatch.ops.calls import record_calls
from gridbatch.ops.group.iterators import KeyGroups
from gridbatch.ops.mapreduce.combiner import Combiner
from gridbatch.ops.mapreduce.entries import KEY, add_values, decode_values, encode_keys, key_fields
from gridbatch.udf.function import Emitted, UserFunction, on_key, on_records
from gridbatch.udf.garbage import collecting_seldom
from gridbatch.udf.results.arrays import to_array
from gridbatch.udf.results.building import Pacer, batch_of

__all__ = ["key_fields", "map_pairs", "reduce_pairs"]

_MOST_PAIRS = 16384
_PAIR_ADVICE = "a mapper must yield (key, value) pairs."
_KEY_OF, _VALUE_OF = operator.itemgetter(0), operator.itemgetter(1)


def map_pairs(
    mapper: UserFunction, combiner: UserFunction | None, stream: Stream, ws: Workspace
) -> Emitted:
    pacer = Pacer(ws.batch_bytes, _MOST_PAIRS)
    combining = combiner and Combiner(combiner, ws)
    with collecting_seldom():
        for pairs in filter(None, _mapped(mapper, stream, pacer, ws)):
            keys, values = list(map(_KEY_OF, pairs)), list(map(_VALUE_OF, pairs))
            if combining:
                pacer.learn(len(pairs), combining.add(keys, values))
            batches = combining.make_room() if combining else pacer.build(_make_pairs, keys, values)
            yield from zip(itertools.repeat(0), batches)
        if combining:
            yield from zip(itertools.repeat(0), combining.flush())


def _make_pairs(keys: Sequence[Any], values: Sequence[Any]) -> pa.RecordBatch:
    return add_values(encode_keys(keys), values)


def _mapped(
    mapper: UserFunction, stream: Stream, pacer: Pacer, ws: Workspace
) -> Iterator[list[Any]]:
    """The mapper's pairs, in lists of the length that `pacer` asks for."""
    fn = mapper.prepare(ws)
    pairs: list[Any] = []
    for _, calls in record_calls(mapper, AlignedStream.of(stream)):
        for (record,) in calls:
            more = None
            while True:
                try:
                    if more is None:
                        more = fn(record)
                        if type(more) is not GeneratorType:
                            more = _several(more)
                    pairs += itertools.islice(more, pacer.limit - len(pairs))
                except BaseException as error:
                    raise mapper.failure(error, on_records([record])) from error
                if len(pairs) < pacer.limit:
                    break
                yield _checked(mapper, pairs)
                pairs = []
    if pairs:
        yield _checked(mapper, pairs)


def _several(result: Any) -> Iterator[Any]:
    if isinstance(result, list | Iterator | ItemsView):
        return iter(result)
    return iter(() if result is None else (result,))


def _checked(mapper: UserFunction, pairs: list[Any]) -> list[Any]:
    if set(map(type, pairs)) != {tuple} or set(map(len, pairs)) != {2}:
        pairs = [pair for pair in pairs if pair is not None]
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise mapper.wrong_result(pair, _PAIR_ADVICE)
    return pairs


class _PairGroups(KeyGroups):
    def __init__(self, stream: Stream, fields: Sequence[str]) -> None:
        super().__init__(stream, fields)
        self._fields = fields

    def keys_of(self, batch: pa.RecordBatch, rows: Numbers) -> list[Any]:
        keys = key_values(gather(batch.select(self._fields), rows), self._fields)
        return list(zip(keys)) if len(self._fields) == 1 and self._fields[0] != KEY else keys

    def items_of(self, batch: pa.RecordBatch) -> Any:
        return decode_values(batch)


def reduce_pairs(reducer: UserFunction, sorted_stream: Stream, ws: Workspace) -> Emitted:
    """Give the fields `key` and `value`. A tuple key is a struct with fields "0", "1" and on."""
    fields = key_fields(sorted_stream.schema)
    key_types = [sorted_stream.schema.field(name).type for name in fields]
    schema = reducer.schema_of(0)
    value_type = schema.field("value").type if schema and "value" in schema.names else None

    def make_batch(keys: Sequence[Any], values: Sequence[Any]) -> pa.RecordBatch:
        if fields == [KEY]:
            key = to_array(keys, KEY, key_types[0])
        else:
            parts = map(to_array, zip(*keys, strict=True), fields, key_types)
            key = pa.StructArray.from_arrays(list(parts), list(map(str, range(len(fields)))))
        batch = batch_of({KEY: key, "value": to_array(values, "value", value_type)}, len(keys))
        return batch if schema is None else conform(batch, schema)

    def batches() -> Iterator[pa.RecordBatch]:
        fn, pacer = reducer.prepare(ws), Pacer(ws.batch_bytes)
        keys, results = [], []
        for key, values in groups:
            try:
                results.append(fn(key, values))
            except BaseException as error:
                raise reducer.failure(error, on_key([key])) from error
            keys.append(key)
            if len(keys) >= pacer.limit:
                yield from pacer.build(make_batch, keys, results)
                keys, results = [], []
        if keys:
            yield from pacer.build(make_batch, keys, results)

    groups = _PairGroups(sorted_stream, fields)
    with collecting_seldom():
        yield from zip(itertools.repeat(0), groups.with_input_errors(batches()))
