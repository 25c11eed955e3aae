"""A client's way to the master: submitting, watching and ending jobs, and reading results."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from gridbatch.cluster import protocol
from gridbatch.cluster.background import Background
from gridbatch.cluster.protocol import ClusterAddress
from gridbatch.cluster.result_reader import read_result
from gridbatch.cluster.views import Activity, ClusterStatus, JobDetail, JobOutcome, JobPage
from gridbatch.model.errors import GridBatchError, UnreachableError
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobReport, JobState
from gridbatch.net.addresses import join_address, means_this_machine, split_address
from gridbatch.net.endpoint import IDLE_SECONDS, Endpoint
from gridbatch.net.messages import Reply, Request

T = TypeVar("T")

MASTER_RESTART_SECONDS = 120.0


class MasterClient:
    """Once it has reached the master, it waits out a restart. Every request may be repeated."""

    def __init__(self, endpoint: Endpoint, address: str) -> None:
        self.address = address
        self._endpoint = endpoint
        self._has_reached_master = False
        self._background = Background()

    async def hello(self, *, needs_ready: bool = True) -> ClusterAddress:
        cluster = await self._call(protocol.Hello() if needs_ready else protocol.FindNameNode())
        self._endpoint.cluster_id = cluster.cluster_id or self._endpoint.cluster_id
        host, port = split_address(cluster.namenode_address)
        master_host, _ = split_address(self.address)
        # To the master "this machine" is its own, which others know by the name that they dialled.
        if await asyncio.to_thread(
            lambda: means_this_machine(host) and not means_this_machine(master_host)
        ):
            return dataclasses.replace(cluster, namenode_address=join_address(master_host, port))
        return cluster

    async def submit(self, graph: JobGraph) -> None:
        """Return once the job is durable."""
        await self._call(protocol.SubmitJob(graph))
        if not graph.is_detached:
            self._background.spawn(self._attend(graph.id))

    async def wait(
        self,
        job_id: str,
        on_progress: Callable[[JobReport], None] | None = None,
        on_output: Callable[[str, bool], None] | None = None,
    ) -> JobOutcome:
        """Return however the job ends. `on_output` gets text, and whether it is from stderr."""
        epoch = num_printed = 0
        while True:
            request = protocol.WatchJob(job_id, on_progress is not None, epoch, num_printed)
            update = await self._call(request)
            epoch, num_printed = update.epoch, update.num_printed
            if on_output:
                for printed in update.printed:
                    on_output(printed.text, printed.is_stderr)
            if on_progress:
                on_progress(update.outcome.report)
            if update.outcome.report.state is not JobState.RUNNING:
                return update.outcome

    def read_result(
        self, job_id: str, *, shares_disk: bool = False
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        """Yield each result task's number with each of its blocks, in order."""
        return read_result(self._endpoint, job_id, self._call, shares_disk)

    async def release(self, job_id: str) -> None:
        """Let a job's result go. A job that is still running is cancelled."""
        await self.cancel(job_id)

    async def cancel(self, job_id: str) -> JobReport:
        """Return how the job ended, which is in success if it had begun to commit."""
        return await self._call(protocol.EndJob(job_id))

    async def jobs(self) -> list[JobReport]:
        """Oldest first."""
        return await self._call(protocol.ListJobs())

    async def find_jobs(self, search: str = "", before: int | None = None) -> JobPage:
        return await self._call(protocol.FindJobs(search, before))

    async def activity(self) -> Activity:
        return await self._call(protocol.GetActivity())

    async def job(self, job_id: str) -> JobReport:
        return (await self._call(protocol.GetJob(job_id, with_attempts=False))).report

    async def job_detail(self, job_id: str) -> JobDetail:
        return await self._call(protocol.GetJob(job_id, with_attempts=True))

    async def status(self) -> ClusterStatus:
        return await self._call(protocol.GetStatus())

    async def compact(self, name: str) -> str | None:
        """Start a compaction and return its job's id, or None if there is nothing to merge."""
        return (await self._call(protocol.CompactTable(name))).job

    async def forget_records(self, job_id: str) -> None:
        await self._call(protocol.ForgetRecords(job_id))

    async def close(self) -> None:
        """Leave. The master then cancels this client's jobs, but for the detached ones."""
        await self._background.close()

    async def _attend(self, job_id: str) -> None:
        async def stay() -> None:
            async with self._endpoint.stream(self.address, protocol.AttendJob(job_id)) as channel:
                await channel.next_unchecked()

        with contextlib.suppress(GridBatchError):  # Whoever waits for the job hears of it too.
            await self._persist(stay)

    async def _call(self, request: Request[Reply]) -> Reply:
        return await self._persist(lambda: self._endpoint.call(self.address, request))

    async def _persist(self, action: Callable[[], Awaitable[T]]) -> T:
        deadline = None
        while True:
            tried_at = time.monotonic()
            try:
                result = await action()
            except UnreachableError:
                now = time.monotonic()
                # A try that outlasted every timeout had reached the master: this is a new outage.
                if deadline is None or now - tried_at > 2 * IDLE_SECONDS:
                    deadline = now + MASTER_RESTART_SECONDS
                if not self._has_reached_master or now > deadline:
                    raise
                await asyncio.sleep(protocol.RECONNECT_SECONDS)
            else:
                self._has_reached_master = True
                return result
