"""A plan as text."""

from gridbatch.plan.arrangement import listed
from gridbatch.plan.physical.staging.drafts import Draft, drafts_read
from gridbatch.plan.physical.staging.stages import Plan


def explain(plan: Plan) -> str:
    lines = []
    for number, draft in enumerate(plan.drafts, 1):
        tasks = f"{draft.num_tasks} task{'s' * (draft.num_tasks != 1)}"
        lines.append(f"Stage {number} ({tasks}): {' > '.join(draft.operators) or 'read'}")
        lines += [f"  {line}" for line in _details(draft, plan)]
    moving = [str(number) for number, draft in enumerate(plan.drafts, 1) if draft.movement]
    if moving:
        lines.append(f"Data moves after stage{'s' * (len(moving) > 1)} {listed(moving)}.")
    else:
        lines.append("No data moves between workers.")
    return "\n".join(lines)


def _details(draft: Draft, plan: Plan) -> list[str]:
    lines = list(draft.notes)
    if earlier := sorted({plan.positions[read] + 1 for read in drafts_read(draft.reads)}):
        lines.insert(0, f"reads stage{'s' * (len(earlier) > 1)} {listed(map(str, earlier))}")
    if draft.movement:
        lines.append(f"MOVES DATA: {draft.movement}")
    return lines
