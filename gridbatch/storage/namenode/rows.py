"""The rows of the catalog. They are stored by class name, so renaming one changes the format."""

from dataclasses import dataclass, field
from typing import ClassVar

from gridbatch.model.tables import Layout


@dataclass(frozen=True)
class Row:
    KEY_FIELDS: ClassVar[tuple[str, ...]] = ("id",)


@dataclass(frozen=True)
class ClusterRow(Row):
    id: str
    default_chunks: int
    default_replicas: int
    run: str
    sequence: int = 0
    last_commit: str | None = None
    """The stamp of the latest change to a named table."""


@dataclass(frozen=True)
class PastRunRow(Row):
    id: str
    last_sequence: int
    is_cut_short: bool = False
    """The run went further in a catalog that was lost, and the operator has accepted that."""


@dataclass(frozen=True)
class LeaseRow(Row):
    id: str
    stamp: str
    seconds: float | None


@dataclass(frozen=True)
class DisownedRow(Row):
    """The stamp of a lease whose segments may have been committed in a catalog that was lost."""

    id: str


@dataclass(frozen=True)
class HoldRow(Row):
    """A lease keeps the segments that a table had just after the change numbered `mark`."""

    KEY_FIELDS = ("lease", "table", "mark")
    lease: str
    table: str
    mark: int


@dataclass(frozen=True)
class TableRow(Row):
    id: str
    name: str | None
    is_listed: bool
    """False if it is unnamed, replaced or dropped: it then lasts as long as a lease holds it."""
    lineage: str
    """Shared with the tables that it replaced. Users' commit ids belong to this."""
    version: int
    schema: bytes
    layout: Layout | None
    num_chunks: int
    replicas: int


@dataclass(frozen=True)
class SegmentRow(Row):
    id: str
    table: str
    chunk: int
    position: int
    num_records: int
    num_bytes: int
    born: int
    """The number of the change that added it."""
    retired: int | None = None
    """The number of the compaction that replaced it."""
    appends: int = 0
    """How many appended segments it stands for that compaction has yet to settle."""
    statistics: bytes = b""


@dataclass(frozen=True)
class TakenRow(Row):
    KEY_FIELDS = ("lineage", "commit_id")
    lineage: str
    commit_id: str


@dataclass(frozen=True)
class Saved:
    """Enough to rebuild the version of a table that a commit gave."""

    table: str
    name: str | None
    version: int
    num_chunks: int
    mark: int
    num_segments: int


@dataclass(frozen=True)
class OutcomeRow(Row):
    id: str
    sequence: int
    saved: tuple[Saved, ...] = ()


@dataclass(frozen=True)
class NodeRow(Row):
    id: str
    address: str
    rack: str | None
    is_dead: bool = False
    is_draining: bool = False
    is_drained: bool = False
    """It was draining and held nothing when last heard, so it is not missed if it goes."""


@dataclass(frozen=True)
class GroupRow(Row):
    """Where the chunks of the indexed tables with `id` chunks lie."""

    id: int
    nodes: tuple[tuple[str, ...], ...]


@dataclass
class Change:
    """One transaction: written to the disk first, and only then applied in memory."""

    put: list[Row] = field(default_factory=list)
    delete: list[Row] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.put or self.delete)

    def __add__(self, other: "Change") -> "Change":
        return Change(self.put + other.put, self.delete + other.delete)
