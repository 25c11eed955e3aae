"""Events and the time go in, and `decide` gives the instructions that follow from them."""

from gridbatch.cluster.orders import Cause, Events, Orders, TaskDone, TaskFailed, WorkerInfo
from gridbatch.cluster.scheduling import lineage, stragglers
from gridbatch.cluster.scheduling.dispatch import Dispatcher
from gridbatch.cluster.scheduling.locality import chunk_reads
from gridbatch.cluster.scheduling.state import Attempt, Job, Placements, Task, WorkerState
from gridbatch.cluster.views import AttemptState
from gridbatch.model.errors import Failure, JobError
from gridbatch.model.graph import JobGraph
from gridbatch.model.values import value

REVIEW_SECONDS = 0.1
"""While `is_busy`, `decide` must be called this often even if nothing happens."""
NO_WORKER_SECONDS = 60.0
_WORKERS_PER_REVIEW = 100

_FAILURES_ALLOWED = {
    Cause.PROGRAM: 0,
    Cause.EXECUTOR_DIED: 3,
    Cause.WORKER_LOST: 9,
    Cause.WORKER_FAULT: 3,
    Cause.NO_REPLICA: 1,
    Cause.DAMAGED_SEGMENT: 3,
    Cause.PRODUCER_UNREACHABLE: 9,
    Cause.OUTPUT_LOST: 9,
}
_BLAMES_WORKER = {Cause.WORKER_FAULT, Cause.NO_REPLICA, Cause.PRODUCER_UNREACHABLE}


@value
class Decisions:
    orders: dict[str, Orders]
    """By worker id."""
    completed: list[Job]
    """Every task has an accepted attempt. The job's outputs are kept until `end_job`."""
    failed: list[tuple[Job, Failure]]
    """Already ended."""
    failed_attempts: list[Attempt]


