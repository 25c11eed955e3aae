"""What a connection can do, written once for the async and the blocking interface."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from gridbatch.client import arguments
from gridbatch.client.actions.action import action
from gridbatch.client.actions.changes import ChangeActions
from gridbatch.client.arguments import Duration
from gridbatch.client.background import Background
from gridbatch.client.builders.core import TableBuilders, node_of
from gridbatch.client.jobs import saving
from gridbatch.client.jobs.running import submit as submit_work
from gridbatch.client.jobs.running import wait_for
from gridbatch.client.jobs.saving import Modes
from gridbatch.client.jobs.writing import WriterCore
from gridbatch.client.session import Session
from gridbatch.client.showing.progress import ProgressDisplay, progress_row_html
from gridbatch.cluster.views import ClusterStatus
from gridbatch.connectors.databases.reading import DatabaseInput
from gridbatch.connectors.lakes.iceberg import IcebergInput
from gridbatch.connectors.opening import input_named
from gridbatch.formats.memory import spool_arrow, spool_records
from gridbatch.model.errors import ConflictError, TableNotFoundError, UsageError
from gridbatch.model.reports import JobReport
from gridbatch.model.tables import TableVersion
from gridbatch.plan.steps import Between, Files, Lazy, Past, Spooled, Stored
from gridbatch.storage.names import check_table_name

Parameters = Sequence[object] | Mapping[str, object] | None
AnyTable = TypeVar("AnyTable", bound=TableBuilders)
AnyJob = TypeVar("AnyJob", bound="JobCore[Any]")
AnyWriter = TypeVar("AnyWriter", bound=WriterCore)


class GridCore(ChangeActions, Generic[AnyTable, AnyJob, AnyWriter]):
    _table_class: type[AnyTable]
    _job_class: type[AnyJob]
    _writer_class: type[AnyWriter]

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def _background(self) -> Background:
        return self._session.background

    @property
    def address(self) -> str:
        """The master's address, which other programs can connect to."""
        return self._session.address

    @property
    def page_url(self) -> str | None:
        """The link to the cluster's status page, if `http=` asked for one."""
        return self._session.page_url

    @property
    def last_job(self) -> JobReport | None:
        """The report of the latest job that this client waited for."""
        return self._session.last_job

    def read(
        self,
        paths: Any,
        *,
        format: Any = None,
        types: Mapping[str, Any] | None = None,
        file_field: str | None = None,
        rejects: str | None = None,
        **options: Any,
    ) -> AnyTable:
        """Read a file, a folder, a glob, an `s3://` URL or a list of them when a job runs."""
        if rejects is not None:
            check_table_name(rejects)
        if isinstance(paths, Iterable) and not isinstance(
            paths, str | bytes | os.PathLike | io.IOBase
        ):
            paths = list(paths)  # `Path.glob` can be gone through only once.
        options |= {"format": format, "types": types, "file_field": file_field}
        return self._table(Files(input_named(paths) or paths, options, rejects))

    def read_database(self, uri: str, query: str, params: Any = None) -> AnyTable:
        """Read a query's rows from PostgreSQL or SQLite when a job runs."""
        return self._table(Files(DatabaseInput(uri, query, params), {}))

    def read_iceberg(self, table: Any, *, snapshot_id: int | None = None) -> AnyTable:
        """Read a PyIceberg table, or the table of a metadata file, when a job runs."""
        return self._table(Files(IcebergInput(table, snapshot_id), {}))

    def from_arrow(self, data: Any) -> AnyTable:
        """Copy anything with the Arrow stream interface: pyarrow, pandas, Polars or DuckDB."""
        return self._table(Spooled(spool_arrow(data, self._session.require_scratch_dir())))

    def from_records(self, iterable: Iterable[Any]) -> AnyTable:
        """Copy dicts, dataclasses or named tuples. Their fields are matched by name."""
        return self._table(Spooled(spool_records(iterable, self._session.require_scratch_dir())))

    def table(
        self, name: str, *, version: int | None = None, at: datetime | None = None
    ) -> AnyTable:
        """A stored table: a kept version, or else whichever is current when a job starts."""
        check_table_name(name)
        if version is None and at is None:
            return self._table(Stored(name))
        if version is not None and at is not None:
            raise UsageError("table: give version= or at=, not both.")
        at_us = None if at is None else arguments.microseconds_of(at, "at", "table")
        return self._table(Past(name, arguments.optional_count(version, "version", "table"), at_us))

    def sql(self, query: str, params: Parameters = None, **tables: TableBuilders) -> AnyTable:
        """A query of stored tables, files, and the tables given by keyword. See docs/sql.md."""
        from gridbatch.sql.query import query_step

        inputs = {name: node_of(table, self._session, "sql") for name, table in tables.items()}
        return self._table(query_step(query, params, inputs, self._session.default_chunks))

    def changes(self, name: str, since: int, until: int | None = None) -> AnyTable:
        """The net difference between two kept versions: the table's fields, and `_change`."""
        check_table_name(name)
        last = arguments.optional_count(until, "until", "changes")
        return self._table(Between(name, arguments.count(since, "since", "changes"), last))

    def writer(
        self, name: str, *, commit_id: str | None = None, replicas: int | None = None
    ) -> AnyWriter:
        """Append to a table from this program. Many clients may write one table at once."""
        return self._writer_class(self._session, name, commit_id, replicas)

    @action
    async def execute(
        self, /, statement: str, params: Parameters = None, **tables: TableBuilders
    ) -> int:
        """Run a statement that changes a table. Return how many records it wrote or removed."""
        from gridbatch.client.jobs.executing import execute

        inputs = {name: node_of(table, self._session, "execute") for name, table in tables.items()}
        return await execute(self._session, statement, params, inputs)

    @action
    async def save(
        self,
        tables: Mapping[str, AnyTable],
        *,
        mode: Modes = "create",
        commit_id: str | None = None,
        replicas: int | None = None,
        new_fields: bool = False,
        keep: Duration | None = None,
        label: str | None = None,
    ) -> dict[str, AnyTable]:
        """Store several tables in one job and one commit. Steps that they share run once."""
        saved = await saving.save(
            self._session,
            tables,
            mode,
            commit_id=commit_id,
            replicas=replicas,
            new_fields=new_fields,
            keep=keep,
            label=label,
        )
        return {name: self._table(Stored(table)) for name, table in saved.items()}

    @action
    async def submit(
        self,
        tables: Mapping[str, AnyTable],
        *,
        mode: Modes = "create",
        commit_id: str | None = None,
        replicas: int | None = None,
        new_fields: bool = False,
        keep: Duration | None = None,
        label: str | None = None,
    ) -> AnyJob:
        """Start a save, and return once it is durable. On a cluster it outlives this client."""
        session = self._session
        work = await saving.plan_saves(
            session,
            tables,
            mode,
            commit_id=commit_id,
            replicas=replicas,
            new_fields=new_fields,
            keep=keep,
            label=label,
        )
        with ProgressDisplay(session.settings.shows_progress) as progress:
            is_detached = session.settings.address is not None
            graph = await submit_work(session, work, progress, is_detached=is_detached)
        job = self._job_class(self, graph.id, tables)
        job._saved = self._background.start(_saved_by(session, graph.id))
        return job

    @action
    async def snapshot(self, name: str) -> AnyTable:
        """Pin a table to its present version while the program refers to it."""
        check_table_name(name)
        return self._table(Stored(await self._session.holdings.pin(name)))

    @action
    async def tables(self) -> list[str]:
        """Return the names of the stored tables, sorted."""
        return await self._session.dfs.tables()

    @action
    async def drop(self, name: str) -> None:
        """Remove a table. Jobs and snapshots that are reading it keep their version."""
        check_table_name(name)
        await self._session.dfs.drop(name)

    @action
    async def rename(self, old: str, new: str) -> None:
        """Give a table a name that no other has."""
        check_table_name(old)
        check_table_name(new)
        await self._session.dfs.rename(old, new)

    @action
    async def compact(self, name: str) -> None:
        """Merge each chunk's segments now, rather than when the cluster gets round to it."""
        check_table_name(name)
        session = self._session
        if job_id := await session.master.compact(name):
            with ProgressDisplay(session.settings.shows_progress) as progress:
                await wait_for(session, job_id, progress)

    @action
    async def jobs(self) -> list[JobReport]:
        """Return the reports of the running and the recent jobs."""
        return await self._session.master.jobs()

    @action
    async def job(self, id: str) -> AnyJob:
        """Find a running or recent job, whoever started it."""
        job = self._job_class(self, id)
        await self._session.master.job(id)
        return job

    @action
    async def status(self) -> ClusterStatus:
        """Return the cluster's nodes and their load."""
        return await self._session.master.status()

    def _table(self, node: Lazy) -> AnyTable:
        return self._table_class(self._session, node)


