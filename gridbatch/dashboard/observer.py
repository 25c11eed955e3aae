"""Looking at a cluster as any client can, and only while somebody asks."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gridbatch.cluster.master_client import MasterClient
from gridbatch.cluster.views import Activity, ClusterStatus, JobDetail, JobPage
from gridbatch.model.errors import GridBatchError, UnreachableError
from gridbatch.model.tables import Version
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.reports import NodeInfo, TableHealth

_MASTER_SECONDS = 8.0
_NAMENODE_SECONDS = 4.0
_VERSIONS_LISTED = 50


@dataclass(frozen=True)
class Storage:
    problem: str | None
    """Why the name node is read-only, if it is."""
    nodes: tuple[NodeInfo, ...]
    tables: tuple[TableHealth, ...]


@dataclass(frozen=True)
class TableDetail:
    name: str
    fields: list[tuple[str, str]]
    """Each one's name and type."""
    history: tuple[Version, ...]
    """The latest versions, newest first."""
    num_versions: int


@dataclass(frozen=True)
class Snapshot:
    taken_at: float
    """Seconds since the Unix epoch."""
    status: ClusterStatus
    activity: Activity
    storage: Storage | None
    """None while the name node does not answer."""
    totals: Counter[str]
    """Of the jobs that ended since the observer began: the number by state, and sums by field."""


class Observer:
    def __init__(self, master: MasterClient, dfs: Dfs, so_far: Activity) -> None:
        self._master = master
        self._dfs = dfs
        self._counted = so_far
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

    async def jobs(self, search: str = "", before: int | None = None) -> JobPage:
        async with self._master_in_time():
            return await self._master.find_jobs(search, before)

    async def table(self, name: str) -> TableDetail:
        async with _in_time(f"The name node at {self._dfs.namenode_address}", _NAMENODE_SECONDS):
            history, table = await self._dfs.history(name), await self._dfs.lookup(name)
        fields = await asyncio.to_thread(_fields, table.schema) if table else []
        return TableDetail(name, fields, history[::-1][:_VERSIONS_LISTED], len(history))

    async def close(self) -> None:
        if self._looking is not None:
            self._looking.cancel()
            await asyncio.gather(self._looking, return_exceptions=True)

    async def _look(self) -> Snapshot:
        storage = await self._look_at_storage()
        async with self._master_in_time():
            activity = await self._master.activity()
            status = await self._master.status()
        self._count_ended(activity)
        return Snapshot(time.time(), status, activity, storage, self._totals.copy())

    async def _look_at_storage(self) -> Storage | None:
        with contextlib.suppress(TimeoutError, GridBatchError):
            async with asyncio.timeout(_NAMENODE_SECONDS):
                info = await self._dfs.info()
                return Storage(
                    info.problem, await self._dfs.nodes(), await self._dfs.table_health()
                )
        return None

    def _count_ended(self, activity: Activity) -> None:
        """A master counts from its own start, which may be before or after the observer's."""
        counted = self._counted.totals if activity.epoch == self._counted.epoch else {}
        self._totals += Counter(activity.totals) - Counter(counted)
        self._counted = activity

    def _master_in_time(self) -> contextlib.AbstractAsyncContextManager[None]:
        return _in_time(f"The master at {self._master.address}", _MASTER_SECONDS)


@contextlib.asynccontextmanager
async def _in_time(node: str, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError as error:
        raise UnreachableError(f"{node} does not answer.") from error


def _fields(schema: bytes) -> list[tuple[str, str]]:
    from gridbatch.execution.task import load_schema  # A master does without Arrow until now.

    return [(field.name, str(field.type)) for field in load_schema(schema)]
