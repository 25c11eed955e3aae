"""What the start of a CSV file shows: its delimiter, its header, and where its records begin."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.options import Options
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.reader import Piece
from gridbatch.formats.text.blocks import Block, read_blocks
from gridbatch.formats.text_types.spelling import NULL_WORDS
from gridbatch.model.errors import InputError
from gridbatch.model.units import KIB, MIB

DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50
_SAMPLE_BYTES = 4 * MIB
_MAX_TITLE_ROWS = 20
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t|]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")
_PLAIN_NAME = re.compile(r"\D+")


@dataclass(frozen=True)
class CsvLayout:
    quoting: Quoting
    names: tuple[str | None, ...]
    """One for each cell of a row. None is a column with neither a name nor values."""
    data_start: int
    quotes_everything: bool
    """Then `""` is an empty cell. Elsewhere someone quoted it to mean text of no length."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int
    is_needlessly_quoted: bool
    follows_gap: bool

    @property
    def num_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class _Guess:
    delimiter: str
    num_title_rows: int
    rows: list[_Row]
    """From the header on."""

    @property
    def merit(self) -> tuple[bool, float, int, int]:
        header, *records = self.rows
        width = len(header.cells)
        fitting = [
            header.num_filled <= len(row.cells) and not any(row.cells[width:]) for row in records
        ]
        share = sum(fitting) / len(fitting) if fitting else 1.0
        return width > 1, share, -self.num_title_rows, width


def find_layout(file: InputFile, options: Options, usual_delimiter: str) -> CsvLayout | None:
    """Return None for a file with no rows at all."""
    head = _read_head(file, options)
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
    guesses = []
    for mark in [delimiter] if delimiter else [usual_delimiter, *others]:
        rows = _split_rows(head.data, start, mark, options)
        if not rows:
            return None
        num_titles = _count_title_rows(rows) if has_header and options.skip_rows is None else 0
        guesses.append(_Guess(mark, num_titles, rows[num_titles:]))
    best = _best_guess(guesses, head)
    first = best.rows[0]
    place = f"{file.name}, line {head.line_at(first.start)}"
    quoting = Quoting(best.delimiter.encode(), options.quote.encode(), options.escape.encode())
    if has_header and len(quoting.badly_closed(_unpadded(head.data, first, quoting))):
        raise InputError(f"{place}: the header has an unclosed quote.")
    if any("\0" in cell for cell in first.cells):
        raise InputError(f"{place}: this is not {options.encoding} text. Give its encoding=.")
    names = _names(best.rows, has_header, options.names, place)
    data_start = head.offset + (first.end if has_header else first.start)
    return CsvLayout(quoting, names, data_start, first.is_needlessly_quoted)


def _unpadded(data: bytes, row: _Row, quoting: Quoting) -> bytes:
    text = quoting.mask_escapes(data[row.start : row.end])
    return text if quoting.delimiter == b" " else text.replace(b" ", b"")


def _read_head(file: InputFile, options: Options) -> Block:
    """Enough whole lines to judge by. How many never depends on how the file is split."""
    blocks: list[Block] = []
    skipped = options.skip_rows or 0
    num_lines = num_bytes = 0
    source = read_blocks(Piece(file, 0, first_line=1), options.encoding, 64 * KIB)
    with contextlib.closing(source):
        for block in source:
            blocks.append(block)
            num_lines += len(block.line_ends)
            num_bytes += len(block.data) if num_lines > skipped else 0
            has_text = bool(block.data.strip(b" \r\n" + DELIMITERS.encode()))
            if has_text and (num_lines > skipped + 2 * _SAMPLE_ROWS or num_bytes > _SAMPLE_BYTES):
                break
    data = b"".join(block.data for block in blocks)
    return Block(data, file, options.encoding, blocks[0].offset if blocks else 0, 1)


