"""One job's life on the master, from its submission until its files can go."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import field

from gridbatch.cluster.master.coordinator import Coordinator
from gridbatch.cluster.master.graph_check import check_graph
from gridbatch.cluster.master.job_store import JobStore
from gridbatch.cluster.master.replanning import with_replanning
from gridbatch.cluster.master.turns import Turns
from gridbatch.cluster.orders import Printed
from gridbatch.cluster.protocol import PRINTED_CHARACTERS_PER_JOB
from gridbatch.cluster.scheduling import summary
from gridbatch.cluster.scheduling.state import Job, Placements
from gridbatch.cluster.views import AttemptReport, JobOutcome, ResultPiece
from gridbatch.model.errors import (
    Failure,
    GridBatchError,
    JobCancelledError,
    JobError,
    UnreachableError,
)
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobReport, JobState, StageReport
from gridbatch.model.tables import Commit, TableChange, TableVersion
from gridbatch.model.values import value
from gridbatch.storage.dfs import Dfs, Lease
from gridbatch.storage.errors import OutdatedChangeError, TableInUseError

log = logging.getLogger(__name__)

LEASE_SECONDS = 24 * 3600.0
"""How long a master may be away and still find its jobs' inputs."""
CLIENT_GONE_SECONDS = 5.0
CLIENT_AWAITED_SECONDS = 30.0
READERS_AWAITED_SECONDS = 30.0
"""How long an erasure waits for the jobs that read its table."""


@value
class Services:
    dfs: Dfs
    store: JobStore
    coordinator: Coordinator
    default_replicas: int
    until_workers_are_back: Callable[[], Awaitable[None]]
    turns: Turns = field(default_factory=Turns)
    runs: dict[str, "JobRun"] = field(default_factory=dict)


def first_report(graph: JobGraph) -> JobReport:
    stages = tuple(StageReport(stage.name, stage.num_tasks) for stage in graph.stages)
    return JobReport(graph.id, graph.description, JobState.RUNNING, time.time(), 0.0, stages)


async def release_files(dfs: Dfs, job_id: str) -> bool:
    """End a job's lease, however long the name node is away. Return False if it refuses."""
    while True:
        try:
            await dfs.close_lease(job_id)
            return True
        except UnreachableError:
            log.info("Job %s waits for the name node, to release its files", job_id)
        except GridBatchError as error:
            log.warning("Job %s could not release its files: %s", job_id, error)
            return False


