"""Writing segments: Parquet files laid out for fast scans in bounded memory."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.batching import rebatch
from gridbatch.columns.buffers import as_numbers
from gridbatch.columns.keys.variety import guess_num_values
from gridbatch.columns.ranges import ValueRange, combined, range_of
from gridbatch.columns.stream import Stream
from gridbatch.model.errors import SchemaError
from gridbatch.model.ids import new_id
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import KIB, MIB
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.segments.checksums import ChecksummingFile, checksum_path
from gridbatch.storage.segments.footer import footer_entries
from gridbatch.storage.segments.stand_ins import reinterpret, shortened, stored_schema
from gridbatch.storage.segments.statistics import pack_statistics

ROW_GROUP_BYTES = 4 * MIB
"""Decoded. It bounds what a reader holds, however well the records compress."""
MAX_ROW_GROUP_BYTES = 32 * MIB
_GROUP_BYTES_PER_FIELD = 512 * KIB
_PAGE_BYTES = 128 * KIB
_MAX_DICTIONARY_BYTES = 512 * KIB
_WRITE_BUFFER_BYTES = MIB
_SAMPLE_ROWS = 1024
_MAX_GUESSED_FIELDS = 40
"""The catalog has room for the statistics of no more."""
_MIN_REPEATS_OF_TEXT = 4
_MIN_REPEATS_OF_NUMBERS = 8
_TEXT_TYPES = frozenset({pa.string(), pa.large_string(), pa.binary(), pa.large_binary()})


def row_group_bytes(num_fields: int) -> int:
    """Each field of each group has a fixed cost, so a wide table needs larger groups."""
    return min(max(ROW_GROUP_BYTES, num_fields * _GROUP_BYTES_PER_FIELD), MAX_ROW_GROUP_BYTES)


class SegmentWriter:
    """Writes one segment and its checksums, and syncs neither. Its methods block."""

    def __init__(self, folder: Path, schema: pa.Schema, sorted_by: Sequence[str] = ()) -> None:
        with disk_errors("write in", folder):
            self.file = ChecksummingFile(folder / f"{new_id()}.parquet")
        self._schema = stored_schema(schema)
        self._sorted_by = sorted_by
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self.file, "w"), _WRITE_BUFFER_BYTES)
        self._parquet: pq.ParquetWriter | None = None
        self._num_records = 0
        self._decoded_bytes: list[list[int]] = []
        self._ranges: dict[str, list[ValueRange]] = {name: [] for name in schema.names}
        texts = [f.name for f in schema if f.type in _TEXT_TYPES and f.name not in sorted_by[:1]]
        self._guessed = frozenset(texts[:_MAX_GUESSED_FIELDS])

    def write_group(self, batch: pa.RecordBatch) -> None:
        """Write a non-empty batch of about `row_group_bytes` at most, as one row group."""
        self._num_records += batch.num_rows
        if not self._schema:
            return
        columns = list(map(shortened, batch.columns))
        stored = pa.RecordBatch.from_arrays(
            list(map(reinterpret, columns, self._schema.types)), schema=self._schema
        )
        with disk_errors("write", self.file.path):
            self._parquet = self._parquet or self._start(stored)
            self._parquet.write_batch(stored, row_group_size=stored.num_rows)
            self._sink.flush()
        self._decoded_bytes.append([column.nbytes for column in batch.columns])
        for (name, ranges), column in zip(self._ranges.items(), columns, strict=True):
            ranges.append(range_of(column, is_sorted=name in self._sorted_by[:1]))
            if len(ranges) == 1 and name in self._guessed:
                ranges[0] = ranges[0]._replace(num_values=guess_num_values(column))

    def finish(self) -> SegmentFile:
        with disk_errors("write", self.file.path):
            self._parquet = self._parquet or pq.ParquetWriter(self._sink, self._schema)
            self._parquet.add_key_value_metadata(footer_entries(self._decoded_bytes, self._ranges))
            self._parquet.close()
            self._sink.close()
            self.file.seal()
        overall = {name: combined(ranges) for name, ranges in self._ranges.items()}
        statistics = pack_statistics(overall, self._sorted_by)
        return SegmentFile(str(self.file.path), self._num_records, self.file.num_bytes, statistics)

    def discard(self) -> None:
        for part in (self._parquet, self._sink, self.file):
            with contextlib.suppress(OSError, ValueError):
                if part is not None:
                    part.close()
        self.file.path.unlink(missing_ok=True)
        checksum_path(self.file.path).unlink(missing_ok=True)

    def _start(self, first: pa.RecordBatch) -> pq.ParquetWriter:
        few_valued, encodings = [], {}
        nested = tuple(f"{field.name}." for field in first.schema if field.type.num_fields)
        for name, column in zip(first.schema.names, first.columns, strict=True):
            if name.startswith(nested):  # Parquet's options could take it for a path into one.
                continue
            if _has_few_values(column):
                few_valued.append(name)
            elif _can_be_split(column.type) and not _is_noise(column):
                # Like bytes of all values together: the high ones then compress to nothing.
                encodings[name] = "BYTE_STREAM_SPLIT"
        try:
            return pq.ParquetWriter(
                self._sink,
                self._schema,
                compression="lz4",
                use_dictionary=few_valued,
                column_encoding=encodings,
                write_statistics=False,
                data_page_size=_PAGE_BYTES,
                max_rows_per_page=_PAGE_BYTES,
                dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
                store_decimal_as_integer=True,
            )
        except pa.ArrowNotImplementedError as error:
            raise SchemaError(f"These records cannot be stored: {error}") from error


def _can_be_split(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    is_time = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    return bool(is_time or (is_number and not pa.types.is_float16(kind)))


def _is_noise(column: pa.Array) -> bool:
    """Whether numbers hardly compress, split or not. Left plain, they are read by a mere copy."""
    if column.null_count or len(column) < _SAMPLE_ROWS:
        return False
    plain = as_numbers(column)[:_SAMPLE_ROWS]
    split = plain.view(np.uint8).reshape(_SAMPLE_ROWS, -1).T
    sizes = [pa.compress(form.tobytes(), "lz4_raw").size for form in (plain, split)]
    return bool(sizes[0] >= 0.98 * plain.nbytes and sizes[1] >= 0.8 * plain.nbytes)


def _has_few_values(column: pa.Array) -> bool:
    is_text = column.type in _TEXT_TYPES
    if not is_text and not _can_be_split(column.type):
        return False
    sample = column.slice(0, _SAMPLE_ROWS)
    num_distinct = len(sample.unique())
    if not is_text:
        is_wide = column.type.byte_width == 8  # Narrower ones are quicker to decode split.
        return is_wide and num_distinct * _MIN_REPEATS_OF_NUMBERS <= len(sample)
    # Even thousands of values repeat now and then in a sample, so most text needs no full count.
    if num_distinct >= 0.99 * len(sample):
        return False
    distinct = column.unique()
    fits = distinct.nbytes <= _MAX_DICTIONARY_BYTES
    return bool(fits and len(distinct) * _MIN_REPEATS_OF_TEXT <= len(column))


def write_segments(
    stream: Stream,
    folder: Path,
    max_bytes: int | None,
    sorted_by: Sequence[str] = (),
    memory_bytes: int = 0,
) -> list[SegmentFile]:
    """Write the stream in order, starting another file whenever one has reached `max_bytes`.

    `memory_bytes` is that of the whole slot, of which a wide table's row groups take a little.
    """
    affordable_bytes = max(ROW_GROUP_BYTES, memory_bytes // 32)
    group_bytes = min(row_group_bytes(len(stream.schema)), affordable_bytes)
    files: list[SegmentFile] = []
    writer = None
    try:
        for group in rebatch(stream.batches, min(group_bytes, max_bytes or group_bytes)):
            if not group.num_rows:
                continue
            writer = writer or SegmentWriter(folder, stream.schema, sorted_by)
            writer.write_group(group)
            if max_bytes and writer.file.num_bytes >= max_bytes:
                files.append(writer.finish())
                writer = None
        return [*files, writer.finish()] if writer else files
    except BaseException:
        if writer:
            writer.discard()
        raise
