"""A client's connection to one cluster, and what it holds there while it lasts."""

import contextlib
import functools
import os
import sys
import tempfile
import threading
from pathlib import Path

from gridbatch.client.background import Background
from gridbatch.client.holding import Holdings
from gridbatch.client.settings import Settings
from gridbatch.cluster.launch.embedded import EmbeddedCluster
from gridbatch.cluster.launch.shared import EngineOrders, join_or_start, start_engine
from gridbatch.cluster.machine import default_memory_bytes, keep_freed_buffers, usable_cores
from gridbatch.cluster.master_client import MasterClient
from gridbatch.cluster.worker.executor_launch import discard_unused
from gridbatch.model.errors import GridBatchError, UsageError
from gridbatch.model.reports import JobReport
from gridbatch.net.credentials import Credentials, find_tls, find_token
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.shaping import Link
from gridbatch.storage.dfs import Dfs

_open_sessions: set["Session"] = set()


class Session:
    master: MasterClient
    dfs: Dfs
    address: str
    default_chunks: int
    lease_id: str
    """Holds snapshots, saved versions and cached tables, as `holdings` sees fit."""
    holdings: Holdings
    scratch_dir: Path

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.link = Link(settings.link_bytes_per_second)
        self.last_job: JobReport | None = None
        self.page_url: str | None = None
        self._background: Background | None = None
        self._embedded: EmbeddedCluster | None = None
        self._resources = contextlib.AsyncExitStack()
        self._pid = os.getpid()

    @property
    def background(self) -> Background:
        if self._background is None:
            raise UsageError("Not connected yet: use `async with gridbatch.connect() as grid`.")
        return self._background

    @property
    def is_open(self) -> bool:
        return self._background is not None and not self._background.is_stopped

    @property
    def local_slots(self) -> int | None:
        """How many tasks run at once, if all of them run on this machine."""
        return None if self.settings.address else self.settings.slots or usable_cores()

    @property
    def working_dir(self) -> str | None:
        """Where functions are to run, if their engine is on this machine but not this program's."""
        return None if self.settings.address or self._embedded else os.getcwd()

    @functools.cached_property
    def slot_memory_bytes(self) -> int | None:
        slots = self.local_slots
        return slots and (self.settings.memory_bytes or default_memory_bytes()) // slots

    def require_scratch_dir(self) -> Path:
        if not self.is_open:
            raise UsageError("This connection is not open. Use it inside its `with` block.")
        return self.scratch_dir

    def start(self) -> Background:
        """Start the thread on which `open` and everything after it must run."""
        self._background = Background()
        _open_sessions.add(self)
        return self._background

    async def open(self) -> None:
        keep_freed_buffers()
        settings, resources = self.settings, self._resources
        scratch = tempfile.TemporaryDirectory(prefix="gridbatch-", ignore_cleanup_errors=True)
        self.scratch_dir = Path(resources.enter_context(scratch))
        credentials = Credentials(
            find_token(settings.token), find_tls() if settings.address else None
        )
        self.address = settings.address or await self._find_engine(credentials)
        endpoint = Endpoint(credentials, self.link)
        resources.push_async_callback(endpoint.close)
        self.master = MasterClient(endpoint, self.address)
        resources.push_async_callback(self.master.close)
        self.dfs = Dfs(endpoint, (await self.master.hello()).namenode_address)
        self.default_chunks = (await self.dfs.info()).default_chunks
        lease = await self.dfs.open_lease()
        resources.push_async_callback(lease.close)
        self.lease_id = lease.id
        self.holdings = Holdings(self.dfs, lease.id)
        resources.push_async_callback(self.holdings.close)
        if settings.http is not None:
            from gridbatch.dashboard.server import serving_page  # aiohttp is slow to load.

            page = serving_page(settings.http, self.address, credentials)
            self.page_url = await resources.enter_async_context(page)

    async def tidy(self) -> None:
        """What may come before `close` when the program's work went well."""
        if self._embedded is not None:
            await self.background.cancel_other_work()
            await self._embedded.finish_compactions()

    async def close(self) -> None:
        await self.background.cancel_other_work()
        # What a cluster that cannot be reached still holds for this client expires by itself.
        with contextlib.suppress(GridBatchError):
            await self._resources.aclose()

    def stop(self) -> None:
        _open_sessions.discard(self)
        discard_unused()
        self.background.stop()

    def close_now(self, *, went_well: bool) -> None:
        # A forked child inherits the exit hook, but neither the thread nor the right to close.
        if self.is_open and os.getpid() == self._pid:
            with contextlib.ExitStack() as afterwards:
                afterwards.callback(self.stop)
                afterwards.callback(lambda: self.background.block(self.close()))
                if went_well:
                    self.background.block(self.tidy())

    async def _find_engine(self, credentials: Credentials) -> str:
        settings = self.settings
        if settings.debug:
            return await self._start_embedded(credentials)
        start = self._start_shared if settings.is_shared else self._start_embedded
        endpoint = Endpoint(credentials, Link())
        self._resources.push_async_callback(endpoint.close)
        address = await join_or_start(
            settings.data_dir, endpoint, self._resources, lambda: start(credentials)
        )
        if self._embedded is None:
            discard_unused()
        return address

    async def _start_shared(self, credentials: Credentials) -> None:
        settings = self.settings
        folder = os.fsencode(settings.data_dir)
        await start_engine(
            EngineOrders(folder, credentials.token, settings.slots, settings.memory_bytes)
        )

    async def _start_embedded(self, credentials: Credentials) -> str:
        settings = self.settings
        cluster = EmbeddedCluster(
            settings.data_dir,
            credentials,
            slots=settings.slots,
            memory_bytes=settings.memory_bytes,
            debug=settings.debug,
        )
        self._embedded = await self._resources.enter_async_context(cluster)
        return cluster.address


def _close_open_sessions() -> None:
    for session in list(_open_sessions):
        session.close_now(went_well=not hasattr(sys, "last_value"))  # Set by an uncaught error.


# Closing needs thread pools, which are gone by the time that the hooks of `atexit` run.
threading._register_atexit(_close_open_sessions)  # type: ignore[attr-defined]