class JobRun:
    def __init__(
        self, graph: JobGraph, report: JobReport, services: Services, *, is_background: bool = False
    ) -> None:
        """A background job is not stored, and yields to the others."""
        self.graph = graph
        self.is_background = is_background
        self.outcome: JobOutcome | None = None
        self.is_stored = False
        """The store knows that it is over."""
        self.has_let_go = False
        """Its lease has ended."""
        self.awaits_readers = False
        """It is an erasure whose tasks have run, so it need not keep another one waiting."""
        self.printed: list[Printed] = []
        self._report = dataclasses.replace(report, state=JobState.RUNNING)
        self._services = services
        self._scheduler = services.coordinator.scheduler
        self._job: Job | None = None
        self._lease: Lease | None = None
        self._failure: Failure | None = None
        self._is_released = False
        self._printed_characters = 0
        self._num_clients = 0
        self._client_timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

    @property
    def is_over(self) -> bool:
        """It has ended, and nothing of it is left to read."""
        return self.outcome is not None and (
            self._is_released
            or self.graph.result_stage is None
            or self.outcome.report.state is not JobState.SUCCEEDED
        )

    def report(self) -> JobReport:
        if self.outcome is not None:
            return self.outcome.report
        report = dataclasses.replace(self._report, seconds=time.time() - self._report.submitted_at)
        return summary.add_progress(report, self._job, time.monotonic()) if self._job else report

    def attempts(self) -> tuple[AttemptReport, ...]:
        origin = time.monotonic() - (time.time() - self._report.submitted_at)
        return summary.attempt_reports(self._job, origin) if self._job else ()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def until_let_go(self) -> None:
        await self.until(lambda: self.has_let_go)

    def on_settled(self, failure: Failure | None) -> None:
        self._failure = self._failure or failure
        self._announce()

    def on_printed(self, printed: Printed) -> None:
        room = PRINTED_CHARACTERS_PER_JOB - self._printed_characters
        if room >= 0:
            self._printed_characters += len(printed.text)
            self.printed.append(dataclasses.replace(printed, text=printed.text[:room]))
            if len(printed.text) > room:
                note = "\n[gridbatch: this job has printed too much; the rest is dropped]\n"
                self.printed.append(Printed(printed.job, note, is_stderr=True))
            self._announce()

    def end(self, reason: str = "was cancelled") -> None:
        """Cancel it, unless it has begun to commit. Either way, its result is let go."""
        self._is_released = True
        self.on_settled(Failure.of(JobCancelledError(f"Job {self.graph.id} {reason}.")))
        self._services.turns.leave(self.graph.id)

    async def attend(self) -> None:
        """Runs for as long as the job's client is there."""
        self._num_clients += 1
        self._stop_client_timer()
        self._announce()
        try:
            await self.until(lambda: self.is_over)
        finally:
            self._num_clients -= 1
            self._expect_client(CLIENT_GONE_SECONDS)

    async def locate_result(self, first_task: int, lost: int | None) -> tuple[ResultPiece, ...]:
        if self.graph.result_stage is None:
            raise JobError(f"Job {self.graph.id} has no result to read.")
        await self.until(lambda: self.outcome)
        if (job := self._job) and not self._failure and self.graph.id in self._scheduler.jobs:
            self._scheduler.need_result(self.graph.id, first_task, lost)
            self._services.coordinator.decide_soon()
            await self.until(lambda: self._failure or job.is_complete)
        if self._failure or job is None:
            raise (self._failure or Failure.of(JobError("The job never ran."))).to_error()
        return summary.result_pieces(job)

    async def run(self, *, is_resumed: bool) -> None:
        self._expect_client(CLIENT_AWAITED_SECONDS)
        try:
            await self._conclude(await self._attempt(is_resumed))
            await self.until(lambda: self.is_over)
            self._stop_tasks()
            assert self.outcome is not None
            await self._stop_renewing()
            _, is_released = await asyncio.gather(
                self._save(self.outcome), release_files(self._services.dfs, self.graph.id)
            )
            if is_released and self.is_stored:
                self._services.store.note_released(self.graph.id)
        finally:
            self.has_let_go = True
            self._announce()
            self._stop_client_timer()
            await self._stop_renewing()

    async def _attempt(self, is_resumed: bool) -> JobOutcome:
        try:
            tables = await (self._resume() if is_resumed else self._execute(is_resumed=False))
        except Exception as error:
            if not isinstance(error, GridBatchError):
                log.exception("Job %s broke", self.graph.id)
            self._failure = Failure.of(error)
            self._stop_tasks()
            state = JobState.CANCELLED if isinstance(error, JobCancelledError) else JobState.FAILED
            return JobOutcome(
                dataclasses.replace(self.report(), state=state, failure=self._failure)
            )
        finally:
            self._services.turns.leave(self.graph.id)
        return JobOutcome(dataclasses.replace(self.report(), state=JobState.SUCCEEDED), tables)

    async def _resume(self) -> tuple[TableVersion, ...]:
        """An earlier master's commit may arrive at any time, until the job's lease has ended."""
        try:
            return await self._execute(is_resumed=True)
        except GridBatchError as error:
            if self.graph.only_reads:
                raise
            self._failure = Failure.of(error)
            self._stop_tasks()
            await self._stop_renewing()
            with self._outcome_in_doubt():
                await self._services.dfs.close_lease(self.graph.id)
                committed = await self._services.dfs.outcome(self.graph.id)
            if committed is None:
                raise
            return committed

    async def _execute(self, *, is_resumed: bool) -> tuple[TableVersion, ...]:
        graph, dfs = self.graph, self._services.dfs
        # No later master takes up a background job, so its lease must lapse by itself.
        seconds = None if self.is_background else LEASE_SECONDS
        self._lease = await dfs.open_lease(graph.id, seconds=seconds)
        committed = None
        if is_resumed:
            committed = await dfs.outcome(graph.id)
            if committed is not None and graph.result_stage is None:
                return committed
            await self.until(lambda: graph.is_detached or self._num_clients or self._failure)
        if self._failure is None:
            await self._services.until_workers_are_back()
            self._job = job = self._scheduler.submit(
                graph, await self._placements(), time.monotonic(), is_background=self.is_background
            )
            await self._run_stages(job)
        if committed is not None:
            return committed
        self._raise_any_failure()
        try:
            return await self._commit_or_replan(job)
        finally:
            if graph.result_stage is None:
                self._stop_tasks()

    def _raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure.to_error()

    async def _commit_or_replan(self, job: Job) -> tuple[TableVersion, ...]:
        """A change that another has beaten keeps its turn while it runs again."""
        services, deadline = self._services, time.monotonic() + READERS_AWAITED_SECONDS
        while changes := summary.table_changes(job):
            replanning, names = self.graph.replanning, {change.target.name for change in changes}
            await services.turns.take(
                self.graph.id, filter(None, names), yields_to_compaction=replanning is not None
            )
            self._raise_any_failure()
            readers = self._readers({change.target.table_id for change in changes})
            try:
                return await self._commit(changes, [run for run in readers if run.awaits_readers])
            except TableInUseError:
                readers = [run for run in readers if not run.awaits_readers]
                if not readers or time.monotonic() > deadline:
                    raise
                self.awaits_readers = True
                services.turns.leave(self.graph.id)
                await _outlast(readers, deadline)
            except OutdatedChangeError:
                if replanning is None:
                    raise
                log.info("Job %s runs again, as its table has changed", self.graph.id)
                job.first_stage, self.awaits_readers = len(job.stages), False
                self.graph = await with_replanning(self.graph, replanning, services.dfs)
                self._raise_any_failure()
                self._scheduler.grow(self.graph, await self._placements())
                await self._run_stages(job)
                self._raise_any_failure()
        return ()

    def _readers(self, table_ids: set[str | None]) -> list["JobRun"]:
        others = (
            run for run in self._services.runs.values() if not (run is self or run.has_let_go)
        )
        return [run for run in others if any(table.id in table_ids for table in run.graph.tables)]

    async def _run_stages(self, job: Job) -> None:
        while True:
            self._services.coordinator.decide_soon()
            await self.until(lambda: job.is_complete or self._failure)
            if self._failure or not (later := summary.later_stages(job)):
                return
            self.graph = dataclasses.replace(self.graph, stages=self.graph.stages + later)
            check_graph(self.graph)
            self._scheduler.grow(self.graph, await self._placements())

    async def _commit(
        self, changes: tuple[TableChange, ...], yielding: list["JobRun"]
    ) -> tuple[TableVersion, ...]:
        graph, leases = self.graph, tuple(run.graph.id for run in yielding)
        # If the master dies after the commit, its successor still has the job's counts.
        await self._save(JobOutcome(self.report()))
        with self._outcome_in_doubt():
            return await self._services.dfs.commit(
                Commit(
                    graph.id,
                    graph.id,
                    changes,
                    graph.commit_id,
                    graph.client_lease,
                    graph.id,
                    leases,
                )
            )

    @contextlib.contextmanager
    def _outcome_in_doubt(self) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            raise UnreachableError(
                f"It is not known whether job {self.graph.id} saved its tables: all of them, or"
                f" none. {error}"
            ) from error

    async def _conclude(self, outcome: JobOutcome) -> None:
        # No client may hear of a failure that a restarted master would turn into a commit.
        if outcome.report.state is not JobState.SUCCEEDED:
            await self._save(outcome)
        self.outcome = outcome
        self._announce()
        report = outcome.report
        cause = f": {report.failure.message!r}" if report.failure else ""
        log.info("Job %s %s after %.2f s%s", report.id, report.state, report.seconds, cause)

    async def _save(self, outcome: JobOutcome) -> None:
        if not (self.is_background or self.is_stored):
            try:
                await self._services.store.update(outcome, self.attempts())
                self.is_stored = outcome.report.state is not JobState.RUNNING
            except GridBatchError as error:
                log.error("Job %s: %s", self.graph.id, error)

    async def _stop_renewing(self) -> None:
        if self._lease is not None:
            await self._lease.detach()

    async def _placements(self) -> Placements:
        """Of each chunk's nodes, those that every table of the job would have a replica on."""
        graph = self.graph
        replicas = min(
            [table.replicas for table in graph.tables if table.layout]
            + [
                stage.target.replicas or self._services.default_replicas
                for stage in graph.stages
                if stage.target
            ],
            default=self._services.default_replicas,
        )
        return {
            count: tuple(nodes[:replicas] for nodes in await self._services.dfs.placement(count))
            for count in {stage.placement_chunks for stage in graph.stages}
            if count
        }

    def _stop_tasks(self) -> None:
        self._scheduler.end_job(self.graph.id, time.monotonic())
        self._services.coordinator.decide_soon()

    def _expect_client(self, seconds: float) -> None:
        self._stop_client_timer()
        if not (self.graph.is_detached or self._num_clients or self.is_over):
            self._client_timer = asyncio.get_running_loop().call_later(
                seconds, self.end, "was cancelled because its client has gone"
            )

    def _stop_client_timer(self) -> None:
        if self._client_timer is not None:
            self._client_timer.cancel()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


async def _outlast(runs: list[JobRun], deadline: float) -> None:
    """Wait for these to end, and end those that no one asked for."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            for run in runs:
                if run.is_background:
                    run.end()
                await run.until_let_go()
