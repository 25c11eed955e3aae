"""Calling a function on each record, pair or window."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, rebatch
from gridbatch.columns.buffers import as_flags
from gridbatch.columns.stream import AlignedStream, Stream, Workspace
from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.ops.join.streams import unmatched_last
from gridbatch.udf.field_use import keeps_no_record
from gridbatch.udf.function import Emitted, UserFunction, on_records
from gridbatch.udf.garbage import collecting_seldom
from gridbatch.udf.records import Columns, RecordReader, slice_starts
from gridbatch.udf.results.batch_results import as_column, is_column
from gridbatch.udf.results.emitting import Emitter
from gridbatch.udf.results.origins import CallArguments
from gridbatch.udf.reused_records import Calls, refilled_calls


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
    traces_integers = function.traces_integers
    with collecting_seldom():
        for origins.arguments, calls in record_calls(function, aligned, traces_integers):
            yield from emitter.call(calls)
            yield from emitter.flush()


def record_calls(
    function: UserFunction, aligned: AlignedStream, traces_integers: bool = False
) -> Iterator[tuple[Sequence[Columns], Calls]]:
    """Give a slice of each argument at a time, with the records for each of its calls."""
    readers = [RecordReader(one, traces_integers=traces_integers) for one in aligned.schemas]
    can_refill = all(r.can_be_rows for r in readers) and keeps_no_record(function.fn, len(readers))
    for group in aligned.groups:
        starts = slice_starts(len(group.batches[0]), aligned.schemas)
        for start in starts:
            slices = [
                Columns(batch.slice(start, starts.step), reader)
                for batch, reader in zip(group.batches, readers, strict=True)
            ]
            if can_refill and group.present is None:
                yield slices, refilled_calls(slices)
                continue
            arguments = [columns.reader.records(columns) for columns in slices]
            for records, present in zip(arguments, group.present or (), strict=False):
                if present is not None:
                    is_missing = ~as_flags(present.slice(start, starts.step))
                    for row in np.flatnonzero(is_missing).tolist():
                        records[row] = None
            yield slices, zip(*arguments, strict=True)


def filter_with(function: UserFunction, stream: Stream, ws: Workspace) -> Stream:
    fn = function.fn
    if inspect.isgeneratorfunction(fn) or inspect.iscoroutinefunction(fn):
        raise UsageError(
            f"{function.operator}: the function must return true or false, so it cannot yield or be"
            " async."
        )
    keep = _filter_batches if function.batch else _filter_records
    return Stream(stream.schema, rebatch(keep(function, stream, ws), ws.batch_bytes))


def _filter_records(
    function: UserFunction, stream: Stream, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    fn = function.prepare(ws)
    with collecting_seldom():
        for (columns,), calls in record_calls(function, AlignedStream.of(stream)):
            kept = []
            for row, (record,) in enumerate(calls):
                try:
                    if fn(record):
                        kept.append(row)
                except BaseException as error:
                    raise function.failure(error, on_records([record]), [record]) from error
            yield gather(columns.batch, np.array(kept, np.int64))


def _filter_batches(
    function: UserFunction, stream: Stream, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    fn = function.prepare(ws)
    for batch in filter(len, stream.batches):
        try:
            result = fn(batch)
        except BaseException as error:
            raise function.failure(error, on_records([batch]), [batch]) from error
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
