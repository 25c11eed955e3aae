"""Bytes to frames and back, with no sockets.

A frame is two big-endian 32-bit lengths, then a header and a payload of those lengths.
"""

import struct
from collections import deque
from dataclasses import dataclass

from gridbatch.model.errors import ProtocolError
from gridbatch.model.units import GIB, format_bytes

MAX_FRAME_BYTES = GIB
_PREFIX = struct.Struct(">II")
KEEP_ALIVE = _PREFIX.pack(0, 0)


@dataclass(frozen=True, slots=True)
class Frame:
    header: bytes
    payload: bytes = b""

    @property
    def num_bytes(self) -> int:
        return _PREFIX.size + len(self.header) + len(self.payload)


def frame_start(header: bytes, payload_bytes: int) -> bytes:
    """Return all of a frame but its payload, which can then be sent without a copy."""
    _check_size(len(header) + payload_bytes, MAX_FRAME_BYTES)
    return _PREFIX.pack(len(header), payload_bytes) + header


def _check_size(num_bytes: int, limit_bytes: int) -> None:
    if num_bytes > limit_bytes:
        raise ProtocolError(
            f"A message of {format_bytes(num_bytes)} is above"
            f" the limit of {format_bytes(limit_bytes)}."
        )


class FrameParser:
    """Holds only bytes that have arrived: a length that a peer claims allocates nothing."""

    def __init__(self, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self.buffered_bytes = 0
        self._max_frame_bytes = max_frame_bytes
        self._pieces: deque[memoryview] = deque()
        self._lengths: tuple[int, int] | None = None

    def feed(self, data: bytes) -> None:
        self._pieces.append(memoryview(data))
        self.buffered_bytes += len(data)

    def next_frame(self) -> Frame | None:
        """Return the next whole frame, or None until more has been fed."""
        if self._lengths is None:
            if self.buffered_bytes < _PREFIX.size:
                return None
            self._lengths = _PREFIX.unpack(self._take(_PREFIX.size))
        header_bytes, payload_bytes = self._lengths
        _check_size(header_bytes + payload_bytes, self._max_frame_bytes)
        if payload_bytes and not header_bytes:
            raise ProtocolError("A frame has a payload but no header.")
        if self.buffered_bytes < header_bytes + payload_bytes:
            return None
        self._lengths = None
        return Frame(self._take(header_bytes), self._take(payload_bytes))

    def _take(self, num_bytes: int) -> bytes:
        self.buffered_bytes -= num_bytes
        parts = []
        while num_bytes:
            piece = self._pieces.popleft()
            if len(piece) > num_bytes:
                self._pieces.appendleft(piece[num_bytes:])
                piece = piece[:num_bytes]
            parts.append(piece)
            num_bytes -= len(piece)
        return b"".join(parts)
