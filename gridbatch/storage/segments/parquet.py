"""Segments: Parquet files laid out for fast scans in bounded memory."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.batching import rebatch
from gridbatch.columns.stream import Stream
from gridbatch.model.errors import SchemaError
from gridbatch.model.ids import new_id
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import KIB, MIB
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.segments.checksums import CheckedFile, ChecksummingFile, checksum_path
from gridbatch.storage.segments.stand_ins import reinterpret, stored_field

ROW_GROUP_BYTES = 4 * MIB
"""Decoded. It bounds what a reader holds, however well the records compress."""
_PAGE_BYTES = 64 * KIB
_WRITE_BUFFER_BYTES = MIB
_SAMPLE_ROWS = 1024
_MIN_REPEATS_FOR_DICTIONARY = 8
_DECODED_BYTES_KEY = b"gridbatch.decoded_bytes"


class SegmentWriter:
    """Writes one segment and its checksums, and syncs neither. Its methods block."""

    def __init__(self, folder: Path, schema: pa.Schema, sorted_by: Sequence[str] = ()) -> None:
        with disk_errors("write in", folder):
            self.file = ChecksummingFile(folder / f"{new_id()}.parquet")
        self._schema = pa.schema(map(stored_field, schema))
        self._sorted_by = sorted_by
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self.file, "w"), _WRITE_BUFFER_BYTES)
        self._parquet: pq.ParquetWriter | None = None
        self._num_records = 0
        self._decoded_bytes: list[list[int]] = []

    def write_group(self, batch: pa.RecordBatch) -> None:
        """Write a non-empty batch of about ROW_GROUP_BYTES at most, as one row group."""
        self._num_records += batch.num_rows
        if not self._schema:
            return
        stored = reinterpret(batch, self._schema)
        with disk_errors("write", self.file.path):
            self._parquet = self._parquet or self._start(stored)
            self._parquet.write_batch(stored, row_group_size=stored.num_rows)
            self._sink.flush()
        self._decoded_bytes.append([column.nbytes for column in stored.columns])

    def finish(self) -> SegmentFile:
        with disk_errors("write", self.file.path):
            self._parquet = self._parquet or pq.ParquetWriter(self._sink, self._schema)
            sizes = json.dumps(self._decoded_bytes, separators=(",", ":"))
            self._parquet.add_key_value_metadata({_DECODED_BYTES_KEY: sizes})
            self._parquet.close()
            self._sink.close()
            self.file.seal()
        return SegmentFile(str(self.file.path), self._num_records, self.file.num_bytes)

    def discard(self) -> None:
        for part in (self._parquet, self._sink, self.file):
            with contextlib.suppress(OSError, ValueError):
                if part is not None:
                    part.close()
        self.file.path.unlink(missing_ok=True)
        checksum_path(self.file.path).unlink(missing_ok=True)

    def _start(self, first: pa.RecordBatch) -> pq.ParquetWriter:
        # The head of a sorted field says nothing about how many values the rest has.
        few_valued = [
            name
            for name, column in zip(first.schema.names, first.columns, strict=True)
            if name not in self._sorted_by and _has_few_values(column)
        ]
        try:
            return pq.ParquetWriter(
                self._sink,
                self._schema,
                compression="lz4",
                use_dictionary=few_valued,
                write_statistics=False,
                data_page_size=_PAGE_BYTES,
                dictionary_pagesize_limit=_PAGE_BYTES,
                store_decimal_as_integer=True,
            )
        except pa.ArrowNotImplementedError as error:
            raise SchemaError(f"These records cannot be stored: {error}") from error


def _has_few_values(column: pa.Array) -> bool:
    if column.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return False
    sample = column.slice(0, _SAMPLE_ROWS)
    return len(sample.unique()) * _MIN_REPEATS_FOR_DICTIONARY <= len(sample)


def write_segments(
    stream: Stream, folder: Path, max_bytes: int | None, sorted_by: Sequence[str] = ()
) -> list[SegmentFile]:
    """Write the stream in order, starting another file whenever one has reached `max_bytes`."""
    files: list[SegmentFile] = []
    writer = None
    try:
        for group in rebatch(stream.batches, min(ROW_GROUP_BYTES, max_bytes or ROW_GROUP_BYTES)):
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


def read_segment(
    file: SegmentFile, schema: pa.Schema, fields: Sequence[str] | None, batch_bytes: int
) -> Iterator[pa.RecordBatch]:
    """Yield the records with `fields` in the order given, and the types that `schema` has."""
    names = schema.names if fields is None else list(fields)
    if not names:
        yield from _rows_without_fields(file.num_records, batch_bytes)
        return
    wanted = pa.schema([schema.field(name) for name in names], schema.metadata)
    with CheckedFile(Path(file.path), file.num_bytes) as checked:
        try:
            for batch in _read_groups(checked, names, batch_bytes):
                yield reinterpret(batch.select(names), wanted)
        except Exception as error:
            raise checked.failure or error from None


def _read_groups(file: CheckedFile, names: list[str], batch_bytes: int) -> Iterator[pa.RecordBatch]:
    buffer_bytes = min(max(batch_bytes // len(names), _PAGE_BYTES), MIB)
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=buffer_bytes).reader
    # By number, because Parquet would read the name "a.b" as a path into a struct.
    wanted = set(names)
    leaves = [leaf for leaf, path in enumerate(reader.column_paths) if path[0] in wanted]
    positions = [at for at, name in enumerate(reader.schema_arrow.names) if name in wanted]
    footer = reader.metadata
    decoded_bytes = json.loads(footer.metadata[_DECODED_BYTES_KEY])
    wanted_bytes = [sum(sizes[at] for at in positions) for sizes in decoded_bytes]
    for groups in _runs_of_groups(wanted_bytes, batch_bytes):
        num_batches = max(round(sum(wanted_bytes[group] for group in groups) / batch_bytes), 1)
        num_rows = sum(footer.row_group(group).num_rows for group in groups)
        yield from reader.iter_batches(
            -(-num_rows // num_batches), groups, leaves, use_threads=False
        )


def _runs_of_groups(group_bytes: Sequence[int], batch_bytes: int) -> Iterator[list[int]]:
    """Small row groups are decoded into one batch together, which saves joining them later."""
    run: list[int] = []
    run_bytes = 0
    for group, num_bytes in enumerate(group_bytes):
        if run and run_bytes + num_bytes > batch_bytes:
            yield run
            run, run_bytes = [], 0
        run.append(group)
        run_bytes += num_bytes
    if run:
        yield run


def _rows_without_fields(num_records: int, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    # As many rows as if each were an int64, since a later step may give them a field.
    batch_rows = max(batch_bytes // 8, 1)
    for start in range(0, num_records, batch_rows):
        rows = pa.nulls(min(batch_rows, num_records - start))
        yield pa.RecordBatch.from_arrays([rows], names=["row"]).select([])
