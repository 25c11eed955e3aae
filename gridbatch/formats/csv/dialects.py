"""What other writers' CSV means, rewritten as bytes that Arrow parses to the same cells.

Arrow's only escape keeps the next character as it is, and its quotes open only at a cell's start.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.options import Options
from gridbatch.formats.text_types.spelling import bytes_of

DUMP_NULL = r"\N"
DIALECT_ADVICE = (
    "If PostgreSQL, MySQL or Spark wrote the file, give dialect='postgres', dialect='mysql' or"
    " dialect='spark'."
)
_CONTROLS = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_CONTROLS_BY_DIALECT = {
    "postgres": _CONTROLS | {b"f": b"\f", b"v": b"\v"},
    "mysql": _CONTROLS | {b"0": b"\0", b"Z": b"\x1a"},
}
_BYTE_BY_NUMBER = rb"\\(?:([0-7]{1,3})|x([0-9A-Fa-f]{1,2}))"
_NOT_UTF8 = b"\xff"
"""A block is valid UTF-8, so this byte is free to stand for something else."""


def with_arrow_escapes(data: bytes, dialect: str | None, quoting: Quoting) -> bytes:
    """The records stay the same in number. A dump's cells then need `unescaped`."""
    if b"\\" not in data:
        return data
    if dialect in _CONTROLS_BY_DIALECT:
        return _from_dump(data, dialect)
    return _from_spark(data, quoting) if dialect == "spark" else data


def _from_dump(data: bytes, dialect: str) -> bytes:
    r"""`\N` and `\\` come through Arrow as they are, so that null differs from the text `\N`."""
    data = data.replace(rb"\\", _NOT_UTF8)
    for letter, control in _CONTROLS_BY_DIALECT[dialect].items():
        data = data.replace(b"\\" + letter, b"\\" + control)
    if dialect == "postgres":
        data = re.sub(_BYTE_BY_NUMBER + b"(?:%b)*" % _BYTE_BY_NUMBER, _numbered_bytes, data)
    return data.replace(rb"\N", rb"\\N").replace(_NOT_UTF8, rb"\\\\")


def _numbered_bytes(run: re.Match[bytes]) -> bytes:
    numbers = re.findall(_BYTE_BY_NUMBER, run[0])
    text = bytes(int(octal, 8) % 256 if octal else int(hexal, 16) for octal, hexal in numbers)
    text.decode()  # Refuse what is not UTF-8.
    return re.sub(rb"[^N\xff]", rb"\\\g<0>", text.replace(b"\\", _NOT_UTF8))


def unescaped(cells: pa.Array) -> pa.Array:
    if b"\\" not in bytes_of(cells):
        return cells
    return pc.replace_substring_regex(cells, r"\\([\\N])", r"\1")


def _from_spark(data: bytes, quoting: Quoting) -> bytes:
    """A backslash escapes only a quote or itself, inside quotes. The others are doubled."""
    marked = data
    for mark in filter(None, (b"\\", quoting.quote)):
        marked = marked.replace(b"\\" + mark, _NOT_UTF8 + b"\0")
    escapes = np.flatnonzero(np.frombuffer(marked, np.uint8) == _NOT_UTF8[0])
    escapes = escapes[quoting.are_quoted(marked, escapes)]
    codes = np.frombuffer(data, np.uint8)
    is_plain = codes == ord("\\")
    is_plain[escapes] = is_plain[escapes + 1] = False
    return np.insert(codes, np.flatnonzero(is_plain), ord("\\")).tobytes()


def padded_cell_pattern(quoting: Quoting) -> bytes:
    """The spaces before a quoted cell that, unpadded, ends where its record did before.

    So the cell lies on one line, and has no quote that would open a cell without `trim`.
    """
    mark, quote, escape = map(re.escape, (quoting.delimiter, quoting.quote, quoting.escape))
    escaped = escape + b"[^\r\n]|" if escape else b""
    inside = b"(?:%b[^%b%b%b\r\n]++|%b|%b(?!%b(?:%b)*+(?!%b)))*+" % (
        *(escaped, quote, mark, escape, quote * 2),
        *(mark, quote, quote * 2, quote),
    )
    space, start = _space_pattern(quoting), b"(?<![^%b\r\n])" % mark
    return b"%b%b++(?=%b%b%b%b*+(?![^%b\r\n]))" % (start, space, quote, inside, quote, space, mark)


def _space_pattern(quoting: Quoting) -> bytes:
    return b"[%b]" % b" \t".replace(quoting.delimiter, b"")


def without_padding(data: bytes, quoting: Quoting) -> bytes:
    """Remove the spaces around quoted cells."""
    mark, quote = re.escape(quoting.delimiter), re.escape(quoting.quote)
    cell = b"%b|(?![%b\r\n])%b|." % (quoting.quoted_pattern, mark, quoting.bare_pattern)
    after = b"(?<=%b)%b++(?![^%b\r\n])" % (quote, _space_pattern(quoting), mark)
    pattern = b"(?:%b)?(%b)(?:%b)?" % (padded_cell_pattern(quoting), cell, after)
    return b"".join(re.findall(pattern, data, re.DOTALL))


def advice_on_escapes(cells: Sequence[str], options: Options) -> str:
    return f" {DIALECT_ADVICE}" if not options.dialect and "\\" in "".join(cells) else ""
