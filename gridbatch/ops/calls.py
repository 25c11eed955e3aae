"""Calling a function on each record, pair or window."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.ops.batch_results import as_column, is_column
from gridbatch.ops.batching import gather
from gridbatch.ops.buffers import as_flags
from gridbatch.ops.emitting import Emitter
from gridbatch.ops.function import Emitted, UserFunction, on_records
from gridbatch.ops.garbage import collecting_seldom
from gridbatch.ops.join import unmatched_last
from gridbatch.ops.origins import CallArguments
from gridbatch.ops.records import RecordReader, slice_starts
from gridbatch.ops.stream import AlignedStream, Stream, Workspace


def call_each(function: UserFunction, aligned: AlignedStream, ws: Workspace) -> Emitted:
    return (_call_on_batches if function.batch else _call_on_records)(function, aligned, ws)


def _call_on_batches(function: UserFunction, aligned: AlignedStream, ws: Workspace) -> Emitted:
    calls: Iterator[tuple[pa.RecordBatch | None, ...]]
    if len(aligned.schemas) == 2:
        calls = unmatched_last(aligned, ws)
    else:
        calls = (group.batches for group in aligned.groups)
    # A batch is true when it has records.
    yield from Emitter(function, aligned.schemas, None, ws).call(filter(any, calls))


def _call_on_records(function: UserFunction, aligned: AlignedStream, ws: Workspace) -> Emitted:
    origins = CallArguments()
    emitter = Emitter(function, aligned.schemas, origins, ws)
    readers = list(map(RecordReader, aligned.schemas))
    with collecting_seldom():
        for group in aligned.groups:
            sides = list(
                zip(readers, group.batches, group.present or [None] * len(readers), strict=True)
            )
            starts = slice_starts(len(group.batches[0]), aligned.schemas)
            for start in starts:
                origins.arguments, arguments = [], []
                for reader, batch, present in sides:
                    columns, records = reader.read(batch.slice(start, starts.step))
                    if present is not None:
                        for row in np.flatnonzero(
                            ~as_flags(present.slice(start, starts.step))
                        ).tolist():
                            records[row] = None
                    origins.arguments.append(columns)
                    arguments.append(records)
                yield from emitter.call(zip(*arguments, strict=True))
                yield from emitter.flush()


def filter_with(function: UserFunction, stream: Stream, ws: Workspace) -> Stream:
    fn = function.fn
    if inspect.isgeneratorfunction(fn) or inspect.iscoroutinefunction(fn):
        raise UsageError(
            f"{function.operator}: the function must return true or false, so it cannot yield or be"
            " async."
        )
    keep = _filter_batches if function.batch else _filter_records
    return Stream(stream.schema, filter(len, keep(function, stream, ws)))


def _filter_records(
    function: UserFunction, stream: Stream, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    fn, reader = function.prepare(ws), RecordReader(stream.schema)
    with collecting_seldom():
        for batch in stream.batches:
            kept = []
            starts = slice_starts(len(batch), [stream.schema])
            for start in starts:
                _, records = reader.read(batch.slice(start, starts.step))
                for row, record in enumerate(records, start):
                    try:
                        if fn(record):
                            kept.append(row)
                    except BaseException as error:
                        raise function.failure(error, on_records([record])) from error
            yield gather(batch, np.array(kept, np.int64))


def _filter_batches(
    function: UserFunction, stream: Stream, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    fn = function.prepare(ws)
    for batch in filter(len, stream.batches):
        try:
            result = fn(batch)
        except BaseException as error:
            raise function.failure(error, on_records([batch])) from error
        mask = _as_mask(result)
        if mask is None or len(mask) != len(batch):
            advice = "with batch=True it must return an array of one boolean for each record."
            raise function.wrong_result(result, advice, on_records([batch]))
        yield batch.filter(mask)


def _as_mask(result: Any) -> pa.Array | None:
    try:
        mask = as_column(result, "mask") if is_column(result) else None
    except (SchemaError, pa.ArrowException):
        return None
    if mask is None or mask.type not in (pa.bool_(), pa.null()):
        return None
    return mask.cast(pa.bool_())