class JobCore(Generic[AnyTable]):
    def __init__(
        self, grid: GridCore[AnyTable, Any, Any], job_id: str, names: Iterable[str] = ()
    ) -> None:
        if not isinstance(job_id, str):
            raise UsageError(f"A job's id is text, as grid.jobs() lists it, not {job_id!r}.")
        self.id = job_id
        self._grid = grid
        self._names = tuple(names)
        self._saved: object = None
        """Refers to what a job of this client's has saved, and so keeps it for `wait`."""

    @property
    def _background(self) -> Background:
        return self._grid._background

    def __repr__(self) -> str:
        return f"<gridbatch job {self.id}>"

    def _repr_html_(self) -> str:
        report = self._background.block(self._grid._session.master.job(self.id))
        rows = (progress_row_html(s.name, s.tasks_done, s.tasks) for s in report.stages)
        return f"<table><caption>Job {report.id}: {report.state}</caption>{''.join(rows)}</table>"

    @action
    async def wait(self) -> dict[str, AnyTable]:
        """Wait for the job's end, and return its stored tables by name, or raise its error."""
        session = self._grid._session
        with ProgressDisplay(session.settings.shows_progress) as progress:
            outcome = await wait_for(session, self.id, progress)
        tables: dict[str, TableVersion | str] = {name: name for name in self._names}
        for table in outcome.tables:
            if table.name is not None:
                tables[table.name] = await _held_or_current(session, table, table.name)
        return {name: self._grid._table(Stored(table)) for name, table in tables.items()}

    @action
    async def cancel(self) -> None:
        """Stop the job. Unless it had already committed, it leaves nothing behind."""
        await self._grid._session.master.cancel(self.id)

    @action
    async def report(self) -> JobReport:
        """Return the job's state and progress."""
        return await self._grid._session.master.job(self.id)


async def _saved_by(session: Session, job_id: str) -> tuple[TableVersion, ...]:
    tables = (await session.master.wait(job_id)).tables
    session.holdings.adopt(tables)
    return tables


async def _held_or_current(session: Session, table: TableVersion, name: str) -> TableVersion | str:
    """Another client's job may have ended long ago, and the version that it saved be gone."""
    try:
        await session.holdings.hold(table)
    except (TableNotFoundError, ConflictError):
        return name
    return table
