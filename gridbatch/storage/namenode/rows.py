"""The rows of the catalog. They are stored by class name, so renaming one changes the format."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from gridbatch.model.tables import FileKind, Layout
from gridbatch.model.values import value

RowKey = tuple[str, tuple[object, ...]]


@value
class Row:
    KEY_FIELDS: ClassVar[tuple[str, ...]] = ("id",)

    @property
    def key(self) -> RowKey:
        return type(self).__name__, tuple(getattr(self, name) for name in self.KEY_FIELDS)


@value
class ClusterRow(Row):
    id: str
    default_chunks: int
    default_replicas: int
    run: str
    sequence: int = 0
    last_commit: str | None = None
    """The stamp of the latest change to a named table."""
    generation: int = 0
    """Grows when a name node takes another's place. Workers obey only the highest."""


@value
class PastRunRow(Row):
    id: str
    last_sequence: int
    is_cut_short: bool = False
    """The run went further in a catalog that was lost, and the operator has accepted that."""


@value
class LeaseRow(Row):
    id: str
    stamp: str
    seconds: float | None


@value
class DisownedRow(Row):
    """The stamp of a lease whose segments may have been committed in a catalog that was lost."""

    id: str


@value
class HoldRow(Row):
    """A lease keeps the segments that a table had just after the change numbered `mark`."""

    KEY_FIELDS = ("lease", "table", "mark")
    lease: str
    table: str
    mark: int


@value
class Shape:
    """The fields that a table had at some time. A field keeps its id when it is renamed."""

    schema: bytes
    names: tuple[str, ...]
    ids: tuple[int, ...]


@value
class TableRow(Row):
    id: str
    name: str | None
    is_listed: bool
    """False if it is unnamed, replaced or dropped: it then lasts as long as it is held."""
    lineage: str
    """Shared with the tables that it replaced. Its history and commit ids belong to this."""
    version: int
    schema: bytes
    layout: Layout | None
    num_chunks: int
    replicas: int
    mark: int = 0
    """The number of the latest change to it."""
    shapes: tuple[Shape, ...] = ()
    """Empty until its fields first change."""
    shape: int = 0
    keep_seconds: float = 0
    reverted: int = 0
    """The number of the latest revert, and `erased` that of the latest erasure."""
    erased: int = 0


@value
class VersionRow(Row):
    """A kept version of a named table."""

    KEY_FIELDS = ("lineage", "version")
    lineage: str
    version: int
    table: str
    mark: int
    committed_at_us: int
    operation: str
    commit_id: str | None
    job_id: str | None
    records_added: int
    records_removed: int
    num_records: int
    num_chunks: int
    shape: int
    layout: Layout | None
    follows: str | None = None
    """The table of the version before, while that is kept."""

    @property
    def holds(self) -> list[tuple[str, int]]:
        """The files from just before its commit, which are the last version's, and just after.

        No compaction lies between the two, so they differ by no more than the commit made them.
        """
        return [(self.follows, self.mark - 1), (self.table, self.mark)] if self.follows else []


@value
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
    """The number of the change that took it out."""
    appends: int = 0
    """How many appended segments it stands for that compaction has yet to settle."""
    statistics: bytes = b""
    kind: FileKind = FileKind.RECORDS
    shape: int = 0
    dead: tuple[tuple[str, int], ...] = ()
    """As in `Role`."""
    earlier: tuple[tuple[int, int], ...] = ()
    """The `born` and `retired` that it had before each revert that brought it back."""

    def is_live_at(self, mark: int) -> bool:
        if mark >= self.born:
            return self.retired is None or mark < self.retired
        return any(born <= mark < retired for born, retired in self.earlier)


@value
class TakenRow(Row):
    KEY_FIELDS = ("lineage", "commit_id")
    lineage: str
    commit_id: str
    marks: tuple[int, ...] = (0,)
    """The changes that took it and freed it, in turn."""

    def is_taken_at(self, mark: int) -> bool:
        return bisect.bisect_right(self.marks, mark) % 2 == 1


@value
class Saved:
    """Enough to rebuild the version of a table that a commit gave."""

    table: str
    name: str | None
    version: int
    num_chunks: int
    mark: int
    num_segments: int
    """Files of every kind."""
    shape: int = 0
    num_removed: int = 0

    @classmethod
    def of(cls, table: TableRow, mark: int, num_files: int, num_removed: int) -> "Saved":
        numbers = table.version, table.num_chunks, mark, num_files, table.shape, num_removed
        return cls(table.id, table.name, *numbers)


@value
class OutcomeRow(Row):
    id: str
    sequence: int
    saved: tuple[Saved, ...] = ()


@value
class NodeRow(Row):
    id: str
    address: str
    rack: str | None
    is_dead: bool = False
    is_draining: bool = False
    is_drained: bool = False
    """It was draining and held nothing when last heard, so it is not missed if it goes."""


@value
class GroupRow(Row):
    """Where the chunks of the indexed tables with `id` chunks lie."""

    id: int
    nodes: tuple[tuple[str, ...], ...]


@value
class TableImage:
    """The latest version of a named table, as a full backup stores it."""

    table: TableRow
    files: tuple[SegmentRow, ...]
    commit_ids: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.table.name or ""


@dataclass
class Change:
    """One transaction: written to the disk first, and only then applied in memory."""

    put: list[Row] = field(default_factory=list)
    delete: list[Row] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.put or self.delete)

    def __add__(self, other: "Change") -> "Change":
        return Change(self.put + other.put, self.delete + other.delete)

    def by_row(self) -> dict[RowKey, "Change"]:
        """Joining these with `|` leaves the last word on each row."""
        deletions = {row.key: Change(delete=[row]) for row in self.delete}
        return deletions | {row.key: Change([row]) for row in self.put}

    @classmethod
    def of(cls, parts: Iterable["Change"]) -> "Change":
        whole = cls()
        for part in parts:
            whole.put += part.put
            whole.delete += part.delete
        return whole
