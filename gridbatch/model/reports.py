"""What the master tells about a job."""

import enum
from dataclasses import dataclass

from gridbatch.model.errors import Failure
from gridbatch.model.warnings import Notice


class JobState(enum.StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class StageReport:
    name: str
    tasks: int
    tasks_done: int = 0
    tasks_running: int = 0
    records: int = 0
    bytes_shuffled: int = 0
    seconds: float = 0.0
    """From the start of its first task to the end of its last."""


@dataclass(frozen=True)
class JobReport:
    """Records and bytes count accepted attempts only."""

    id: str
    description: str
    state: JobState
    submitted_at: float
    """Seconds since the Unix epoch."""
    seconds: float
    stages: tuple[StageReport, ...]
    retries: int = 0
    """Attempts made because an earlier one, or its output, was lost."""
    backup_tasks: int = 0
    records: int = 0
    """Records put out by the stages that no other stage reads."""
    bytes_shuffled: int = 0
    """Records repartitioned or broadcast, whether or not they left their machine."""
    bytes_read_remote: int = 0
    """Chunks and shuffled records that a worker fetched from another."""
    bytes_summaries_remote: int = 0
    """Schemas, samples, boundary records and partial results fetched from another worker."""
    bytes_spilled: int = 0
    peak_memory_bytes: int = 0
    """The largest resident size of an executor while it ran one of the job's tasks."""
    failure: Failure | None = None
    warnings: tuple[Notice, ...] = ()
    was_resumed: bool = False
    """The master restarted while it ran, and began it anew."""

    @property
    def tasks(self) -> int:
        return sum(stage.tasks for stage in self.stages)

    @property
    def tasks_done(self) -> int:
        return sum(stage.tasks_done for stage in self.stages)
