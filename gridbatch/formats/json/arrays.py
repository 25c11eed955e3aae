"""A file that holds one array of objects, streamed as a line for each element."""

import codecs
import contextlib
import re
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.text.blocks import MAX_RECORD_BYTES, Block, TextStream
from gridbatch.model.errors import InputError
from gridbatch.model.units import KIB, MIB, format_bytes
from gridbatch.model.values import value

_Offsets = npt.NDArray[np.intp]

_HEAD_BYTES = 64 * KIB
_MAX_BLOCK_BYTES = 2 * MIB
_OPENING = re.compile(rb'\s*\[(?=\s*(?:[{\]]|null\s*,|\Z)|[ \t]*[\r\n]\s*[-\d"\[])')
_LINE_OF_ITS_OWN = re.compile(rb"\s*\[[^\r\n]*\][ \t]*[\r\n]\s*[\[{]")
_MARKS = bytes(code in b'"[]{},' for code in range(256))
_DEPTH_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
# A tab is white space between values, and inside a string is as wrong as a line break.
_BREAKS_TO_TABS = bytes.maketrans(b"\r\n", b"\t\t")


def first_element_offset(file: InputFile, encoding: str) -> int | None:
    """Where the array's contents begin, or None for JSON Lines, whose first line may be bad."""
    with contextlib.closing(TextStream(file, encoding)) as stream:
        head = stream.read(_HEAD_BYTES)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    opening = _OPENING.match(head, start)
    return opening.end() if opening and not _LINE_OF_ITS_OWN.match(head, start) else None


@value
class Elements:
    """Whole elements, each with the comma or the last bracket that follows it."""

    written: Block
    ends: _Offsets

    def as_lines(self) -> bytes:
        lines = bytearray(self.written.data.translate(_BREAKS_TO_TABS))
        np.frombuffer(lines, np.uint8)[self.ends] = ord("\n")
        return bytes(lines)

    def locate(self, number: int) -> tuple[int, bytes]:
        """The line on which an element begins, and its text."""
        end = self.ends[number]
        text = self.written.data[self.ends[number - 1] + 1 if number else 0 : end].lstrip()
        return self.written.line_at(int(end) - len(text)), text.rstrip()


def read_elements(
    file: InputFile, encoding: str, offset: int, block_bytes: int
) -> Iterator[Elements]:
    """An array that is cut short is always an error, since there is no telling what is missing."""
    block_bytes = max(1, min(block_bytes, _MAX_BLOCK_BYTES))
    with contextlib.closing(TextStream(file, encoding, offset)) as stream:
        pending, is_closed = Block(b"", file, encoding, offset, None), False
        while not is_closed:
            room = MAX_RECORD_BYTES + 1 - len(pending.data)
            if room <= 0:
                limit = format_bytes(MAX_RECORD_BYTES)
                raise _fault(pending, f"the record is longer than the limit of {limit}.")
            fresh = stream.read(min(max(block_bytes, len(pending.data)), room))
            if not fresh:
                raise _fault(
                    pending,
                    "the JSON array does not end. The file is cut short, or from here on a quote"
                    " or a bracket is not closed.",
                )
            data = pending.data + fresh
            ends, is_closed = _element_ends(data)
            cut = int(ends[-1]) + 1 if len(ends) else 0
            whole = Block(data[:cut], file, encoding, pending.offset, pending.known_first_line)
            if cut:
                whole.check_encoding()
                yield Elements(whole, ends)
            line = whole.line_at(cut)
            pending = Block(data[cut:], file, encoding, whole.offset + cut, line)
        _check_nothing_follows(pending, stream)


def _check_nothing_follows(rest: Block, stream: TextStream) -> None:
    while not rest.data.strip():
        more = stream.read(_HEAD_BYTES)
        if not more:
            return
        rest = Block(more, rest.file, rest.encoding, rest.offset + len(rest.data), None)
    raise _fault(rest, "text follows the end of the JSON array, and a file can hold only one.")


def _fault(block: Block, reason: str) -> InputError:
    line = block.line_at(len(block.data) - len(block.data.lstrip()))
    return InputError(f"{block.file.name}, line {line}: {reason}")


def _element_ends(data: bytes) -> tuple[_Offsets, bool]:
    """Given that an element starts at 0. Also tells whether the last one ends the array."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    offsets = np.flatnonzero(np.frombuffer(data.translate(_MARKS), np.bool_))
    marks = np.frombuffer(data, np.uint8)[offsets]
    is_quote = marks == ord('"')
    is_outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    offsets, marks = offsets[is_outside], marks[is_outside]
    depths = np.cumsum(_DEPTH_STEPS[marks], dtype=np.int32)
    commas = offsets[(marks == ord(",")) & (depths == 0)]
    closing = offsets[depths < 0][:1]
    if len(closing):
        return np.concatenate([commas[commas < closing[0]], closing]), True
    return commas, False
