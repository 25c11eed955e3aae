"""What the scheduler knows about workers, jobs, stages, tasks and attempts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gridbatch.cluster.orders import Cause, Outputs, TaskDone, WorkerInfo
from gridbatch.cluster.scheduling.pace import InputSize, Pace
from gridbatch.cluster.scheduling.queue import TaskQueue
from gridbatch.cluster.views import AttemptState
from gridbatch.model.errors import Failure
from gridbatch.model.graph import JobGraph, Stage, StageInput

Placements = dict[int, tuple[tuple[str, ...], ...]]
"""For a chunk count, the nodes of each chunk."""

_ATTEMPTS_PER_SLOT = 3
_ROWS_PER_SUM = 32


@dataclass(eq=False, slots=True)
class WorkerState:
    info: WorkerInfo
    attempts: dict[int, Attempt] = field(default_factory=dict)
    computing: dict[int, Attempt] = field(default_factory=dict)
    """Those that hold a slot or wait for one, oldest first. The rest are storing."""
    is_draining: bool = False
    """It finishes its tasks and serves their outputs, but gets no more."""

    def has_room(self, spare: int = 0) -> bool:
        slots = 0 if self.is_draining else self.info.slots
        return (
            len(self.computing) < slots + spare and len(self.attempts) < slots * _ATTEMPTS_PER_SLOT
        )


@dataclass(eq=False, slots=True)
class Attempt:
    number: int
    task: Task
    worker: WorkerState
    assigned_at: float
    is_backup: bool
    began_at: float | None = None
    ended_at: float | None = None
    state: AttemptState = AttemptState.RUNNING
    failure: Failure | None = None


@dataclass(eq=False, slots=True)
class Accepted:
    """The one attempt of a task that counts."""

    attempt: Attempt
    done: TaskDone
    output_bytes: int
    is_output_lost: bool = False


@dataclass(eq=False, slots=True)
class Task:
    stage: StageState
    index: int
    accepted: Accepted | None = None
    digest: int | None = None
    """Of the last accepted output. Every accepted or running consumer read these very bytes."""
    is_wanted: bool = True
    """It must run, or is running."""
    is_retry: bool = False
    running: list[Attempt] = field(default_factory=list)
    num_missing: int = 0
    """Its unavailable producers, among the inputs that list theirs."""
    holders: tuple[str, ...] = ()
    size: InputSize = field(default_factory=InputSize)
    failures: tuple[Cause, ...] = ()
    avoided: frozenset[str] = frozenset()

    @property
    def is_available(self) -> bool:
        return self.accepted is not None and not self.accepted.is_output_lost

    @property
    def is_ready(self) -> bool:
        return not self.num_missing and not any(s.num_unavailable for s in self.stage.wide_sources)

    def listed_producers(self) -> Iterator[tuple[StageInput, Task]]:
        for source in self.stage.plan.stage_inputs:
            if source.producers is not None:
                tasks = self.stage.job.stages[source.stage].tasks
                for producer in source.producers[self.index]:
                    yield source, tasks[producer]


class PartSizes:
    """The bytes in each part, summed over a stage's tasks: many at a time, which is faster."""

    def __init__(self, num_parts: int) -> None:
        self._rows = [(0,) * num_parts]

    def add(self, part_bytes: tuple[int, ...]) -> None:
        self._rows.append(part_bytes)
        if len(self._rows) > _ROWS_PER_SUM:
            self.totals()

    def totals(self) -> tuple[int, ...]:
        if len(self._rows) > 1:
            self._rows = [tuple(map(sum, zip(*self._rows, strict=True)))]
        return self._rows[0]


class StageState:
    """An input that reads every task of a stage is "wide", and is tracked by stage and not by
    task, so that nothing here grows as producers times consumers."""

    def __init__(self, job: Job, index: int, plan: Stage) -> None:
        self.job = job
        self.index = index
        self.plan = plan
        self.tasks = [Task(self, number) for number in range(plan.num_tasks)]
        self.num_unavailable = plan.num_tasks
        self.wide_sources = [job.stages[s.stage] for s in plan.stage_inputs if s.producers is None]
        self.wide_readers: list[StageState] = []
        self.listed_readers: dict[int, list[Task]] = {}
        self.is_read = False
        self.part_sizes = PartSizes(plan.num_parts)
        self.outputs: Outputs | None = None
        """Built when first needed, and dropped when an output moves."""
        self.told: dict[WorkerState, list[Outputs | None]] = {}
        """The workers that know this stage, and what they know of each input."""
        self.queue: TaskQueue[Task] = TaskQueue()
        self.overloaded: dict[str | None, list[WorkerState]] = {}
        """By rack, the workers that others may take queued tasks from, the worst last."""
        self.pace = Pace()
        self.spent_backups = 0
        """Backups that are running, or that the first attempt beat."""
        self.started_at: float | None = None
        self.ended_at: float | None = None
        self.chunk_readers = Counter(
            (source.table, source.chunk_for(task))
            for source in plan.table_inputs
            for task in range(plan.num_tasks)
        )
        for source in plan.stage_inputs:
            job.stages[source.stage].is_read = True
        for wide_source in dict.fromkeys(self.wide_sources):
            wide_source.wide_readers.append(self)
        for task in self.tasks:
            for _, producer in task.listed_producers():
                producer.stage.listed_readers.setdefault(producer.index, []).append(task)


class Job:
    def __init__(
        self, graph: JobGraph, placements: Placements, is_background: bool, now: float
    ) -> None:
        self.is_background = is_background
        self.submitted_at = now
        self.stages: list[StageState] = []
        self.first_stage = 0
        """Those before it are of a plan that was given up."""
        self.num_wanted = 0
        self.grow(graph, placements)
        self.num_running = 0
        self.last_attempt = 0
        self.result_from = 0
        """The first result task that the client has yet to read."""
        self.has_remote_readers: bool | None = None
        """Settled once, so that a rerun writes the same bytes."""
        self.attempts: dict[int, Attempt] = {}
        self.workers: dict[WorkerState, None] = {}
        """Those that were given a task."""
        self.slow_workers: set[str] = set()
        self.retries = 0
        self.backup_tasks = 0

    def grow(self, graph: JobGraph, placements: Placements) -> None:
        """Take on the graph's stages past those that it has."""
        self.graph = graph
        self.placements = placements
        for plan in graph.stages[len(self.stages) :]:
            self.stages.append(StageState(self, len(self.stages), plan))
            self.num_wanted += plan.num_tasks
        self.needs_replan = True
        self.is_complete = False

    def tasks(self) -> Iterator[Task]:
        return (task for stage in self.stages for task in stage.tasks)
