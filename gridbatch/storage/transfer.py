"""Moving a segment between two nodes, checked block by block on arrival."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import aiofiles
import aiofiles.os

from gridbatch.model.errors import ProtocolError
from gridbatch.model.units import MIB
from gridbatch.net.channel import PIECE_BYTES, Channel
from gridbatch.net.endpoint import Endpoint
from gridbatch.storage import durable
from gridbatch.storage.datanode.replica_store import file_pair, remove_pair
from gridbatch.storage.errors import DamagedSegmentError, disk_errors
from gridbatch.storage.messages import GetSegment, Peer, Piece
from gridbatch.storage.segments.checksums import (
    BLOCK_BYTES,
    CheckedFile,
    block_digests,
    checksum_path,
    digests_between,
    encode_checksums,
)

IDLE_SECONDS = 10.0
"""How long a data node may be silent in a transfer before another is tried."""
_EARLY_SYNC_BYTES = 16 * MIB

Pieces = AsyncIterator[tuple[Piece, bytes | memoryview]]
OnPiece = Callable[[Piece, bytes], Awaitable[None]]

_read_at = aiofiles.os.wrap(CheckedFile.read_at)


def piece_of(
    digests: bytes | bytearray, offset: int, num_bytes: int, total_bytes: int | None
) -> Piece:
    end = offset + num_bytes
    return Piece(digests_between(digests, offset, end), end if end == total_bytes else None)


async def open_checked(path: Path, expected_bytes: int | None = None) -> CheckedFile:
    return await asyncio.to_thread(CheckedFile, path, expected_bytes)


async def read_pieces(file: CheckedFile) -> Pieces:
    for offset in range(0, file.num_bytes, PIECE_BYTES):
        data = await _read_at(file, offset, PIECE_BYTES)
        yield piece_of(file.digests, offset, len(data), file.num_bytes), data


class _EarlySync:
    """Flushes a file while it grows, so that the link is not left idle by one long last sync."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._synced_bytes = 0
        self._syncing: asyncio.Future[None] | None = None

    async def note_size(self, num_bytes: int) -> None:
        is_idle = self._syncing is None or self._syncing.done()
        if is_idle and num_bytes >= self._synced_bytes + _EARLY_SYNC_BYTES:
            await self.finish()
            self._synced_bytes = num_bytes
            self._syncing = asyncio.create_task(asyncio.to_thread(durable.sync, self._path))

    async def finish(self) -> None:
        """The kernel reports a failed write only once, so no sync's error may be dropped."""
        if self._syncing:
            await self._syncing

    def cancel(self) -> None:
        if self._syncing:
            self._syncing.cancel()


async def receive_file(
    channel: Channel, path: Path, on_piece: OnPiece | None = None, *, syncs_early: bool = False
) -> int:
    """Write the pieces to `path`, and their checksums beside it. Return the size."""
    digests, num_bytes, is_complete = bytearray(), 0, False
    early_sync = _EarlySync(path)
    try:
        with disk_errors("write", path):
            # No thread creates a file: one that outlives a cancellation would leave it behind.
            for part in file_pair(path):
                part.write_bytes(b"")
            async with aiofiles.open(path, "r+b") as file:
                while not is_complete:
                    piece, data = await channel.receive(Piece)
                    if num_bytes % BLOCK_BYTES or block_digests(data) != piece.digests:
                        raise DamagedSegmentError("A segment failed its checksums in transfer.")
                    if on_piece:
                        await on_piece(piece, data)
                    await file.write(data)
                    digests += piece.digests
                    num_bytes += len(data)
                    is_complete = piece.total_bytes is not None
                    if syncs_early:
                        await early_sync.note_size(num_bytes)
            await early_sync.finish()
            if num_bytes != piece.total_bytes:
                raise ProtocolError(f"{num_bytes} bytes came of a segment of {piece.total_bytes}.")
            async with aiofiles.open(checksum_path(path), "r+b") as checksums:
                await checksums.write(encode_checksums(num_bytes, digests))
    except BaseException:
        early_sync.cancel()
        with contextlib.suppress(OSError):
            remove_pair(path)
        raise
    return num_bytes


async def fetch_file(
    endpoint: Endpoint, source: Peer, segment: str, path: Path, on_piece: OnPiece | None = None
) -> int:
    request = GetSegment(segment)
    async with endpoint.stream(source.address, request, idle_seconds=IDLE_SECONDS) as channel:
        return await receive_file(channel, path, on_piece)
