"""The blocking interface: the async one without `await`. It also works inside a running loop."""

from collections.abc import Iterator, Mapping
from typing import Self

import pyarrow as pa

from gridbatch.client import grid_actions, table_actions
from gridbatch.client.background import blocking
from gridbatch.client.display import ShownTable
from gridbatch.client.grid_actions import GridCore, JobCore
from gridbatch.client.saving import Modes
from gridbatch.client.session import Session
from gridbatch.client.settings import Settings, with_settings
from gridbatch.client.writing import WriterCore
from gridbatch.udf.records import Record, to_records

__all__ = ["Grid", "Job", "Table", "Writer", "connect"]


class Table(ShownTable):
    """A lazy table. Builders return another; actions run a job."""

    count = blocking(table_actions.count)
    first = blocking(table_actions.first)
    collect = blocking(table_actions.collect)
    save = blocking(table_actions.save)
    cache = blocking(table_actions.cache)
    write = blocking(table_actions.write)
    describe = blocking(table_actions.describe)
    explain = blocking(table_actions.explain)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Run the job, and go through its batches in order, in bounded memory."""
        return self._background.block_each(table_actions.batches(self))

    def records(self) -> Iterator[Record]:
        """Run the job, and go through its records in order, in bounded memory."""
        for batch in self.batches():
            yield from to_records(batch)


class Job(JobCore[Table]):
    """A job that runs by itself."""

    wait = blocking(JobCore[Table]._wait)
    cancel = blocking(JobCore[Table]._cancel)
    report = blocking(JobCore[Table]._report)


class Writer(WriterCore):
    """An append. Leaving its block commits it, unless an exception is on its way out."""

    write = blocking(WriterCore._write)

    def __enter__(self) -> Self:
        self._background.block(self._open())
        return self

    def __exit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        self._background.block(self._close(commits=error_class is None))


class Grid(GridCore[Table]):
    """A connection to a cluster. It closes with its `with` block, `close`, or the program."""

    _table_class = Table

    save = blocking(grid_actions.save)
    snapshot = blocking(grid_actions.snapshot)
    tables = blocking(grid_actions.tables)
    drop = blocking(grid_actions.drop)
    rename = blocking(grid_actions.rename)
    compact = blocking(grid_actions.compact)
    jobs = blocking(grid_actions.jobs)
    status = blocking(grid_actions.status)

    def submit(
        self,
        tables: Mapping[str, Table],
        *,
        mode: Modes = "create",
        commit_id: str | None = None,
        replicas: int | None = None,
    ) -> Job:
        """Start a save, and return once it is durable. On a cluster it outlives this client."""
        submitted = grid_actions.submit(self, tables, mode, commit_id, replicas)
        return Job(self, self._background.block(submitted), tables)

    def job(self, id: str) -> Job:
        """Find a running or recent job, whoever started it."""
        job = Job(self, id)
        job.report()
        return job

    def writer(
        self, name: str, *, commit_id: str | None = None, replicas: int | None = None
    ) -> Writer:
        """Append to a table from this program. Many clients may write one table at once."""
        return Writer(self._session, name, commit_id, replicas)

    def close(self) -> None:
        self._session.close_now(went_well=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        self._session.close_now(went_well=error_class is None)


@with_settings
def connect(settings: Settings) -> Grid:
    """Connect to the master at `address` or GRIDBATCH_ADDRESS, or start an embedded cluster."""
    session = Session(settings)
    try:
        session.start().block(session.open())
    except BaseException:
        session.close_now(went_well=False)
        raise
    return Grid(session)
