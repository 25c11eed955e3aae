"""Stages while they are being planned."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from gridbatch.execution.task import Sink, Slot
from gridbatch.model.graph import TableInput
from gridbatch.model.tables import Target
from gridbatch.model.values import value

_drafts_made = itertools.count()


@value
class Port:
    """A way to read a stage's output. The fields mean what they do in `StageInput`."""

    stage: "Draft | int"
    """A number, once the master has the stage."""
    part: int = 0
    part_per_task: bool = False
    producers: tuple[tuple[int, ...], ...] | None = None
    is_bulk: bool = True
    part_stride: int = 1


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
    work_bytes: float | None = None
    """Roughly what it goes through. Given only if no reader tells its tasks' outputs apart."""
    joins_chunks: bool = False
    rank: int = field(default_factory=lambda: next(_drafts_made))
    """A draft can read only those made before it."""


def drafts_read(reads: Inputs) -> list[Draft]:
    return [r.stage for r in reads.values() if isinstance(r, Port) and isinstance(r.stage, Draft)]


def by_input(reads: Inputs) -> list[tuple[list[Slot], Input]]:
    """Each different input, with the slots that name it."""
    slots: dict[Input, list[Slot]] = {}
    for slot, read in reads.items():
        slots.setdefault(read, []).append(slot)
    return [(named, read) for read, named in slots.items()]