class Scheduler:
    def __init__(self, *, backup_tasks: bool = True) -> None:
        self.jobs: dict[str, Job] = {}
        self._dispatcher = Dispatcher(backup_tasks)
        self.workers = self._dispatcher.workers
        self._failed: list[tuple[Job, Failure]] = []
        self._failed_attempts: list[Attempt] = []
        self._reviewed_at = float("-inf")
        self._staffed_at = float("-inf")
        self._draining: frozenset[str] = frozenset()

    @property
    def is_busy(self) -> bool:
        return bool(self._dispatcher.jobs)

    def add_worker(self, info: WorkerInfo, now: float) -> None:
        if earlier := self.workers.get(info.id):
            self.remove_worker(info.id, earlier.info.incarnation, "it joined anew", now)
        self._dispatcher.add_worker(WorkerState(info))
        for job in self._dispatcher.jobs.values():
            job.needs_replan = True  # It may hold the input of queued tasks.
        self.set_draining(self._draining)

    def remove_worker(self, worker_id: str, incarnation: str, reason: str, now: float) -> None:
        worker = self._current(worker_id, incarnation)
        if worker is None:
            return
        for job in self.jobs.values():
            job.needs_replan = True
        failure = Failure.of(JobError(f"The worker at {worker.info.address} was lost: {reason}"))
        while worker.attempts:
            attempt = next(iter(worker.attempts.values()))
            self._fail(attempt, TaskFailed(attempt.number, Cause.WORKER_LOST, failure), now)
        self._dispatcher.remove_worker(worker)
        self._staffed_at = now
        for job in self.jobs.values():
            lineage.lose_worker(job, worker, self.workers)
        self.set_draining(self._draining)

    def set_draining(self, worker_ids: frozenset[str]) -> None:
        """These get no new tasks, for as long as there is any other worker."""
        has_others = any(node not in worker_ids for node in self.workers)
        for node in sorted(self._draining | worker_ids):
            if worker := self.workers.get(node):
                self._dispatcher.set_draining(worker, has_others and node in worker_ids)
        self._draining = worker_ids

    def submit(
        self, graph: JobGraph, placements: Placements, now: float, *, is_background: bool = False
    ) -> Job:
        job = Job(graph, placements, is_background, now)
        self.jobs[graph.id] = self._dispatcher.jobs[graph.id] = job
        return job

    def grow(self, graph: JobGraph, placements: Placements) -> None:
        """Go on with a complete job, whose graph has gained stages."""
        job = self._dispatcher.jobs[graph.id] = self.jobs[graph.id]
        job.grow(graph, placements)

    def end_job(self, job_id: str, now: float) -> None:
        """Stop whatever it has running, and have its outputs deleted."""
        job = self.jobs.pop(job_id, None)
        if job is None:
            return
        self._dispatcher.jobs.pop(job_id, None)
        for attempt in job.attempts.values():
            if attempt.state is AttemptState.RUNNING:
                self._dispatcher.cancel(attempt, now)
        for worker in job.workers:
            self._dispatcher.orders_for(worker).ended_jobs.append(job_id)

    def need_result(self, job_id: str, first_task: int, lost_attempt: int | None) -> None:
        """Have the result available from this task on. The job then completes once more."""
        job = self._dispatcher.jobs[job_id] = self.jobs[job_id]
        job.result_from = first_task
        job.is_complete = False
        job.needs_replan = True
        if lost_attempt in job.attempts:
            lost = job.attempts[lost_attempt]
            # The client may have no route to that worker, so none of the rest is left there.
            for task in lost.task.stage.tasks[first_task:]:
                task.avoided |= {lost.worker.info.id}
                if task.accepted and task.accepted.attempt.worker is lost.worker:
                    lineage.lose_output(task.accepted.attempt)

    def take_events(self, worker_id: str, incarnation: str, events: Events, now: float) -> None:
        """Only the running attempts of a worker's present incarnation are heard, which refuses
        every late or repeated message."""
        worker = self._current(worker_id, incarnation)
        if worker is None:
            return
        for number in events.began:
            if (attempt := worker.attempts.get(number)) and attempt.began_at is None:
                attempt.began_at = now
        for number in events.storing:
            if attempt := worker.computing.pop(number, None):
                attempt.began_at = attempt.began_at or now
                self._dispatcher.wake(worker)
        for done in events.done:
            if attempt := worker.attempts.get(done.attempt):
                self._accept(attempt, done, now)
        for failed in events.failed:
            if attempt := worker.attempts.get(failed.attempt):
                self._fail(attempt, failed, now)

    def decide(self, now: float) -> Decisions:
        dispatcher = self._dispatcher
        self._fail_unstaffed_jobs(now)
        self._replan()
        # A review looks at every worker, so a large cluster has them less often.
        interval = REVIEW_SECONDS * max(0.9, len(self.workers) / _WORKERS_PER_REVIEW)
        is_review_due = now - self._reviewed_at >= interval
        if is_review_due:
            self._reviewed_at = now
            dispatcher.review(now)
            self._replan()
        completed = [job for job in dispatcher.jobs.values() if not job.num_wanted]
        for job in completed:
            job.is_complete = True
            del dispatcher.jobs[job.graph.id]
        dispatcher.fill_slots(now)
        if is_review_due:
            dispatcher.start_backups(now)
        orders = {worker.info.id: orders for worker, orders in dispatcher.orders.items()}
        decisions = Decisions(orders, completed, self._failed, self._failed_attempts)
        dispatcher.orders, self._failed, self._failed_attempts = {}, [], []
        return decisions

    def _current(self, worker_id: str, incarnation: str) -> WorkerState | None:
        worker = self.workers.get(worker_id)
        return worker if worker and worker.info.incarnation == incarnation else None

    def _replan(self) -> None:
        for job in self._dispatcher.jobs.values():
            if job.needs_replan:
                self._dispatcher.enqueue(lineage.replan(job))

    def _accept(self, attempt: Attempt, done: TaskDone, now: float) -> None:
        task = attempt.task
        stragglers.note_finish(attempt, done.seconds)
        self._dispatcher.end(attempt, AttemptState.SUCCEEDED, now)
        self._cancel_running(task, now)
        task.stage.ended_at = now
        if task.digest not in (None, done.digest):
            for reader in lineage.readers_of(task):
                if reader.accepted or reader.running:
                    reader.is_retry = True
                    self._cancel_running(reader, now)
                    lineage.reject(reader)
        self._dispatcher.enqueue(lineage.accept(attempt, done))

    def _cancel_running(self, task: Task, now: float) -> None:
        while task.running:
            self._dispatcher.cancel(task.running[0], now)

    def _fail(self, attempt: Attempt, failed: TaskFailed, now: float) -> None:
        task, job, cause = attempt.task, attempt.task.stage.job, failed.cause
        attempt.failure = failed.failure
        self._failed_attempts.append(attempt)
        self._dispatcher.end(attempt, AttemptState.FAILED, now)
        task.failures += (cause,)
        count = task.failures.count(cause)
        allowed = _FAILURES_ALLOWED[cause]
        if cause is Cause.DAMAGED_SEGMENT:  # An attempt finds one at a time.
            allowed += sum(len(read.segments) for read in chunk_reads(task))
        elif cause is Cause.OUTPUT_LOST:
            allowed += len(self.workers)
        if cause is Cause.PROGRAM or (count > allowed and not task.running):
            self._fail_job(job, _final_failure(task, failed), now)
            return
        if cause in _BLAMES_WORKER or (cause is Cause.EXECUTOR_DIED and count > 1):
            task.avoided |= {attempt.worker.info.id}
        # The first time, the fault may be the reader's. A second reader settles it.
        if cause is Cause.OUTPUT_LOST or count > 1:
            for producer in filter(None, map(job.attempts.get, failed.lost_attempts)):
                lineage.lose_output(producer)
                if cause is Cause.PRODUCER_UNREACHABLE:
                    producer.task.avoided |= {producer.worker.info.id}
                    task.avoided = frozenset()
        task.is_retry = not task.running
        self._dispatcher.requeue(task)

    def _fail_job(self, job: Job, failure: Failure, now: float) -> None:
        self.end_job(job.graph.id, now)
        self._failed.append((job, failure))

    def _fail_unstaffed_jobs(self, now: float) -> None:
        for job in () if self.workers else list(self._dispatcher.jobs.values()):
            if now - max(self._staffed_at, job.submitted_at) > NO_WORKER_SECONDS:
                error = JobError(
                    f"The cluster has had no live worker for {NO_WORKER_SECONDS:.0f} s."
                    " Start one with `gridbatch node --role worker`."
                )
                self._fail_job(job, Failure.of(error), now)


def _final_failure(task: Task, failed: TaskFailed) -> Failure:
    if failed.cause is Cause.PROGRAM:
        return failed.failure
    return Failure(
        failed.failure.kind,
        f"Task {task.index} of stage {task.stage.index} ({task.stage.plan.name}) failed"
        f" {len(task.failures)} times. The last time: {failed.failure.message}",
    )
