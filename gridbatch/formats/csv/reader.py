"""CSV and TSV. Cells stay text until the whole input has shown what type each column can take."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.types.families import is_text
from gridbatch.formats.csv import field_doubts
from gridbatch.formats.csv.dialects import without_padding
from gridbatch.formats.csv.doubts import Doubts, RowDoubts
from gridbatch.formats.csv.footers import footer_start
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
    with_folder_texts,
    without_rows,
)
from gridbatch.formats.text.blocks import Block, cut_text, read_blocks
from gridbatch.formats.text_types.columns import alike, forms_of_columns, parse_together
from gridbatch.formats.text_types.inference import Form, is_text_for_good, type_for
from gridbatch.formats.text_types.parsing import apply_types, declared_parsers, parse_inferred
from gridbatch.formats.text_types.spelling import Spelling, nulled

_COLUMNS_PER_BLOCK_SCALE = 250
_MAX_BLOCK_SCALE = 4
_TEXT = pa.string()
_TEXT_FORM = Form.TEXT.value


class CsvReader(Reader):
    fields: tuple[str, ...]
    _input_name = ""

    def __init__(self, settings: ReadSettings, usual_delimiter: str) -> None:
        super().__init__(settings)
        self._usual_delimiter = usual_delimiter
        self._has_semicolons = False

    def inspect(self, files: Sequence[InputFile]) -> list[Piece]:
        pieces = []
        self._input_name = files[0].name
        doubts = self._new_doubts()
        names: dict[str | None, None] = dict.fromkeys(self.settings.options.names or ())
        for file in files:
            usual = "\t" if format_of(file.name) == "tsv" else self._usual_delimiter
            with reading_file(file.name):
                layout = find_layout(file, self.settings.options, usual, doubts)
            if layout is not None:
                pieces.append(Piece(file, file.decoded_bytes, layout.data_start, layout=layout))
                names |= dict.fromkeys(layout.names)
                self._has_semicolons |= layout.quoting.delimiter == b";"
        self.fields = tuple(name for name in names if name is not None)
        self.names_by_file = {piece.file.name: piece.layout.names for piece in pieces}
        declared = self.settings.declared_types
        if declared.keys() >= set(self.fields):
            self.schema = pa.schema({name: declared[name] for name in self.fields})
        return pieces

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        return cut_text(whole, target_bytes, self.settings, whole.layout.quoting)

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        layout: CsvLayout = piece.layout
        options, quoting = self.settings.options, layout.quoting
        if options.skip_footer:
            end = footer_start(piece.file, options)
            piece = replace(piece, end=min(end, piece.end or end))
            if end <= piece.start:
                return
        doubts = self._new_doubts()
        row_doubts = RowDoubts(doubts, options, quoting, len(layout.names))
        # Each block has a cost for each column, so those of a wide file are larger.
        scale = min(_MAX_BLOCK_SCALE, 1 + len(layout.names) // _COLUMNS_PER_BLOCK_SCALE)
        for block in read_blocks(piece, options.encoding, reading.batch_bytes, quoting, scale):
            for part in self._sound_parts(block, layout, reading, row_doubts):
                rows = CsvRows(part, layout, options, reading.bad_rows)
                yield self._raw_batch(rows, part, reading, doubts)
                row_doubts.look_at(part, rows.num_records)
            reading.bad_rows.end_block()
        if piece.end is None:
            row_doubts.look_at_end_of_file()

    def _sound_parts(
        self, block: Block, layout: CsvLayout, reading: Reading, doubts: RowDoubts
    ) -> Iterator[Block]:
        quoting = layout.quoting
        # A comment keeps its line, as a row of too many empty cells: no option keeps one of those.
        no_row = quoting.delimiter * len(layout.names)
        block = replace(block, data=quoting.replace_comments(block.data, lambda _: no_row))
        if quoting.pair_up(quoting.masked(block.data)):
            return iter([block])
        if self.settings.options.trim:
            block = replace(block, data=without_padding(block.data, quoting))
        doubts.look_for_padded_quotes(block)
        return well_quoted_parts(block, quoting, reading.bad_rows)

    def _raw_batch(
        self, rows: CsvRows, block: Block, reading: Reading, doubts: Doubts
    ) -> pa.RecordBatch:
        options, declared = self.settings.options, self.settings.declared_types
        wanted = reading.fields or ()
        cells, dropped = rows.read(wanted)
        if options.trim or options.nulls:
            cells = batch_of({n: self._tidy(c) for n, c in _columns(cells).items()}, len(cells))
        cells = without_rows(with_folder_texts(cells, block.file, wanted), dropped)
        left_out = set(dropped)

        def reject(row: int, reason: str) -> None:
            left_out.add(row)
            rows.reject(row, reason)

        def place_of(row: int) -> str:
            kept = np.delete(np.arange(len(cells) + len(left_out)), list(left_out))
            return rows.place_of(int(kept[row]))

        if parsers := declared_parsers(cells.schema.names, self.settings, self._has_semicolons):
            cells = apply_types(cells, parsers, declared, reject, dropped)
        found = _columns(cells)
        columns = {
            name: found[name] if name in found else pa.nulls(len(cells), declared.get(name, _TEXT))
            for name in wanted
        }
        if cells.num_rows:
            inferred = {name: column for name, column in columns.items() if name not in declared}
            self._note_forms(inferred, reading.evidence, place_of)
            is_in_doubt = doubts.is_open("nulls") and not options.is_database_dump
            if is_in_doubt and (words := field_doubts.null_words_in(block)):
                notes = reading.evidence.setdefault("nulls", {})
                field_doubts.note_nulls(notes, found, words, place_of)
                texts = (name for name, kind in declared.items() if is_text(kind))
                field_doubts.warn_of_nulls(doubts, notes, texts)
        return cells if list(found) == list(columns) else batch_of(columns, cells.num_rows)

    def _tidy(self, column: pa.Array) -> pa.Array:
        options = self.settings.options
        if options.trim:
            column = nulled(pc.utf8_trim_whitespace(column), [""])
        return nulled(column, options.nulls) if options.nulls else column

    def _note_forms(
        self,
        columns: Mapping[str, pa.Array],
        evidence: dict[str, Any],
        place_of: field_doubts.PlaceOfRow,
    ) -> None:
        seen, dates = evidence.setdefault("forms", {}), evidence.setdefault("dates", {})
        undecided = {n: c for n, c in columns.items() if not _is_text_for_good(seen.get(n, 0))}
        for name, forms in forms_of_columns(undecided, seen, self._spellings).items():
            seen[name] = seen.get(name, 0) | forms
        amounts = evidence.setdefault("amounts", {})
        for name, column in columns.items():
            if seen[name] & _TEXT_FORM:
                spelling = self._spellings[name]
                if not spelling.date_format:
                    field_doubts.note_dates(dates, name, column, spelling, place_of)
                if not spelling.thousands:
                    field_doubts.note_amounts(amounts, name, column, spelling, place_of)

    def _new_doubts(self) -> Doubts:
        return Doubts(self.settings.options, self._input_name)

    @cached_property
    def _spellings(self) -> dict[str, Spelling]:
        """Fields that are spelled alike share one object."""
        shared: dict[Spelling, Spelling] = {}
        each = (Spelling.of(self.settings.options, n, self._has_semicolons) for n in self.fields)
        return {n: shared.setdefault(s, s) for n, s in zip(self.fields, each, strict=True)}

    def settle(self, evidence: Sequence[Mapping[str, Any]]) -> pa.Schema:
        forms: dict[str, int] = defaultdict(int)
        nulls: field_doubts.Notes = {}
        for seen in evidence:
            nulls = seen.get("nulls", {}) | nulls
            for name, value in seen.get("forms", {}).items():
                forms[name] |= value
        types = {name: type_for(Form(value)) for name, value in forms.items()}
        doubts = self._new_doubts()
        field_doubts.warn_of_nulls(doubts, nulls, (n for n in types if types[n] == _TEXT))
        for name, value in forms.items():
            if value == _TEXT_FORM:
                field_doubts.warn_of_dates(doubts, name, _notes(evidence, "dates", name))
            if value & _TEXT_FORM:
                field_doubts.warn_of_amounts(doubts, name, _notes(evidence, "amounts", name))
        types |= self.settings.declared_types
        # With no record at all, the null type lets the table meet any other in a join or a union.
        return pa.schema({name: types.get(name, pa.null()) for name in self.fields})

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        raw, num_rows = _columns(raw_batch), raw_batch.num_rows
        columns: dict[str, pa.Array] = {}
        unparsed: dict[tuple[pa.DataType, int], list[str]] = defaultdict(list)
        for name, target in zip(schema.names, schema.types, strict=True):
            cells = raw.get(name)
            if cells is None or cells.null_count == num_rows:
                cells = pa.nulls(num_rows, target)
            elif cells.type != target:
                unparsed[target, id(self._spellings[name])].append(name)
            columns[name] = cells
        for (target, _), names in unparsed.items():
            parse = partial(parse_inferred, target=target, spelling=self._spellings[names[0]])
            for group in alike(names, num_rows):
                columns.update(
                    zip(group, parse_together([raw[n] for n in group], parse), strict=True)
                )
        return batch_of(columns, num_rows)


def _notes(evidence: Sequence[Mapping[str, Any]], kind: str, field: str) -> list[list[Any]]:
    return [seen[kind][field] for seen in evidence if field in seen.get(kind, ())]


def _columns(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


@cache
def _is_text_for_good(forms: int) -> bool:
    return is_text_for_good(Form(forms))
