"""Stages while they are being planned, and their numbering for the master."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from gridbatch.execution.task import Program, Sink, Slot
from gridbatch.model.graph import Stage, StageInput, TableInput
from gridbatch.model.tables import Target

_drafts_made = itertools.count()


@dataclass(frozen=True)
class Port:
    """A way to read a stage's output. The fields mean what they do in `StageInput`."""

    stage: "Draft | int"
    """A number, once the master has the stage."""
    part: int = 0
    part_per_task: bool = False
    producers: tuple[tuple[int, ...], ...] | None = None
    is_bulk: bool = True


Input = TableInput | Port
Inputs = Mapping[Slot, Input]


@dataclass(frozen=True, eq=False, repr=False)
class Draft:
    operators: tuple[str, ...]
    num_tasks: int
    sink: Sink
    reads: Inputs
    memory_holders: int = 0
    num_parts: int = 0
    notes: tuple[str, ...] = ()
    movement: str | None = None
    """What it sends to other nodes, and why."""
    stays_local: bool = False
    placement_chunks: int | None = None
    target: Target | None = None
    rank: int = field(default_factory=lambda: next(_drafts_made))
    """A draft can read only those made before it."""


class Plan:
    """The stages that the given drafts need, in the order in which they were made."""

    def __init__(self, last_drafts: Iterable[Draft], first_position: int = 0) -> None:
        needed, pending = set(), list(last_drafts)
        while pending:
            if (draft := pending.pop()) not in needed:
                needed.add(draft)
                pending += drafts_read(draft.reads)
        self.drafts = sorted(needed, key=lambda draft: draft.rank)
        self.positions = {draft: n for n, draft in enumerate(self.drafts, first_position)}

    def position_of(self, port: Port) -> int:
        return port.stage if isinstance(port.stage, int) else self.positions[port.stage]

    def numbered(self, reads: Inputs) -> Inputs:
        """The same inputs, for a stage that is planned after the master has these."""
        return {
            slot: replace(read, stage=self.position_of(read)) if isinstance(read, Port) else read
            for slot, read in reads.items()
        }

    def graph_stages(self, pack: Callable[[Program], bytes]) -> tuple[Stage, ...]:
        return tuple(self._graph_stage(draft, pack) for draft in self.drafts)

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
            name=", ".join(draft.operators),
            num_tasks=draft.num_tasks,
            program=pack(Program(draft.sink, positions, draft.memory_holders)),
            table_inputs=tuple(tables),
            stage_inputs=tuple(
                StageInput(self.position_of(p), p.part, p.part_per_task, p.producers, p.is_bulk)
                for p in ports
            ),
            num_parts=draft.num_parts,
            stays_local=draft.stays_local,
            placement_chunks=draft.placement_chunks,
            target=draft.target,
        )


def drafts_read(reads: Inputs) -> list[Draft]:
    return [r.stage for r in reads.values() if isinstance(r, Port) and isinstance(r.stage, Draft)]


def by_input(reads: Inputs) -> list[tuple[list[Slot], Input]]:
    """Each different input, with the slots that name it."""
    slots: dict[Input, list[Slot]] = {}
    # Hashing an input takes as long as it has tasks, and thousands of slots may share one.
    by_identity: dict[int, list[Slot]] = {}
    for slot, read in reads.items():
        if id(read) not in by_identity:
            by_identity[id(read)] = slots.setdefault(read, [])
        by_identity[id(read)].append(slot)
    return [(named, read) for read, named in slots.items()]
