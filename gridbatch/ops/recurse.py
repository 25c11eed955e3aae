"""Folding records into one for each key, in steps whose partial results can be folded again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import cut, gather
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.group.iterators import sliced_runs
from gridbatch.udf.function import Emitted, UserFunction, on_records
from gridbatch.udf.garbage import collecting_seldom
from gridbatch.udf.narrow_integers import IntegerClasses
from gridbatch.udf.record_classes import class_record_values, is_class_record
from gridbatch.udf.records import (
    Record,
    RecordReader,
    loose_record,
    slice_starts,
    special_types,
    take_apart,
)
from gridbatch.udf.results.emitting import Emitter
from gridbatch.udf.results.opaque import OPAQUE, from_opaque, to_opaque

_PARTIAL = "gridbatch.partial"
_INPUT = b"input schema"
_Types = Mapping[str, pa.DataType]


def fold(function: UserFunction, stream: Stream, keys: Sequence[str], ws: Workspace) -> Stream:
    """Give a partial result for each key of a stream sorted by `keys`, which may be empty."""
    reader = RecordReader(stream.schema, traces_integers=function.traces_integers)
    field = pa.field(_PARTIAL, OPAQUE, metadata={_INPUT: stream.schema.serialize().to_pybytes()})
    return _fold(function, stream, keys, lambda batch: reader.read(batch)[1], field, ws)


def fold_partials(
    function: UserFunction, partials: Stream, keys: Sequence[str], ws: Workspace
) -> Stream:
    schema = input_schema(partials.schema)
    classes = RecordReader(schema, traces_integers=function.traces_integers).integer_classes
    load = partial(_load, integer_classes=classes)
    return _fold(function, partials, keys, load, partials.schema.field(_PARTIAL), ws)


def input_schema(partials_schema: pa.Schema) -> pa.Schema:
    """The schema of the table that was folded."""
    return pa.ipc.read_schema(pa.py_buffer(partials_schema.field(_PARTIAL).metadata[_INPUT]))


def finish(function: UserFunction, partials: Stream, ws: Workspace) -> Emitted:
    identity = UserFunction(lambda record: record, function.operator, schema=function.schema_of(0))
    emitter = Emitter(identity, [input_schema(partials.schema)], None, ws)
    with collecting_seldom():
        for batch in partials.batches:
            starts = slice_starts(len(batch), [partials.schema])
            for start in starts:
                yield from emitter.call(zip(_load(batch.slice(start, starts.step), {})))
        yield from emitter.flush()


def _load(partials: pa.RecordBatch, integer_classes: IntegerClasses) -> list[Any]:
    parts = from_opaque(partials.column(_PARTIAL))
    for name, integer_class in integer_classes.items():
        for values, types in parts:
            if name in types and values[name] is not None:
                values[name] = integer_class(values[name])
    return list(starmap(loose_record, parts))


def _fold(
    function: UserFunction,
    stream: Stream,
    keys: Sequence[str],
    read: Callable[[pa.RecordBatch], list[Any]],
    partial_field: pa.Field,
    ws: Workspace,
) -> Stream:
    schema = pa.schema([*map(stream.schema.field, keys), partial_field])

    def partials(key_columns: list[pa.Array], results: list[Record]) -> Iterator[pa.RecordBatch]:
        parts = list(map(take_apart, results))
        columns = [column[: len(results)] for column in key_columns]
        columns.append(to_opaque(parts, function.operator))
        return cut(pa.RecordBatch.from_arrays(columns, schema=schema), ws.batch_bytes)

    def batches() -> Iterator[pa.RecordBatch]:
        fn = function.prepare(ws)
        results: list[Record] = []  # The last may still take in more records.
        key_columns = [pa.nulls(0, schema.field(name).type) for name in keys]
        with collecting_seldom():
            for batch, starts in sliced_runs(stream, keys):
                records, bounds = read(batch), [*starts.tolist(), len(batch)]
                if bounds[0]:
                    results[-1] = _merge(function, fn, results[-1], records[: bounds[0]])
                for start, end in pairwise(bounds):
                    results.append(_merge(function, fn, records[start], records[start + 1 : end]))
                key_columns = [
                    pa.concat_arrays([waiting, gather(batch.column(name), starts)])
                    for waiting, name in zip(key_columns, keys, strict=True)
                ]
                if len(results) > 1:
                    yield from partials(key_columns, results[:-1])
                    key_columns, results = [column[-1:] for column in key_columns], results[-1:]
            yield from partials(key_columns, results)

    return Stream(schema, batches())


def _merge(
    function: UserFunction, fn: Callable[..., Any], a: Any, records: Sequence[Record]
) -> Record:
    for b in records:
        try:
            result = fn(a, b)
        except BaseException as error:
            raise function.failure(error, on_records([a, b]), [a, b]) from error
        if type(result) is dict or (not isinstance(result, Record) and isinstance(result, Mapping)):
            values = dict(result)
            a = loose_record(values, _passed_types(values, a, b))
        elif isinstance(result, Record):
            a = result
        elif is_class_record(result):
            values = class_record_values(result)
            a = loose_record(values, _passed_types(values, a, b))
        else:
            advice = "it must merge its two records into one dict or record."
            raise function.wrong_result(result, advice, on_records([a, b]))
    merged: Record = a
    return merged


def _passed_types(values: dict[str, Any], a: Any, b: Any) -> _Types:
    """The types of the values that are still those of an input record."""
    a_types, b_types = special_types(a), special_types(b)
    passed = {}
    for record, types in ((b, b_types), (a, a_types)) if a_types or b_types else ():
        for name, kind in types.items():
            # A plain integer was computed, even if Python shares it with a record.
            if name in values and values[name] is record[name] and type(values[name]) is not int:
                passed[name] = kind
    return passed
