"""The async interface."""

import contextlib
from collections.abc import AsyncIterator, Generator, Mapping
from typing import Any, Self

import pyarrow as pa

from gridbatch.client import grid_actions, table_actions
from gridbatch.client.background import awaited
from gridbatch.client.display import ShownTable
from gridbatch.client.grid_actions import GridCore, JobCore
from gridbatch.client.saving import Modes
from gridbatch.client.session import Session
from gridbatch.client.settings import Settings, with_settings
from gridbatch.client.writing import WriterCore
from gridbatch.udf.records import Record, to_records


class Table(ShownTable):
    """A lazy table. Builders return another; actions are awaited, and run a job."""

    count = awaited(table_actions.count)
    first = awaited(table_actions.first)
    collect = awaited(table_actions.collect)
    save = awaited(table_actions.save)
    cache = awaited(table_actions.cache)
    write = awaited(table_actions.write)
    describe = awaited(table_actions.describe)
    explain = awaited(table_actions.explain)

    def batches(self) -> AsyncIterator[pa.RecordBatch]:
        """Run the job, and go through its batches in order, in bounded memory."""
        return self._background.wait_each(table_actions.batches(self))

    async def records(self) -> AsyncIterator[Record]:
        """Run the job, and go through its records in order, in bounded memory."""
        async for batch in self.batches():
            for record in to_records(batch):
                yield record


class Job(JobCore[Table]):
    """A job that runs by itself."""

    wait = awaited(JobCore[Table]._wait)
    cancel = awaited(JobCore[Table]._cancel)
    report = awaited(JobCore[Table]._report)


class Writer(WriterCore):
    """An append. Leaving its block commits it, unless an exception is on its way out."""

    write = awaited(WriterCore._write)

    async def __aenter__(self) -> Self:
        await self._background.wait(self._open())
        return self

    async def __aexit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        await self._background.wait(self._close(commits=error_class is None))


class Grid(GridCore[Table]):
    """A connection to a cluster. Use it in `async with`, or await it and later `close` it."""

    _table_class = Table

    save = awaited(grid_actions.save)
    snapshot = awaited(grid_actions.snapshot)
    tables = awaited(grid_actions.tables)
    drop = awaited(grid_actions.drop)
    rename = awaited(grid_actions.rename)
    compact = awaited(grid_actions.compact)
    jobs = awaited(grid_actions.jobs)
    status = awaited(grid_actions.status)

    async def submit(
        self,
        tables: Mapping[str, Table],
        *,
        mode: Modes = "create",
        commit_id: str | None = None,
        replicas: int | None = None,
    ) -> Job:
        """Start a save, and return once it is durable. On a cluster it outlives this client."""
        submitted = grid_actions.submit(self, tables, mode, commit_id, replicas)
        return Job(self, await self._background.wait(submitted), tables)

    async def job(self, id: str) -> Job:
        """Find a running or recent job, whoever started it."""
        job = Job(self, id)
        await job.report()
        return job

    def writer(
        self, name: str, *, commit_id: str | None = None, replicas: int | None = None
    ) -> Writer:
        """Append to a table from this program. Many clients may write one table at once."""
        return Writer(self._session, name, commit_id, replicas)

    async def close(self) -> None:
        await self._close(went_well=True)

    async def _close(self, *, went_well: bool) -> None:
        session = self._session
        if session.is_open:
            async with contextlib.AsyncExitStack() as afterwards:
                afterwards.callback(session.stop)
                afterwards.push_async_callback(lambda: session.background.wait(session.close()))
                if went_well:
                    await session.background.wait(session.tidy())

    async def __aenter__(self) -> Self:
        if not self._session.is_open:
            try:
                await self._session.start().wait(self._session.open())
            except BaseException:
                await self._close(went_well=False)
                raise
        return self

    async def __aexit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        await self._close(went_well=error_class is None)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


@with_settings
def connect(settings: Settings) -> Grid:
    """Connect to the master at `address` or GRIDBATCH_ADDRESS, or start an embedded cluster."""
    return Grid(Session(settings))
