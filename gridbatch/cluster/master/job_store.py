"""The master's jobs in SQLite: a bounded history, and the graphs of those that hold files."""

import asyncio
import contextlib
import heapq
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from gridbatch.cluster.master.redaction import without_message, without_messages, without_statistics
from gridbatch.cluster.views import AttemptReport, JobDetail, JobOutcome, JobPage
from gridbatch.model import codec
from gridbatch.model.disk import SQLITE_FULL_FLUSH
from gridbatch.model.errors import StorageError
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobReport, JobState
from gridbatch.model.tables import TableVersion
from gridbatch.storage.directory import check_format_version
from gridbatch.storage.durable import purge_database

T = TypeVar("T")

JOB_STORE_FORMAT_VERSION = 1
HISTORY_JOBS = 1000
PAGE_JOBS = 100
RECENT_SECONDS = 3600

_SCHEMA = f"""
BEGIN;
CREATE TABLE epoch (number INTEGER NOT NULL);
INSERT INTO epoch VALUES (0);
CREATE TABLE jobs (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    report BLOB NOT NULL,
    tables BLOB NOT NULL,
    attempts BLOB NOT NULL
);
CREATE TABLE graphs (id TEXT PRIMARY KEY, graph BLOB NOT NULL);
PRAGMA user_version = {JOB_STORE_FORMAT_VERSION};
COMMIT;
"""
# A store may lack this table, and a release that does not know it leaves it alone.
_FAILURES_SCHEMA = """
CREATE TABLE IF NOT EXISTS failures (
    ended_at REAL NOT NULL, id TEXT NOT NULL, PRIMARY KEY (ended_at, id)
) WITHOUT ROWID
"""
_LAST_FAILED = "SELECT id FROM failures ORDER BY ended_at DESC LIMIT 1"
_UPDATE_JOB = "UPDATE jobs SET report = ?, tables = ?, attempts = ? WHERE id = ?"


