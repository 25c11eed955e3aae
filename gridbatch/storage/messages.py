"""What clients, data nodes and the name node say to one another."""

from dataclasses import field

from gridbatch.model.errors import Failure
from gridbatch.model.tables import Commit, Difference, TableVersion, Target, Version
from gridbatch.model.values import value
from gridbatch.net.messages import Done, Message, Request
from gridbatch.storage.namenode.rows import TableImage
from gridbatch.storage.reports import ClusterInfo, Disk, FsckReport, NodeInfo, TableHealth


@value
class Peer:
    """A data node, and where to reach it."""

    id: str
    address: str


# From anyone to the name node. Each may be sent again without harm.


@value
class GetInfo(Request[ClusterInfo]):
    pass


@value
class ListNodes(Request[tuple[NodeInfo, ...]]):
    pass


@value
class KeepLease(Request[float]):
    """Opens or renews a lease. The reply is the seconds until it should be renewed."""

    lease: str
    seconds: float | None


@value
class CloseLease(Request[Done]):
    lease: str


@value
class PinTable(Request[TableVersion]):
    name: str
    lease: str
    version: int | None = None
    at_us: int | None = None


@value
class PinDifference(Request[Difference]):
    name: str
    lease: str
    since: int
    until: int | None


@value
class PinHistory(Request[tuple[TableVersion, ...]]):
    name: str
    lease: str


@value
class PinImages(Request[tuple[TableImage, ...]]):
    """Pins every named table at one moment."""

    lease: str


@value
class ReleaseTables(Request[Done]):
    lease: str
    versions: tuple[tuple[str, int], ...]
    """Each a table's id and a mark."""


@value
class GetHistory(Request[tuple[Version, ...]]):
    name: str


@value
class RevertTables(Request[Done]):
    id: str
    versions: dict[str, int]


@value
class Purge(Request[Done]):
    pass


@value
class HoldTable(Request[Done]):
    table_id: str
    name: str | None
    segments: tuple[str, ...]
    lease: str
    mark: int


@value
class LookUpTable(Request[TableVersion | None]):
    name: str


@value
class ListTables(Request[list[str]]):
    pass


@value
class GetHealth(Request[tuple[TableHealth, ...]]):
    pass


@value
class DropTable(Request[Done]):
    id: str
    name: str


@value
class RenameTable(Request[Done]):
    id: str
    old: str
    new: str


@value
class HasTaken(Request[bool]):
    name: str
    commit_id: str


@value
class GetPlacement(Request[tuple[tuple[str, ...], ...]]):
    num_chunks: int


@value
class ApplyCommit(Request[tuple[TableVersion, ...]]):
    commit: Commit
    images: tuple[TableImage, ...] = ()
    """For a restore, what each of the commit's tables is to become."""


@value
class GetOutcome(Request[tuple[TableVersion, ...] | None]):
    id: str


@value
class ListCompactions(Request[list[str]]):
    appends_are_over: bool
    """The cluster is about to stop, so no table need wait to see whether more will come."""


@value
class PlanCompaction(Request[TableVersion | None]):
    name: str
    lease: str
    full: bool


@value
class CheckReplicas(Request[FsckReport]):
    pass


@value
class GetBackup(Request[bytes]):
    pass


@value
class AcceptCatalog(Request[Done]):
    pass


@value
class SetDraining(Request[NodeInfo]):
    worker: str
    draining: bool


@value
class Allotment:
    segment: str
    chain: tuple[Peer, ...]
    """The nodes that should get a replica and have none yet."""
    room_bytes: int
    """What fits in the plain chunk that the segment is expected to go on."""


@value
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


@value
class Whereabouts:
    description: str
    """Names the segment's table and chunk."""
    holders: tuple[Peer, ...]
    patience_seconds: float
    """For how long a replica that cannot be read now may yet turn up."""


@value
class Locate(Request[Whereabouts]):
    segment: str


# Between a data node and the name node.


@value
class Welcome:
    session: str
    heartbeat_seconds: float
    generation: int = 0
    has_copy_work: bool = False
    """The node may have to take a copy of the catalog, or give one up."""


@value
class CopyState:
    """What a data node has of the catalog."""

    ticket: str = ""
    """New with each full report. A change to the copy must cite the latest."""
    generation: int = 0
    """The highest that it has promised to obey."""
    position: tuple[int, ...] = ()
    """Greater for a later copy, and led by its generation. Empty if there is none to read."""
    last_commit: str | None = None
    is_unbroken: bool = False
    """The running process wrote it, and has failed at no write since."""
    is_damaged: bool = False


@value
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
    cluster: str | None = None
    copy: CopyState = field(default_factory=CopyState)


@value
class CopyOrder:
    segment: str
    sources: tuple[Peer, ...]


@value
class Orders:
    last_commit: str | None = None
    """To be remembered before anything is deleted. None if it has not changed."""
    delete: tuple[str, ...] = ()
    set_aside: tuple[str, ...] = ()
    copy: tuple[CopyOrder, ...] = ()


@value
class Heartbeat(Request[Orders | None]):
    """What has changed since the last report. No reply tells the node to register again."""

    node: str
    session: str
    disk: Disk
    added: tuple[str, ...] = ()
    damaged: tuple[str, ...] = ()
    failed_copies: tuple[str, ...] = ()


@value
class Verified:
    num_replicas: int
    num_bytes: int
    damaged: tuple[str, ...]


@value
class VerifyReplicas(Request[Verified]):
    """Answered once the node has read every replica, and reported the damage in a heartbeat."""

    node: str


@value
class FinishDeleting(Request[Done]):
    """Answered once the node has asked for its orders, and removed the files that they name."""

    node: str


# About the workers' copies of the catalog.


@value
class SettleCopies(Request[Done]):
    """Answered once each worker within reach has a copy that is up to date, or none."""


@value
class Sender:
    generation: int
    ticket: str
    serial: int
    """Orders the changes of one run of the name node."""


@value
class UpdateCopy(Request[Done]):
    sender: Sender
    base: int
    """The serial that the copy must be at."""
    put: tuple[tuple[str, bytes], ...]
    delete: tuple[tuple[str, bytes], ...]


@value
class ReplaceCopy(Request[Done]):
    sender: Sender
    content: bytes | None
    """A catalog file, or None to keep no copy."""


@value
class TakeOver(Request[CopyState]):
    """Answered once the node refuses every name node of an earlier generation."""

    node: str
    generation: int


@value
class GetCopy(Request[bytes]):
    node: str


# Streams to and from a data node.


@value
class PutSegment(Message):
    """Followed by pieces, and answered by `Stored`. The receiver is the first of the chain."""

    segment: str
    chain: tuple[Peer, ...]


@value
class GetSegment(Message):
    """Answered by pieces."""

    segment: str


@value
class Piece(Message):
    """Goes with whole blocks of a segment, of which only the very last may be short."""

    digests: bytes
    total_bytes: int | None
    """Set on the last piece."""


@value
class Stored(Message):
    nodes: tuple[str, ...]
    """The start of the chain, as far as it has synced the segment."""
    failure: Failure | None = None
    """What stopped the next node."""
