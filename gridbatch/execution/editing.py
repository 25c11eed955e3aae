"""Writing what a change does to one chunk: its new records, its deletion vector and its markers."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_numbers
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform
from gridbatch.execution.task import Task, dump_schema, load_schema, project
from gridbatch.model.tables import PLACE, FileKind, Role, Segment
from gridbatch.model.task import SegmentFile
from gridbatch.ops.changes.edits import DIGEST, ORDINAL, ORDINAL_FIELD, having, marker_schema
from gridbatch.ops.sort.external import sort
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.segments.vectors import as_bitmap, dead_rows, write_vector
from gridbatch.storage.segments.writer import write_segments

_MARKER_GROWTH = 2
"""New markers take in the latest files up to this many times their size, so a chunk has few."""


def stored(file: SegmentFile) -> Segment:
    assert file.stored is not None, "a task's inputs come from the catalog"
    return file.stored


class Removals:
    """The dead records of a chunk's segments, at a bit each, as more are added."""

    def __init__(self, files: Sequence[SegmentFile]) -> None:
        self._files = files
        self._starts = np.array([stored(file).first_place for file in files])
        self._bits: dict[int, Numbers] = {}

    def add(self, places: Numbers) -> None:
        owners = np.searchsorted(self._starts, places, "right") - 1
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            if owner not in self._bits:
                before = dead_rows(self._files[owner]).buffers()[1]
                self._bits[owner] = np.frombuffer(before, np.uint8).copy()
            rows = places[owners == owner] - self._starts[owner]
            np.bitwise_or.at(self._bits[owner], rows >> 3, (1 << (rows & 7)).astype(np.uint8))

    def touched(self) -> dict[str, pa.BooleanArray]:
        """The bitmaps that have changed, by segment."""
        files = {at: self._files[at] for at in self._bits}
        return {stored(f).id: as_bitmap(self._bits[at], f.num_records) for at, f in files.items()}


def apply_edits(
    edits: Stream,
    schema: pa.Schema,
    order: Sequence[str],
    inputs: tuple[int, int] | None,
    task: Task,
) -> None:
    """`inputs` are the table's segments and its markers. `edits` needs only the fields it uses."""
    context = task.context
    files = context.segments(inputs[0]) if inputs else ()
    removals, markers = Removals(files), Spool(task.workspace)

    def additions() -> Iterator[pa.RecordBatch]:
        for batch in edits.batches:
            if removed := having(batch, PLACE):
                removals.add(as_numbers(removed.column(PLACE)))
            if marked := having(batch, DIGEST):
                markers.append(marked.select(marker_schema(schema).names))
            if added := having(batch, ORDINAL):
                yield added.select([*schema.names, ORDINAL])

    numbered = Stream(schema.append(ORDINAL_FIELD), additions())
    records = project(sort(numbered, [*order, ORDINAL], task.workspace), schema.names)
    written = write_segments(records, context.scratch_dir, None, order, context.memory_bytes)
    context.counters.records += sum(file.num_records for file in written)
    if touched := removals.touched():
        written.append(_new_vector(files, touched, task))
    if markers.num_records:
        written.append(
            _new_markers(markers, inputs[1] if inputs else None, marker_schema(schema), task)
        )
    context.save_segments(dump_schema(schema), written)


def _new_vector(
    files: Sequence[SegmentFile], touched: dict[str, pa.BooleanArray], task: Task
) -> SegmentFile:
    """It has all of the chunk's dead, so that a reader needs no other."""
    masked = {stored(file).id: file for file in files if file.vector}
    masks = {
        name: dead_rows(file) for name, file in masked.items() if name not in touched
    } | touched
    earlier = {vector.id for file in files if (vector := stored(file).vector)}
    dead = tuple((segment, bitmap.true_count) for segment, bitmap in masks.items())
    written = write_vector(masks.values(), task.context.scratch_dir)
    return dataclasses.replace(written, role=Role(FileKind.VECTOR, dead, tuple(earlier)))


def _new_markers(
    markers: Spool, table_input: int | None, schema: pa.Schema, task: Task
) -> SegmentFile:
    batches, taken, num_markers = markers.drain(), [], markers.num_records
    if table_input is not None:
        for file in reversed(task.context.segments(table_input)):
            if file.num_records > _MARKER_GROWTH * num_markers:
                break
            taken.append(file)
            num_markers += file.num_records
        batches = chain(read_markers(task, table_input, taken, schema).batches, batches)
    (merged,) = write_segments(Stream(schema, batches), task.context.scratch_dir, None)
    role = Role(FileKind.MARKERS, replaces=tuple(stored(file).id for file in taken))
    return dataclasses.replace(merged, role=role)


def read_markers(
    task: Task, table_input: int, files: Sequence[SegmentFile], wanted: pa.Schema
) -> Stream:
    """A field that the table is only about to get is null."""
    schema = marker_schema(load_schema(task.context.table_schema(table_input)))
    names = [name for name in wanted.names if name in schema.names]
    batches = (read_segment(file, schema, names, task.workspace.batch_bytes) for file in files)
    return Stream(wanted, (conform(batch, wanted) for batch in chain.from_iterable(batches)))