def _split_rows(data: bytes, position: int, delimiter: str, options: Options) -> list[_Row]:
    """The first rows that are not empty."""
    mark, quote, escape = map(re.escape, (delimiter, options.quote, options.escape))
    escaped = f"{escape}.|" if escape else ""
    padding = "" if delimiter == " " else " *"
    quoted = f"{padding}{quote}((?:{escaped}[^{quote}{escape}]++|{quote}{quote})*+){quote}"
    cell_pattern = re.compile(
        f"(?:{quoted if quote else '(?!)()'})?((?:{escaped}[^{mark}\r\n{escape}]++)*+)"
        f"({mark}|\r\n?|\n|.?)".encode(),
        re.DOTALL,
    )
    rows: list[_Row] = []
    follows_gap = False
    while position < len(data) and len(rows) < _SAMPLE_ROWS:
        start, matches = position, [cell_pattern.match(data, position)]
        while (last := matches[-1]) and last[3] == delimiter.encode():
            matches.append(cell_pattern.match(data, last.end()))
        found = [match for match in matches if match]
        position = found[-1].end()
        cells = [
            (match[1] or b"").decode().replace(options.quote * 2, options.quote) + match[2].decode()
            for match in found
        ]
        needless = any(match[1] and re.fullmatch(rb"[^,;\t|\r\n\"]+", match[1]) for match in found)
        row = _Row(cells, start, position, needless, follows_gap)
        follows_gap = not row.num_filled
        if row.num_filled or (options.keep_empty_rows and options.header is False):
            rows.append(row)
    return rows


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


def _is_value(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell.strip()) is not None


def _count_title_rows(rows: Sequence[_Row]) -> int:
    """Skipping a real header would lose a record unseen, so a title needs positive signs."""
    if _begins_with_narrow_title(rows):
        return 1
    widest_above = rows[0].num_filled
    for number in range(1, min(len(rows), _MAX_TITLE_ROWS + 1)):
        header, below = rows[number], rows[number + 1 :]
        usual_width = Counter(len(row.cells) for row in rows[number:]).most_common(1)[0][0]
        is_full = len(header.cells) >= usual_width - 1 and 2 * header.num_filled > usual_width
        if is_full and header.num_filled > widest_above:
            if _are_titles(rows[:number], header, below):
                return number
            break
        widest_above = max(widest_above, header.num_filled)
    return 0


def _begins_with_narrow_title(rows: Sequence[_Row]) -> bool:
    """Above one or two columns, a title is as wide as the header, but it can stand apart."""
    if len(rows) < 4 or not len(rows[0].cells) <= len(rows[1].cells) <= 2:
        return False
    title, header, *below = rows
    return (
        header.follows_gap
        and not any(row.follows_gap for row in below)
        and any(" " in cell.strip() for cell in title.cells)
        and all(_PLAIN_NAME.fullmatch(cell) and cell not in NULL_WORDS for cell in header.cells)
        and _heads_values(header, below)
    )


def _heads_values(header: _Row, below: Sequence[_Row]) -> bool:
    return any(
        all(position < len(row.cells) and _is_value(row.cells[position]) for row in below[:3])
        for position in range(len(header.cells) if below else 0)
    )


def _are_titles(above: Sequence[_Row], header: _Row, below: Sequence[_Row]) -> bool:
    names = [cell for cell in header.cells if cell.strip()]
    if _is_value(names[0]):
        return False
    only_words = not any(map(_is_value, names))
    are_single = all(row.num_filled == 1 for row in above)
    if any(row.follows_gap for row in [*above[1:], header]):
        return only_words or (are_single and len(names) > 2)
    if len(above) == 1 and not above[0].cells[0].strip():
        return False  # The header of a table with an unnamed index.
    heads_values = only_words and _heads_values(header, below)
    if not are_single:
        return heads_values and all(2 * row.num_filled <= len(names) for row in above)
    num_words = len(above[0].cells[0].split())
    # `id,` is as likely to be a header with one name missing.
    is_padded = len(above[0].cells) > (1 if num_words > 1 else 2)
    # `Smith, John` is as likely to be one value that should have been quoted.
    is_phrase = num_words + len(names) > 4 and not (len(names) == 2 and names[1][0] == " ")
    return (
        heads_values or (is_padded and (only_words or len(names) > 2)) or (is_phrase and only_words)
    )


def _names(
    rows: Sequence[_Row], has_header: bool, given: Sequence[str] | None, place: str
) -> tuple[str | None, ...]:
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
            )
    found: list[str | None] = []
    for position, name in enumerate(names):
        has_values = any(any(row.cells[position : position + 1]) for row in records)
        if not name and (has_values or (not has_header and given is None)):
            name = f"column_{position + 1}"
            while name in names:
                name += "_"
        found.append(name or None)
    return tuple(found)
