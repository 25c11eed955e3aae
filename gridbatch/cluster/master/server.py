"""The master role: takes jobs, schedules their tasks on the workers, and commits their tables."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from gridbatch.cluster import protocol
from gridbatch.cluster.background import Background, Fatal
from gridbatch.cluster.master.compactor import Compactor
from gridbatch.cluster.master.coordinator import Coordinator
from gridbatch.cluster.master.job_registry import JobRegistry
from gridbatch.cluster.master.job_run import Services
from gridbatch.cluster.master.job_store import JobStore
from gridbatch.cluster.scheduling.scheduler import Scheduler
from gridbatch.cluster.scheduling.state import WorkerState
from gridbatch.cluster.views import ClusterStatus, WorkerStatus
from gridbatch.model.errors import GridBatchError, UnreachableError
from gridbatch.net.channel import Channel
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done
from gridbatch.net.server import Server
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.reports import ClusterInfo, NodeInfo

T = TypeVar("T")
log = logging.getLogger(__name__)

_REJOIN_SECONDS = 5.0
_STATUS_SECONDS = 2.0
_NODES_POLL_SECONDS = 1.0


class Master:
    def __init__(
        self,
        endpoint: Endpoint,
        data_dir: Path,
        namenode_address: str,
        *,
        backup_tasks: bool = True,
        resumes_jobs: bool = True,
    ) -> None:
        self._endpoint = endpoint
        self._directory = DataDirectory(data_dir, "master")
        self._store = JobStore(self._directory.path / "jobs.sqlite", resumes_jobs=resumes_jobs)
        self._dfs = Dfs(endpoint, namenode_address)
        self._hasty_dfs = Dfs(endpoint, namenode_address, patience_seconds=0)
        self._server = Server(endpoint)
        self._fatal = Fatal()
        self._background = Background(self._fatal.report)
        self._scheduler = Scheduler(backup_tasks=backup_tasks)
        self._coordinator = Coordinator(
            self._scheduler,
            lambda job_id, failure: self._jobs.on_settled(job_id, failure),
            lambda printed: self._jobs.on_printed(printed),
            self._fatal.report,
        )
        self._resumes_jobs = resumes_jobs
        self._started_at = time.time()
        self._is_ready = False
        self._is_closed = False
        self._workers_back: asyncio.Task[None] | None = None
        self._nodes: tuple[NodeInfo, ...] = ()
        self._usages: dict[str, protocol.Usage] = {}
        self._add_routes()

    async def start(self, listen: str, advertise: str | None = None) -> str:
        """Listen, wait for the name node, and take up unfinished jobs. Return the address."""
        address = await self._server.start(listen, advertise)
        self._epoch = await self._store.begin_epoch()
        self._info = await self._wait_for_namenode()
        await asyncio.to_thread(self._directory.join_cluster, self._info.cluster_id)
        self._endpoint.cluster_id = self._info.cluster_id
        services = Services(
            self._dfs,
            self._store,
            self._coordinator,
            self._info.default_replicas,
            self._wait_until_workers_are_back,
        )
        self._jobs: JobRegistry = JobRegistry(services, self._epoch, self._background)
        self.compactor = Compactor(self._dfs, self._jobs, services.turns)
        if self._epoch > 1:
            await self._refresh_nodes()
            self._workers_back = self._background.spawn(self._wait_for_known_workers())
        await self._jobs.resume()
        self._background.spawn(self.compactor.run_for_ever())
        self._background.spawn(self._follow_nodes())
        self._is_ready = True
        return address

    async def failed(self) -> BaseException:
        return await self._fatal.wait()

    async def close(self) -> None:
        """Unfinished jobs stay in the store, for the next start."""
        if self._is_closed:
            return
        self._is_ready, self._is_closed = False, True
        await self._server.close()
        await self._background.close()
        self._coordinator.close()
        await self._store.close()
        self._directory.close()

    def _add_routes(self) -> None:
        calls: dict[Any, Callable[..., Awaitable[object]]] = {
            protocol.Hello: self._hello,
            protocol.GetStatus: self._status,
            protocol.SubmitJob: self._submit,
            protocol.LocateResult: self._locate_result,
            protocol.CompactTable: self._compact,
            protocol.ForgetRecords: self._forget_records,
            protocol.WatchJob: lambda request: self._jobs.watch(request),
            protocol.EndJob: lambda request: self._jobs.end(request),
            protocol.ListJobs: lambda request: self._jobs.reports(request),
            protocol.FindJobs: lambda request: self._jobs.find(request),
            protocol.GetActivity: lambda request: self._jobs.activity(request),
            protocol.GetJob: lambda request: self._jobs.detail(request),
        }
        for request_type, handler in calls.items():
            self._server.on_call(request_type, functools.partial(self._when_ready, handler))
        self._server.on_call(protocol.FindNameNode, self._hello)
        self._server.on_stream(protocol.Join, functools.partial(self._when_ready, self._join))
        self._server.on_stream(
            protocol.AttendJob,
            functools.partial(self._when_ready, lambda request, _: self._jobs.attend(request.job)),
        )

    async def _when_ready(self, handler: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
        if not self._is_ready:
            raise UnreachableError(
                f"The master at {self._endpoint.address} is waiting for the name node at"
                f" {self._dfs.namenode_address}."
            )
        return await handler(*arguments)

    async def _wait_for_namenode(self) -> ClusterInfo:
        with contextlib.suppress(UnreachableError):
            return await self._hasty_dfs.info()
        while True:
            log.info("Waiting for the name node at %s", self._dfs.namenode_address)
            with contextlib.suppress(UnreachableError):
                return await self._dfs.info()

    async def _wait_for_known_workers(self) -> None:
        """Else the first worker to come back would get every task, and fetch all their input."""
        joined = self._coordinator.worker_joined
        with contextlib.suppress(TimeoutError, GridBatchError):
            async with asyncio.timeout(_REJOIN_SECONDS):
                expected = {node.id for node in await self._dfs.nodes() if node.alive}
                while expected - self._scheduler.workers.keys():
                    joined.clear()
                    await joined.wait()

    async def _wait_until_workers_are_back(self) -> None:
        if self._workers_back is not None and not self._workers_back.done():
            await asyncio.wait([self._workers_back])

    async def _follow_nodes(self) -> None:
        while True:
            await asyncio.sleep(_NODES_POLL_SECONDS)
            await self._refresh_nodes()

    async def _refresh_nodes(self) -> None:
        self._nodes = await self._freshest(self._hasty_dfs.nodes(), self._nodes)
        self._scheduler.set_draining(frozenset(node.id for node in self._nodes if node.draining))
        self._coordinator.decide_soon()

    async def _hello(self, _: object) -> protocol.ClusterAddress:
        return protocol.ClusterAddress(self._dfs.namenode_address, self._endpoint.cluster_id)

    async def _join(self, join: protocol.Join, channel: Channel) -> None:
        self._info = await self._freshest(self._hasty_dfs.info(), self._info)
        welcome = protocol.Welcome(self._epoch, self._info.dead_after_seconds)
        await self._coordinator.serve_worker(join, channel, welcome)

    async def _submit(self, request: protocol.SubmitJob) -> Done:
        await self._jobs.submit(request.graph)
        return Done()

    async def _locate_result(self, request: protocol.LocateResult) -> protocol.ResultLocation:
        pieces = await self._jobs.locate_result(request)
        return protocol.ResultLocation(self._epoch, pieces, self._info.dead_after_seconds)

    async def _compact(self, request: protocol.CompactTable) -> protocol.CompactionStarted:
        return protocol.CompactionStarted(await self.compactor.compact(request.name))

    async def _forget_records(self, request: protocol.ForgetRecords) -> Done:
        await self._jobs.forget_records()
        gone = protocol.AwaitJobFilesGone(request.job)
        for worker in list(self._scheduler.workers.values()):
            with contextlib.suppress(UnreachableError):  # It clears all when it is back.
                await self._endpoint.call(worker.info.address, gone)
        await self._dfs.purge()
        return Done()

    async def _status(self, _: protocol.GetStatus) -> ClusterStatus:
        await self._refresh_nodes()
        workers = sorted(self._scheduler.workers.values(), key=lambda worker: worker.info.id)
        live = await asyncio.gather(*map(self._worker_status, workers))
        live_ids = {worker.id for worker in live}
        away = [node for node in self._nodes if node.id not in live_ids]
        return ClusterStatus(
            self._info.cluster_id,
            self._dfs.namenode_address,
            tuple(live),
            tuple(WorkerStatus(n.id, n.address, n.rack) for n in away if not n.drained),
            tuple(WorkerStatus(n.id, n.address, n.rack) for n in away if n.drained),
            self._started_at,
            has_restarted=self._resumes_jobs and self._epoch > 1,
        )

    async def _worker_status(self, worker: WorkerState) -> WorkerStatus:
        info = worker.info
        asking = self._endpoint.call(info.address, protocol.GetUsage())
        usage = self._usages[info.id] = await self._freshest(
            asking, self._usages.get(info.id, protocol.Usage())
        )
        return WorkerStatus(
            info.id,
            info.address,
            info.rack,
            info.slots,
            min(info.slots, len(worker.computing)),
            info.memory_bytes,
            usage.disk_free_bytes,
            usage.disk_total_bytes,
            usage.bytes_sent,
            usage.bytes_received,
            info.link_bytes_per_second,
            usage.memory_used_bytes,
        )

    @staticmethod
    async def _freshest(asking: Awaitable[T], last_known: T) -> T:
        """A node that is away must not hold up an answer that can do without it."""
        with contextlib.suppress(TimeoutError, GridBatchError):
            async with asyncio.timeout(_STATUS_SECONDS):
                return await asking
        return last_known
