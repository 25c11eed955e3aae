"""A sheet as CSV with the same rows, so that the rules of CSV find its header and its types."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_flags, as_numbers
from gridbatch.columns.constants import scalar
from gridbatch.connectors.libraries import failing_as, library
from gridbatch.formats.export.rendering import joined
from gridbatch.formats.options import Options
from gridbatch.formats.paths.files import InputFile, reading
from gridbatch.formats.paths.locations import Location
from gridbatch.formats.text_types.inference import MAX_EXACT_INTEGER
from gridbatch.formats.text_types.spelling import bytes_of, matching
from gridbatch.model.errors import InputError, did_you_mean
from gridbatch.model.ids import new_id

ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ERROR_CELLS = {
    "NA": "#N/A",
    "Div0": "#DIV/0!",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}
_FIGURES = r"-?\d+(\.\d+)?"
_MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?"
_DAY_MILLISECONDS = 86_400_000
_WRITTEN_ROWS = 8192


def as_csv(file: InputFile, sheet: str | None, options: Options, scratch_dir: Path) -> InputFile:
    """The copy keeps the workbook's name, and serves later jobs while the workbook is unchanged."""
    has_commas = options.decimal == "," or options.thousands == "."
    identity = repr((file.location, file.entry, file.name, sheet, has_commas))
    path = scratch_dir / f"sheet-{hashlib.sha256(identity.encode()).hexdigest()}"
    if not path.exists():
        fastexcel = library("fastexcel")
        with reading(file.name), file.open() as stream:
            content = stream.read()
        with failing_as(InputError, f"{file.name} cannot be read as a spreadsheet"):
            columns = _chosen(fastexcel.read_excel(content), sheet, file.name).texts(has_commas)
        scratch_dir.mkdir(parents=True, exist_ok=True)
        draft = scratch_dir / new_id()
        _write(columns, draft)
        draft.rename(path)
    copy = Location.of(path)
    entry = copy.find()
    assert entry is not None
    return replace(file, location=copy, entry=entry, compression=None, member=None)


