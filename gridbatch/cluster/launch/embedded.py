"""A whole cluster in a background thread of the calling program."""

import asyncio
import concurrent.futures.thread
import contextlib
import dataclasses
import threading
from collections.abc import Awaitable
from pathlib import Path
from typing import Self

import uvloop

from gridbatch.cluster.launch.folders import ClusterFolder, node_dir
from gridbatch.cluster.launch.node_options import NodeOptions, Role
from gridbatch.cluster.launch.roles import RunningNode, running_node
from gridbatch.cluster.machine import default_memory_bytes, usable_cores
from gridbatch.cluster.master.server import Master
from gridbatch.cluster.master_client import MasterClient
from gridbatch.model.errors import UsageError
from gridbatch.model.reports import JobState
from gridbatch.net.credentials import Credentials
from gridbatch.storage.dfs import Dfs

DEFAULT_CHUNKS = 16
# The program may hold the GIL or sit at a breakpoint for any time; its worker dies only with it.
_DEAD_AFTER_SECONDS = 365 * 24 * 3600.0
_EXIT_SECONDS = 10.0

_running: set["EmbeddedCluster"] = set()


class EmbeddedCluster:
    """An async context manager. The nodes have their own loop, so the caller's may block."""

    address: str
    master: RunningNode

    def __init__(
        self,
        data_dir: str | Path,
        credentials: Credentials,
        *,
        slots: int | None = None,
        memory_bytes: int | None = None,
        debug: bool = False,
        door: str = "",
    ) -> None:
        self._door = door
        self._data_dir = data_dir
        self._credentials = credentials
        self._worker = NodeOptions(
            Role.WORKER, data_dir="", slots=slots, memory_bytes=memory_bytes, debug=debug
        )

    async def __aenter__(self) -> Self:
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._stopped: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._stop_requested: concurrent.futures.Future[None] = concurrent.futures.Future()
        for future in (self._started, self._stopped, self._stop_requested):
            future.set_running_or_notify_cancel()  # A waiter that is cancelled leaves it usable.
        self._thread = threading.Thread(target=self._run, name="gridbatch-cluster", daemon=True)
        _running.add(self)
        self._thread.start()
        try:
            await asyncio.wrap_future(self._started)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._request_stop()
        await asyncio.wrap_future(self._stopped)

    async def finish_compactions(self) -> None:
        """A program that appends and exits never runs long enough for the master to start them."""
        if self._stopped.done():
            return
        master = self.master.service
        assert isinstance(master, Master)
        work = asyncio.run_coroutine_threadsafe(master.compactor.finish(), self._loop)
        await self.serve_until(asyncio.wrap_future(work))

    async def serve_until(self, work: Awaitable[None]) -> None:
        """Wait for the work, or cancel it if the cluster stops first."""
        either = [asyncio.ensure_future(work), asyncio.wrap_future(self._stopped)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for waiter in either:
                waiter.cancel()

    def _request_stop(self) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._stop_requested.set_result(None)

    def _run(self) -> None:
        try:
            uvloop.run(self._serve_until_stopped())
        except BaseException as error:
            self._stopped.set_exception(error)
        else:
            self._stopped.set_result(None)
        finally:
            _running.discard(self)
            if not self._started.done():
                self._started.set_exception(self._stopped.exception() or asyncio.CancelledError())

    async def _serve_until_stopped(self) -> None:
        self._loop = asyncio.get_running_loop()
        serving = asyncio.create_task(self._serve())
        asyncio.wrap_future(self._stop_requested).add_done_callback(lambda _: serving.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            await serving

    async def _serve(self) -> None:
        async with ClusterFolder(self._data_dir) as folder:
            may_hold_tables = not folder.is_new
            try:
                async with running_node(_namenode_options(folder), self._credentials) as namenode:
                    may_hold_tables = True
                    try:
                        await self._serve_jobs(folder, namenode)
                    finally:
                        if folder.is_new:
                            dfs = Dfs(namenode.endpoint, namenode.address)
                            may_hold_tables = bool(await dfs.tables())
            finally:
                if not may_hold_tables:
                    folder.discard_new_dirs()

    async def _serve_jobs(self, folder: ClusterFolder, namenode: RunningNode) -> None:
        async with contextlib.AsyncExitStack() as stack:

            async def start(options: NodeOptions) -> RunningNode:
                return await stack.enter_async_context(running_node(options, self._credentials))

            master_dir = str(node_dir(folder.path, Role.MASTER))
            self.master = await start(
                NodeOptions(
                    Role.MASTER,
                    master_dir,
                    namenode=namenode.address,
                    backup_tasks=False,
                    resumes_work=False,
                )
            )
            self.address = self.master.address
            await _cancel_unfinished_jobs(self.master)
            workers = [await start(options) for options in self._worker_options(folder)]
            folder.publish(self.address, self._door)
            stack.callback(folder.publish, "")
            self._started.set_result(None)
            await asyncio.gather(*(node.serve() for node in (namenode, self.master, *workers)))

    def _worker_options(self, folder: ClusterFolder) -> list[NodeOptions]:
        """One worker, unless a local cluster has spread this folder's tables over several."""
        paths, whole = folder.worker_dirs(), self._worker
        if len(paths) == 1:
            return [dataclasses.replace(whole, data_dir=str(paths[0]), master=self.address)]
        if whole.debug:
            raise UsageError(f"debug needs one worker, and {folder.path} holds {len(paths)}.")
        share = dataclasses.replace(
            whole,
            master=self.address,
            slots=max(1, (whole.slots or usable_cores()) // len(paths)),
            memory_bytes=(whole.memory_bytes or default_memory_bytes()) // len(paths),
        )
        return [dataclasses.replace(share, data_dir=str(path)) for path in paths]


def _namenode_options(folder: ClusterFolder) -> NodeOptions:
    return NodeOptions(
        Role.NAMENODE,
        str(node_dir(folder.path, Role.NAMENODE)),
        chunks=DEFAULT_CHUNKS if folder.is_new else None,
        dead_after_seconds=_DEAD_AFTER_SECONDS,
        resumes_work=False,
    )


async def _cancel_unfinished_jobs(master: RunningNode) -> None:
    """A job of a program that was killed must not save its tables under the next one."""
    client = MasterClient(master.endpoint, master.address)
    try:
        for job in await client.jobs():
            if job.state is JobState.RUNNING:
                await client.cancel(job.id)
    finally:
        await client.close()


def _stop_unclosed_clusters() -> None:
    for cluster in list(_running):
        if cluster._thread.is_alive():  # In a forked child it is not.
            cluster._request_stop()
            cluster._thread.join(_EXIT_SECONDS)


# Hooks of `atexit` run after thread pools have shut down, and the nodes need theirs to stop.
# These run last to first, so this one comes before the hook of concurrent.futures.thread.
threading._register_atexit(_stop_unclosed_clusters)  # type: ignore[attr-defined]
