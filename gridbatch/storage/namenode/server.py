"""The name node: the disk, the clock and the network around NameState."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from gridbatch.model.errors import GridBatchError, StorageError, UsageError
from gridbatch.model.ids import new_id
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.server import Server
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.catalog_file import CATALOG_FILE_NAME, CatalogFile
from gridbatch.storage.namenode.handlers import Handlers
from gridbatch.storage.namenode.journal import Journal, clock_us
from gridbatch.storage.namenode.rows import Change, ClusterRow
from gridbatch.storage.namenode.state import NameState, new_run
from gridbatch.storage.stamps import RUN_DIGITS

DEFAULT_CHUNKS = 64
DEFAULT_REPLICAS = 3
_EMBEDDED_START_SECONDS = 10.0
_MAX_TICK_GAP_SECONDS = 1.0

T = TypeVar("T")
log = logging.getLogger(__name__)


class NameNode:
    """A default that is given is stored, and one that is not keeps its stored value.

    `inherit_leases=False` is for an embedded cluster: no client can have outlived the last run,
    and a worker that does not start along with the name node never will. Its workers share
    the name node's disk, so they keep no copies of the catalog.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        data_dir: Path | str,
        *,
        default_chunks: int | None = None,
        default_replicas: int | None = None,
        dead_after_seconds: float = 30,
        lease_seconds: float = 60,
        inherit_leases: bool = True,
    ) -> None:
        defaults = {"default_chunks": default_chunks, "default_replicas": default_replicas}
        self._defaults: dict[str, Any] = {k: v for k, v in defaults.items() if v is not None}
        if any(value < 1 for value in self._defaults.values()):
            raise UsageError("The default numbers of chunks and of replicas must be at least 1.")
        self._endpoint, self._data_dir = endpoint, data_dir
        self._dead_after_seconds, self._lease_seconds = dead_after_seconds, lease_seconds
        self._inherit_leases = inherit_leases
        self._server = Server(endpoint)
        self._disk_thread = ThreadPoolExecutor(1, "gridbatch-catalog")
        self._open_files = contextlib.ExitStack()
        self._ticking: asyncio.Task[None] | None = None
        self._is_closed = False
        self._ticked_at, self._seconds_run = time.monotonic(), 0.0

    async def start(self, listen: str, advertise: str | None = None) -> str:
        try:
            catalog = await self._on_disk(self._open_catalog)
            self._state = NameState(
                catalog,
                self._now(),
                self._dead_after_seconds,
                self._lease_seconds,
                keeps_copies=self._inherit_leases,
            )
            self._journal = Journal(
                self._state, self._file, self._endpoint, self._on_disk, self._now
            )
            self._handlers = Handlers(
                self._journal, self._server, self._endpoint, is_embedded=not self._inherit_leases
            )
            if not self._inherit_leases:
                await self._journal.change(self._state.leases.close_all)
                self._state.roster.expect_reports_by(self._now() + _EMBEDDED_START_SECONDS)
            self._endpoint.cluster_id = catalog.cluster.id
            self._handlers.add()
            self._handlers.note_reports()
            address = await self._server.start(listen, advertise)
        except BaseException:
            await self.close()
            raise
        self._ticking = asyncio.create_task(self._tick_for_ever())
        return address

    async def failed(self) -> GridBatchError:
        """Wait for a fault that the name node cannot work on after."""
        assert self._ticking, "the name node has been started"
        await asyncio.wait([self._ticking])
        if self._ticking.cancelled():
            await asyncio.Future()
        return StorageError(f"The name node has stopped: {self._ticking.exception()!r}")

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        await self._server.close()
        if self._ticking:
            self._ticking.cancel()
            await asyncio.wait([self._ticking])
            with contextlib.suppress(StorageError):
                await self._on_disk(self._file.write, self._state.unsaved_layout())
        await self._on_disk(self._open_files.close)
        self._disk_thread.shutdown()

    def _open_catalog(self) -> Catalog:
        directory = self._open_files.enter_context(DataDirectory(self._data_dir, "namenode"))
        path = directory.path / CATALOG_FILE_NAME
        self._file = CatalogFile(path, syncs_leases=self._inherit_leases)
        self._open_files.callback(self._file.close)
        catalog, run = Catalog(), new_id()[:RUN_DIGITS]
        if stored := self._file.load():
            catalog.load(stored)
            catalog.cluster = dataclasses.replace(catalog.cluster, **self._defaults)
            directory.join_cluster(catalog.cluster.id)
            change = new_run(catalog, run)
            self._file.write_or_defer(change)
        elif directory.cluster_id:
            raise StorageError(
                f"The catalog of cluster {directory.cluster_id} is missing or empty: {path}."
                " Start on an empty directory with --recover, or put a backup in its place."
                " Nothing has been deleted."
            )
        else:
            cluster = ClusterRow(new_id(), DEFAULT_CHUNKS, DEFAULT_REPLICAS, run)
            change = Change([dataclasses.replace(cluster, **self._defaults)])
            log.info("%s was empty, so this is a new cluster, %s.", directory.path, cluster.id)
            self._file.write(change)
        catalog.apply(change)
        directory.join_cluster(catalog.cluster.id)
        return catalog

    async def _on_disk(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._disk_thread, work, *arguments)

    async def _tick_for_ever(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tidy_for_ever())
            while True:
                await asyncio.sleep(self._state.heartbeat_seconds / 4)
                self._ticked_at, self._seconds_run = time.monotonic(), self._now()
                for node in self._state.tick(self._now()):
                    log.warning(
                        "Worker %s at %s is dead: it has gone silent.", node.id, node.address
                    )
                self._handlers.note_reports()

    async def _tidy_for_ever(self) -> None:
        state, last_trouble = self._state, None
        while True:
            await asyncio.sleep(state.heartbeat_seconds)
            try:
                await self._journal.change(
                    lambda: (
                        state.leases.close_expired(self._now())
                        + state.unsaved_layout()
                        + state.expire_versions(clock_us())
                    )
                )
                await self._journal.settle_copies()
                last_trouble = None
            except StorageError as error:
                if str(error) != last_trouble:
                    log.error("%s", error)
                last_trouble = str(error)

    def _now(self) -> float:
        """A clock that stops while this process is frozen, so no one else is blamed for that."""
        gap_seconds = min(_MAX_TICK_GAP_SECONDS, self._dead_after_seconds / 4)
        return self._seconds_run + min(time.monotonic() - self._ticked_at, gap_seconds)
