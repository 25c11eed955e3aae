"""Compressed files, read as the tools that make them read them.

Arrow's stream refuses padding, empty members and long windows. Python's `bz2.open` takes a damaged
member for the end of the file, and so loses records without a word.
"""

import bz2
import io
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gridbatch.model.units import MIB

_CHUNK_BYTES = MIB
_GZIP_OR_ZLIB_HEADER = 32 + zlib.MAX_WBITS
_LONGEST_ZSTD_WINDOW_LOG = 31


def decompressed(file: pa.NativeFile, compression: str) -> pa.NativeFile:
    """It cannot seek."""
    stream = io.BufferedReader(_Decompressed(file, compression))
    return pa.BufferedInputStream(pa.PythonFile(stream, "r"), io.DEFAULT_BUFFER_SIZE)


def _new_decompressor(compression: str) -> tuple[Any, type[Exception]]:
    """Also returns what it raises on damaged data."""
    if compression == "gzip":
        return zlib.decompressobj(_GZIP_OR_ZLIB_HEADER), zlib.error
    if compression == "bz2":
        return bz2.BZ2Decompressor(), OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    options = {zstd.DecompressionParameter.window_log_max.value: _LONGEST_ZSTD_WINDOW_LOG}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError


def _chunks(file: pa.NativeFile, compression: str) -> Iterator[bytes]:
    packed = file.read(_CHUNK_BYTES)
    while packed:
        member, damage = _new_decompressor(compression)
        while not member.eof:
            try:
                chunk = member.decompress(packed, _CHUNK_BYTES)
            except damage as error:
                raise OSError(f"it is damaged, or is not {compression}: {error}") from error
            packed = getattr(member, "unconsumed_tail", b"")  # The others keep theirs inside.
            if chunk:
                yield chunk
            elif not (member.eof or packed or (packed := file.read(_CHUNK_BYTES))):
                raise OSError(f"its {compression} data is cut short.")
        packed = member.unused_data.lstrip(b"\0")
        while not packed and (more := file.read(_CHUNK_BYTES)):
            packed = more.lstrip(b"\0")


class _Decompressed(io.RawIOBase):
    def __init__(self, file: pa.NativeFile, compression: str) -> None:
        self._file, self._chunks = file, _chunks(file, compression)
        self._unread = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        num_bytes = min(len(buffer), len(self._unread))
        buffer[:num_bytes], self._unread = self._unread[:num_bytes], self._unread[num_bytes:]
        self._position += num_bytes
        return num_bytes

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
