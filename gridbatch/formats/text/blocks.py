"""Text files as UTF-8 blocks of whole records, and the line on which each byte lies."""

import codecs
import contextlib
import io
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridbatch.formats.csv.quotes import NO_QUOTING, ByteRange, Offsets, Quoting
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.reader import Piece, ReadSettings
from gridbatch.model.errors import InputError
from gridbatch.model.units import KIB, MIB, format_bytes
from gridbatch.model.values import value

MAX_RECORD_BYTES = 64 * MIB
_MAX_BLOCK_BYTES = 4 * MIB
_MAX_COUNTED_BYTES = 64 * MIB
_LOOK_AHEAD_BYTES = 4 * KIB
_LOOK_BACK_BYTES = 256 * KIB


def line_ends(data: bytes) -> Offsets:
    """The offset just after each LF, CRLF or lone CR."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in data:
        is_end |= (codes == ord("\r")) & ~np.append(is_end[1:], False)
    return np.flatnonzero(is_end) + 1


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _undecodable(file: InputFile, line: int, encoding: str) -> InputError:
    return InputError(
        f"{file.name}, line {line}: the text is not valid {encoding}. Name the file's encoding"
        " with encoding=, such as 'cp1252' or 'utf-16', or its compression with compression=."
    )


def _first_undecodable_line(file: InputFile, encoding: str) -> int:
    line = 1
    with io.TextIOWrapper(file.open(), encoding, errors="replace") as stream:
        while text := stream.read(64 * KIB):
            good, fault, _ = text.partition("\N{REPLACEMENT CHARACTER}")
            line += good.count("\n")
            if fault:
                break
    return line


class TextStream:
    """A file's text in UTF-8 from an offset on."""

    def __init__(self, file: InputFile, encoding: str, start: int = 0) -> None:
        self._file, self._encoding = file, encoding
        self._stream = file.open()
        if not _is_utf8(encoding):
            self._stream = pa.transcoding_input_stream(self._stream, encoding, "utf-8")
        if can_seek(file, encoding):
            self._stream.seek(start)
        else:
            self.read(start)

    def read(self, num_bytes: int) -> bytes:
        """Fewer bytes come only at the end."""
        try:
            return bytes(self._stream.read(num_bytes))
        except UnicodeDecodeError as error:
            line = _first_undecodable_line(self._file, self._encoding)
            raise _undecodable(self._file, line, self._encoding) from error

    def trimmed_to_line_end(self, num_bytes: int) -> int:
        """Up to `num_bytes`, ending with a line where it is cheap to look ahead."""
        if self._file.location.s3 or not can_seek(self._file, self._encoding):
            return num_bytes
        position = self._stream.tell()
        window_start = max(0, num_bytes - _LOOK_AHEAD_BYTES)
        self._stream.seek(position + window_start)
        found = self._stream.read(num_bytes - window_start).rfind(b"\n")
        self._stream.seek(position)
        return num_bytes if found < 0 else window_start + int(found) + 1

    def close(self) -> None:
        self._stream.close()


def can_seek(file: InputFile, encoding: str) -> bool:
    return file.compression is None and _is_utf8(encoding)


def line_number(file: InputFile, encoding: str, offset: int, start: int = 0) -> int:
    """The line that `offset` is on, where `start` is on line 1. It reads all the text between."""
    line, previous = 1, b""
    with contextlib.closing(TextStream(file, encoding, start)) as stream:
        for position in range(start, offset, MIB):
            data = stream.read(min(MIB, offset - position))
            line += len(line_ends(data)) - (previous[-1:] + data[:1] == b"\r\n")
            previous = data
    return line


@value
class Block:
    data: bytes
    file: InputFile
    encoding: str
    offset: int
    known_first_line: int | None

    @cached_property
    def line_ends(self) -> Offsets:
        return line_ends(self.data)

    @cached_property
    def _first_line(self) -> int:
        return self.known_first_line or line_number(self.file, self.encoding, self.offset)

    def line_at(self, position: int) -> int:
        return self._first_line + int(np.searchsorted(self.line_ends, position, side="right"))

    def place(self, position: int) -> str:
        """For a warning, which is not worth every task's reading all that lies before it."""
        if self.known_first_line or self.offset <= _MAX_COUNTED_BYTES:
            return f"{self.file.name}, line {self.line_at(position)}"
        return f"{self.file.name}, near byte {self.offset + position:,}"

    def part(self, start: int, end: int) -> "Block":
        data = self.data[start:end]
        return Block(data, self.file, self.encoding, self.offset + start, self.line_at(start))

    def check_encoding(self) -> None:
        if not self.data.isascii():
            try:
                self.data.decode()
            except UnicodeDecodeError as error:
                raise _undecodable(self.file, self.line_at(error.start), self.encoding) from error


