"""The lines below a file's last record: leaving them out, and noticing them."""

import contextlib
import math
import re
from collections.abc import Sequence

from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.csv.sample import SAMPLE_ROWS, Row, column_at, split_rows
from gridbatch.formats.options import Options
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.text.blocks import Block, TextStream, can_seek
from gridbatch.model.units import KIB, MIB

TOTAL = re.compile(
    r"\W*(?:(?:grand|overall|sub)[- ]?)?(?:totals?|sum|summe|gesamt(?:summe)?|total[et]|totaal)"
    r"(?: (?:général|general|geral|result|\(.*\)))?\W*",
    re.IGNORECASE,
)
_ROW_COUNT = re.compile(
    r"\(?\d+ (?:rows?|records?|row\(s\))(?: affected| selected)?\)?\.?", re.IGNORECASE
)
_AMOUNT = re.compile(r"[^\w(-]*(-?)\W?(\d[\d.,' ]*?)(?:[.,](\d\d?|\d{4,}))?\W*")
_FILLER = b' \t\r\n\x1a,;|"'
_TAIL_BYTES = 64 * KIB


def footer_lines(data: bytes, options: Options) -> list[int]:
    """Where the lines that `skip_footer` counts begin, from the last one up."""
    starts: list[int] = []
    end, filler = len(data), _FILLER + (options.delimiter or "").encode()
    for line in reversed(data.splitlines(keepends=True) if options.skip_footer else []):
        end -= len(line)
        is_comment = options.comment and line.startswith(options.comment.encode())
        if line.strip(filler) and not is_comment:
            starts.append(end)
            if len(starts) == options.skip_footer:
                break
    return starts


def footer_start(file: InputFile, options: Options) -> int:
    """The offset in the file's text. A file that cannot seek is read once more for its length."""
    num_bytes = file.num_bytes
    if not can_seek(file, options.encoding):
        with contextlib.closing(TextStream(file, options.encoding)) as stream:
            num_bytes = 0
            while data := stream.read(MIB):
                num_bytes += len(data)
    tail_bytes = _TAIL_BYTES
    while True:
        start = max(0, num_bytes - tail_bytes)
        with contextlib.closing(TextStream(file, options.encoding, start)) as stream:
            starts = footer_lines(stream.read(tail_bytes), options)
        # The first line of a tail may be only the end of one.
        if len(starts) == options.skip_footer and starts[-1] > 0:
            return start + starts[-1]
        if not start:
            return 0
        tail_bytes *= 4


def has_text(block: Block) -> bool:
    return bool(block.data[-_TAIL_BYTES:].strip(_FILLER))


def find_footer(block: Block, quoting: Quoting, width: int, pads_rows: bool) -> int | None:
    """Where the last record of a file's last block begins, if it is a total or a count of rows."""
    tail = block.data[-_TAIL_BYTES:]
    lines = tail[: len(tail.rstrip(b" \t\r\n\x1a,;|"))].splitlines(keepends=True)
    last = next(split_rows(lines[-1], 0, quoting), None) if lines else None
    if last is None or len(last.cells) > width:
        return None
    start = len(block.data) - len(tail) + sum(map(len, lines[:-1]))
    label = next(filter(str.strip, last.cells)).strip()
    if last.num_filled == 1 and _ROW_COUNT.fullmatch(label):
        is_record = width == 1 or pads_rows or quoting.delimiter in block.data[start:]
        return start if is_record else None
    is_labelled = TOTAL.fullmatch(label) is not None
    if not is_labelled and last.cells[0].strip():
        return None
    above = list(split_rows(b"".join(lines[-SAMPLE_ROWS:-1]), 0, quoting))
    if is_labelled:
        return start if _may_be_total(last, label, above) else None
    return start if _is_unlabelled_total(last, above) else None


def _may_be_total(last: Row, label: str, above: Sequence[Row]) -> bool:
    """`Total` can be a name like any other, but then its numbers are like the others too."""
    if any(label in map(str.strip, row.cells) for row in above):
        return False
    above = [row for row in above if "total" not in row.cells[0].lower()]
    return any(
        total >= sum(parts) * 0.99 or min(parts) < 0 for total, parts in _amounts(last, above)
    )


def _is_unlabelled_total(last: Row, above: Sequence[Row]) -> bool:
    amounts = _amounts(last, above)
    return (
        len(amounts) == last.num_filled
        and all(row.cells[0].strip() for row in above)
        and all(
            sum(map(bool, parts)) > 1 and math.isclose(total, sum(parts))
            for total, parts in amounts
        )
    )


def _amounts(last: Row, above: Sequence[Row]) -> list[tuple[float, list[float]]]:
    """Each number of the last row, with those above it."""
    return [
        (total, [part for part in map(_amount, column_at(above, at)) if part is not None])
        for at, total in enumerate(map(_amount, last.cells))
        if total is not None
    ]


def _amount(cell: str) -> float | None:
    """Roughly, whichever the marks and the currency are."""
    found = _AMOUNT.fullmatch(cell) if len(cell) < 40 else None
    if found is None:
        return None
    sign, whole, fraction = found.groups("0")
    return float(f"{sign}{''.join(filter(str.isdigit, whole))}.{fraction}")
