"""Which tasks must run, as outputs are accepted, lost and replaced.

A consumer starts only when all its producers are available, and is thrown away as soon as one of
them is accepted with another digest. So the digests on a task's producers are at all times a
record of what it read, and no list has to be kept for each pair of tasks.
"""

import dataclasses
from collections.abc import Container, Iterator

from gridbatch.cluster.orders import TaskDone
from gridbatch.cluster.scheduling.queue import TaskQueue
from gridbatch.cluster.scheduling.state import Accepted, Attempt, Job, Task, WorkerState


def readers_of(task: Task) -> Iterator[Task]:
    yield from task.stage.listed_readers.get(task.index, ())
    for stage in task.stage.wide_readers:
        yield from stage.tasks


def accept(attempt: Attempt, done: TaskDone) -> list[Task]:
    """Make this the task's one accepted attempt. Return the tasks that it made ready."""
    task, stage = attempt.task, attempt.task.stage
    if part_bytes := done.part_bytes:
        done = dataclasses.replace(done, part_bytes=())
        if task.digest is None:
            stage.part_sizes.add(part_bytes)
    task.accepted = Accepted(attempt, done, sum(part_bytes))
    task.digest = done.digest
    task.is_wanted = False
    stage.job.num_wanted -= 1
    stage.outputs = None
    if stage.job.needs_replan:
        return []
    stage.num_unavailable -= 1
    listed = stage.listed_readers.get(task.index, ())
    for reader in listed:
        reader.num_missing -= 1
    unblocked = listed if stage.num_unavailable else readers_of(task)
    return [reader for reader in dict.fromkeys(unblocked) if _can_start(reader)]


def reject(task: Task) -> None:
    """Drop a task's accepted attempt, with the segments that it saved."""
    task.accepted = None
    _want(task)
    task.stage.job.needs_replan = True


def lose_output(attempt: Attempt) -> None:
    accepted = attempt.task.accepted
    if accepted is not None and accepted.attempt is attempt:
        accepted.is_output_lost = True
        attempt.task.stage.job.needs_replan = True


def lose_worker(job: Job, worker: WorkerState, live: Container[str]) -> None:
    job.workers.pop(worker, None)
    job.slow_workers.discard(worker.info.id)
    job.needs_replan = True
    for stage in job.stages:
        stage.told.pop(worker, None)
        stage.overloaded = {}
    for task in job.tasks():
        if task.accepted is None:
            continue
        if task.accepted.attempt.worker is worker:
            lose_output(task.accepted.attempt)
        if not job.is_complete and any(
            worker.info.id in segment.nodes and not any(node in live for node in segment.nodes)
            for segment in task.accepted.done.segments
        ):
            reject(task)


def replan(job: Job) -> list[Task]:
    """After a loss, want each lost output that is still needed. Return every task that can start,
    having emptied the queues."""
    job.needs_replan = False
    if job.graph.result_stage is not None and not job.is_complete:
        for task in job.stages[job.graph.result_stage].tasks[job.result_from :]:
            _want(task)
    for stage in job.stages:
        stage.queue = TaskQueue()
        stage.num_unavailable = sum(not task.is_available for task in stage.tasks)
    for stage in reversed(job.stages):
        # A running task may have fetched its input already. If not, it fails and comes back here.
        waiting = [task for task in stage.tasks if task.is_wanted and not task.running]
        for task in stage.tasks:
            task.num_missing = sum(not p.is_available for _, p in task.listed_producers())
        for task in waiting:
            for _, producer in task.listed_producers():
                _want(producer)
        for source in stage.wide_sources if waiting else ():
            for producer in source.tasks:
                _want(producer)
    return [task for task in job.tasks() if _can_start(task)]


def _want(task: Task) -> None:
    if not task.is_wanted and not task.is_available:
        task.is_wanted = task.is_retry = True
        task.stage.job.num_wanted += 1


def _can_start(task: Task) -> bool:
    return task.is_wanted and not task.running and task.is_ready
