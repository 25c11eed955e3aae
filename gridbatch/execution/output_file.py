"""The file that holds one attempt's output: checksummed blocks, indexed by part.

docs/stored-formats.md has the layout. Reading one part touches only that part's index.
"""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from gridbatch.model.errors import StorageError
from gridbatch.model.values import value

OUTPUT_FORMAT_VERSION = 1
_MAGIC = b"GBTO"
_ENTRY = struct.Struct("<QQQ")
_TRAILER = struct.Struct("<II4s")


class Block(NamedTuple):
    offset: int
    num_bytes: int
    checksum: int


@value
class PartFile:
    """Where on this machine the blocks that one attempt wrote for one part are."""

    attempt: int
    path: str
    part: int


class DamagedOutputError(StorageError):
    """An attempt's output is missing or does not match its checksums."""

    attempts: tuple[int, ...] = ()


def damaged_output(attempts: tuple[int, ...], problem: str) -> DamagedOutputError:
    error = DamagedOutputError(f"The output of attempt {attempts[0]} cannot be read: {problem}.")
    error.attempts = attempts
    return error


def check_block(attempt: int, block: bytes, checksum: int) -> bytes:
    if xxh3_64_intdigest(block) != checksum:
        raise damaged_output((attempt,), "a block does not match its checksum")
    return block


def index_bytes(parts: Sequence[Sequence[Block]], offset: int) -> bytes:
    """What follows the blocks, which end at `offset`."""
    entries, directory = bytearray(), bytearray()
    for number, blocks in enumerate(parts):
        packed = b"".join(starmap(_ENTRY.pack, blocks))
        checksum = xxh3_64_intdigest(packed, seed=number)
        directory += _ENTRY.pack(offset + len(entries), len(packed), checksum)
        entries += packed
    return bytes(entries + directory + _TRAILER.pack(len(parts), OUTPUT_FORMAT_VERSION, _MAGIC))


class OutputWriter:
    """Never synced: a worker that restarts has no outputs."""

    def __init__(self, file: BinaryIO, num_parts: int) -> None:
        self._file = file
        self._parts: list[list[Block]] = [[] for _ in range(num_parts)]
        self._offset = 0

    def write(self, part: int, block: bytes | memoryview) -> None:
        if not 0 <= part < len(self._parts):
            raise IndexError(f"There is no part {part} in an output of {len(self._parts)} parts.")
        num_bytes = self._file.write(block)
        self._parts[part].append(Block(self._offset, num_bytes, xxh3_64_intdigest(block)))
        self._offset += num_bytes

    def finish(self) -> tuple[int, tuple[int, ...]]:
        """Return the digest of the output, and the size of each part."""
        self._file.write(index_bytes(self._parts, self._offset))
        digest = xxh3_64()
        for number, blocks in enumerate(self._parts):
            for block in blocks:
                digest.update(_ENTRY.pack(number, block.num_bytes, block.checksum))
        return digest.intdigest(), tuple(sum(b.num_bytes for b in part) for part in self._parts)


class PartReader:
    """A part's blocks. It keeps no file open, so a task can hold thousands of these."""

    def __init__(self, file: PartFile) -> None:
        self._file = file
        try:
            with io.FileIO(file.path) as opened:
                self._file_bytes = opened.seek(0, os.SEEK_END)
                self.blocks = self._read_index(opened)
        except OSError as error:
            raise damaged_output((file.attempt,), str(error)) from error

    def __len__(self) -> int:
        return len(self.blocks)

    def __contains__(self, block: object) -> bool:
        return any(block == own for own in self)

    def __iter__(self) -> Iterator[bytes]:
        for block in self.blocks:
            data = self.read(block.offset, block.num_bytes)
            yield check_block(self._file.attempt, data, block.checksum)

    def read(self, offset: int, num_bytes: int) -> bytes:
        """Unchecked bytes."""
        try:
            with io.FileIO(self._file.path) as file:
                return self._read_at(file, offset, num_bytes)
        except OSError as error:
            raise damaged_output((self._file.attempt,), str(error)) from error

    def _read_at(self, file: io.FileIO, offset: int, num_bytes: int) -> bytes:
        if not 0 <= offset <= self._file_bytes - num_bytes:
            raise damaged_output((self._file.attempt,), "its file is too short")
        data = os.pread(file.fileno(), num_bytes, offset)
        if len(data) < num_bytes:  # One call gives at most 2 GiB.
            if not data:
                raise damaged_output((self._file.attempt,), "its file is too short")
            data += self._read_at(file, offset + len(data), num_bytes - len(data))
        return data

    def _read_index(self, file: io.FileIO) -> list[Block]:
        part, end = self._file.part, self._file_bytes - _TRAILER.size
        num_parts, version, magic = _TRAILER.unpack(self._read_at(file, end, _TRAILER.size))
        if (version, magic) == (OUTPUT_FORMAT_VERSION, _MAGIC) and part < num_parts:
            entry = self._read_at(file, end - (num_parts - part) * _ENTRY.size, _ENTRY.size)
            offset, num_bytes, checksum = _ENTRY.unpack(entry)
            packed = self._read_at(file, offset, num_bytes) if num_bytes else b""
            if xxh3_64_intdigest(packed, seed=part) == checksum:
                return list(starmap(Block, _ENTRY.iter_unpack(packed)))
        raise damaged_output((self._file.attempt,), "its index is damaged")
