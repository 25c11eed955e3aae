"""What the name node tells about the cluster, its workers and its tables."""

from gridbatch.model.tables import Version
from gridbatch.model.values import value


@value
class ClusterInfo:
    cluster_id: str
    default_chunks: int
    default_replicas: int
    dead_after_seconds: float
    problem: str | None = None
    """Why the name node is read-only, if it is."""


@value
class Disk:
    used_bytes: int = 0
    """Taken by the node's replicas."""
    free_bytes: int = 0
    total_bytes: int = 0


@value
class NodeInfo:
    id: str
    address: str
    rack: str | None
    alive: bool
    """Not declared dead. After a restart the name node gives each node time to report."""
    draining: bool
    disk: Disk
    num_replicas: int | None
    """Held or on their way. None until the node has reported, and once it is dead."""
    drained: bool = False
    """It is draining and holds nothing, so it is not missed if it goes."""


@value
class TableHealth:
    name: str
    index: tuple[str, ...]
    """Empty for a plain table."""
    order_by: tuple[str, ...]
    replicas: int
    """The table's setting."""
    num_records: int
    num_segments: int
    chunk_bytes: tuple[int, ...]
    under_replicated_chunks: tuple[int, ...]
    """Those with fewer replicas than are wanted, and than there are workers, but not none."""
    lost_chunks: tuple[int, ...]
    moving_chunks: tuple[int, ...]
    """Those whose replicas are not yet exactly where placement wants them."""
    chunk_records: tuple[int, ...]
    replicas_wanted: int
    """As `replicas`, however few the workers are; but an embedded cluster wants one."""
    replicas_live: int
    """Those of the chunk that has the fewest."""
    short_chunks: tuple[int, ...]
    """Those with fewer replicas than are wanted, but not none, even with no worker to take more."""
    last_write: Version | None

    @property
    def num_chunks(self) -> int:
        return len(self.chunk_bytes)

    @property
    def num_bytes(self) -> int:
        return sum(self.chunk_bytes)

    @property
    def shortage(self) -> str | None:
        if self.replicas_live >= self.replicas_wanted:
            return None
        return f"Table {self.name!r} has {self.replicas_live} of {self.replicas_wanted} replicas."


@value
class FsckReport:
    replicas_checked: int
    bytes_checked: int
    problems: tuple[str, ...]
    """A sentence for each thing that was wrong, and for damage whether it has been repaired."""
    warnings: tuple[str, ...] = ()
    """A sentence for each table that is short of replicas only for want of workers."""

    @property
    def is_healthy(self) -> bool:
        return not self.problems
