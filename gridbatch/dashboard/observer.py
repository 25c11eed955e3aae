"""Looking at a cluster as any client can, and only while somebody asks."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gridbatch.cluster.master_client import MasterClient
from gridbatch.cluster.views import ClusterStatus, JobDetail
from gridbatch.model.errors import GridBatchError, UnreachableError
from gridbatch.model.reports import JobReport, JobState
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.reports import NodeInfo, TableHealth

_MASTER_SECONDS = 8.0
_NAMENODE_SECONDS = 4.0
_SUMMED_FIELDS = ("retries", "backup_tasks", "bytes_shuffled", "bytes_read_remote", "bytes_spilled")


@dataclass(frozen=True)
class Storage:
    problem: str | None
    """Why the name node is read-only, if it is."""
    nodes: tuple[NodeInfo, ...]
    tables: tuple[TableHealth, ...]


@dataclass(frozen=True)
class Snapshot:
    taken_at: float
    """Seconds since the Unix epoch."""
    status: ClusterStatus
    jobs: list[JobReport]
    """Oldest first."""
    storage: Storage | None
    """None while the name node does not answer."""
    totals: Counter[str]
    """Of the jobs that ended since the observer began: the number by state, and sums by field."""


class Observer:
    def __init__(self, master: MasterClient, dfs: Dfs, jobs_so_far: list[JobReport]) -> None:
        self._master = master
        self._dfs = dfs
        self._counted = {job.id for job in jobs_so_far if job.state is not JobState.RUNNING}
        self._totals: Counter[str] = Counter()
        self._looking: asyncio.Task[Snapshot] | None = None

    async def snapshot(self) -> Snapshot:
        """Those who ask at the same time share one look."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        return await asyncio.shield(self._looking)

    async def job(self, job_id: str) -> JobDetail:
        async with self._master_in_time():
            return await self._master.job_detail(job_id)

    async def close(self) -> None:
        if self._looking is not None:
            self._looking.cancel()
            await asyncio.gather(self._looking, return_exceptions=True)

    async def _look(self) -> Snapshot:
        storage = await self._look_at_storage()
        async with self._master_in_time():
            jobs = await self._master.jobs()
            status = await self._master.status()
        self._count_ended(jobs)
        return Snapshot(time.time(), status, jobs, storage, self._totals.copy())

    async def _look_at_storage(self) -> Storage | None:
        with contextlib.suppress(TimeoutError, GridBatchError):
            async with asyncio.timeout(_NAMENODE_SECONDS):
                info = await self._dfs.info()
                return Storage(
                    info.problem, await self._dfs.nodes(), await self._dfs.table_health()
                )
        return None

    def _count_ended(self, jobs: list[JobReport]) -> None:
        """The master forgets old jobs, so sums over its history would not only grow."""
        self._counted &= {job.id for job in jobs}
        for job in jobs:
            if job.state is not JobState.RUNNING and job.id not in self._counted:
                self._counted.add(job.id)
                self._totals[job.state] += 1
                self._totals.update({name: getattr(job, name) for name in _SUMMED_FIELDS})

    @contextlib.asynccontextmanager
    async def _master_in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_MASTER_SECONDS):
                yield
        except TimeoutError as error:
            message = f"The master at {self._master.address} does not answer."
            raise UnreachableError(message) from error
