"""Stored tables, and the commits that change them."""

import enum
from dataclasses import dataclass

PLAIN_CHUNK_BYTES = 64 * 1024 * 1024
DEFAULT_PARTITIONER = "bucket-murmur3-v1"


@dataclass(frozen=True)
class Layout:
    """How an indexed table is partitioned. Each chunk is sorted by `index`, then `order_by`."""

    index: tuple[str, ...]
    order_by: tuple[str, ...]
    num_chunks: int
    partitioner: str = DEFAULT_PARTITIONER
    """The default hash's name, or the id of a user's partition function."""
    partition_code: bytes = b""
    """The user's partition function. Only an executor that must route records loads it."""
    has_copies: bool = False
    """Some record went to several chunks, so a chunk number proves nothing about a key."""


@dataclass(frozen=True)
class Segment:
    """One immutable file of records."""

    id: str
    num_records: int
    num_bytes: int
    nodes: tuple[str, ...] = ()
    """The ids of the workers that held a replica when this value was made."""
    statistics: bytes = b""
    """The ranges of its fields, which only storage/segments/statistics.py reads. May be empty."""


@dataclass(frozen=True)
class Chunk:
    segments: tuple[Segment, ...] = ()
    """In commit order."""

    @property
    def num_records(self) -> int:
        return sum(segment.num_records for segment in self.segments)

    @property
    def num_bytes(self) -> int:
        return sum(segment.num_bytes for segment in self.segments)


@dataclass(frozen=True)
class TableVersion:
    """A stored table as it stood at one moment."""

    id: str
    """New with each create and replace; kept by appends, compaction and renaming."""
    name: str | None
    version: int
    """Grows when the records change, so compaction leaves it alone."""
    schema: bytes
    """A serialized Arrow schema."""
    layout: Layout | None
    chunks: tuple[Chunk, ...]
    replicas: int

    @property
    def num_records(self) -> int:
        return sum(chunk.num_records for chunk in self.chunks)

    @property
    def num_bytes(self) -> int:
        return sum(chunk.num_bytes for chunk in self.chunks)


class SaveMode(enum.Enum):
    CREATE = "create"
    REPLACE = "replace"
    APPEND = "append"
    COMPACT = "compact"


@dataclass(frozen=True)
class Target:
    """The table that a write will change, and what must still hold when it commits."""

    name: str | None
    """None makes an unnamed table, which lives as long as a lease holds it."""
    mode: SaveMode
    layout: Layout | None = None
    replicas: int | None = None
    """None keeps an appended table's number, and otherwise takes the cluster's default."""
    table_id: str | None = None
    """The table must still be this one. An append without it creates the table or, if another
    writer just did, needs the same schema and layout."""
    version: int | None = None
    """The table must still be at this version: set by a replace that read it."""


@dataclass(frozen=True)
class TableChange:
    target: Target
    schema: bytes
    chunks: tuple[Chunk, ...]
    """For an indexed table, one for each chunk of the layout. For a plain one, in table order;
    an append's go on the end of the last chunk until it is full."""
    replaces: tuple[tuple[str, ...], ...] = ()
    """Compaction only: for each of `chunks`, the ids of the adjacent segments it stands for."""


@dataclass(frozen=True)
class Commit:
    """One catalog transaction."""

    id: str
    """Recorded with the transaction, so that a retry returns the first outcome."""
    lease: str
    """The lease that the new segments were written under."""
    changes: tuple[TableChange, ...]
    commit_id: str | None = None
    """The user's own id. A table that has already taken it is left as it is."""
    reader_lease: str | None = None
    """A lease that comes to hold the resulting versions, if it is still alive."""
