"""What the start of a CSV file shows: its delimiter, its header, and where its records begin."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from gridbatch.formats.csv.dialects import advice_on_escapes
from gridbatch.formats.csv.doubts import Doubts
from gridbatch.formats.csv.footers import footer_lines
from gridbatch.formats.csv.header_doubts import doubt_header
from gridbatch.formats.csv.headers import count_title_rows, is_comment
from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.csv.sample import SAMPLE_ROWS, Row, column_at, split_rows
from gridbatch.formats.options import Options
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.reader import Piece
from gridbatch.formats.text.blocks import Block, read_blocks
from gridbatch.model.errors import InputError
from gridbatch.model.units import KIB, MIB
from gridbatch.model.values import value

DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 4 * MIB
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t|]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
_LEADING_COMMENTS = re.compile(rb"(?:[\r\n]*+(#[^\r\n]*+))+")


@value
class CsvLayout:
    quoting: Quoting
    names: tuple[str | None, ...]
    """One for each cell of a row. None is a column with neither a name nor values."""
    data_start: int
    quotes_everything: bool
    """Then `""` is an empty cell. Elsewhere someone quoted it to mean text of no length."""


@value
class _Guess:
    delimiter: str
    num_title_rows: int
    all_rows: list[Row]

    @property
    def rows(self) -> list[Row]:
        """From the header on."""
        return self.all_rows[self.num_title_rows :]

    @cached_property
    def merit(self) -> tuple[bool, float, int, int]:
        header, *records = self.rows
        width, num_names = len(header.cells), header.num_filled
        fitting = [num_names <= len(row.cells) and not any(row.cells[width:]) for row in records]
        share = sum(fitting) / len(fitting) if fitting else 1.0
        return width > 1, share, -self.num_title_rows, width


def find_layout(
    file: InputFile, options: Options, usual_delimiter: str, doubts: Doubts
) -> CsvLayout | None:
    """Return None for a file with no rows at all."""
    head, is_whole_file = _read_head(file, options)
    start = 0
    if options.skip_rows:
        ends = head.line_ends
        start = (
            int(ends[options.skip_rows - 1]) if options.skip_rows <= len(ends) else len(head.data)
        )
    delimiter = options.delimiter
    if declared := _SEPARATOR_LINE.match(head.data, start):
        delimiter, start = delimiter or declared[1].decode(), declared.end()
    others = [mark for mark in DELIMITERS if mark != usual_delimiter and mark.encode() in head.data]
    has_header = options.names is None if options.header is None else options.header
    seeks_header = has_header and options.skip_rows is None
    footer = footer_lines(head.data, options) if is_whole_file else []
    guesses = []
    for mark in [delimiter] if delimiter else [usual_delimiter, *others]:
        rows = _sample(head.data, start, Quoting.of(mark, options), options, seeks_header)
        if not rows:
            return None
        rows[1:] = [row for row in rows[1:] if not footer or row.start < footer[-1]]
        guesses.append(_Guess(mark, count_title_rows(rows) if seeks_header else 0, rows))
    best = _best_guess(guesses, head)
    first = best.rows[0]
    place = head.place(first.start)
    quoting = Quoting.of(best.delimiter, options)
    if has_header and len(quoting.badly_closed(_unpadded(head.data, first, quoting))):
        advice = advice_on_escapes(first.cells, options)
        raise InputError(f"{place}: the header has an unclosed quote.{advice}")
    if any("\0" in cell for cell in first.cells):
        raise InputError(f"{place}: this is not {options.encoding} text. Give its encoding=.")
    if has_header:
        doubt_header(best.all_rows, best.num_title_rows, head, options, doubts)
    names = _names(best.rows, has_header, options, place)
    data_start = head.offset + (first.end if has_header else first.start)
    is_all_quoted = first.is_needlessly_quoted and not options.is_database_dump
    return CsvLayout(quoting, names, data_start, is_all_quoted)


def _sample(
    data: bytes, start: int, quoting: Quoting, options: Options, seeks_header: bool
) -> list[Row]:
    """The first rows, from below any lines that are plainly comments above a header."""
    keeps_empty = options.keep_empty_rows and options.header is False
    comments = _LEADING_COMMENTS.match(data, start)
    if comments and seeks_header and "comment" not in options.given:
        rows = list(islice(split_rows(data, comments.end(), quoting), SAMPLE_ROWS))
        last_lines = list(split_rows(comments[1], 0, quoting))
        if rows and last_lines and is_comment(last_lines[0], rows):
            return rows
    return list(islice(split_rows(data, start, quoting, keeps_empty), SAMPLE_ROWS))


def _unpadded(data: bytes, row: Row, quoting: Quoting) -> bytes:
    text = quoting.masked(data[row.start : row.end])
    return text if quoting.delimiter == b" " else text.replace(b" ", b"")


def _read_head(file: InputFile, options: Options) -> tuple[Block, bool]:
    """Enough whole lines to judge by, and whether they are all. It never depends on the splits."""
    blocks: list[Block] = []
    skipped = options.skip_rows or 0
    num_lines = num_bytes = 0
    is_whole_file = True
    comment = re.escape(options.comment.encode()) or b"(?!)"
    text = re.compile(b"(?<![^\r\n])(?!%b)[ %b]*+[^\r\n]" % (comment, DELIMITERS.encode()))
    source = read_blocks(Piece(file, 0, first_line=1), options.encoding, 64 * KIB)
    with contextlib.closing(source):
        for block in source:
            blocks.append(block)
            num_lines += len(block.line_ends)
            num_bytes += len(block.data) if num_lines > skipped else 0
            is_enough = num_lines > skipped + 2 * SAMPLE_ROWS or num_bytes > _SAMPLE_BYTES
            if is_enough and text.search(block.data):
                is_whole_file = block.offset + len(block.data) == file.num_bytes
                break
    data = b"".join(block.data for block in blocks)
    return Block(data, file, options.encoding, blocks[0].offset if blocks else 0, 1), is_whole_file


def _best_guess(guesses: Sequence[_Guess], head: Block) -> _Guess:
    """The first guess is the usual delimiter, which also serves a file of one column."""
    best, *others = sorted(guesses, key=lambda guess: guess.merit, reverse=True)
    if len(best.rows[0].cells) == 1:
        for guess in guesses[1:]:
            header, *records = guess.rows
            widths = {len(row.cells) for row in records}
            if len(records) > 2 and len(widths) == 1 and widths != {1}:
                raise InputError(
                    f"{head.file.name}, line {head.line_at(header.start)}: every line but this one"
                    f" is split by {guess.delimiter!r}. If it is a title, give skip_rows=; if the"
                    f" file has one column, give delimiter={guesses[0].delimiter!r}."
                )
        return guesses[0]
    if others and others[0].merit == best.merit:
        raise InputError(
            f"{head.file.name}, line {head.line_at(best.rows[0].start)}: both {best.delimiter!r}"
            f" and {others[0].delimiter!r} could be the delimiter. Choose one with delimiter=."
        )
    return best


def _names(
    rows: Sequence[Row], has_header: bool, options: Options, place: str
) -> tuple[str | None, ...]:
    given = options.names
    records = rows[1:] if has_header else rows
    if given is not None:
        names = list(given)
    else:
        names = [cell.strip() if has_header else "" for cell in rows[0].cells]
    widths = {len(row.cells) for row in records}
    if len(widths) == 1:
        # A delimiter may end every record but not the header, or only the header.
        width = widths.pop()
        if not any(names[width:]) and not any(any(row.cells[len(names) :]) for row in records):
            names = (names + [""] * width)[:width]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(
                f"{place}: the header names {name!r} {count} times."
                " Rename one, or give all the names with names= and header=True."
                " If this row is a record, give header=False."
                + advice_on_escapes(rows[0].cells, options)
            )
    found: list[str | None] = []
    taken = set(names)
    for position, name in enumerate(names):
        if not name and (any(column_at(records, position)) or (not has_header and given is None)):
            name = f"column_{position + 1}"
            while name in taken:
                name += "_"
        found.append(name or None)
    return tuple(found)
