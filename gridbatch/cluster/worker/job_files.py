"""One job's files on one worker: its attempts' outputs, and the inputs fetched for them."""

import asyncio
import contextlib
import itertools
import os
import random
import shutil
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gridbatch.cluster.background import cancel_all, gather_all
from gridbatch.cluster.orders import Cause, Outputs
from gridbatch.cluster.worker.transfer import FetchPart, receive_file
from gridbatch.execution.output_file import DamagedOutputError, PartFile
from gridbatch.model.errors import GridBatchError, NetworkError
from gridbatch.model.tables import Segment
from gridbatch.model.task import SegmentFile, VectorFile
from gridbatch.model.values import value
from gridbatch.net.endpoint import Endpoint
from gridbatch.storage.datanode.server import DataNode

_PEERS_AT_ONCE = 8


async def remove_folder(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


class AttemptError(Exception):
    """Ends an attempt, with what the scheduler needs to decide on another."""

    def __init__(self, cause: Cause, error: GridBatchError, lost: tuple[int, ...] = ()) -> None:
        self.cause, self.error, self.lost_attempts = cause, error, lost


@value
class Peers:
    """A worker's ways to other nodes, within one epoch of the master."""

    endpoint: Endpoint
    datanode: DataNode
    epoch: int
    dead_after_seconds: float


@dataclass(eq=False)
class _Fetch:
    """Belongs to the job and not to an attempt, since others may be waiting for it too."""

    task: asyncio.Task[tuple[Path, int]]
    positions: dict[int, int] = field(default_factory=dict)
    """The part of the fetched file that each attempt's blocks are in."""
    is_counted: bool = False

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)

    async def result(self) -> tuple[Path, int]:
        """The file, and the bytes fetched if no attempt has counted them yet."""
        await asyncio.wait([self.task])
        path, num_bytes = self.task.result()
        was_counted, self.is_counted = self.is_counted, True
        return path, 0 if was_counted else num_bytes