def last_record_end(data: ByteRange, floor: int, end: int, quoting: Quoting) -> int:
    """The last offset up to `end` at which a record starts, given that one starts at `floor`."""
    window_bytes = 64 * KIB
    while end > floor:
        start = max(floor, end - window_bytes)
        window_bytes = min(2 * window_bytes, _MAX_BLOCK_BYTES)
        window = data[start:end]
        # A CR in the last place may be half of a CRLF.
        ends_with_lone_cr = window[-1:] == b"\r" and data[end : end + 1] not in (b"", b"\n")
        found = max(window.rfind(b"\n"), window.rfind(b"\r", 0, None if ends_with_lone_cr else -1))
        if found < 0:
            end = start
            continue
        opening = quoting.opening_quote(data, floor, start + found + 1)
        if opening is None:
            return start + found + 1
        # Asking that of each earlier line in turn would take the square of the time.
        ends = line_ends(window[: max(0, opening - start)])
        if len(ends):
            first = int(ends[0])
            is_open = quoting.opening_quote(data, floor, start + first) is not None
            before = quoting.quote * is_open + b"\n"
            ends = ends[~quoting.are_quoted(before + window[first:], ends - first + len(before))]
        if len(ends):
            return start + int(ends[-1])
        end = min(opening, start)
    return floor


def read_blocks(
    piece: Piece, encoding: str, block_bytes: int, quoting: Quoting = NO_QUOTING, scale: int = 1
) -> Generator[Block, None, None]:
    """Yield valid UTF-8 without a byte order mark. Only the last block can end inside quotes."""
    block_bytes = max(1, min(block_bytes, _MAX_BLOCK_BYTES)) * scale
    offset, line, pending = piece.start, piece.first_line, b""
    with contextlib.closing(TextStream(piece.file, encoding, offset)) as stream:
        if offset == 0:
            start = stream.read(3 if piece.end is None else min(3, piece.end))
            pending = start.removeprefix(codecs.BOM_UTF8)
            offset = len(start) - len(pending)
        while True:
            room = MAX_RECORD_BYTES + len(b"\r\n") - len(pending)
            if room <= 0:
                raise _too_long(Block(pending, piece.file, encoding, offset, line), quoting)
            wanted = min(max(block_bytes, len(pending)), room)
            if piece.end is not None:
                wanted = min(wanted, piece.end - offset - len(pending))
            # With no half record to carry over, neither joining nor slicing makes a copy.
            fresh = stream.read(wanted if pending else stream.trimmed_to_line_end(wanted))
            data = pending + fresh
            end = len(data)
            if fresh:
                in_use = quoting if quoting.quote in data else NO_QUOTING
                end = last_record_end(quoting.masked(data), 0, end, in_use)
            if end:
                block = Block(data[:end], piece.file, encoding, offset, line)
                block.check_encoding()
                yield block
                offset += end
                line = line and line + len(block.line_ends)
            if not fresh:
                return
            pending = data[end:]


def _too_long(block: Block, quoting: Quoting) -> InputError:
    is_quoted = quoting.opening_quote(block.data, 0, len(block.data)) is not None
    return InputError(
        f"{block.file.name}, line {block.line_at(0)}: the record is longer than the limit of"
        f" {format_bytes(MAX_RECORD_BYTES)}." + (" It has an unclosed quote." if is_quoted else "")
    )


@value
class _FileBytes:
    file: pa.NativeFile

    def __getitem__(self, part: slice, /) -> bytes:
        return bytes(self.file.read_at(part.stop - part.start, part.start))


def _follows_plain_rows(data: ByteRange, offset: int, quoting: Quoting) -> bool:
    window = data[max(0, offset - _LOOK_BACK_BYTES) : offset]
    widths = {line.count(quoting.delimiter) for line in window.splitlines()[1:-1]}
    return quoting.quote not in window and len(widths) == 1 and widths != {0}


def cut_text(
    whole: Piece, target_bytes: int, settings: ReadSettings, quoting: Quoting = NO_QUOTING
) -> list[Piece]:
    """Cut a file into about equal pieces of whole records."""
    file, encoding = whole.file, settings.options.encoding
    # Only a quote can prove that an offset is outside quotes, and looking for one could download
    # the whole object. After a wrong guess the piece before ends inside quotes, which is an error.
    may_guess = bool(file.location.s3 and quoting.quote) and not settings.keeps_rejects
    starts = [whole.start]
    num_pieces = -(-whole.num_bytes // max(1, target_bytes))
    if num_pieces > 1 and can_seek(file, encoding) and quoting.can_start_anywhere:
        with file.open() as opened:
            for number in range(1, num_pieces):
                goal = whole.start + (file.num_bytes - whole.start) * number // num_pieces
                data = _FileBytes(opened)
                is_plain = may_guess and _follows_plain_rows(data, goal, quoting)
                start = last_record_end(data, starts[-1], goal, NO_QUOTING if is_plain else quoting)
                if start > starts[-1]:
                    starts.append(start)
                if goal - start > MAX_RECORD_BYTES:
                    break  # Reading will refuse this record.
    pieces = []
    line = line_number(file, encoding, whole.start) if settings.keeps_rejects else None
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        num_bytes = (end or whole.num_bytes) - start
        pieces.append(replace(whole, num_bytes=num_bytes, start=start, end=end, first_line=line))
        if line and end:
            line += line_number(file, encoding, end, start) - 1
    return pieces
