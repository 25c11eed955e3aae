"""One block of a CSV file into columns of text, with its malformed and empty rows left out."""

import codecs
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gridbatch.formats.csv.dialects import DIALECT_ADVICE, DUMP_NULL, unescaped, with_arrow_escapes
from gridbatch.formats.csv.footers import TOTAL
from gridbatch.formats.csv.layout import CsvLayout
from gridbatch.formats.csv.quotes import Offsets, Quoting
from gridbatch.formats.options import Options
from gridbatch.formats.reader import single_batch
from gridbatch.formats.rejects import BadRows
from gridbatch.formats.text.blocks import Block

_FOOTER_ADVICE = " If it is below the last record, give the number of such lines as skip_footer=."


def _record_bounds(block: Block, quoting: Quoting) -> Offsets:
    """Record i lies between items i and i + 1."""
    masked = quoting.masked(block.data)
    ends = block.line_ends[block.line_ends < len(masked)]
    ends = ends[~quoting.are_quoted(masked, ends) & (np.frombuffer(masked, np.uint8)[ends - 1] > 0)]
    return np.concatenate(([0], ends, [len(masked)]))


def well_quoted_parts(block: Block, quoting: Quoting, bad_rows: BadRows) -> Iterator[Block]:
    """Arrow lets a stray quote swallow the rows up to the next one, so those are found first."""
    pending = [block]
    while pending:
        block = pending.pop()
        openers = quoting.badly_closed(quoting.masked(block.data))
        if not len(openers):
            yield block
            continue
        bounds = _record_bounds(block, quoting)
        line_ends = np.append(block.line_ends, len(block.data))
        parts, done = [], 0
        for opener in openers.tolist():
            if opener < done:
                continue
            record = int(np.searchsorted(bounds, opener, side="right"))
            start, end = bounds[record - 1 : record + 1].tolist()
            line_end = int(line_ends[np.searchsorted(line_ends, opener, side="right")])
            bad_rows.add(
                block.file.name,
                block.line_at(opener),
                _quote_fault(block.data[start:line_end], quoting),
                block.data[start:line_end],
            )
            parts += [block.part(done, start), block.part(line_end, end)]
            done = end
        parts.append(block.part(done, len(block.data)))
        pending += [part for part in reversed(parts) if part.data]


def _quote_fault(text: bytes, quoting: Quoting) -> str:
    fault = (
        "a cell has an unclosed quote, or goes on after its closing quote. If quotes are plain"
        " text in this file, give quote=''"
    )
    if b"\\" in text:
        return f"{fault}. {DIALECT_ADVICE}"
    if quoting.quote + b" " in text:
        fault += "; if spaces follow them, trim=True"
    return f"{fault}; if a backslash escapes them, escape='\\\\'. {DIALECT_ADVICE}"


