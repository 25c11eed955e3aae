"""The requests that the master and the workers serve."""

from gridbatch.cluster.orders import Events, Orders, Printed, WorkerInfo
from gridbatch.cluster.views import (
    Activity,
    ClusterStatus,
    JobDetail,
    JobOutcome,
    JobPage,
    ResultPiece,
)
from gridbatch.model.graph import JobGraph
from gridbatch.model.reports import JobReport
from gridbatch.model.units import MIB
from gridbatch.model.values import value
from gridbatch.net.messages import Done, Message, Request

PRINTED_CHARACTERS_PER_JOB = MIB
RECONNECT_SECONDS = 0.2
"""The pause between tries to reach a node that is away."""


@value
class ClusterAddress:
    namenode_address: str
    cluster_id: str | None


@value
class Hello(Request[ClusterAddress]):
    pass


@value
class FindNameNode(Request[ClusterAddress]):
    """Answered even before the name node is, since one that recovers needs the workers first."""


@value
class GetStatus(Request[ClusterStatus]):
    pass


@value
class SubmitJob(Request[Done]):
    graph: JobGraph


@value
class AttendJob(Message):
    """Opens a stream that stays silent until the job is over. If it drops, the client is gone."""

    job: str


@value
class JobUpdate:
    epoch: int
    printed: tuple[Printed, ...]
    num_printed: int
    outcome: JobOutcome
    """Its report's state says whether this is the end."""


@value
class WatchJob(Request[JobUpdate]):
    """Answered when the job ends or has printed, or else when progress is next due."""

    job: str
    wants_progress: bool
    epoch: int
    num_printed: int


@value
class ResultLocation:
    epoch: int
    pieces: tuple[ResultPiece, ...]
    dead_after_seconds: float


@value
class LocateResult(Request[ResultLocation]):
    """Answered once the output of `first_task` and of those after it is there to be read."""

    job: str
    first_task: int
    epoch: int = 0
    lost_attempt: int | None = None


@value
class EndJob(Request[JobReport]):
    """Cancel the job or, if it has succeeded, let its result go."""

    job: str


@value
class ListJobs(Request[list[JobReport]]):
    pass


@value
class FindJobs(Request[JobPage]):
    """Each word of `search` is a job's id, or is in its description, state or stages' names."""

    search: str
    before: int | None


@value
class GetActivity(Request[Activity]):
    pass


@value
class GetJob(Request[JobDetail]):
    job: str
    with_attempts: bool


@value
class CompactionStarted:
    job: str | None


@value
class CompactTable(Request[CompactionStarted]):
    name: str


@value
class ForgetRecords(Request[Done]):
    """Answered once no node's files have anything left of the records that this job erased."""

    job: str


@value
class AwaitJobFilesGone(Request[Done]):
    """From the master to a worker, about a job that has ended and those that ended before it."""

    job: str


@value
class Join(Message):
    """Opens the stream on which one incarnation of a worker gets orders and sends events."""

    worker: WorkerInfo


@value
class Welcome(Message):
    epoch: int
    dead_after_seconds: float


@value
class Obey(Message):
    orders: Orders


@value
class Tell(Message):
    """With no events, a heartbeat."""

    events: Events


@value
class Usage:
    bytes_sent: int = 0
    bytes_received: int = 0
    disk_free_bytes: int = 0
    disk_total_bytes: int = 0
    memory_used_bytes: int = 0


@value
class GetUsage(Request[Usage]):
    pass
