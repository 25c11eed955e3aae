"""The replicas on one data node's disk."""

import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path

from gridbatch.model.ids import new_id
from gridbatch.storage import durable
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.reports import Disk
from gridbatch.storage.segments.checksums import checksum_path
from gridbatch.storage.stamps import check_segment_id, is_segment_id

log = logging.getLogger(__name__)


def segment_path(folder: Path, segment: str) -> Path:
    check_segment_id(segment)
    return folder / f"{segment}.parquet"


def file_pair(path: Path) -> tuple[Path, Path]:
    return path, checksum_path(path)


def remove_pair(path: Path) -> None:
    for part in file_pair(path):
        part.unlink(missing_ok=True)


def move_pair(source: Path, destination: Path) -> None:
    for part, new_part in zip(file_pair(source), file_pair(destination), strict=True):
        shutil.move(part, new_part)


class ReplicaStore:
    """A replica counts as held from when it is synced until its removal is decided."""

    def __init__(self, root: Path) -> None:
        """Take stock of the directory, which blocks."""
        self.held: dict[str, int] = {}
        """The size of each intact replica."""
        self.changed: set[str] = set()
        """Replicas that have come, or been found damaged, since the last report."""
        self._root = root
        self._segments, self._incoming = root / "segments", root / "incoming"
        self._damaged, self._set_aside = root / "damaged", root / "set-aside"
        self._used_bytes = 0
        self._latest_work: dict[str, asyncio.Task[None]] = {}
        with disk_errors("use the data directory", root):
            shutil.rmtree(self._incoming, ignore_errors=True)
            for folder in (self._segments, self._incoming, self._damaged, self._set_aside):
                durable.make_directory(folder)
            # A kill may have come between a rename and its sync, and this replica will be reported.
            durable.sync(self._segments)
            for segment in _segments_in(self._segments):
                if all(part.exists() for part in file_pair(self.path(segment))):
                    self._hold(segment, self.path(segment).stat().st_size)
                else:
                    self._move_out([segment], self._damaged)
            self.damaged = _segments_in(self._damaged) - self.held.keys()
            """Kept until the segment is whole elsewhere, since they may be all that is left."""

    def path(self, segment: str) -> Path:
        return segment_path(self._segments, segment)

    def draft_path(self) -> Path:
        return self._incoming / f"{new_id()}.parquet"

    def disk(self) -> Disk:
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(self._root)
            return Disk(self._used_bytes, usage.free, usage.total)
        return Disk(self._used_bytes)

    async def install(self, segment: str, source: Path) -> None:
        """Move a complete segment and its checksums in, and return once they are on the disk."""

        async def move_in() -> None:
            with disk_errors("store a replica in", self._segments):
                num_bytes = await asyncio.to_thread(self._install, segment, source)
            if self._latest_work[segment] is asyncio.current_task():
                self._forget(segment)
                self._hold(segment, num_bytes)
                self.changed.add(segment)

        # Shielded, so that a replica cannot reach the disk without being reported.
        await asyncio.shield(self._in_turn([segment], move_in))

    def delete(self, segments: Sequence[str], after: asyncio.Task[None] | None = None) -> None:
        self._remove(segments, None, after)

    def set_aside(self, segments: Sequence[str]) -> None:
        self._remove(segments, self._set_aside)

    def quarantine(self, segment: str) -> None:
        self._remove([segment], self._damaged)
        self.damaged.add(segment)
        self.changed.add(segment)

    async def finish_work(self) -> None:
        if self._latest_work:
            await asyncio.wait(set(self._latest_work.values()))

    def _remove(
        self, segments: Sequence[str], folder: Path | None, after: asyncio.Task[None] | None = None
    ) -> None:
        """Stop holding the replicas now, and presently move them to `folder` or delete them."""

        async def move_out() -> None:
            if after:
                await asyncio.wait([after])
            try:
                await asyncio.to_thread(self._move_out, segments, folder)
            except OSError as error:
                log.error("Could not remove replicas from %s: %s", self._segments, error)

        for segment in segments:
            self._forget(segment)
        if segments:
            self._in_turn(segments, move_out)

    def _in_turn(
        self, segments: Sequence[str], work: Callable[[], Awaitable[None]]
    ) -> asyncio.Task[None]:
        """Start work on the files of some segments, once all earlier work on them is over."""
        earlier = {self._latest_work[each] for each in segments if each in self._latest_work}

        async def run() -> None:
            try:
                if earlier:
                    await asyncio.wait(earlier)
                await work()
            finally:
                for segment in segments:
                    if self._latest_work.get(segment) is task:
                        del self._latest_work[segment]

        task = asyncio.create_task(run())
        self._latest_work.update(dict.fromkeys(segments, task))
        return task

    def _install(self, segment: str, source: Path) -> int:
        draft = self.draft_path()
        try:
            move_pair(source, draft)
            # Synced before they get their names, so that no crash leaves a torn replica.
            for part in file_pair(draft):
                durable.sync(part)
            move_pair(draft, self.path(segment))
        except OSError:
            remove_pair(source)
            remove_pair(draft)
            raise
        durable.sync(self._segments)
        remove_pair(segment_path(self._damaged, segment))
        return self.path(segment).stat().st_size

    def _move_out(self, segments: Iterable[str], folder: Path | None) -> None:
        for segment in segments:
            damaged = segment_path(self._damaged, segment)
            for part in (*file_pair(damaged), *file_pair(self.path(segment))):
                with contextlib.suppress(FileNotFoundError):
                    if folder is None:
                        part.unlink()
                    else:
                        part.replace(folder / part.name)

    def _hold(self, segment: str, num_bytes: int) -> None:
        self.held[segment] = num_bytes
        self._used_bytes += num_bytes

    def _forget(self, segment: str) -> None:
        self._used_bytes -= self.held.pop(segment, 0)
        self.damaged.discard(segment)


def _segments_in(folder: Path) -> set[str]:
    names = map(os.path.splitext, os.listdir(folder))
    return {
        stem for stem, suffix in names if suffix in (".parquet", ".sums") and is_segment_id(stem)
    }