class CsvRows:
    """The rows of a block whose quotes are sound. It can say where each of them came from."""

    def __init__(
        self, block: Block, layout: CsvLayout, options: Options, bad_rows: BadRows
    ) -> None:
        self._block, self._layout, self._options = block, layout, options
        self._bad_rows = bad_rows
        self._ragged: dict[int, int] = {}
        """The number of cells in each ragged record, by its number in the block."""
        self.num_records = 0
        self._is_one_column = len(layout.names) == 1
        """Then `""` is how writers tell a null from an empty line."""
        self._skips_empty_lines = not (options.keep_empty_rows and self._is_one_column)

    def read(self, fields: Sequence[str]) -> tuple[pa.RecordBatch, set[int]]:
        """Return those of `fields` that the file has, and the rows to leave out of them."""
        names = self._layout.names
        wanted = set(fields)
        positions = [at for at, name in enumerate(names) if name is None or name in wanted]
        cells = self._parse(positions or [0])
        self.num_records = cells.num_rows + len(self._ragged)
        dropped = self._empty_rows(cells)
        self._report_ragged()
        for column, position in enumerate(positions):
            if names[position] is None:
                dropped |= self._report_unnamed(cells.column(column), position, dropped)
        named = [column for column, at in enumerate(positions) if names[at] is not None]
        renamed = [names[positions[column]] for column in named]
        selected = cells if len(named) == cells.num_columns else cells.select(named)
        return selected.rename_columns(renamed) if named else selected, dropped

    def reject(self, row: int, reason: str) -> None:
        record = int(self._record_of_row[row])
        start, end = self._spans[record]
        label = self._block.data[start:end].partition(self._layout.quoting.delimiter)[0]
        self._reject_record(record, reason + _FOOTER_ADVICE * bool(TOTAL.fullmatch(label.decode())))

    def place_of(self, row: int) -> str:
        return self._block.place(int(self._spans[self._record_of_row[row]][0]))

    def _parse(self, positions: Sequence[int]) -> pa.RecordBatch:
        quoting, is_dump = self._layout.quoting, self._options.is_database_dump
        data = with_arrow_escapes(self._block.data, self._options.dialect, quoting)
        if data.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data  # Arrow drops one, though here it is part of a cell.
        included = [str(position) for position in positions]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                column_names=[str(position) for position in range(len(self._layout.names))],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            csv.ParseOptions(
                delimiter=quoting.delimiter.decode(),
                quote_char=quoting.quote.decode()
                if quoting.quote in data and quoting.quote
                else False,
                escape_char=quoting.escape.decode() or False,
                newlines_in_values=True,
                ignore_empty_lines=self._skips_empty_lines,
                pad_short_rows=self._options.pad_short_rows,
                invalid_row_handler=self._note_ragged,
            ),
            csv.ConvertOptions(
                include_columns=included,
                column_types=dict.fromkeys(included, pa.string()),
                check_utf8=False,
                null_values=[DUMP_NULL if is_dump else ""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=self._layout.quotes_everything or self._is_one_column,
            ),
        )
        cells = single_batch(table)
        if is_dump:
            return pa.record_batch(list(map(unescaped, cells.columns)), schema=cells.schema)
        return cells

    def _note_ragged(self, row: csv.InvalidRow) -> str:
        self._ragged[row.number - 1] = row.actual_columns
        return "skip"

    def _empty_rows(self, cells: pa.RecordBatch) -> set[int]:
        """The rows like `,,,`. Other columns are parsed only if there may be one."""
        are_kept = self._options.keep_empty_rows or self._is_one_column
        if are_kept or not all(cells.column(at).null_count for at in range(cells.num_columns)):
            return set()
        width, quoting = len(self._layout.names), self._layout.quoting
        if cells.num_columns < width:
            data = self._block.data
            if self._layout.quotes_everything:
                data = data.replace(quoting.quote, b"")
            if not self._options.pad_short_rows and quoting.delimiter * (width - 1) not in data:
                return set()
            cells = self._parse(range(width))
        is_empty = reduce(pc.and_, (column.is_null() for column in cells.columns))
        return set(pc.indices_nonzero(is_empty).to_pylist())

    def _report_ragged(self) -> None:
        quoting, width = self._layout.quoting, len(self._layout.names)
        for record, num_cells in self._ragged.items():
            start, end = self._spans[record]
            text = self._block.data[start:end]
            if text.strip(b" \t\r\n\x1a" + quoting.delimiter + quoting.quote):
                advice = (
                    "If its last cells are just missing, give pad_short_rows=True"
                    if num_cells < width
                    else f"Quote any cell that holds {quoting.delimiter.decode()!r}"
                )
                self._reject_record(
                    record,
                    f"the row has {num_cells} {'cell' if num_cells == 1 else 'cells'}, where"
                    f" {width} {'was' if width == 1 else 'were'} expected. {advice};"
                    " if the wrong header was found, give skip_rows= or delimiter=."
                    + self._advice_on_ragged(text),
                )

    def _advice_on_ragged(self, text: bytes) -> str:
        options, quoting = self._options, self._layout.quoting
        if text.startswith(b"#"):
            return " To leave out lines like this one, give comment='#'."
        if b"\\" in text and not options.dialect:
            return f" {DIALECT_ADVICE}"
        if quoting.quote and quoting.delimiter + b" " + quoting.quote in text and not options.trim:
            return " For a quote to open a cell after a space, give trim=True."
        return _FOOTER_ADVICE

    def _report_unnamed(self, column: pa.Array, position: int, dropped: set[int]) -> set[int]:
        rows = set(pc.indices_nonzero(pc.not_equal(column, "")).to_pylist()) - dropped
        for row in sorted(rows):
            self.reject(
                row,
                f"cell {position + 1} holds {column[row].as_py()!r}, but its column has no name."
                " Name it in the header, or give all the names with names= and header=True.",
            )
        return rows

    def _reject_record(self, record: int, reason: str) -> None:
        start, end = self._spans[record]
        block = self._block
        self._bad_rows.add(block.file.name, block.line_at(start), reason, block.data[start:end])

    @cached_property
    def _spans(self) -> Offsets:
        """Where each record that Arrow counts starts and ends."""
        bounds = _record_bounds(self._block, self._layout.quoting)
        spans = np.column_stack((bounds[:-1], bounds[1:]))
        first_bytes = np.frombuffer(self._block.data, np.uint8)[bounds[:-1]]
        return spans[~np.isin(first_bytes, list(b"\r\n"))] if self._skips_empty_lines else spans

    @cached_property
    def _record_of_row(self) -> Offsets:
        return np.delete(np.arange(len(self._spans)), list(self._ragged))
