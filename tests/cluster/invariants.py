"""What must hold of the scheduler after every decision, worked out the slow and plain way."""


def producers_of(task):
    stages = task.stage.job.stages
    return [
        list(stages[source.stage].tasks)
        if source.producers is None
        else [stages[source.stage].tasks[index] for index in source.producers[task.index]]
        for source in task.stage.plan.stage_inputs
    ]


def check_invariants(scheduler, digests_read):
    """`digests_read` has, for each attempt, the digests of the outputs that it was told to read."""
    running = [
        attempt
        for job in scheduler.jobs.values()
        for task in job.tasks()
        for attempt in task.running
    ]
    workers = scheduler.workers.values()
    assert {a.number for a in running} == {n for worker in workers for n in worker.attempts}
    for worker in workers:
        assert len(worker.computing) <= worker.info.slots + 1
    for job in scheduler.jobs.values():
        assert job.num_wanted == sum(task.is_wanted for task in job.tasks())
        assert job.num_running == sum(len(task.running) for task in job.tasks())
        for task in job.tasks():
            _check_task(scheduler, task, digests_read)


def _check_task(scheduler, task, digests_read):
    producers = producers_of(task)
    counted = task.running + ([task.accepted.attempt] if task.accepted else [])
    for attempt in counted:
        present = [[producer.digest for producer in group] for group in producers]
        assert digests_read[attempt.number] == present, "an attempt read replaced output"
    assert len({attempt.worker for attempt in task.running}) == len(task.running) <= 2
    assert task.accepted or task.is_wanted
    assert not (task.is_available and task.is_wanted), "an output that is there is being redone"
    assert task.is_wanted or not task.running
    if task.is_available:
        worker = task.accepted.attempt.worker
        assert scheduler.workers.get(worker.info.id) is worker
    is_waiting = task.is_wanted and not task.running
    absent = [p for group in producers for p in group if not p.is_available]
    assert (task in task.stage.queue.holders) == (is_waiting and not absent)
    assert not is_waiting or all(producer.is_wanted for producer in absent)
