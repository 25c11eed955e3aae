"""The async interface."""

import contextlib
from collections.abc import AsyncIterator, Generator
from typing import Any, Self

import pyarrow as pa

from gridbatch.client.actions import table as table_actions
from gridbatch.client.actions.action import Awaited
from gridbatch.client.actions.grid import GridCore, JobCore
from gridbatch.client.actions.table import TableActions
from gridbatch.client.background import in_thread
from gridbatch.client.jobs.exporting import write_iceberg_files
from gridbatch.client.jobs.writing import WriterCore
from gridbatch.client.showing.display import ShownTable
from gridbatch.udf.records import Record, to_records


class Table(TableActions, ShownTable, Awaited):
    """A lazy table. Builders return another; actions are awaited, and run a job."""

    def batches(self) -> AsyncIterator[pa.RecordBatch]:
        """Run the job, and go through its batches in order, in bounded memory."""
        return self._background.wait_each(table_actions.batches(self))

    async def records(self) -> AsyncIterator[Record]:
        """Run the job, and go through its records in order, in bounded memory."""
        async for batch in self.batches():
            for record in to_records(batch):
                yield record

    async def write_iceberg(self, table: Any, *, mode: str = "append") -> None:
        """Add to a PyIceberg table, or replace its records, in one commit."""
        output = await self._background.wait(write_iceberg_files(self, table, mode))
        if output.is_tied_to_thread:
            output.commit()
        else:
            await in_thread(output.commit)


class Job(JobCore[Table], Awaited):
    """A job that runs by itself."""


class Writer(WriterCore, Awaited):
    """An append. Leaving its block commits it, unless an exception is on its way out."""

    async def __aenter__(self) -> Self:
        await self._background.wait(self._open())
        return self

    async def __aexit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        await self._background.wait(self._close(commits=error_class is None))


class Grid(GridCore[Table, Job, Writer], Awaited):
    """A connection to a cluster. Use it in `async with`, or await it and later `close` it."""

    _table_class, _job_class, _writer_class = Table, Job, Writer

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
