"""What a job's tasks add up to: its report, its changes to tables, and its result."""

import dataclasses
from itertools import islice, zip_longest

from gridbatch.cluster.orders import TaskDone
from gridbatch.cluster.scheduling.state import Accepted, Job, StageState, Task
from gridbatch.cluster.views import AttemptReport, ResultPiece
from gridbatch.model.errors import JobError
from gridbatch.model.graph import Stage
from gridbatch.model.reports import JobReport, StageReport
from gridbatch.model.tables import Chunk, SaveMode, TableChange, Target
from gridbatch.model.warnings import Notices

_ATTEMPTS_REPORTED = 4000


def add_progress(report: JobReport, job: Job, now: float) -> JobReport:
    stages = tuple(_stage_report(stage, now) for stage in job.stages)
    done = [each for stage in job.stages for each in _done(stage)]
    return dataclasses.replace(
        report,
        stages=stages,
        retries=job.retries,
        backup_tasks=job.backup_tasks,
        records=sum(
            stages[stage.index].records
            for stage in job.stages[job.first_stage :]
            if not stage.is_read
        ),
        bytes_shuffled=sum(stage.bytes_shuffled for stage in stages),
        bytes_read_remote=sum(each.bytes_read_remote for each in done),
        bytes_summaries_remote=sum(each.bytes_summaries_remote for each in done),
        bytes_spilled=sum(each.counters.bytes_spilled for each in done),
        peak_memory_bytes=max((each.peak_memory_bytes for each in done), default=0),
        warnings=tuple(Notices(notice for each in done for notice in each.counters.warnings)),
    )


def attempt_reports(job: Job, origin: float) -> tuple[AttemptReport, ...]:
    """`origin` is the time of the job's submission on the scheduler's clock."""
    skipped = max(0, len(job.attempts) - _ATTEMPTS_REPORTED)
    return tuple(
        AttemptReport(
            attempt.number,
            attempt.task.stage.index,
            attempt.task.index,
            attempt.worker.info.id,
            attempt.state,
            attempt.is_backup,
            attempt.assigned_at - origin,
            None if attempt.ended_at is None else attempt.ended_at - origin,
            attempt.failure,
        )
        for attempt in islice(job.attempts.values(), skipped, None)
    )


def later_stages(job: Job) -> tuple[Stage, ...]:
    done = [each for stage in job.stages[-1:] for each in _done(stage)]
    return done[0].counters.later_stages if done else ()


def table_changes(job: Job) -> tuple[TableChange, ...]:
    changes: dict[object, TableChange] = {}
    for stage in job.stages[job.first_stage :]:
        if target := stage.plan.target:
            key = target.name if target.mode is SaveMode.EDIT else stage.index
            change = _change(stage, target)
            changes[key] = _joined(changes[key], change) if key in changes else change
    return tuple(changes.values())


def result_pieces(job: Job) -> tuple[ResultPiece, ...]:
    assert job.graph.result_stage is not None
    return tuple(
        ResultPiece(
            each.attempt.worker.info.address,
            each.attempt.number,
            each.done.digest,
            each.output_bytes,
        )
        for each in map(_accepted, job.stages[job.graph.result_stage].tasks)
    )


def _accepted(task: Task) -> Accepted:
    assert task.accepted is not None
    return task.accepted


def _done(stage: StageState) -> list[TaskDone]:
    return [task.accepted.done for task in stage.tasks if task.accepted]


def _stage_report(stage: StageState, now: float) -> StageReport:
    done = _done(stage)
    num_running = sum(bool(task.running) for task in stage.tasks)
    ended_at = now if num_running or stage.ended_at is None else stage.ended_at
    return StageReport(
        stage.plan.name,
        len(stage.tasks),
        len(done),
        num_running,
        sum(each.counters.records for each in done),
        sum(each.counters.bytes_shuffled for each in done),
        0.0 if stage.started_at is None else ended_at - stage.started_at,
    )


def _change(stage: StageState, target: Target) -> TableChange:
    done = _done(stage)
    schema = max(done, key=lambda each: bool(each.segments)).schema if done else None
    if schema is None or any(each.schema is None for each in done):
        raise JobError(f"A task of stage {stage.index} ({stage.plan.name}) saved nothing.")
    if target.mode is SaveMode.COMPACT:
        return _compaction(stage, target, schema)
    if target.layout is None and target.mode not in (SaveMode.EDIT, SaveMode.ERASE):
        chunks: list[Chunk] = []
        for each in done:
            chunks += [Chunk((segment,)) for segment in each.segments] or [Chunk()]
        return TableChange(target, schema, tuple(chunks))
    # The copies are made by the stage that routes records, which comes before the one that saves.
    if (
        target.layout
        and target.layout.partition_code
        and any(each.counters.made_copies for other in stage.job.stages for each in _done(other))
    ):
        layout = dataclasses.replace(target.layout, has_copies=True)
        target = dataclasses.replace(target, layout=layout)
    return TableChange(target, schema, tuple(Chunk(each.segments) for each in done))


def _joined(first: TableChange, second: TableChange) -> TableChange:
    """One stage of an edit may add the records, and another remove some."""
    pairs = zip_longest(first.chunks, second.chunks, fillvalue=Chunk())
    return dataclasses.replace(
        first, chunks=tuple(Chunk(a.segments + b.segments) for a, b in pairs)
    )


def _compaction(stage: StageState, target: Target, schema: bytes) -> TableChange:
    (source,) = stage.plan.table_inputs
    runs = stage.job.graph.tables[source.table].chunks
    merged = {source.chunk_for(task): each.segments for task, each in enumerate(_done(stage))}
    return TableChange(
        target,
        schema,
        tuple(Chunk(merged.get(number, ())) for number in range(len(runs))),
        tuple(tuple(segment.id for segment in run.segments) for run in runs),
    )
