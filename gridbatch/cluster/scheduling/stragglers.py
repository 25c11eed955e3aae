"""When work should leave the worker that has it: backup tasks, and queued tasks that move."""

import math
from collections.abc import Iterable, Mapping

from gridbatch.cluster.scheduling.state import Attempt, StageState, Task, WorkerState

_BACKUP_SHARE = 0.04
_STARTUP_SECONDS = 10.0
_PATIENCE_SECONDS = 1.5
_UNSHAPED_BYTES_PER_SECOND = 100e6


def note_finish(attempt: Attempt, seconds: float) -> None:
    """Learn from a finished attempt which workers are slow."""
    task, stage, worker = attempt.task, attempt.task.stage, attempt.worker.info.id
    if _can_judge(stage):
        if seconds <= stage.pace.late_seconds(task.size):
            stage.job.slow_workers.discard(worker)
        elif _blames_worker(attempt, seconds):
            stage.job.slow_workers.add(worker)
    if attempt.is_backup:
        stage.spent_backups -= 1
        stage.job.slow_workers.update(a.worker.info.id for a in task.running if a is not attempt)
    stage.pace.add(worker, seconds, task.size)


def backup_worker(attempt: Attempt, idle: Iterable[WorkerState], now: float) -> WorkerState | None:
    """The idle worker that should race this attempt, if one should."""
    task, stage = attempt.task, attempt.task.stage
    slow = stage.job.slow_workers
    if stage.queue or len(task.running) > 1 or not task.is_ready or not _can_judge(stage):
        return None
    if stage.spent_backups >= math.ceil(len(stage.tasks) * _BACKUP_SHARE):
        return None
    seconds = _running_seconds(attempt, now)
    is_on_slow_worker = attempt.worker.info.id in slow
    if seconds <= (
        stage.pace.expected_seconds(task.size) * 1.25 + 0.1
        if is_on_slow_worker
        else stage.pace.late_seconds(task.size)
    ):
        return None
    unfit = slow | task.avoided | {attempt.worker.info.id}
    candidates = [worker for worker in idle if worker.info.id not in unfit]
    # A busy holder is waited for only if fetching the input would take about as long as a task.
    may_move = (is_on_slow_worker or _blames_worker(attempt, seconds)) and (
        unfit.issuperset(task.holders)
        or 2 * _fetch_seconds(task, attempt.worker) < stage.pace.typical_seconds
    )
    if task.holders and not may_move and (stage.plan.stays_local or task.size.num_bytes):
        candidates = [worker for worker in candidates if worker.info.id in task.holders]
    return max(
        candidates,
        key=lambda w: (w.info.id in task.holders, w.info.rack == attempt.worker.info.rack),
        default=None,
    )


def task_to_move(
    stage: StageState, holder: WorkerState, workers: Mapping[str, WorkerState], now: float
) -> Task | None:
    """The holder's last queued task, if waiting would clearly cost more than fetching its input."""
    task = stage.queue.last_of(holder.info.id)
    if task is None:
        return None
    holders = [workers[node] for node in task.holders]
    if all(_is_slow(worker, stage, now) for worker in holders):
        return task
    if stage.plan.stays_local:
        return None
    worth_seconds = _PATIENCE_SECONDS + 2 * _fetch_seconds(task, holder)
    pace, queues = stage.pace, stage.queue.by_worker
    share_seconds = pace.typical_seconds / len(holders)
    if all(len(queues[w.info.id]) / w.info.slots * share_seconds > worth_seconds for w in holders):
        return task
    # A task that has overrun by so long is taken to need as long again.
    if all(_busy_seconds(w, now) - pace.slowest_seconds > worth_seconds for w in holders):
        return task
    return None


def is_stuck_in_line(attempt: Attempt, now: float) -> bool:
    """For an attempt that was sent ahead of a free slot: the task before it is taking too long."""
    patience = _PATIENCE_SECONDS + 2 * attempt.task.stage.pace.typical_seconds
    return attempt.began_at is None and now - attempt.assigned_at > patience


def _fetch_seconds(task: Task, holder: WorkerState) -> float:
    return task.size.num_bytes / (holder.info.link_bytes_per_second or _UNSHAPED_BYTES_PER_SECOND)


def _can_judge(stage: StageState) -> bool:
    return stage.pace.num_finished >= min(3, (len(stage.tasks) + 1) // 2)


def _running_seconds(attempt: Attempt, now: float) -> float:
    if attempt.began_at is None:
        return now - attempt.assigned_at - _STARTUP_SECONDS
    return now - attempt.began_at


def _busy_seconds(worker: WorkerState, now: float) -> float:
    return min((_running_seconds(a, now) for a in worker.computing.values()), default=0.0)


def _blames_worker(attempt: Attempt, seconds: float) -> bool:
    """On a worker that has kept pace, a long task is more likely to be heavy than held up."""
    pace = attempt.task.stage.pace
    if seconds <= 3 * pace.typical_seconds:  # The usual case, and cheaper to tell.
        return False
    benefit_of_doubt = 3 if attempt.worker.info.id in pace.steady_workers else 1
    return seconds > pace.very_late_seconds(attempt.task.size) * benefit_of_doubt


def _is_slow(worker: WorkerState, stage: StageState, now: float) -> bool:
    return worker.info.id in stage.job.slow_workers or (
        _can_judge(stage)
        and any(
            attempt.task.stage is stage and _blames_worker(attempt, _running_seconds(attempt, now))
            for attempt in worker.computing.values()
        )
    )
