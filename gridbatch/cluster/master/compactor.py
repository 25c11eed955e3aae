"""Compaction jobs: those that users ask for, and those that run by themselves."""

import asyncio
import logging
import time

from gridbatch.cluster.master.job_registry import JobRegistry
from gridbatch.cluster.master.job_run import JobRun
from gridbatch.cluster.master.turns import Turns
from gridbatch.model.errors import GridBatchError
from gridbatch.model.graph import JobGraph, Stage, TableInput
from gridbatch.model.reports import JobState
from gridbatch.model.tables import SaveMode, TableVersion, Target
from gridbatch.storage.dfs import Dfs

log = logging.getLogger(__name__)

CHECK_SECONDS = 2.0
_BUSY_CHECK_SECONDS = 0.25
"""While segments keep piling up. Each one that waits slows every reader of its table."""
_BUSY_FOR_SECONDS = 10.0
_PAUSE_AFTER_FAILURE_SECONDS = 300.0


class Compactor:
    """Two compactions of one table would conflict, so each table has one at a time."""

    def __init__(self, dfs: Dfs, jobs: JobRegistry, turns: Turns) -> None:
        self._dfs = dfs
        self._jobs = jobs
        self._turns = turns
        self._runs: dict[str, JobRun] = {}
        self._paused_until: dict[str, float] = {}
        self._busy_until = 0.0
        self._starting = asyncio.Lock()
        self._looking = asyncio.Lock()

    async def compact(self, name: str) -> str | None:
        """Return the id of a job that merges all that can be merged, if anything can."""
        async with self._starting:
            if earlier := self._running(name):
                if not earlier.is_background:
                    return earlier.graph.id
                earlier.end()
                await earlier.until(lambda: earlier.outcome)
            run = await self._start(name, is_background=False)
        return run.graph.id if run else None

    async def run_for_ever(self) -> None:
        while True:
            is_busy = time.monotonic() < self._busy_until
            await asyncio.sleep(_BUSY_CHECK_SECONDS if is_busy else CHECK_SECONDS)
            await self._compact_due(appends_are_over=False)

    async def finish(self) -> None:
        """Merge what is due, for a cluster that may never run long enough to get round to it."""
        await self._compact_due(appends_are_over=True)

    async def _compact_due(self, *, appends_are_over: bool) -> None:
        async with self._looking:
            try:
                for name in await self._dfs.compactions_due(appends_are_over=appends_are_over):
                    if time.monotonic() >= self._paused_until.get(name, 0):
                        await self._compact_in_background(name)
            except GridBatchError as error:
                log.info("Automatic compaction must wait: %s", error)

    async def _compact_in_background(self, name: str) -> None:
        self._paused_until[name] = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
        async with self._starting:
            run = None if self._running(name) else await self._start(name, is_background=True)
        if run is not None:
            await run.until(lambda: run.outcome)
            self._busy_until = time.monotonic() + _BUSY_FOR_SECONDS
        if run is None or run.report().state is not JobState.FAILED:
            del self._paused_until[name]

    def _running(self, name: str) -> JobRun | None:
        self._runs = {table: run for table, run in self._runs.items() if run.outcome is None}
        return self._runs.get(name)

    async def _start(self, name: str, *, is_background: bool) -> JobRun | None:
        lease = await self._dfs.open_lease()
        run = None
        try:
            # Otherwise changes that keep coming would outdate every compaction before it ends.
            if _has_dead_records(await self._dfs.lookup(name)):
                await self._turns.take(lease.id, [name], is_compaction=True)
            table = await self._dfs.plan_compaction(name, lease.id, full=not is_background)
            if table is not None:
                graph = _graph(lease.id, table)
                jobs = self._jobs
                run = jobs.start_in_background(graph) if is_background else await jobs.submit(graph)
        finally:
            if run is None:
                self._turns.leave(lease.id)
            await (lease.detach() if run else lease.close())
        if run is not None:
            self._runs[name] = run
        return run


def _has_dead_records(table: TableVersion | None) -> bool:
    return table is not None and any(s.mask for chunk in table.chunks for s in chunk.segments)


def _graph(job_id: str, table: TableVersion) -> JobGraph:
    chunks = tuple(number for number, chunk in enumerate(table.chunks) if chunk.segments)
    stage = Stage(
        "compact",
        len(chunks),
        program=b"",
        table_inputs=(TableInput(0, chunks),),
        stays_local=True,
        target=Target.of(table, SaveMode.COMPACT),
    )
    return JobGraph(job_id, f"compact {table.name}", (table,), (stage,), is_detached=True)
