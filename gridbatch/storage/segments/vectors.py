"""Deletion vectors: segments whose every record is the bitmap of another segment's dead."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.model.task import SegmentFile
from gridbatch.storage.segments.reader import open_segment
from gridbatch.storage.segments.writer import SegmentWriter

# One struct, as no statistics are worked out for those.
_TYPES = {"dead": pa.struct({"length": pa.int64(), "bits": pa.large_binary()})}
_SCHEMA = pa.schema(_TYPES)


def dead_rows(file: SegmentFile) -> pa.BooleanArray:
    """A bit for each record of a segment."""
    mask = file.stored.mask if file.stored else None
    if mask is None or file.vector is None:
        bits = np.full(-(-file.num_records // 8), 0xFF if mask else 0, np.uint8)
        return as_bitmap(bits, file.num_records)
    return read_bitmap(SegmentFile(file.vector.path, 0, file.vector.num_bytes), mask.entry)


def as_bitmap(bits: object, length: int) -> pa.BooleanArray:
    return pa.Array.from_buffers(pa.bool_(), length, [None, pa.py_buffer(bits)])


def read_bitmap(vector: SegmentFile, entry: int) -> pa.BooleanArray:
    with open_segment(vector, _TYPES) as reader:
        length, bits = reader.read([entry], ["dead"])["dead"].flatten()
    return as_bitmap(bits[0].as_buffer(), length[0].as_py())


def write_vector(bitmaps: Iterable[pa.BooleanArray], folder: Path) -> SegmentFile:
    """Each bitmap is a row group, so that it is read alone. None may be a slice."""
    writer = SegmentWriter(folder, _SCHEMA)
    for bitmap in bitmaps:
        offsets = pa.py_buffer(np.array([0, -(-len(bitmap) // 8)]))
        bits = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, bitmap.buffers()[1]])
        parts = [as_arrow(np.array([len(bitmap)])), bits]
        dead = pa.StructArray.from_arrays(parts, type=_TYPES["dead"])
        writer.write_group(pa.record_batch([dead], _SCHEMA))
    return writer.finish()
