"""The order that starts an attempt, leaving out what its worker was told before."""

from collections.abc import Iterable

from gridbatch.cluster.orders import Outputs, PartRead, RunTask, StageInputSpec, StageSpec
from gridbatch.cluster.scheduling.locality import chunk_reads
from gridbatch.cluster.scheduling.state import Attempt, StageState, Task


def brief(attempt: Attempt) -> RunTask:
    task, stage, job = attempt.task, attempt.task.stage, attempt.task.stage.job
    spec = None
    if attempt.worker not in stage.told:
        stage.told[attempt.worker] = [None] * len(stage.plan.stage_inputs)
        spec = _spec(stage)
    told = stage.told[attempt.worker]
    parts = []
    for position, source in enumerate(stage.plan.stage_inputs):
        producing = job.stages[source.stage]
        outputs: Outputs | None
        if source.producers is not None:
            outputs = _outputs(producing.tasks[index] for index in source.producers[task.index])
        else:
            producing.outputs = producing.outputs or _outputs(producing.tasks)
            outputs = None if told[position] is producing.outputs else producing.outputs
            told[position] = producing.outputs
        parts.append(PartRead(source.part_for(task.index), outputs))
    chunks = tuple(chunk_reads(task))
    return RunTask(
        attempt.number, job.graph.id, stage.index, task.index, chunks, tuple(parts), spec
    )


def _outputs(producers: Iterable[Task]) -> Outputs:
    addresses: dict[str, int] = {}
    holders, attempts = [], []
    for producer in producers:
        assert producer.accepted is not None
        attempt = producer.accepted.attempt
        holders.append(addresses.setdefault(attempt.worker.info.address, len(addresses)))
        attempts.append(attempt.number)
    return Outputs(tuple(addresses), tuple(holders), tuple(attempts))


def _spec(stage: StageState) -> StageSpec:
    graph, plan = stage.job.graph, stage.plan
    tables = [graph.tables[source.table] for source in plan.table_inputs]
    return StageSpec(
        plan.name,
        plan.program,
        tuple(table.name for table in tables),
        tuple(table.schema for table in tables),
        tuple(table.layout for table in tables),
        tuple(StageInputSpec(s.is_bulk, not s.part_per_task) for s in plan.stage_inputs),
        plan.num_parts,
        plan.target,
        graph.batch_bytes,
        bool(stage.job.has_remote_readers),
        graph.python_version,
        graph.gridbatch_version,
        graph.task_timeout_seconds,
        graph.working_dir,
        plan.argument,
    )
