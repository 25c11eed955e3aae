"""Parquet files, a bounded batch at a time, with the types that their writer had."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.batching import batch_size
from gridbatch.columns.types.schemas import normalize_batch, normalize_schema, unify
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.paths.files import reading as reading_file
from gridbatch.formats.reader import Piece, Reader, Reading, with_folder_texts
from gridbatch.formats.typed_input import naming, with_declared_types
from gridbatch.model.units import KIB

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 64 * 1024
_MAX_GROWTH = 8


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[pq.ParquetFile]:
    with file.open() as stream:
        yield pq.ParquetFile(
            stream,
            pre_buffer=False,
            buffer_size=1024 * KIB if file.location.s3 else 64 * KIB,
            # In nanoseconds, the year 9999 that warehouses use for "no end" would wrap round.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )


def _written_schema(parquet: pq.ParquetFile) -> pa.Schema:
    """Parquet has no seconds and no date64, but Arrow's writer records the types that it had."""
    stored = parquet.schema_arrow
    note = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
    has_int96 = any(column.physical_type == "INT96" for column in parquet.schema)
    if note is None or has_int96:
        return normalize_schema(stored)
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note)))
    if written.names != stored.names:
        return normalize_schema(stored)
    fields = zip(written, stored, strict=True)
    return normalize_schema(pa.schema(a if _has_coarse_time(a.type) else b for a, b in fields))


def _has_coarse_time(kind: pa.DataType) -> bool:
    if kind == pa.date64() or getattr(kind, "unit", None) == "s":
        return True
    return any(_has_coarse_time(kind.field(number).type) for number in range(kind.num_fields))


class ParquetReader(Reader):
    schema: pa.Schema
    is_cheap_to_reread = True

    def inspect(self, files: Sequence[InputFile]) -> list[Piece]:
        pieces, schema, declared = [], pa.schema([]), self.settings.declared_types
        for file in files:
            with reading_file(file.name), naming(file), _opened(file) as parquet:
                own = _written_schema(parquet)
                schema = unify(
                    [schema, pa.schema({f.name: declared.get(f.name, f.type) for f in own})]
                )
                sizes = _row_group_sizes(parquet.metadata)
            pieces.append(Piece(file, sum(sizes), end=len(sizes), layout=sizes))
        self.schema, self.fields = schema, tuple(schema.names)
        return pieces

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        pieces: list[Piece] = []
        for number, size in enumerate(whole.layout):
            if pieces and pieces[-1].num_bytes + size <= target_bytes:
                grown = pieces[-1].num_bytes + size
                pieces[-1] = replace(pieces[-1], num_bytes=grown, end=number + 1)
            else:
                pieces.append(Piece(whole.file, size, number, number + 1))
        return pieces

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema([self.schema.field(name) for name in reading.fields or ()])
        with naming(piece.file), _opened(piece.file) as parquet:
            present = [name for name in wanted.names if name in parquet.schema_arrow.names]
            absent = {field.name: field.type for field in wanted if field.name not in present}
            settings = replace(self.settings, types={**absent, **self.settings.types})
            batches = parquet.iter_batches(
                _FIRST_BATCH_ROWS, range(piece.start, piece.end or 0), present, use_threads=False
            )
            for stored in batches:
                batch = normalize_batch(stored.select(present))
                # Only decoding shows how large repeated values are, so each batch sizes the next.
                fitting = batch.num_rows * reading.batch_bytes // max(1, batch_size(batch))
                most = min(_MAX_GROWTH * batch.num_rows, _MAX_BATCH_ROWS)
                parquet.reader.set_batch_size(max(1, min(fitting, most)))
                batch = with_folder_texts(batch, piece.file, wanted.names)
                yield self.convert(with_declared_types(batch, settings), wanted)


def _row_group_sizes(metadata: pq.FileMetaData) -> list[int]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    # Dictionaries make the stated size far smaller than the decoded one.
    return [max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups]
