"""What clients, data nodes and the name node say to one another."""

from dataclasses import dataclass

from gridbatch.model.errors import Failure
from gridbatch.model.tables import Commit, TableVersion, Target
from gridbatch.net.messages import Done, Message, Request
from gridbatch.storage.reports import ClusterInfo, Disk, FsckReport, NodeInfo, TableHealth


@dataclass(frozen=True)
class Peer:
    """A data node, and where to reach it."""

    id: str
    address: str


# From anyone to the name node. Each may be sent again without harm.


@dataclass(frozen=True)
class GetInfo(Request[ClusterInfo]):
    pass


@dataclass(frozen=True)
class ListNodes(Request[tuple[NodeInfo, ...]]):
    pass


@dataclass(frozen=True)
class KeepLease(Request[float]):
    """Opens or renews a lease. The reply is the seconds until it should be renewed."""

    lease: str
    seconds: float | None


@dataclass(frozen=True)
class CloseLease(Request[Done]):
    lease: str


@dataclass(frozen=True)
class PinTable(Request[TableVersion]):
    name: str
    lease: str


@dataclass(frozen=True)
class HoldTable(Request[Done]):
    table_id: str
    name: str | None
    segments: tuple[str, ...]
    lease: str


@dataclass(frozen=True)
class LookUpTable(Request[TableVersion | None]):
    name: str


@dataclass(frozen=True)
class ListTables(Request[list[str]]):
    pass


@dataclass(frozen=True)
class GetHealth(Request[tuple[TableHealth, ...]]):
    pass


@dataclass(frozen=True)
class DropTable(Request[Done]):
    id: str
    name: str


@dataclass(frozen=True)
class RenameTable(Request[Done]):
    id: str
    old: str
    new: str


@dataclass(frozen=True)
class HasTaken(Request[bool]):
    name: str
    commit_id: str


@dataclass(frozen=True)
class GetPlacement(Request[tuple[tuple[str, ...], ...]]):
    num_chunks: int


@dataclass(frozen=True)
class ApplyCommit(Request[tuple[TableVersion, ...]]):
    commit: Commit


@dataclass(frozen=True)
class GetOutcome(Request[tuple[TableVersion, ...] | None]):
    id: str


@dataclass(frozen=True)
class ListCompactions(Request[list[str]]):
    appends_are_over: bool
    """The cluster is about to stop, so no table need wait to see whether more will come."""


@dataclass(frozen=True)
class PlanCompaction(Request[TableVersion | None]):
    name: str
    lease: str
    full: bool


@dataclass(frozen=True)
class CheckReplicas(Request[FsckReport]):
    pass


@dataclass(frozen=True)
class GetBackup(Request[bytes]):
    pass


@dataclass(frozen=True)
class AcceptCatalog(Request[Done]):
    pass


@dataclass(frozen=True)
class SetDraining(Request[NodeInfo]):
    worker: str
    draining: bool


@dataclass(frozen=True)
class Allotment:
    segment: str
    chain: tuple[Peer, ...]
    """The nodes that should get a replica and have none yet."""
    room_bytes: int
    """What fits in the plain chunk that the segment is expected to go on."""


@dataclass(frozen=True)
class Allot(Request[Allotment]):
    """Asks where a new segment goes."""

    lease: str
    target: Target
    chunk: int
    writer: str | None = None
    """The data node that has the bytes, if one does."""
    follows: str | None = None
    """The writer's previous segment, which has left its link."""
    segment: str | None = None
    """Set when asking again for the same segment, as are `stored` and `avoid`."""
    stored: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()


@dataclass(frozen=True)
class Whereabouts:
    description: str
    """Names the segment's table and chunk."""
    holders: tuple[Peer, ...]
    patience_seconds: float
    """For how long a replica that cannot be read now may yet turn up."""


@dataclass(frozen=True)
class Locate(Request[Whereabouts]):
    segment: str


# Between a data node and the name node.


@dataclass(frozen=True)
class Welcome:
    session: str
    heartbeat_seconds: float


@dataclass(frozen=True)
class Register(Request[Welcome]):
    """A data node's full report. It voids all earlier reports and orders."""

    node: str
    incarnation: str
    address: str
    rack: str | None
    last_commit: str | None
    """The stamp of the latest commit that the node has heard of."""
    segments: tuple[str, ...]
    damaged: tuple[str, ...]
    disk: Disk


@dataclass(frozen=True)
class CopyOrder:
    segment: str
    sources: tuple[Peer, ...]


@dataclass(frozen=True)
class Orders:
    last_commit: str | None = None
    """To be remembered before anything is deleted. None if it has not changed."""
    delete: tuple[str, ...] = ()
    set_aside: tuple[str, ...] = ()
    copy: tuple[CopyOrder, ...] = ()


@dataclass(frozen=True)
class Heartbeat(Request[Orders | None]):
    """What has changed since the last report. No reply tells the node to register again."""

    node: str
    session: str
    disk: Disk
    added: tuple[str, ...] = ()
    damaged: tuple[str, ...] = ()
    failed_copies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verified:
    num_replicas: int
    num_bytes: int
    damaged: tuple[str, ...]


@dataclass(frozen=True)
class VerifyReplicas(Request[Verified]):
    """Answered once the node has read every replica, and reported the damage in a heartbeat."""

    node: str


# Streams to and from a data node.


@dataclass(frozen=True)
class PutSegment(Message):
    """Followed by pieces, and answered by `Stored`. The receiver is the first of the chain."""

    segment: str
    chain: tuple[Peer, ...]


@dataclass(frozen=True)
class GetSegment(Message):
    """Answered by pieces."""

    segment: str


@dataclass(frozen=True)
class Piece(Message):
    """Goes with whole blocks of a segment, of which only the very last may be short."""

    digests: bytes
    total_bytes: int | None
    """Set on the last piece."""


@dataclass(frozen=True)
class Stored(Message):
    nodes: tuple[str, ...]
    """The start of the chain, as far as it has synced the segment."""
    failure: Failure | None = None
    """What stopped the next node."""