class JobFiles:
    def __init__(self, job_id: str, folder: Path, peers: Peers) -> None:
        self.folder = folder
        self._job_id = job_id
        self._peers = peers
        self._output_prefix = str(folder / f"output-{peers.epoch}-")
        self._segments: dict[str, _Fetch] = {}
        self._parts: dict[tuple[int, int], _Fetch] = {}
        """By attempt and part."""
        self._file_numbers = itertools.count()
        self._empty_scratch_dirs: list[Path] = []

    @contextlib.asynccontextmanager
    async def scratch_dir(self, attempt: int) -> AsyncIterator[Path]:
        """An empty folder. One that stays so is used again, as removing it takes a while."""
        if self._empty_scratch_dirs:
            folder = self._empty_scratch_dirs.pop()
        else:
            folder = self.folder / f"scratch-{attempt}"
            folder.mkdir(parents=True)
        is_reusable = False
        try:
            yield folder
            with contextlib.suppress(OSError):
                is_reusable = not os.listdir(folder)
        finally:
            if is_reusable:
                self._empty_scratch_dirs.append(folder)
            else:
                await remove_folder(folder)

    def output_path(self, attempt: int) -> Path:
        return Path(f"{self._output_prefix}{attempt}")

    async def segment(self, segment: Segment) -> tuple[SegmentFile, int]:
        """A local copy, and the bytes that were fetched to make it."""
        path, num_fetched = await self._local_path(segment)
        sizes, vector = (segment.num_records, segment.num_bytes), None
        if stored := segment.vector:
            vector_path, vector_bytes = await self._local_path(stored)
            vector, num_fetched = (
                VectorFile(vector_path, stored.num_bytes),
                num_fetched + vector_bytes,
            )
        return SegmentFile(path, *sizes, segment.statistics, None, segment, vector), num_fetched

    async def _local_path(self, segment: Segment) -> tuple[str, int]:
        datanode, fetch = self._peers.datanode, self._segments.get(segment.id)
        if fetch is None and datanode.has_at_hand(segment):
            return str((await datanode.local_path(segment, self.folder))[0]), 0
        if fetch is None or fetch.has_failed:
            task = asyncio.create_task(datanode.local_path(segment, self.folder))
            fetch = self._segments[segment.id] = _Fetch(task)
        path, num_fetched = await fetch.result()
        if path.parent != self.folder:  # A replica, which repair may move or replace.
            self._segments.pop(segment.id, None)
        return str(path), num_fetched

    async def parts(
        self, outputs: Outputs, part: int, private_folder: Path | None
    ) -> tuple[tuple[PartFile, ...], int]:
        """Local copies, and the bytes that were fetched to make them.

        What only one attempt reads goes to its `private_folder`, and is not kept for others.
        """
        by_address: dict[str, list[int]] = {}
        for holder, attempt in zip(outputs.holders, outputs.attempts, strict=True):
            by_address.setdefault(outputs.addresses[holder], []).append(attempt)
        own = by_address.pop(self._peers.endpoint.address or "", [])
        files = {a: PartFile(a, f"{self._output_prefix}{a}", part) for a in own}
        if not by_address:
            return tuple(files[attempt] for attempt in outputs.attempts), 0
        turns = asyncio.Semaphore(_PEERS_AT_ONCE)

        async def fetch_from(address: str, attempts: Sequence[int]) -> int:
            async with turns:
                if private_folder is None:
                    return await self._fetch_shared(address, attempts, part, files)
                path, num_bytes = await self._fetch(address, attempts, part, private_folder)
                files.update({a: PartFile(a, str(path), n) for n, a in enumerate(attempts)})
                return num_bytes

        # In one fixed order, every consumer would crowd the same producer's link.
        remote = random.SystemRandom().sample(list(by_address.items()), len(by_address))
        fetched = await gather_all(itertools.starmap(fetch_from, remote))
        return tuple(files[attempt] for attempt in outputs.attempts), sum(fetched)

    def forget(self, segment_path: str | None, attempts: Sequence[int]) -> None:
        """Have a damaged copy of a segment, or of these attempts' output, fetched anew."""
        self._parts = {key: fetch for key, fetch in self._parts.items() if key[0] not in attempts}
        if segment_path is not None:
            self._segments.pop(Path(segment_path).stem, None)

    async def close(self) -> None:
        await cancel_all({f.task for f in (*self._segments.values(), *self._parts.values())})

    async def _fetch_shared(
        self, address: str, attempts: Sequence[int], part: int, files: dict[int, PartFile]
    ) -> int:
        absent = [
            attempt
            for attempt in dict.fromkeys(attempts)
            if (attempt, part) not in self._parts or self._parts[attempt, part].has_failed
        ]
        if absent:
            task = asyncio.create_task(self._fetch(address, absent, part, self.folder))
            fetch = _Fetch(task, {attempt: n for n, attempt in enumerate(absent)})
            self._parts.update({(attempt, part): fetch for attempt in absent})
        fetches = {attempt: self._parts[attempt, part] for attempt in attempts}
        results = {fetch: await fetch.result() for fetch in dict.fromkeys(fetches.values())}
        for attempt, fetch in fetches.items():
            files[attempt] = PartFile(attempt, str(results[fetch][0]), fetch.positions[attempt])
        return sum(num_bytes for _, num_bytes in results.values())

    async def _fetch(
        self, address: str, attempts: Sequence[int], part: int, folder: Path
    ) -> tuple[Path, int]:
        peers, path = self._peers, folder / f"fetched-{next(self._file_numbers)}"
        request = FetchPart(self._job_id, peers.epoch, tuple(attempts), part)
        try:
            async with peers.endpoint.stream(
                address, request, idle_seconds=peers.dead_after_seconds
            ) as channel:
                return path, await receive_file(channel, path)
        except DamagedOutputError as error:
            lost = error.attempts or request.attempts
            raise AttemptError(Cause.OUTPUT_LOST, error, lost) from error
        except NetworkError as error:
            raise AttemptError(Cause.PRODUCER_UNREACHABLE, error, request.attempts) from error
