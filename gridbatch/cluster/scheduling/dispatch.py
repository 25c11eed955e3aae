"""Which worker runs which ready task."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import chain, islice

from gridbatch.cluster.orders import Orders
from gridbatch.cluster.scheduling import stragglers
from gridbatch.cluster.scheduling.briefing import brief
from gridbatch.cluster.scheduling.locality import locate
from gridbatch.cluster.scheduling.state import Attempt, Job, StageState, Task, WorkerState
from gridbatch.cluster.views import AttemptState

_BACKGROUND_GRACE_SECONDS = 1.0


class Dispatcher:
    """Looks only at the workers that something has changed for, so that the cost of a decision
    does not grow with the cluster."""

    def __init__(self, backup_tasks: bool) -> None:
        self.workers: dict[str, WorkerState] = {}
        self.jobs: dict[str, Job] = {}
        """Those that have tasks to run."""
        self.orders: dict[WorkerState, Orders] = {}
        self._backup_tasks = backup_tasks
        self._num_slots = 0
        self._last_attempt = 0
        self._idle: OrderedDict[WorkerState, None] = OrderedDict()
        self._woken: OrderedDict[WorkerState, None] = OrderedDict()

    def add_worker(self, worker: WorkerState) -> None:
        self.workers[worker.info.id] = worker
        self._num_slots += worker.info.slots
        self.wake(worker)

    def remove_worker(self, worker: WorkerState) -> None:
        del self.workers[worker.info.id]
        self._num_slots -= worker.info.slots
        self._idle.pop(worker, None)
        self._woken.pop(worker, None)
        self.orders.pop(worker, None)

    def set_draining(self, worker: WorkerState, is_draining: bool) -> None:
        if worker.is_draining != is_draining:
            worker.is_draining = is_draining
            self._idle.pop(worker, None)
            self.wake(worker)
            for job in self.jobs.values():
                job.needs_replan = True

    def wake(self, worker: WorkerState) -> None:
        self._woken[worker] = None
        if worker.has_room():
            self._idle[worker] = None

    def orders_for(self, worker: WorkerState) -> Orders:
        if worker not in self.orders:
            self.orders[worker] = Orders()
        return self.orders[worker]

    def enqueue(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            locate(task, self.workers)
            task.stage.queue.add(task, task.holders)
            for holder in task.holders:
                self._woken[self.workers[holder]] = None

    def requeue(self, task: Task) -> None:
        """Take back a task, one of whose attempts ended without being accepted."""
        job = task.stage.job
        if task.running or job.needs_replan:
            return
        if task.is_ready:
            self.enqueue([task])
        else:
            job.needs_replan = True

    def end(self, attempt: Attempt, state: AttemptState, now: float) -> None:
        attempt.state, attempt.ended_at = state, now
        attempt.task.running.remove(attempt)
        attempt.task.stage.job.num_running -= 1
        worker = attempt.worker
        del worker.attempts[attempt.number]
        worker.computing.pop(attempt.number, None)
        self.wake(worker)

    def cancel(self, attempt: Attempt, now: float) -> None:
        self.end(attempt, AttemptState.CANCELLED, now)
        self.orders_for(attempt.worker).cancels.append(attempt.number)

    def fill_slots(self, now: float) -> None:
        """Go round the workers, a task at a time, so that few tasks spread over many of them."""
        num_unplaced = sum(
            len(stage.queue.anywhere) + len(job.slow_workers)
            for job in self.jobs.values()
            for stage in job.stages
            if stage.queue.anywhere
        )
        if num_unplaced:
            self._woken.update(dict.fromkeys(islice(self._idle, num_unplaced)))
        full = []
        while self._woken:
            worker, _ = self._woken.popitem(last=False)
            if not worker.has_room():
                full.append(worker)
            elif task := self._choose(worker, now):
                self._start(task, worker, now)
                self._woken[worker] = None
        for worker in full:
            if worker.has_room(spare=1) and (task := self._choose_ahead(worker)):
                self._start(task, worker, now)

    def review(self, now: float) -> None:
        """Make the decisions that the passing of time calls for."""
        for attempt in self._attempts_to_recall(now):
            self.cancel(attempt, now)
            self.requeue(attempt.task)
        if not self._idle:
            return
        racks: set[str | None] = set()
        for job in self.jobs.values():
            for stage in job.stages:
                self._find_overloaded(stage, now)
                racks.update(stage.overloaded)
        self._woken.update(dict.fromkeys(w for w in self._idle if w.info.rack in racks))
        self._woken.update(self._idle)

    def start_backups(self, now: float) -> None:
        if not self._backup_tasks or not self._idle:
            return
        running = [a for worker in self.workers.values() for a in worker.attempts.values()]
        for attempt in sorted(running, key=lambda a: a.number):  # Backups are few: oldest first.
            task, job = attempt.task, attempt.task.stage.job
            worker = stragglers.backup_worker(attempt, self._idle, now)
            if worker is not None and not job.is_background:
                task.stage.spent_backups += 1
                job.backup_tasks += 1
                self._start(task, worker, now)

    def _attempts_to_recall(self, now: float) -> list[Attempt]:
        recalled = []
        must_yield = self._is_user_waiting()
        for worker in self.workers.values():
            for position, attempt in enumerate(worker.computing.values()):
                if attempt.task.stage.job.is_background:
                    if must_yield and now - attempt.assigned_at > _BACKGROUND_GRACE_SECONDS:
                        recalled.append(attempt)
                elif (
                    position >= worker.info.slots
                    and self._idle
                    and stragglers.is_stuck_in_line(attempt, now)
                ):
                    recalled.append(attempt)
        return recalled

    def _is_user_waiting(self) -> bool:
        return any(
            stage.queue
            for job in self.jobs.values()
            if not job.is_background
            for stage in job.stages
        )

    def _find_overloaded(self, stage: StageState, now: float) -> None:
        stage.overloaded = {}
        if not self._may_move(stage):
            return
        queues = stage.queue.by_worker
        for node in sorted(queues, key=lambda node: len(queues[node])):
            holder = self.workers[node]
            if stragglers.task_to_move(stage, holder, self.workers, now):
                stage.overloaded.setdefault(holder.info.rack, []).append(holder)

    def _choose(self, worker: WorkerState, now: float) -> Task | None:
        """The job with the fewest running tasks goes first, then the one served longest ago."""
        for job in sorted(
            self.jobs.values(), key=lambda j: (j.is_background, j.num_running, j.last_attempt)
        ):
            if job.is_background and self._is_user_waiting():
                break
            stages = [stage for stage in job.stages if stage.queue]
            for stage in stages:
                task = stage.queue.best_for(worker.info.id)
                if task and not self._should_leave(task, worker):
                    return task
            for stage in stages:
                if stage.overloaded and (task := self._take_over(stage, worker, now)):
                    return task
        return None

    def _should_leave(self, task: Task, worker: WorkerState) -> bool:
        """A slow worker would still be on one of a stage's last tasks when the rest are done."""
        stage, slow = task.stage, task.stage.job.slow_workers
        if worker.info.id not in slow or len(stage.queue) > 2 * self._num_slots:
            return False
        # Others take a queue over from its end, and would not get past a task that shuns them.
        last = stage.queue.last_of(worker.info.id)
        is_open_to_all = last is None or (self._may_move(stage) and not last.avoided)
        takers = self.workers if is_open_to_all else task.holders
        return any(
            node not in slow and node not in task.avoided and not self.workers[node].is_draining
            for node in takers
        )

    def _may_move(self, stage: StageState) -> bool:
        return self._backup_tasks or not stage.plan.stays_local

    def _take_over(self, stage: StageState, worker: WorkerState, now: float) -> Task | None:
        if worker.info.id in stage.job.slow_workers:
            return None
        near = stage.overloaded.get(worker.info.rack, [])
        for holders in chain([near], stage.overloaded.values()):
            while holders:
                task = stragglers.task_to_move(stage, holders[-1], self.workers, now)
                if task is not None:
                    holders.insert(0, holders.pop())
                    return None if worker.info.id in task.avoided else task
                holders.pop()
        stage.overloaded = {}
        return None

    def _choose_ahead(self, worker: WorkerState) -> Task | None:
        """A task whose shuffled input the worker can fetch while its slots are busy."""
        if len(self.jobs) != 1 or len(self.workers) == 1:
            return None
        (job,) = self.jobs.values()
        for stage in () if worker.info.id in job.slow_workers else job.stages:
            if len(stage.queue) > self._num_slots and any(
                source.part_per_task for source in stage.plan.stage_inputs
            ):
                return stage.queue.best_for(worker.info.id)
        return None

    def _start(self, task: Task, worker: WorkerState, now: float) -> None:
        stage, job = task.stage, task.stage.job
        self._last_attempt = job.last_attempt = number = self._last_attempt + 1
        attempt = Attempt(number, task, worker, now, is_backup=bool(task.running))
        if not attempt.is_backup:
            stage.queue.remove(task)
            job.retries += task.is_retry
            task.is_retry = False
        task.running.append(attempt)
        worker.attempts[number] = worker.computing[number] = job.attempts[number] = attempt
        job.num_running += 1
        job.workers[worker] = None
        if job.has_remote_readers is None:
            job.has_remote_readers = len(self.workers) > 1
        if stage.started_at is None:
            stage.started_at = now
        self._idle.pop(worker, None)
        if worker.has_room():
            self._idle[worker] = None
        self.orders_for(worker).runs.append(brief(attempt))
