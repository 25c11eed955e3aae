"""The master's jobs, running and past, and the requests that clients make about them."""

import asyncio
import contextlib
import logging
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import replace

from gridbatch.cluster import protocol
from gridbatch.cluster.background import Background
from gridbatch.cluster.master.graph_check import check_graph, refusal_to_resume
from gridbatch.cluster.master.job_run import JobRun, Services, first_report, release_files
from gridbatch.cluster.orders import Printed
from gridbatch.cluster.views import Activity, JobDetail, JobOutcome, JobPage, ResultPiece
from gridbatch.model.errors import Failure, JobError, UsageError
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobReport, JobState

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 0.2
_JOBS_WITH_PRINTS_KEPT = 32
_SUMMED_FIELDS = ("retries", "backup_tasks", "bytes_shuffled", "bytes_read_remote", "bytes_spilled")


class JobRegistry:
    def __init__(self, services: Services, epoch: int, background: Background) -> None:
        self._services = services
        self._epoch = epoch
        self._background = background
        self._runs = services.runs
        self._past_prints: OrderedDict[str, list[Printed]] = OrderedDict()
        self._admitting = asyncio.Lock()
        self._totals: Counter[str] = Counter()
        """Of the jobs that have left `_runs`."""

    async def resume(self) -> None:
        for graph, report in await self._services.store.unreleased():
            if report.state is JobState.RUNNING:
                log.info("Job %s was unfinished, and is taken up again", graph.id)
                run = JobRun(graph, replace(report, was_resumed=True), self._services)
                run.on_settled(refusal_to_resume(graph))  # One that had committed still succeeds.
                self._launch(run, is_resumed=True)
            else:
                self._background.spawn(self._release(graph.id))

    async def submit(self, graph: JobGraph) -> JobRun | None:
        """Return None if a job with this id has been and gone."""
        check_graph(graph)
        async with self._admitting:
            report = first_report(graph)
            if graph.id not in self._runs and await self._services.store.add(graph, report):
                log.info("Job %s submitted: %r", graph.id, graph.description)
                self._launch(JobRun(graph, report, self._services))
        return self._runs.get(graph.id)

    def start_in_background(self, graph: JobGraph) -> JobRun:
        run = JobRun(graph, first_report(graph), self._services, is_background=True)
        self._launch(run)
        return run

    def on_settled(self, job_id: str, failure: Failure | None) -> None:
        if run := self._runs.get(job_id):
            run.on_settled(failure)

    def on_printed(self, printed: Printed) -> None:
        if run := self._runs.get(printed.job):
            run.on_printed(printed)

    async def attend(self, job_id: str) -> None:
        if run := self._runs.get(job_id):
            await run.attend()

    async def watch(self, request: protocol.WatchJob) -> protocol.JobUpdate:
        seen = request.num_printed if request.epoch == self._epoch else 0
        if run := self._runs.get(request.job):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROGRESS_SECONDS if request.wants_progress else None):
                    await run.until(lambda: run.outcome or len(run.printed) > seen)
            printed, outcome = run.printed, run.outcome or JobOutcome(run.report())
        else:
            printed, outcome = self._past_prints.get(request.job, []), await self._past(request.job)
        return protocol.JobUpdate(self._epoch, tuple(printed[seen:]), len(printed), outcome)

    async def locate_result(self, request: protocol.LocateResult) -> tuple[ResultPiece, ...]:
        if run := self._runs.get(request.job):
            lost = request.lost_attempt if request.epoch == self._epoch else None
            return await run.locate_result(request.first_task, lost)
        if failure := (await self._past(request.job)).report.failure:
            raise failure.to_error()
        raise JobError(f"Job {request.job} has no result, or it has been released.")

    async def end(self, request: protocol.EndJob) -> JobReport:
        async with self._admitting:  # A client that is interrupted cancels what it is submitting.
            run = self._runs.get(request.job)
        if run is not None:
            run.end()
            await run.until(lambda: run.outcome)
            return run.report()
        return (await self._past(request.job)).report

    async def reports(self, _: protocol.ListJobs) -> list[JobReport]:
        runs = dict(self._runs)  # One may end while the store is being read.
        return self._up_to_date(await self._services.store.reports(), runs)

    async def find(self, request: protocol.FindJobs) -> JobPage:
        runs, words = dict(self._runs), request.search.casefold().split()
        page = await self._services.store.page(lambda job: _has_all(job, words), request.before)
        return replace(page, jobs=tuple(self._up_to_date(page.jobs, runs)))

    async def activity(self, _: protocol.GetActivity) -> Activity:
        num_failed, last_failed = await self._services.store.recent_failures()
        runs = [run for run in reversed(self._runs.values()) if not run.is_background]
        running = tuple(run.report() for run in runs if run.outcome is None)
        totals = sum(map(_totals_of, runs), self._totals)
        return Activity(self._epoch, running, dict(totals), num_failed, last_failed)

    async def detail(self, request: protocol.GetJob) -> JobDetail:
        if run := self._runs.get(request.job):
            return JobDetail(run.report(), run.attempts() if request.with_attempts else ())
        if request.with_attempts and (detail := await self._services.store.detail(request.job)):
            return detail
        return JobDetail((await self._past(request.job)).report, ())

    async def forget_records(self) -> None:
        """Leave no job that has ended with anything that may show a record."""
        for run in [run for run in self._runs.values() if run.is_over]:
            await run.until_let_go()
        self._past_prints.clear()
        await self._services.store.forget_records()

    def _up_to_date(self, stored: Iterable[JobReport], runs: dict[str, JobRun]) -> list[JobReport]:
        runs = runs | self._runs
        return [runs[report.id].report() if report.id in runs else report for report in stored]

    async def _past(self, job_id: str) -> JobOutcome:
        outcome = await self._services.store.outcome(job_id)
        if outcome is None:
            raise UsageError(f"There is no job {job_id!r}. `gridbatch jobs` lists them.")
        return outcome

    async def _release(self, job_id: str) -> None:
        if await release_files(self._services.dfs, job_id):
            self._services.store.note_released(job_id)

    def _launch(self, run: JobRun, *, is_resumed: bool = False) -> None:
        async def see_through() -> None:
            await run.run(is_resumed=is_resumed)
            if run.is_stored or run.is_background:  # Otherwise only memory knows how it ended.
                del self._runs[run.graph.id]
                self._totals += _totals_of(run)
            if run.printed:
                self._past_prints[run.graph.id] = run.printed
                if len(self._past_prints) > _JOBS_WITH_PRINTS_KEPT:
                    self._past_prints.popitem(last=False)

        self._runs[run.graph.id] = run
        self._background.spawn(see_through())


def _totals_of(run: JobRun) -> Counter[str]:
    if run.outcome is None or run.is_background:
        return Counter()
    report = run.outcome.report
    return Counter({report.state.value: 1} | {n: getattr(report, n) for n in _SUMMED_FIELDS})


def _has_all(report: JobReport, words: list[str]) -> bool:
    names = (report.description, report.state, *(each.name for each in report.stages))
    text = " ".join(names).casefold()
    return all(word in text or word == report.id for word in words)
