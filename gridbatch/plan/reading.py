"""Where flows start: stored tables and users' files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.batching import rebatch
from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.scanning import has_no_types, read_chunk
from gridbatch.execution.task import (
    Fields,
    Sink,
    Step,
    Task,
    kept_fields,
    load_schema,
    subschema,
)
from gridbatch.formats.source import REJECTS_SCHEMA, Source, Split
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, TableVersion
from gridbatch.model.units import MIB
from gridbatch.plan.exchange import gather, own_chunk, reader_of
from gridbatch.plan.flow import Arrangement, Demand, Flow, Names
from gridbatch.plan.settling import RawWriter, settled_reader
from gridbatch.plan.stages import Draft, Port, StageReads, Upload, UploadRejects, union_of

_MIN_SPLIT_BYTES = 2 * MIB
_SPLITS_WANTED = 16
_MIN_RECORD_BYTES = 32
_REJECTS_PART = 2


def scan(table: TableVersion, default_chunks: int) -> Flow:
    schema = load_schema(table.schema)
    arrangement = Arrangement()
    if table.layout:
        index_types = tuple(schema.field(name).type for name in table.layout.index)
        arrangement = replace(Arrangement.of(table.layout), index_types=index_types)
    num_chunks = max(1, len(table.chunks))
    needs_merge = bool(table.layout) and any(len(chunk.segments) > 1 for chunk in table.chunks)

    def build(demand: Demand) -> Step:
        chunks: tuple[int | None, ...] | None = None if table.chunks else (None,)
        if demand.only_chunk is not None:
            chunks = tuple(c if c == demand.only_chunk else None for c in range(num_chunks))
        if needs_merge:
            demand.holding_memory()
        table_input = demand.reads.add_table(table, chunks)
        return partial(_read_chunk, table_input, demand.fields, arrangement.order)

    return Flow(
        build,
        num_chunks,
        default_chunks,
        fields=None if has_unknown_schema(table) else tuple(schema.names),
        arrangement=arrangement,
        # Records that compress well are far larger in memory than on disk.
        max_bytes=max(table.num_bytes, table.num_records * _MIN_RECORD_BYTES),
        is_rereadable=True,
        lies_with_table=True,
        operators=(f"scan {table.name or 'cached table'}",),
    )


def has_unknown_schema(table: TableVersion) -> bool:
    return not table.num_records and has_no_types(load_schema(table.schema))


def _read_chunk(table_input: int, fields: Fields, order: Names, task: Task) -> Stream:
    return read_chunk(task, table_input, fields, order)


def read(
    source: Source, default_chunks: int, *, is_uploaded: bool, fills_chunks: bool
) -> tuple[Flow, Flow]:
    """Return the flow of a source's records, and that of its rejected rows.

    Splits depend on the input alone, so that the result is the same on any cluster. They are
    small enough to keep the slots busy, unless they will be stored as chunks just as they are.
    """
    split_bytes = min(
        PLAIN_CHUNK_BYTES, max(_MIN_SPLIT_BYTES, -(-source.num_bytes // _SPLITS_WANTED))
    )
    splits = source.splits(PLAIN_CHUNK_BYTES if fills_chunks else split_bytes)
    records = Flow(
        lambda d: partial(_read_typed, source, splits, d.fields),
        len(splits),
        default_chunks,
        fields=source.fields or None,
        max_bytes=source.num_bytes,
        is_rereadable=is_uploaded or source.is_cheap_to_reread,
        operators=(f"read {source.description}",),
    )
    rejects = replace(records, fields=tuple(REJECTS_SCHEMA.names), operators=("rejected rows",))
    if is_uploaded:
        return _uploaded(Upload(source, splits), records, rejects)

    def make_sink(reads: StageReads) -> Sink:
        return partial(_read_raw, source, splits, draft.wanted.get(0, frozenset()))

    draft: Draft = records.draft(make_sink, num_parts=_REJECTS_PART + 1)
    port = Port(draft, _REJECTS_PART, producers=own_chunk(len(splits)))
    rejects = gather(replace(rejects, build=reader_of(port)), "the rejected rows")
    if source.schema is None or source.keeps_rejects:
        records = records.next_stage(settled_reader([draft], source))
    return records, rejects


def fields_to_read(source: Source, wanted: Fields) -> list[str] | None:
    if source.keeps_rejects:  # Any field can be the reason to reject a row.
        return None
    if source.schema is not None:
        return kept_fields(source.schema, wanted)
    if source.fields is None or wanted is None:
        return None
    return [name for name in source.fields if name in wanted] or list(source.fields[:1])


def _uploaded(upload: Upload, records: Flow, rejects: Flow) -> tuple[Flow, Flow]:
    def build_records(demand: Demand) -> Step:
        upload.fields = union_of(upload.fields, demand.fields)
        return partial(_read_chunk, demand.reads.add_table(upload, None), demand.fields, ())

    def build_rejects(demand: Demand) -> Step:
        return partial(_read_chunk, demand.reads.add_table(UploadRejects(upload), None), None, ())

    return (
        replace(records, build=build_records),
        replace(rejects, build=build_rejects, num_chunks=1),
    )


def _read_typed(source: Source, splits: Sequence[Split], fields: Fields, task: Task) -> Stream:
    names = kept_fields(source.schema, fields)
    task.accepts_any_field |= not names
    task.whole_inputs.append(partial(_read_typed, source, splits, None, task))
    batch_bytes = task.workspace.batch_bytes
    batches: Iterator[pa.RecordBatch] = iter(source.read(splits[task.index], names, batch_bytes))
    return Stream(subschema(source.schema, names), rebatch(batches, batch_bytes))


def _read_raw(source: Source, splits: Sequence[Split], fields: Fields, task: Task) -> None:
    names = fields_to_read(source, fields)
    reader = source.read(splits[task.index], names, task.workspace.batch_bytes)
    writer = RawWriter(task, 0, fields if source.fields is None else None)
    for raw in reader:
        writer.write(raw)
    writer.write_evidence(reader.evidence())
    if source.keeps_rejects:
        ports.write_stream(task, _REJECTS_PART, Stream(REJECTS_SCHEMA, reader.rejects()))
