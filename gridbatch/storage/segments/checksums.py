"""The block checksums that lie beside each segment, and reading through them."""

import contextlib
import errno
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import xxhash

from gridbatch.model.units import KIB
from gridbatch.storage.directory import check_format_version
from gridbatch.storage.errors import DamagedSegmentError, disk_errors

SEGMENT_FORMAT_VERSION = 2
BLOCK_BYTES = 16 * KIB
DIGEST_BYTES = 8
_MAGIC = b"GBSM"
_HEADER = struct.Struct(">4sIQ")


def checksum_path(segment_path: Path) -> Path:
    return segment_path.with_suffix(".sums")


def block_digests(data: bytes | memoryview) -> bytes:
    view, digest = memoryview(data), xxhash.xxh3_64_digest
    return b"".join(
        [digest(view[at : at + BLOCK_BYTES]) for at in range(0, len(view), BLOCK_BYTES)]
    )


def digests_between(digests: bytes | bytearray, start: int, end: int) -> bytes:
    """The digests of the blocks from byte `start`, the first of a block, up to byte `end`."""
    first, last = start // BLOCK_BYTES, -(-end // BLOCK_BYTES)
    return bytes(digests[first * DIGEST_BYTES : last * DIGEST_BYTES])


def checksum_bytes(num_bytes: int) -> int:
    """The size of the checksum file of a segment of this size."""
    return _HEADER.size + (-(-num_bytes // BLOCK_BYTES) + 1) * DIGEST_BYTES


def encode_checksums(num_bytes: int, digests: bytes | bytearray) -> bytes:
    body = _HEADER.pack(_MAGIC, SEGMENT_FORMAT_VERSION, num_bytes) + digests
    return body + xxhash.xxh3_64_digest(body)


class CheckedFile(io.RawIOBase):
    """A segment opened for reading. No byte comes out of it unchecked. Its methods block."""

    def __init__(self, path: Path, expected_bytes: int | None = None) -> None:
        self.path = path
        self.failure: Exception | None = None
        """The last failed read's error, which Arrow would otherwise wrap in one of its own."""
        self._position = 0
        self._descriptor = -1
        self._latest = (0, memoryview(b""))
        """Where the blocks that were last read start, and their bytes."""
        with self._reading():
            self.num_bytes, self.digests = self._decode(checksum_path(path).read_bytes())
            self._descriptor = os.open(path, os.O_RDONLY)
            actual_bytes = os.fstat(self._descriptor).st_size
        if actual_bytes != self.num_bytes or expected_bytes not in (None, actual_bytes):
            self.close()
            raise self._damaged(
                f"it has {actual_bytes} bytes, not {expected_bytes or self.num_bytes}"
            )

    def read_at(self, offset: int, size: int) -> memoryview:
        end = min(offset + size, self.num_bytes)
        if end <= offset:
            return memoryview(b"")
        start, blocks = self._latest
        if not start <= offset < end <= start + len(blocks):
            start = offset - offset % BLOCK_BYTES
            blocks = self._read_blocks(start, end)
            self._latest = start, blocks
        return blocks[offset - start : end - start]

    def _read_blocks(self, start: int, end: int) -> memoryview:
        try:
            blocks = os.pread(self._descriptor, end + -end % BLOCK_BYTES - start, start)
            if block_digests(blocks) != digests_between(self.digests, start, end):
                raise self._damaged(f"a checksum fails between bytes {start} and {end}")
        except Exception:
            with self._reading():  # Entered only now, since it costs as much as a small read.
                raise
        return memoryview(blocks)

    def read(self, size: int = -1) -> memoryview:
        data = self.read_at(self._position, self.num_bytes if size < 0 else size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.num_bytes)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.closed and self._descriptor >= 0:
            os.close(self._descriptor)
        super().close()

    def _decode(self, content: bytes) -> tuple[int, bytes]:
        body, seal = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
        # The seal comes first, so that a flipped bit is not taken for a newer format.
        if len(body) < _HEADER.size or xxhash.xxh3_64_digest(body) != seal:
            raise self._damaged("its checksum file fails its own checksum")
        _, version, num_bytes = _HEADER.unpack_from(body)
        check_format_version(version, SEGMENT_FORMAT_VERSION, self.path)
        return num_bytes, body[_HEADER.size :]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Tell damage from trouble that passes, such as having too many files open."""
        try:
            with disk_errors("read", self.path):
                try:
                    yield
                except OSError as error:
                    if error.errno in (errno.ENOENT, errno.EIO, errno.EBADMSG, errno.EACCES):
                        raise self._damaged(f"{error.strerror}") from error
                    raise
        except Exception as error:
            self.failure = error
            raise

    def _damaged(self, reason: str) -> DamagedSegmentError:
        return DamagedSegmentError(f"The replica {self.path} is damaged: {reason}.", str(self.path))


class ChecksummingFile(io.RawIOBase):
    """A new segment, summed as it is written. Sealing it writes the checksum file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.digests = bytearray()
        """Those of the whole blocks so far, and once sealed that of the last one too."""
        self.num_bytes = 0
        self._partial_block = b""
        self._file = path.open("xb", buffering=0)

    def write(self, data: bytes) -> int:  # type: ignore[override]
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        unsummed = memoryview(self._partial_block + data)
        whole_bytes = len(unsummed) - len(unsummed) % BLOCK_BYTES
        self.digests += block_digests(unsummed[:whole_bytes])
        self._partial_block = bytes(unsummed[whole_bytes:])
        self.num_bytes += len(data)
        return len(data)

    def seal(self) -> None:
        self.digests += block_digests(self._partial_block)
        self.close()
        checksum_path(self.path).write_bytes(encode_checksums(self.num_bytes, self.digests))

    def tell(self) -> int:
        return self.num_bytes

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
