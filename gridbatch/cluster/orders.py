"""What the master tells a worker to do, and what the worker tells it back."""

import enum
from dataclasses import field

from gridbatch.model.errors import Failure
from gridbatch.model.tables import Layout, Segment, Target
from gridbatch.model.task import TaskCounters
from gridbatch.model.values import value


@value
class WorkerInfo:
    id: str
    """The same as its data node's id."""
    incarnation: str
    """New each time it joins. An incarnation starts with no tasks and no outputs."""
    address: str
    rack: str | None
    slots: int
    memory_bytes: int
    link_bytes_per_second: float | None = None


@value
class Outputs:
    """Where the accepted outputs of some tasks lie, in the order of the tasks."""

    addresses: tuple[str, ...]
    holders: tuple[int, ...]
    """Positions in `addresses`."""
    attempts: tuple[int, ...]


@value
class StageInputSpec:
    is_bulk: bool
    is_shared: bool
    """Other tasks may read the same part, so the worker keeps what it fetches."""


@value
class StageSpec:
    """What all the tasks of a stage have in common."""

    name: str
    program: bytes
    table_names: tuple[str | None, ...]
    table_schemas: tuple[bytes, ...]
    table_layouts: tuple[Layout | None, ...]
    stage_inputs: tuple[StageInputSpec, ...]
    num_parts: int
    target: Target | None
    batch_bytes: int | None
    has_remote_readers: bool
    python_version: str
    gridbatch_version: str
    timeout_seconds: float | None = None
    working_dir: str | None = None
    argument: bytes = b""


@value
class ChunkRead:
    chunk: int | None
    segments: tuple[Segment, ...]


@value
class PartRead:
    part: int
    outputs: Outputs | None
    """None: as in the last task of this stage that the worker was given."""


@value
class RunTask:
    attempt: int
    """Unique among all jobs within one epoch of the master."""
    job: str
    stage: int
    task: int
    chunks: tuple[ChunkRead, ...]
    parts: tuple[PartRead, ...]
    spec: StageSpec | None
    """Only with the first task of the stage that a worker is given."""


def attempt_name(job: str, stage: int, task: int, attempt: int) -> str:
    """How every log line about an attempt begins."""
    return f"Job {job} stage {stage} task {task} attempt {attempt}"


@value
class Orders:
    """Obeyed in the order of the fields."""

    runs: list[RunTask] = field(default_factory=list)
    cancels: list[int] = field(default_factory=list)
    """Attempts to stop. Their output, if they have finished, is deleted."""
    ended_jobs: list[str] = field(default_factory=list)

    def extend(self, later: "Orders") -> None:
        self.runs.extend(later.runs)
        self.cancels.extend(later.cancels)
        self.ended_jobs.extend(later.ended_jobs)


@value
class TaskDone:
    attempt: int
    digest: int
    """Of every block of the output."""
    seconds: float
    """Fetching, computing and storing, without waiting for an executor or starting one."""
    part_bytes: tuple[int, ...] = ()
    counters: TaskCounters = field(default_factory=TaskCounters)
    bytes_read_remote: int = 0
    bytes_summaries_remote: int = 0
    peak_memory_bytes: int = 0
    schema: bytes | None = None
    segments: tuple[Segment, ...] = ()


class Cause(enum.Enum):
    """Why an attempt failed, which decides whether and where it is tried again."""

    PROGRAM = 0
    """The task's own code raised, and would again."""
    EXECUTOR_DIED = 1
    WORKER_LOST = 2
    WORKER_FAULT = 3
    """The worker's disk, or its path to another node, failed."""
    NO_REPLICA = 4
    DAMAGED_SEGMENT = 5
    PRODUCER_UNREACHABLE = 6
    OUTPUT_LOST = 7


@value
class TaskFailed:
    attempt: int
    cause: Cause
    failure: Failure
    lost_attempts: tuple[int, ...] = ()
    """Producers whose output could not be read."""


@value
class Printed:
    job: str
    text: str
    is_stderr: bool


@value
class Events:
    """Taken in the order of the fields."""

    printed: list[Printed] = field(default_factory=list)
    began: list[int] = field(default_factory=list)
    """Attempts whose program is running. One that ends quickly is never listed."""
    storing: list[int] = field(default_factory=list)
    """Attempts that have given up their slot."""
    done: list[TaskDone] = field(default_factory=list)
    failed: list[TaskFailed] = field(default_factory=list)
