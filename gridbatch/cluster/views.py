"""What the master tells clients and the status page."""

import enum

from gridbatch.model.errors import Failure
from gridbatch.model.reports import JobReport
from gridbatch.model.tables import TableVersion
from gridbatch.model.values import value


class AttemptState(enum.StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@value
class AttemptReport:
    attempt: int
    stage: int
    task: int
    worker: str
    state: AttemptState
    is_backup: bool
    start_seconds: float
    """Since the job was submitted."""
    end_seconds: float | None
    failure: Failure | None


@value
class JobDetail:
    report: JobReport
    attempts: tuple[AttemptReport, ...]
    """The latest few thousand."""


@value
class JobPage:
    jobs: tuple[JobReport, ...]
    """Newest first."""
    older: int | None
    """Where the next page begins, if there is one."""


@value
class Activity:
    """The jobs in brief. Its cost does not depend on how many the history holds."""

    epoch: int
    running: tuple[JobReport, ...]
    """Newest first."""
    totals: dict[str, int]
    """Of the jobs that ended in this epoch: the number by state, and sums by field."""
    num_failed: int
    """In the last hour."""
    last_failed: JobReport | None


@value
class JobOutcome:
    report: JobReport
    tables: tuple[TableVersion, ...] = ()
    """The saved tables, in stage order."""


@value
class WorkerStatus:
    id: str
    address: str
    rack: str | None
    slots: int = 0
    tasks_running: int = 0
    memory_bytes: int = 0
    disk_free_bytes: int = 0
    disk_total_bytes: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    link_bytes_per_second: float | None = None
    memory_used_bytes: int = 0
    """Resident, of the worker and its executors. 0 where the system does not tell."""


@value
class ClusterStatus:
    cluster_id: str
    namenode_address: str
    workers: tuple[WorkerStatus, ...]
    dead_workers: tuple[WorkerStatus, ...]
    drained_workers: tuple[WorkerStatus, ...] = ()
    """Stopped after a drain. They are soon forgotten."""
    started_at: float = 0.0
    """When the master last started, in seconds since the Unix epoch."""
    has_restarted: bool = False
    """A master ran here before. Not said of an embedded one, which starts with its program."""


@value
class ResultPiece:
    """The output of one task of a job's result stage."""

    address: str
    attempt: int
    digest: int
    num_bytes: int