class JobStore:
    """Each coroutine is one transaction. They run off the loop, in the order of calls.

    They are synced, unless no job is to be resumed: a power cut then costs only some history.
    """

    def __init__(self, path: Path, *, resumes_jobs: bool = True) -> None:
        self._path = path
        self._synchronous = "FULL" if resumes_jobs else "NORMAL"
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="job-store")
        self._database: sqlite3.Connection | None = None
        self._released: deque[str] = deque()
        self._in_memory: dict[str, JobDetail] = {}
        """Jobs that only read, and that a full disk had no room for. Oldest first."""

    async def begin_epoch(self) -> int:
        """Return a number that no earlier run of the master had."""

        def advance(database: sqlite3.Connection) -> int:
            database.execute("UPDATE epoch SET number = number + 1")
            return int(database.execute("SELECT number FROM epoch").fetchone()[0])

        return await self._transact(advance)

    async def add(self, graph: JobGraph, report: JobReport) -> bool:
        """Return False if it has a job with this id already."""

        def insert(database: sqlite3.Connection) -> bool:
            if database.execute("SELECT 1 FROM jobs WHERE id = ?", (graph.id,)).fetchall():
                return False
            self._delete_released(database)
            nothing = codec.encode(())
            added = database.execute(
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?)",
                (graph.id, codec.encode(report), nothing, nothing),
            )
            database.execute("INSERT INTO graphs VALUES (?, ?)", (graph.id, codec.encode(graph)))
            database.execute(
                "DELETE FROM jobs WHERE position <= ? AND id NOT IN (SELECT id FROM graphs)"
                f" AND id NOT IN ({_LAST_FAILED})",
                ((added.lastrowid or 0) - HISTORY_JOBS,),
            )
            return True

        if graph.id in self._in_memory:
            return False
        try:
            return await self._transact(insert)
        except StorageError:
            if not graph.only_reads:
                raise
        self._in_memory[graph.id] = JobDetail(report, ())
        if len(self._in_memory) > HISTORY_JOBS:
            del self._in_memory[next(iter(self._in_memory))]
        return True

    async def update(self, outcome: JobOutcome, attempts: tuple[AttemptReport, ...]) -> None:
        """A job whose stored state is no longer running is never run again."""
        report = outcome.report

        def write(database: sqlite3.Connection) -> None:
            values = map(codec.encode, (report, outcome.tables, attempts))
            database.execute(_UPDATE_JOB, (*values, report.id))
            if report.state is JobState.FAILED:
                database.execute("DELETE FROM failures WHERE ended_at < ?", (_recently(),))
                database.execute("REPLACE INTO failures VALUES (?, ?)", (_end(report), report.id))

        if report.id in self._in_memory:
            self._in_memory[report.id] = JobDetail(report, attempts)
        else:
            await self._transact(write)

    def note_released(self, job_id: str) -> None:
        """Releasing a job's files twice is harmless, so this waits for another's sync."""
        self._released.append(job_id)

    async def forget_records(self) -> None:
        """Take the messages and the statistics out of all jobs, and out of the free space."""

        def rewrite(database: sqlite3.Connection) -> None:
            self._delete_released(database)
            for report, tables, attempts in database.execute(
                "SELECT report, tables, attempts FROM jobs"
            ).fetchall():
                blank = without_messages(codec.decode(JobReport, report))
                values = (
                    blank,
                    list(map(without_statistics, codec.decode(tuple[TableVersion, ...], tables))),
                    list(map(without_message, codec.decode(tuple[AttemptReport, ...], attempts))),
                )
                database.execute(_UPDATE_JOB, (*map(codec.encode, values), blank.id))

        await self._transact(rewrite)
        await self._transact(purge_database)

    async def unreleased(self) -> list[tuple[JobGraph, JobReport]]:
        rows = await self._select(
            "SELECT graph, report FROM graphs JOIN jobs USING (id) ORDER BY position"
        )
        return [(codec.decode(JobGraph, g), codec.decode(JobReport, r)) for g, r in rows]

    async def reports(self) -> list[JobReport]:
        rows = await self._select("SELECT report FROM jobs ORDER BY position")
        stored = [codec.decode(JobReport, report) for (report,) in rows]
        unstored = [detail.report for detail in self._in_memory.values()]
        return list(heapq.merge(stored, unstored, key=lambda report: report.submitted_at))

    async def page(self, is_wanted: Callable[[JobReport], bool], before: int | None) -> JobPage:
        """Reads no further back than it must to fill the page."""

        def read(database: sqlite3.Connection) -> list[tuple[int, JobReport]]:
            query = "SELECT position, report FROM jobs WHERE position < ? ORDER BY position DESC"
            with contextlib.closing(database.execute(query, (before or math.inf,))) as rows:
                jobs = ((position, codec.decode(JobReport, report)) for position, report in rows)
                return list(islice((job for job in jobs if is_wanted(job[1])), PAGE_JOBS + 1))

        found = await self._transact(read)
        stored = [report for _, report in found[:PAGE_JOBS]]
        unstored = () if before else islice(filter(is_wanted, self._unstored()), PAGE_JOBS)
        jobs = heapq.merge(stored, unstored, key=lambda report: -report.submitted_at)
        return JobPage(tuple(jobs), found[PAGE_JOBS - 1][0] if len(found) > PAGE_JOBS else None)

    async def recent_failures(self) -> tuple[int, JobReport | None]:
        """How many jobs failed in the last hour, and the latest, which the history keeps."""
        since = _recently()
        ((count, latest),) = await self._select(
            f"SELECT count(*), (SELECT report FROM jobs WHERE id = ({_LAST_FAILED}))"
            " FROM failures WHERE ended_at >= ?",
            since,
        )
        unstored = [r for r in self._unstored() if r.state is JobState.FAILED and _end(r) >= since]
        stored = [codec.decode(JobReport, latest)] if count and latest else []
        return count + len(unstored), max(stored + unstored, key=_end, default=None)

    async def outcome(self, job_id: str) -> JobOutcome | None:
        if job_id in self._in_memory:
            return JobOutcome(self._in_memory[job_id].report)
        for report, tables in await self._select(
            "SELECT report, tables FROM jobs WHERE id = ?", job_id
        ):
            return JobOutcome(
                codec.decode(JobReport, report), codec.decode(tuple[TableVersion, ...], tables)
            )
        return None

    async def detail(self, job_id: str) -> JobDetail | None:
        for report, attempts in await self._select(
            "SELECT report, attempts FROM jobs WHERE id = ?", job_id
        ):
            return JobDetail(
                codec.decode(JobReport, report), codec.decode(tuple[AttemptReport, ...], attempts)
            )
        return self._in_memory.get(job_id)

    async def close(self) -> None:
        def close_database() -> None:
            if self._database:
                self._database.close()

        if self._released:
            with contextlib.suppress(StorageError):
                await self._transact(self._delete_released)
        await asyncio.wrap_future(self._thread.submit(close_database))
        self._thread.shutdown()

    def _unstored(self) -> Iterator[JobReport]:
        """Newest first."""
        return (detail.report for detail in reversed(self._in_memory.values()))

    def _delete_released(self, database: sqlite3.Connection) -> None:
        while self._released:
            database.execute("DELETE FROM graphs WHERE id = ?", (self._released.popleft(),))

    async def _select(self, query: str, *values: str | float) -> list[Any]:
        return await self._transact(lambda database: database.execute(query, values).fetchall())

    async def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
                self._database = self._database or self._open()
                with self._database:
                    return work(self._database)
            except sqlite3.Error as error:
                raise StorageError(f"Cannot use the job store {self._path}: {error}.") from error

        # Shielded, so that what was asked for is written even if the master is stopping.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(run)))

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            check_format_version(version, JOB_STORE_FORMAT_VERSION, self._path)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA synchronous = {self._synchronous}")
            database.execute(SQLITE_FULL_FLUSH)
            if version == 0:
                database.executescript(_SCHEMA)
            database.execute(_FAILURES_SCHEMA)
        except BaseException:
            database.close()
            raise
        return database


def _end(report: JobReport) -> float:
    return report.submitted_at + report.seconds


def _recently() -> float:
    return time.time() - RECENT_SECONDS
