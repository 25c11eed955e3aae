"""Batches into the bytes of one file, in each format."""

import codecs
import io
from functools import reduce
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gridbatch.columns.batching import batch_size, detach
from gridbatch.columns.constants import scalar
from gridbatch.columns.types.families import is_bytes, is_text
from gridbatch.formats.csv.layout import DELIMITERS
from gridbatch.formats.export.rendering import as_text, joined, json_objects
from gridbatch.formats.options import Options
from gridbatch.formats.text_types.spelling import bytes_of
from gridbatch.model.errors import ExportError
from gridbatch.model.units import MIB

_ROW_GROUP_BYTES = 32 * MIB
_MAX_WAITING_BATCHES = 4096
_FORMULA_START = r"^(\s*[-=+@]|[\t\r])"


class FileWriter(Protocol):
    """Also what the `open(file, schema)` of a user's writer returns."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def close(self) -> None: ...


class _LineWriter:
    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def _write_lines(self, lines: pa.Array) -> None:
        self._file.write(bytes_of(joined(lines, "\n")))

    def close(self) -> None:
        """Nothing follows the last line."""


class CsvWriter(_LineWriter):
    def __init__(
        self, file: io.BufferedIOBase, schema: pa.Schema, options: Options, usual_delimiter: str
    ) -> None:
        super().__init__(file)
        self._delimiter = options.delimiter or usual_delimiter
        self._escapes_formulas = options.escape_formulas
        # With one column, nothing but quotes tells a reader that these are not delimiters.
        self._marks = self._delimiter + (DELIMITERS if len(schema) == 1 else "")
        # A row of nulls needs a `""` to be told from an empty row. Only in text is that not null.
        others = [
            at for at, kind in enumerate(schema.types) if not (is_text(kind) or is_bytes(kind))
        ]
        self._placeholder_column = others[0] if others else 0
        if options.bom:
            file.write(codecs.BOM_UTF8)
        if options.header is not False and len(schema):
            names = self._cells(pa.array(schema.names, pa.string()), self._delimiter + DELIMITERS)
            self._write_lines(pa.array([self._delimiter.join(names.to_pylist())], pa.string()))

    def write(self, batch: pa.RecordBatch) -> None:
        cells = [self._cells(column, self._marks) for column in batch.columns]
        if all(column.null_count for column in cells):
            is_empty = reduce(pc.and_, (column.is_null() for column in cells))
            at = self._placeholder_column
            cells[at] = pc.if_else(is_empty, scalar('""'), cells[at])
        self._write_lines(
            pc.binary_join_element_wise(*cells, scalar(self._delimiter), null_handling="replace")
        )

    def _cells(self, column: pa.Array, marks: str) -> pa.Array:
        texts = as_text(column)
        if self._escapes_formulas and is_text(column.type):
            texts = pc.replace_substring_regex(texts, _FORMULA_START, r"'\1")
        characters = bytes_of(texts)
        needs_quotes = pc.equal(pc.binary_length(texts), scalar(0))
        for mark in {*marks, '"', "\n", "\r", "\ufeff"}:
            if mark.encode() in characters:
                needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, mark))
        if not needs_quotes.true_count:
            return texts
        quoted = joined('"', pc.replace_substring(texts, '"', '""'), '"')
        return pc.if_else(needs_quotes, quoted, texts)


class JsonWriter(_LineWriter):
    def write(self, batch: pa.RecordBatch) -> None:
        self._write_lines(json_objects(batch.schema.names, batch.columns, batch.num_rows))


class TextWriter(_LineWriter):
    def __init__(self, file: io.BufferedIOBase, schema: pa.Schema) -> None:
        super().__init__(file)
        if len(schema) > 1:
            raise ExportError(
                f"Text holds one field, but the table has {len(schema)}. Select one, or write CSV."
            )

    def write(self, batch: pa.RecordBatch) -> None:
        lines = as_text(batch.column(0)).fill_null("")
        characters = bytes_of(lines)
        if b"\n" in characters or b"\r" in characters:
            raise ExportError(
                f"Field {batch.schema.names[0]!r} holds a line break, which would make two records"
                " of one. Write CSV or JSON Lines."
            )
        self._write_lines(lines)


class ParquetWriter:
    def __init__(self, file: io.BufferedIOBase, schema: pa.Schema, options: Options) -> None:
        self._writer = pq.ParquetWriter(file, schema, compression=options.compression or "snappy")
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(detach(batch))
        self._waiting_bytes += batch_size(batch)
        if self._waiting_bytes >= _ROW_GROUP_BYTES or len(self._waiting) >= _MAX_WAITING_BATCHES:
            self._write_row_group()

    def _write_row_group(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting:
            self._writer.write_table(pa.Table.from_batches(waiting))

    def close(self) -> None:
        with self._writer:
            self._write_row_group()
