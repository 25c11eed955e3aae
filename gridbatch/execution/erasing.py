"""Copying a chunk's files, of whichever versions, without the records that are to be erased."""

import dataclasses
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_numbers
from gridbatch.columns.stream import Stream
from gridbatch.execution.editing import Removals, stored
from gridbatch.execution.task import Task, dump_schema, load_schema
from gridbatch.model.tables import PLACE, FileKind, Role
from gridbatch.model.task import SegmentFile
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.segments.vectors import read_bitmap, write_vector
from gridbatch.storage.segments.writer import SegmentWriter, write_segments


def erase(places: Stream, schema: pa.Schema, files: Sequence[SegmentFile], task: Task) -> None:
    """`files` are as `Dfs.pin_all` gives a history."""
    removals = Removals(files)
    for batch in places.batches:
        removals.add(as_numbers(batch.column(PLACE)))
    staying = {segment: pc.invert(erased) for segment, erased in removals.touched().items()}
    copies = []
    for file in files:
        segment = stored(file)
        if segment.id in staying:
            copies.append(_copy_records(file, schema, staying[segment.id], task))
        elif segment.role and any(masked in staying for masked, _ in segment.role.dead):
            copies.append(_copy_vector(file, segment.role, staying, task))
    task.context.save_segments(dump_schema(schema), copies)


def _copy_records(
    file: SegmentFile, schema: pa.Schema, rows: pa.BooleanArray, task: Task
) -> SegmentFile:
    """With the fields that it was written with, as an older version may need them all."""
    segment, folder = stored(file), task.context.scratch_dir
    schema = load_schema(segment.origin.schema) if segment.origin else schema
    as_written = dataclasses.replace(file, stored=None)
    batches = read_segment(as_written, schema, None, task.workspace.batch_bytes, rows=rows)
    written = write_segments(Stream(schema, batches), folder, None)
    copy = written[0] if written else SegmentWriter(folder, schema).finish()
    return dataclasses.replace(copy, role=Role(replaces=(segment.id,)))


def _copy_vector(
    file: SegmentFile, role: Role, staying: Mapping[str, pa.BooleanArray], task: Task
) -> SegmentFile:
    masks = {segment: read_bitmap(file, entry) for entry, (segment, _) in enumerate(role.dead)}
    masks |= {
        segment: masks[segment].filter(staying[segment]) for segment in masks.keys() & staying
    }
    dead = tuple((segment, bitmap.true_count) for segment, bitmap in masks.items())
    copy = write_vector(masks.values(), task.context.scratch_dir)
    return dataclasses.replace(copy, role=Role(FileKind.VECTOR, dead, (stored(file).id,)))
