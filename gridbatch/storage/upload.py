"""Writing a plain table's records from a client straight to the data nodes."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from gridbatch.columns.batching import rebatch
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, Chunk, Segment, Target
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import KIB, MIB
from gridbatch.storage.datanode.chain import replicate
from gridbatch.storage.datanode.replica_store import remove_pair
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.messages import Allot, Allotment
from gridbatch.storage.segments.checksums import BLOCK_BYTES
from gridbatch.storage.segments.writer import SegmentWriter, row_group_bytes
from gridbatch.storage.transfer import Pieces, piece_of

_MAX_UNACKNOWLEDGED_SEGMENTS = 2
_PIECE_SECONDS = 0.03
_MIN_PIECE_BYTES, _MAX_PIECE_BYTES = 64 * KIB, MIB

T = TypeVar("T")


def _piece_bytes(link_bytes_per_second: float | None) -> int:
    """Each hop of a chain waits for a whole piece, and each piece costs every hop some CPU."""
    num_bytes = min((link_bytes_per_second or float("inf")) * _PIECE_SECONDS, _MAX_PIECE_BYTES)
    return max(int(num_bytes // BLOCK_BYTES) * BLOCK_BYTES, _MIN_PIECE_BYTES)


class _Upload:
    """A segment that is sent while it is still being encoded.

    It stays in a temporary file until it is acknowledged, in case other nodes must be tried.
    """

    def __init__(self, writer: SegmentWriter, piece_bytes: int) -> None:
        self.writer = writer
        self._piece_bytes = piece_bytes
        self.allotment: Allotment | None = None
        self.finished: SegmentFile | None = None
        """Set once the segment is complete."""
        self.has_left = asyncio.Event()
        self._ready_bytes = 0
        self._has_grown = asyncio.Event()

    def publish(self, finished: SegmentFile | None = None) -> None:
        """Let what has been encoded so far be sent."""
        self._ready_bytes, self.finished = self.writer.file.num_bytes, finished
        self._has_grown.set()

    async def pieces(self) -> Pieces:
        file, offset = self.writer.file, 0
        with disk_errors("read", file.path), file.path.open("rb") as source:
            while self.finished is None or offset < self._ready_bytes:
                # The last piece must be known to be the last, so a byte is always held back.
                if self.finished is None and offset + self._piece_bytes >= self._ready_bytes:
                    self._has_grown.clear()
                    await self._has_grown.wait()
                    continue
                # It was only just written, so reading it costs less than a hop to a thread.
                data = os.pread(source.fileno(), self._piece_bytes, offset)
                total_bytes = None if self.finished is None else self._ready_bytes
                yield piece_of(file.digests, offset, len(data), total_bytes), data
                offset += len(data)


class PlainWriter:
    """Gives the chunks for a commit. Call one method at a time, and `abort` if any fails."""

    def __init__(
        self, dfs: Dfs, lease_id: str, schema: pa.Schema, target: Target, *, roll_over: bool = True
    ) -> None:
        self._dfs, self._lease_id, self._schema, self._target = dfs, lease_id, schema, target
        self._roll_over = roll_over
        self._group_bytes = row_group_bytes(len(schema))
        self._encoder = ThreadPoolExecutor(1, "gridbatch-upload")
        self._folder: Path | None = None
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._open: _Upload | None = None
        self._latest: _Upload | None = None
        self._chunks: list[asyncio.Task[Segment] | None] = []
        self._chunks_at_last_end = 0
        self._sending: set[asyncio.Task[Segment]] = set()

    async def write(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self._schema):
            raise SchemaError(f"A batch has the fields\n{batch.schema}\nand not\n{self._schema}")
        if batch.num_rows:
            self._pending.append(batch)
            self._pending_bytes += batch.nbytes
        if self._pending_bytes >= self._group_bytes:
            await self._encode_pending()

    async def end_chunk(self) -> None:
        await self._encode_pending()
        await self._end_segment()
        if len(self._chunks) == self._chunks_at_last_end:
            self._chunks.append(None)
        self._chunks_at_last_end = len(self._chunks)

    async def finish(self) -> tuple[Chunk, ...]:
        """Return once every segment is synced on its replicas."""
        try:
            await self._encode_pending()
            await self._end_segment()
            await self._wait_for_sends(0)
            return tuple(Chunk((sent.result(),) if sent else ()) for sent in self._chunks)
        finally:
            await self.abort()

    async def abort(self) -> None:
        """Stop. Segments that were stored are collected when the lease ends."""
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        self._sending.clear()
        if self._folder:
            await self._encode(self._clean_up)
        self._encoder.shutdown(wait=False)

    async def _encode(self, step: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._encoder, step, *arguments)

    async def _encode_pending(self) -> None:
        groups = rebatch(iter(self._pending), self._group_bytes)
        has_records, self._pending, self._pending_bytes = bool(self._pending), [], 0
        while has_records and (group := await self._encode(next, groups, None)) is not None:
            await self._wait_for_sends(_MAX_UNACKNOWLEDGED_SEGMENTS - (self._open is None))
            upload = self._open or await self._start_segment()
            await self._encode(upload.writer.write_group, group)
            upload.publish()
            room_bytes = upload.allotment.room_bytes if upload.allotment else PLAIN_CHUNK_BYTES
            if self._roll_over and upload.writer.file.num_bytes >= room_bytes:
                await self._end_segment()

    async def _start_segment(self) -> _Upload:
        piece_bytes = _piece_bytes(self._dfs.endpoint.link.bytes_per_second)
        previous, upload = self._latest, _Upload(await self._encode(self._new_writer), piece_bytes)
        self._open = self._latest = upload
        if previous is None:
            await self._allot(upload, None)  # Its answer says when the table's last chunk is full.
        task = asyncio.create_task(self._send(upload, previous))
        self._chunks.append(task)
        self._sending.add(task)
        return upload

    async def _end_segment(self) -> None:
        if upload := self._open:
            upload.publish(await self._encode(upload.writer.finish))
            self._open = None

    async def _wait_for_sends(self, at_most: int) -> None:
        while True:
            for task in [task for task in self._sending if task.done()]:
                task.result()
                self._sending.remove(task)
            if len(self._sending) <= at_most:
                return
            await asyncio.wait(self._sending, return_when=asyncio.FIRST_COMPLETED)

    async def _allot(self, upload: _Upload, follows: Allotment | None) -> Allotment:
        upload.allotment = await self._dfs.call(self._request(follows))
        return upload.allotment

    def _request(self, follows: Allotment | None) -> Allot:
        return Allot(self._lease_id, self._target, 0, follows=follows.segment if follows else None)

    async def _send(self, upload: _Upload, previous: _Upload | None) -> Segment:
        # One segment uses the link at a time, and the next starts while that one is being synced.
        if previous:
            await previous.has_left.wait()
        follows = previous.allotment if previous else None
        allotment = upload.allotment or await self._allot(upload, follows)
        nodes = await replicate(
            self._dfs, self._request(follows), allotment, upload.pieces, upload.has_left.set
        )
        await asyncio.to_thread(remove_pair, upload.writer.file.path)
        file = upload.finished
        assert file is not None, "only a complete segment is acknowledged"
        return Segment(allotment.segment, file.num_records, file.num_bytes, nodes, file.statistics)

    def _new_writer(self) -> SegmentWriter:
        with disk_errors("write in", tempfile.gettempdir()):
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="gridbatch-upload-"))
        return SegmentWriter(self._folder, self._schema)

    def _clean_up(self) -> None:
        if self._open:
            self._open.writer.discard()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._open = self._folder = None
