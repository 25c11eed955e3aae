"""A few rows of a CSV file split in Python, and what their cells look like."""

import enum
import re
from collections.abc import Iterator, Sequence

from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.text_types.spelling import NULL_WORDS
from gridbatch.model.values import value

SAMPLE_ROWS = 50
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")


@value
class Row:
    cells: list[str]
    start: int
    end: int
    is_needlessly_quoted: bool
    follows_gap: bool

    @property
    def num_filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


def split_rows(
    data: bytes, position: int, quoting: Quoting, keeps_empty: bool = False
) -> Iterator[Row]:
    """The rows from an offset on, without comments."""
    quote = re.escape(quoting.quote)
    padding = b"" if quoting.delimiter == b" " else b" *+"
    quoted = b"%b%b(%b)%b" % (padding, quote, quoting.inside_pattern, quote) if quote else b"(?!)()"
    cell_pattern = re.compile(b"(?:%b)?(%b)(\r\n|.?)" % (quoted, quoting.bare_pattern), re.DOTALL)
    comment_pattern = re.compile(re.escape(quoting.comment) + b"[^\r\n]*(?:\r\n|.?)", re.DOTALL)
    follows_gap = False
    while position < len(data):
        if quoting.comment and (comment := comment_pattern.match(data, position)):
            position = comment.end()
            continue
        start, cells, is_needlessly_quoted = position, [], False
        for match in cell_pattern.finditer(data, position):
            inside, bare, ending = match.groups()
            if inside:
                is_needlessly_quoted |= re.search(rb"[,;\t|\r\n\"]", inside) is None
                bare = _unquoted(inside, quoting) + bare
            cells.append(bare.decode())
            position = match.end()
            if ending != quoting.delimiter:
                break
        row = Row(cells, start, position, is_needlessly_quoted, follows_gap)
        follows_gap = not row.num_filled
        if keeps_empty or not follows_gap:
            yield row


def _unquoted(inside: bytes, quoting: Quoting) -> bytes:
    if quoting.escapes_only_in_quotes:
        quote = re.escape(quoting.quote)
        return re.sub(rb"\\([\\%b])|%b(%b)" % (quote, quote, quote), rb"\1\2", inside)
    return inside.replace(quoting.quote * 2, quoting.quote)


def is_value(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell.strip()) is not None


class Look(enum.Enum):
    NUMBER = enum.auto()
    DATE = enum.auto()
    BOOLEAN = enum.auto()
    ADDRESS = enum.auto()
    CODE = enum.auto()
    CAPITALIZED = enum.auto()
    WORDS = enum.auto()


VALUE_LOOKS = (Look.NUMBER, Look.DATE, Look.BOOLEAN, Look.ADDRESS)


def look_of(cell: str) -> Look | None:
    """None for a cell that says nothing."""
    cell = cell.strip()
    if not cell or cell in NULL_WORDS:
        return None
    if is_value(cell):
        return Look.DATE if re.search(r"\d[-/:]\d", cell) else Look.NUMBER
    if cell.lower() in ("true", "false"):
        return Look.BOOLEAN
    if re.match(r"[\w.+-]+@\w[\w-]*\.\w|https?://", cell):
        return Look.ADDRESS
    if re.search(r"\d", cell):
        return Look.CODE
    return Look.CAPITALIZED if cell[0].isupper() else Look.WORDS


def column_at(rows: Sequence[Row], position: int) -> list[str]:
    return [row.cells[position] for row in rows if position < len(row.cells)]
