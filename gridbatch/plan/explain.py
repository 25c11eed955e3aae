"""A plan as text."""

from gridbatch.model.tables import DEFAULT_PARTITIONER, TableVersion
from gridbatch.plan.flow import listed
from gridbatch.plan.stages import Plan, PlannedStage, PlannedTable, Upload


def explain(plan: Plan) -> str:
    lines = []
    for number, stage in enumerate(plan.stages, 1):
        draft = stage.draft
        tasks = f"{draft.num_tasks} task{'s' * (draft.num_tasks != 1)}"
        lines.append(f"Stage {number} ({tasks}): {' > '.join(draft.operators) or 'read'}")
        lines += [f"  {line}" for line in _details(stage, plan)]
    moving = [str(n) for n, stage in enumerate(plan.stages, 1) if stage.draft.movement]
    if moving:
        lines.append(f"Data moves after stage{'s' * (len(moving) > 1)} {listed(moving)}.")
    else:
        lines.append("No data moves between workers.")
    return "\n".join(lines)


def _details(stage: PlannedStage, plan: Plan) -> list[str]:
    lines = [f"reads {_describe(table)}" for table, _ in stage.reads.tables]
    if earlier := sorted({plan.positions[port.draft] + 1 for port in stage.reads.ports}):
        lines.append(f"reads stage{'s' * (len(earlier) > 1)} {listed(map(str, earlier))}")
    lines += stage.draft.notes
    if stage.draft.movement:
        lines.append(f"MOVES DATA: {stage.draft.movement}")
    return lines


def _describe(table: PlannedTable) -> str:
    if not isinstance(table, TableVersion):
        source = (table if isinstance(table, Upload) else table.upload).source
        return f"{source.description}, which the client uploads first"
    text = f"{table.name or 'a cached table'}: {table.num_records:,} records"
    if table.layout is None:
        return f"{text}, no index"
    how = "" if table.layout.partitioner == DEFAULT_PARTITIONER else " by a partition function"
    return f"{text}, indexed by {listed(table.layout.index)} in {len(table.chunks)} chunks{how}"
