"""CSV and TSV. Cells stay text until the whole input has shown what type each column can take."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.formats.csv.layout import CsvLayout, find_layout
from gridbatch.formats.csv.rows import CsvRows, well_quoted_parts
from gridbatch.formats.paths.endings import format_of
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.paths.files import reading as reading_file
from gridbatch.formats.reader import (
    Piece,
    Reader,
    Reading,
    ReadSettings,
    batch_of,
    convert_columns,
    with_folder_texts,
    without_rows,
)
from gridbatch.formats.text.blocks import cut_text, read_blocks
from gridbatch.formats.text_types.inference import Form, forms_of, is_text_for_good, type_for
from gridbatch.formats.text_types.parsing import apply_types, declared_parsers, parse_inferred
from gridbatch.formats.text_types.spelling import Spelling, nulled


class CsvReader(Reader):
    fields: tuple[str, ...]

    def __init__(self, settings: ReadSettings, usual_delimiter: str) -> None:
        super().__init__(settings)
        self._usual_delimiter = usual_delimiter
        self._has_semicolons = False

    def inspect(self, files: Sequence[InputFile]) -> list[Piece]:
        pieces = []
        names: dict[str | None, None] = dict.fromkeys(self.settings.options.names or ())
        for file in files:
            usual = "\t" if format_of(file.name) == "tsv" else self._usual_delimiter
            with reading_file(file.name):
                layout = find_layout(file, self.settings.options, usual)
            if layout is not None:
                pieces.append(Piece(file, file.decoded_bytes, layout.data_start, layout=layout))
                names |= dict.fromkeys(layout.names)
                self._has_semicolons |= layout.quoting.delimiter == b";"
        self.fields = tuple(name for name in names if name is not None)
        declared = self.settings.declared_types
        if declared.keys() >= set(self.fields):
            self.schema = pa.schema({name: declared[name] for name in self.fields})
        return pieces

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        return cut_text(whole, target_bytes, self.settings, whole.layout.quoting)

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        layout: CsvLayout = piece.layout
        options = self.settings.options
        for block in read_blocks(piece, options.encoding, reading.batch_bytes, layout.quoting):
            for part in well_quoted_parts(block, layout.quoting, reading.bad_rows):
                rows = CsvRows(part, layout, options, reading.bad_rows)
                yield self._raw_batch(rows, piece.file, reading)
            reading.bad_rows.end_block()

    def _raw_batch(self, rows: CsvRows, file: InputFile, reading: Reading) -> pa.RecordBatch:
        wanted, declared = reading.fields or (), self.settings.declared_types
        cells, dropped = rows.read(wanted)
        cells = batch_of({name: self._tidy(cells[name]) for name in cells.schema.names}, len(cells))
        cells = with_folder_texts(cells, file, wanted)
        parsers = declared_parsers(cells.schema.names, self.settings, self._has_semicolons)
        cells = apply_types(without_rows(cells, dropped), parsers, declared, rows.reject, dropped)
        columns = {}
        for name in wanted:
            if name in cells.schema.names:
                columns[name] = cells[name]
            else:
                columns[name] = pa.nulls(cells.num_rows, declared.get(name, pa.string()))
            if name not in declared and cells.num_rows:
                seen = Form(reading.evidence.get(name, 0))
                if not is_text_for_good(seen):
                    seen |= forms_of(columns[name], self._spelling(name))
                reading.evidence[name] = seen.value
        return batch_of(columns, cells.num_rows)

    def _tidy(self, column: pa.Array) -> pa.Array:
        options = self.settings.options
        if options.trim:
            column = nulled(pc.utf8_trim_whitespace(column), [""])
        return nulled(column, options.nulls) if options.nulls else column

    def _spelling(self, name: str) -> Spelling:
        return Spelling.of(self.settings.options, name, self._has_semicolons)

    def settle(self, evidence: Sequence[Mapping[str, Any]]) -> pa.Schema:
        forms: dict[str, Form] = {}
        for seen in evidence:
            for name, value in seen.items():
                forms[name] = forms.get(name, Form(0)) | Form(value)
        types = {name: type_for(seen) for name, seen in forms.items()}
        types |= self.settings.declared_types
        # With no record at all, the null type lets the table meet any other in a join or a union.
        return pa.schema({name: types.get(name, pa.null()) for name in self.fields})

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        return convert_columns(
            raw_batch,
            schema,
            lambda cells, field: parse_inferred(cells, field.type, self._spelling(field.name)),
        )
