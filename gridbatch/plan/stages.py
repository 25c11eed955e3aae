"""Stages while they are being planned, and their assembly into a plan.

Flows are built from the inputs forward, but what each stage must carry is known only from the
results backward. So a stage is first a draft, and gets its program after all of its readers.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from gridbatch.execution.task import Fields, Program, Sink
from gridbatch.formats.source import Source, Split
from gridbatch.model.graph import Stage, StageInput, TableInput
from gridbatch.model.tables import TableVersion, Target

T = TypeVar("T")
_drafts_made = itertools.count()


@dataclass(eq=False)
class Upload:
    """Files that only the client can see, to be stored as a table with a chunk for each split."""

    source: Source
    splits: Sequence[Split]
    fields: Fields = frozenset()


@dataclass(frozen=True)
class UploadRejects:
    """The bad rows of an upload, to be stored as a table with one chunk."""

    upload: Upload


PlannedTable = TableVersion | Upload | UploadRejects


@dataclass(eq=False)
class Draft:
    operators: tuple[str, ...]
    num_tasks: int
    make_sink: Callable[["StageReads"], Sink]
    num_parts: int = 0
    notes: tuple[str, ...] = ()
    movement: str | None = None
    """What it sends to other nodes, and why."""
    stays_local: bool = False
    placement_chunks: int | None = None
    target: Target | None = None
    wanted: dict[int, Fields] = field(default_factory=dict)
    """For each part that is read, the fields that its readers need."""
    rank: int = field(default_factory=lambda: next(_drafts_made))
    """A draft can read only those made before it."""


@dataclass(frozen=True)
class Port:
    """A way to read a draft's output. The fields mean what they do in `StageInput`."""

    draft: Draft
    part: int = 0
    part_per_task: bool = False
    producers: tuple[tuple[int, ...], ...] | None = None
    is_bulk: bool = True


@dataclass
class StageReads:
    """Collects what one stage reads, while its steps are built."""

    tables: list[tuple[PlannedTable, tuple[int | None, ...] | None]] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)
    memory_holders: int = 0
    narrows_records: bool = False
    """Build functions' inputs from only the fields that they read."""
    could_narrow: bool = False

    def add_table(self, table: PlannedTable, chunks: tuple[int | None, ...] | None) -> int:
        return _position(self.tables, (table, chunks))

    def add_port(self, port: Port, fields: Fields = None) -> int:
        wanted = port.draft.wanted
        wanted[port.part] = union_of(wanted.get(port.part, frozenset()), fields)
        return _position(self.ports, port)


@dataclass(frozen=True)
class PlannedStage:
    draft: Draft
    reads: StageReads
    program: Program


class Packer(Protocol):
    def __call__(self, program: Program, /) -> bytes: ...


class Plan:
    """The stages that the given drafts need, each after those that it reads."""

    def __init__(self, last_drafts: Iterable[Draft], *, narrows_records: bool) -> None:
        self.stages: list[PlannedStage] = []
        pending = set(last_drafts)
        while pending:
            draft = max(pending, key=lambda candidate: candidate.rank)
            stage = _plan_stage(draft, narrows_records)
            self.stages.append(stage)
            pending = (pending - {draft}) | {port.draft for port in stage.reads.ports}
        self.stages.reverse()
        self.positions = {stage.draft: number for number, stage in enumerate(self.stages)}
        self.tables: list[PlannedTable] = []
        for stage in self.stages:
            for table, _ in stage.reads.tables:
                _position(self.tables, table)

    def graph_stages(self, pack: Packer) -> tuple[Stage, ...]:
        return tuple(self._graph_stage(stage, pack) for stage in self.stages)

    def _graph_stage(self, stage: PlannedStage, pack: Packer) -> Stage:
        draft = stage.draft
        return Stage(
            name=", ".join(draft.operators),
            num_tasks=draft.num_tasks,
            program=pack(stage.program),
            table_inputs=tuple(
                TableInput(self.tables.index(table), chunks) for table, chunks in stage.reads.tables
            ),
            stage_inputs=tuple(
                StageInput(self.positions[p.draft], p.part, p.part_per_task, p.producers, p.is_bulk)
                for p in stage.reads.ports
            ),
            num_parts=draft.num_parts,
            stays_local=draft.stays_local,
            placement_chunks=draft.placement_chunks,
            target=draft.target,
        )


def union_of(first: Fields, second: Iterable[str] | None) -> Fields:
    return None if first is None or second is None else first.union(second)


def _plan_stage(draft: Draft, narrows_records: bool) -> PlannedStage:
    reads = StageReads()
    program = Program(draft.make_sink(reads), reads.memory_holders)
    if narrows_records and reads.could_narrow:
        # The copy shares the lists of inputs, so that both sinks number them alike.
        narrow_sink = draft.make_sink(replace(reads, narrows_records=True))
        program = replace(program, sink=narrow_sink)
    return PlannedStage(draft, reads, program)


def _position(items: list[T], item: T) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)
