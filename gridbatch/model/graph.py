"""A job as the master sees it: stages of tasks, what each reads, and opaque code."""

from gridbatch.model.tables import TableVersion, Target
from gridbatch.model.values import value
from gridbatch.model.version import PYTHON_VERSION, VERSION

GRAPH_FORMAT_VERSION = 2
LAST_STAGE = -1


@value
class TableInput:
    """Each task reads one chunk of a stored table."""

    table: int
    """A position in `JobGraph.tables`."""
    chunks: tuple[int | None, ...] | None = None
    """The chunk for each task, where None is no records. By default task i reads chunk i."""
    reads_markers: bool = False
    """The task gets the chunk's markers instead of its segments."""

    def chunk_for(self, task: int) -> int | None:
        return task if self.chunks is None else self.chunks[task]


@value
class StageInput:
    """Each task reads one part of the output of some tasks of an earlier stage."""

    stage: int
    """A position in `JobGraph.stages`."""
    part: int = 0
    part_per_task: bool = False
    """Task i reads part `part + i * part_stride`, as in a shuffle."""
    producers: tuple[tuple[int, ...], ...] | None = None
    """For each task, the earlier tasks that it reads. By default it reads them all."""
    is_bulk: bool = True
    """False for schemas, samples, boundary records and partial results."""
    part_stride: int = 1

    def part_for(self, task: int) -> int:
        return self.part + task * self.part_stride if self.part_per_task else self.part


@value
class Stage:
    name: str
    num_tasks: int
    program: bytes
    """A packed `TaskProgram`. Only executors unpack it. Empty in a compaction."""
    table_inputs: tuple[TableInput, ...] = ()
    stage_inputs: tuple[StageInput, ...] = ()
    num_parts: int = 0
    """How many parts each task's output has."""
    stays_local: bool = False
    """On a healthy cluster each task waits for a worker that holds its input."""
    placement_chunks: int | None = None
    """Task i is best run where chunk i of the tables with this many chunks lies."""
    target: Target | None = None
    """The table that the tasks' segments go to. Task i writes chunk i of an indexed one."""
    argument: bytes = b""
    """What the master has to tell the program."""


@value
class Pin:
    """A table that a job takes by its name, as it is when the job is planned."""

    name: str
    may_be_absent: bool = False
    with_history: bool = False


@value
class Replanning:
    """How to plan a job again, if a table that it changes has changed under it."""

    pins: tuple[Pin, ...]
    program: bytes
    """Takes a `Repinned` as its argument, and gives the job its next stages."""


@value
class Repinned:
    tables: tuple[tuple[TableVersion, ...], ...]
    """For each pin. They follow each other in the job's tables, from `first_table` on."""
    first_table: int
    first_stage: int


@value
class JobGraph:
    id: str
    """Also the id of the lease that holds the job's inputs and writes, and of its commit."""
    description: str
    tables: tuple[TableVersion, ...]
    stages: tuple[Stage, ...]
    """Each reads only from those before it. When all have run, the last may add more."""
    result_stage: int | None = None
    """Part 0 of this stage's output is kept until the client has read it. May be `LAST_STAGE`."""
    commit_id: str | None = None
    client_lease: str | None = None
    """Comes to hold the saved tables."""
    is_detached: bool = False
    """The job goes on when its client is gone."""
    batch_bytes: int | None = None
    """Overrides the batch size that executors derive from their memory."""
    python_version: str = PYTHON_VERSION
    gridbatch_version: str = VERSION
    format_version: int = GRAPH_FORMAT_VERSION
    task_timeout_seconds: float | None = None
    working_dir: str | None = None
    """Where its functions run, on an engine that several programs of one machine share."""
    only_reads: bool = False
    """Not even a stage that is added later saves a table."""
    replanning: Replanning | None = None
