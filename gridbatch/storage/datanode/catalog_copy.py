"""A worker's copy of the catalog, and its promise to obey no name node that has been replaced."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gridbatch.model.errors import StorageError, UnreachableError
from gridbatch.model.ids import new_id
from gridbatch.net.messages import Done
from gridbatch.storage import durable
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.errors import SupersededError, disk_errors
from gridbatch.storage.messages import CopyState, ReplaceCopy, Sender, UpdateCopy
from gridbatch.storage.namenode.catalog_file import CatalogFile, decode_rows
from gridbatch.storage.namenode.inquest import position_of
from gridbatch.storage.namenode.rows import Change

COPY_FILE_NAME = "catalog-copy.sqlite3"

T = TypeVar("T")
log = logging.getLogger(__name__)


class CatalogCopy:
    """All of its work is done in turn, on a thread of its own."""

    def __init__(self, directory: DataDirectory, draft_path: Callable[[], Path]) -> None:
        self._directory, self._draft_path = directory, draft_path
        self._path = directory.path / COPY_FILE_NAME
        self._thread = ThreadPoolExecutor(1, "gridbatch-catalog-copy")
        self._file: CatalogFile | None = None
        self._generation = int(directory.recall("generation") or 0)
        self._is_closed = False
        self._ticket = ""
        self._latest_serial = 0
        """The highest that has come under this ticket."""
        self._serial: int | None = None
        """That of the copy, if this process wrote it and has failed at no write since."""

    async def report(self) -> CopyState:
        """Describe the copy, under a new ticket that voids whatever is still on its way here."""
        return await self._in_turn(self._report)

    async def promise(self, generation: int) -> CopyState:
        await self._in_turn(self._promise, generation)
        return await self._in_turn(self._state)

    async def read(self) -> bytes:
        return await self._in_turn(lambda: self._open().copy_with(Change()))

    async def on_update(self, request: UpdateCopy) -> Done:
        await self._in_turn(self._update, request)
        return Done()

    async def on_replace(self, request: ReplaceCopy) -> Done:
        await self._in_turn(self._replace, request)
        return Done()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            await self._in_turn(self._close_file)
            self._thread.shutdown()

    async def _in_turn(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _report(self) -> CopyState:
        self._ticket, self._latest_serial = new_id(), 0
        return self._state()

    def _state(self) -> CopyState:
        if self._path.exists():
            try:
                row = self._open().cluster()
                position = position_of(row.generation, row.last_commit, row.sequence)
                generation, is_unbroken = max(self._generation, row.generation), bool(self._serial)
                return CopyState(self._ticket, generation, position, row.last_commit, is_unbroken)
            except StorageError as error:
                log.warning("%s", error)
        return CopyState(self._ticket, self._generation, is_damaged=self._path.exists())

    def _promise(self, generation: int) -> None:
        if generation > self._generation:
            self._generation = generation
            try:
                self._directory.remember(generation=str(generation))
            except StorageError as error:
                log.warning("%s", error)  # With a full disk it can take no commit's copy either.

    def _update(self, request: UpdateCopy) -> None:
        is_next = self._serial == request.base
        with self._admitting(request.sender):
            if not is_next:
                raise UnreachableError("This worker's copy of the catalog has missed a change.")
            self._open().write(Change(decode_rows(request.put), decode_rows(request.delete)))

    def _replace(self, request: ReplaceCopy) -> None:
        with self._admitting(request.sender), disk_errors("write", self._path):
            self._close_file()
            if request.content is not None:
                durable.replace_file(self._path, request.content, self._draft_path())
                self._open()
            else:
                for end in ("", "-wal", "-shm"):
                    Path(f"{self._path}{end}").unlink(missing_ok=True)
                durable.sync(self._path.parent)

    @contextlib.contextmanager
    def _admitting(self, sender: Sender) -> Iterator[None]:
        if sender.generation < self._generation:
            raise SupersededError("Another name node has taken this one's place.")
        if sender.ticket != self._ticket or sender.serial < self._latest_serial:
            raise UnreachableError("This change to the catalog's copy has come too late.")
        self._promise(sender.generation)
        self._latest_serial, self._serial = sender.serial, None
        yield
        self._serial = sender.serial

    def _open(self) -> CatalogFile:
        self._file = self._file or CatalogFile(self._path)
        return self._file

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
