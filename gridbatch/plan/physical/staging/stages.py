"""Numbering a plan's stages and their inputs for the master."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gridbatch.execution.task import Program
from gridbatch.model.graph import Stage, StageInput, TableInput
from gridbatch.plan.physical.staging.bundles import bundle_size, bundled
from gridbatch.plan.physical.staging.drafts import Draft, Inputs, Port, by_input, drafts_read


class Plan:
    """The stages that the given drafts need, in the order in which they were made."""

    def __init__(
        self, last_drafts: Iterable[Draft], first_position: int = 0, num_slots: int | None = None
    ) -> None:
        """With `num_slots`, which must all be on one machine, small chunks share tasks."""
        needed, pending = set(), list(last_drafts)
        while pending:
            if (draft := pending.pop()) not in needed:
                needed.add(draft)
                pending += drafts_read(draft.reads)
        self.drafts = sorted(needed, key=lambda draft: draft.rank)
        self.positions = {draft: n for n, draft in enumerate(self.drafts, first_position)}
        self._sizes = {d: bundle_size(d, num_slots) if num_slots else 1 for d in self.drafts}

    def numbered(self, reads: Inputs) -> Inputs:
        """The same inputs, for a stage that is planned after the master has these."""
        return {s: self._numbered(r) if isinstance(r, Port) else r for s, r in reads.items()}

    def _numbered(self, port: Port) -> Port:
        if isinstance(port.stage, int):
            return port
        producers, size = port.producers, self._sizes[port.stage]
        if producers and size > 1:
            producers = tuple(tuple(task // size for task in own[::size]) for own in producers)
        return replace(port, stage=self.positions[port.stage], producers=producers)

    def graph_stages(self, pack: Callable[[Program], bytes]) -> tuple[Stage, ...]:
        return tuple(self._graph_stage(bundled(d, self._sizes[d]), pack) for d in self.drafts)

    def _graph_stage(self, draft: Draft, pack: Callable[[Program], bytes]) -> Stage:
        tables: list[TableInput] = []
        ports: list[Port] = []
        positions = {}
        for slots, read in by_input(draft.reads):
            if isinstance(read, Port):
                positions.update(dict.fromkeys(slots, len(ports)))
                ports.append(read)
            else:
                positions.update(dict.fromkeys(slots, len(tables)))
                tables.append(read)
        return Stage(
            name=", ".join(draft.operators) or "gather",
            num_tasks=draft.num_tasks,
            program=pack(Program(draft.sink, positions, draft.memory_holders)),
            table_inputs=tuple(tables),
            stage_inputs=tuple(StageInput(**vars(self._numbered(port))) for port in ports),
            num_parts=draft.num_parts,
            stays_local=draft.stays_local,
            placement_chunks=draft.placement_chunks,
            target=draft.target,
        )