class _Sheet:
    """The library gives all cells as one type at a time, and none of those keeps every value."""

    def __init__(self, book: Any, name: str) -> None:
        self._book, self.name = book, name
        self._cells, errors = self._loaded("string").to_arrow_with_errors()
        self._errors = _details(errors)

    def _loaded(self, kind: str, columns: list[int] | None = None) -> Any:
        return self._book.load_sheet(
            self.name, header_row=None, skip_rows=0, dtypes=kind, use_columns=columns
        )

    @property
    def has_cells(self) -> bool:
        return bool(self._errors) or any(c.null_count < len(c) for c in self._cells.columns)

    @cached_property
    def _floats(self) -> pa.RecordBatch:
        return self._loaded("float").to_arrow()

    @cached_property
    def _flags(self) -> pa.RecordBatch:
        """Null for text, even text that looks like a number."""
        return self._loaded("boolean").to_arrow()

    @cached_property
    def _durations(self) -> pa.RecordBatch:
        """Null for text, even text that looks like a time."""
        return self._loaded("duration").to_arrow()

    @cached_property
    def _spans(self) -> dict[tuple[int, int], str]:
        """Only its refusal to make a float of it says that a cell is a length of time."""
        details = _details(self._loaded("float").to_arrow_with_errors()[1])
        return {place: text for place, text in details.items() if "type: TimeDelta" in text}

    def texts(self, has_commas: bool) -> list[pa.Array]:
        """Each column that has a cell."""
        columns = [
            self._with_times(self._with_numbers(cells, number, has_commas), number)
            for number, cells in enumerate(self._cells.columns)
        ]
        errors: dict[int, dict[int, str]] = {}
        for (row, number), detail in self._errors.items():
            code = re.search(r"Error\((\w+)\)", detail)
            errors.setdefault(number, {})[row] = _ERROR_CELLS.get(code[1] if code else "", "#ERROR")
        for number, texts in errors.items():
            columns[number] = _with_cells(columns[number], texts)
        return [column for column in columns if column.null_count < len(column)]

    def _with_numbers(self, cells: pa.Array, number: int, has_commas: bool) -> pa.Array:
        """As text, the library rounds to nine places."""
        is_figures = matching(cells, _FIGURES)
        if not is_figures.true_count:
            return cells
        exact = pc.if_else(is_figures, self._floats.column(number), None)
        is_respelled = pc.not_equal(pc.if_else(is_figures, cells, None).cast(pa.float64()), exact)
        is_huge = pc.greater(pc.abs(exact), scalar(float(MAX_EXACT_INTEGER)))
        if has_commas or is_huge.true_count:
            is_number = pc.and_(exact.is_valid(), self._flags.column(number).is_valid())
            is_respelled = pc.or_kleene(is_respelled, pc.and_(is_huge, is_number))
        cells = pc.if_else(as_arrow(as_flags(is_respelled)), exact.cast(pa.string()), cells)
        if has_commas:
            return pc.if_else(is_number, pc.replace_substring(cells, ".", ","), cells)
        return cells

    def _with_times(self, cells: pa.Array, number: int) -> pa.Array:
        """The library shows a date with midnight, and a time or a length of time with a date."""
        if not matching(cells, _MOMENT).true_count:
            return cells
        durations = self._durations.column(number).cast(pa.duration("ms"))
        is_time, ticks = as_flags(durations.is_valid()), as_numbers(durations)
        is_date = is_time & (ticks % _DAY_MILLISECONDS == 0)
        is_clock = is_time & (ticks >= 0) & (ticks < _DAY_MILLISECONDS)
        clocks = pc.utf8_slice_codeunits(cells, len("2000-01-01 "))
        dates = pc.utf8_slice_codeunits(cells, 0, len("2000-01-01"))
        cells = pc.if_else(as_arrow(is_clock), clocks, pc.if_else(as_arrow(is_date), dates, cells))
        # A length of over ten years is likelier to be a day, and asking is slow.
        doubtful = np.flatnonzero(is_time & ~is_clock & (ticks < 3650 * _DAY_MILLISECONDS))
        spans = (row for row in doubtful.tolist() if (row, number) in self._spans)
        return _with_cells(cells, {row: _hours(int(ticks[row])) for row in spans})


def _details(errors: Any) -> dict[tuple[int, int], str]:
    return {error.offset_position: error.detail for error in (errors.errors if errors else ())}


def _with_cells(cells: pa.Array, texts: dict[int, str]) -> pa.Array:
    if not texts:
        return cells
    is_given = np.zeros(len(cells), np.bool_)
    is_given[list(texts)] = True
    given = pa.array([texts[row] for row in sorted(texts)], pa.string())
    return pc.replace_with_mask(cells, as_arrow(is_given), given)


def _hours(milliseconds: int) -> str:
    seconds, rest = divmod(abs(milliseconds), 1000)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (milliseconds < 0) + clock + (f".{rest:03}" if rest else "")


def _chosen(book: Any, name: str | None, file_name: str) -> _Sheet:
    names = book.sheet_names
    if name is not None:
        if name not in names:
            raise InputError(
                f"{file_name} has no sheet {name!r}.{did_you_mean(name, names)}"
                f" Its sheets are: {', '.join(map(repr, names))}."
            )
        return _Sheet(book, name)
    sheets = [_Sheet(book, name) for name in names]
    filled = [sheet for sheet in sheets if sheet.has_cells]
    if len(filled) > 1:
        raise InputError(
            f"{file_name} has several sheets with cells:"
            f" {', '.join(repr(sheet.name) for sheet in filled)}. Choose one with sheet=."
        )
    return (filled or sheets)[0]


def _write(columns: Sequence[pa.Array], path: Path) -> None:
    with path.open("wb") as file:
        for start in range(0, len(columns[0]) if columns else 0, _WRITTEN_ROWS):
            cells = [
                joined(
                    '"', pc.replace_substring(column.slice(start, _WRITTEN_ROWS), '"', '""'), '"'
                )
                for column in columns
            ]
            lines = pc.binary_join_element_wise(*cells, scalar(","), null_handling="replace")
            file.write(bytes_of(joined(lines, "\n")))
