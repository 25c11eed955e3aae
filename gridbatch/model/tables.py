"""Stored tables, and the commits that change them."""

import enum

from gridbatch.model.values import value

PLAIN_CHUNK_BYTES = 64 * 1024 * 1024
DEFAULT_PARTITIONER = "bucket-murmur3-v1"
PLACE = "gridbatch.place"
"""A field that any scan can give: the record's chunk, shifted by PLACE_BITS, plus its row there."""
PLACE_BITS = 40


@value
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


class FileKind(enum.Enum):
    RECORDS = 0
    VECTOR = 1
    """A chunk's deletion vector: for each of some segments, a bitmap of its dead records."""
    MARKERS = 2
    """Digests of the keys that upserts removed, each with its `latest_by` values."""


@value
class Role:
    """What a file is to its chunk. Storage keeps files of every kind alike."""

    kind: FileKind = FileKind.RECORDS
    dead: tuple[tuple[str, int], ...] = ()
    """For each bitmap of a vector, the id of its segment and the number of dead records."""
    replaces: tuple[str, ...] = ()
    """The files that a new one stands for."""


@value
class Mask:
    """Where the bitmap of a segment's dead records is."""

    num_dead: int
    vector: str | None = None
    """None if every record is dead."""
    entry: int = 0
    num_bytes: int = 0
    nodes: tuple[str, ...] = ()


@value
class Origin:
    """The fields that a segment was written with, where they may not be those of its table."""

    schema: bytes
    renamed: tuple[tuple[str, str | None], ...] = ()
    """Fields of the table, each with its name in the file, or None if the file lacks it. The
    others have their own names there, or are absent."""

    def name_in_file(self, field: str) -> str | None:
        return dict(self.renamed).get(field, field)


@value
class Segment:
    """One immutable file."""

    id: str
    num_records: int
    """The dead ones too."""
    num_bytes: int
    nodes: tuple[str, ...] = ()
    """The ids of the workers that held a replica when this value was made."""
    statistics: bytes = b""
    """The ranges of its fields, which only storage/segments/statistics.py reads. May be empty."""
    role: Role | None = None
    """None for plain records."""
    first_place: int = 0
    mask: Mask | None = None
    origin: Origin | None = None

    @property
    def kind(self) -> FileKind:
        return self.role.kind if self.role else FileKind.RECORDS

    @property
    def num_dead(self) -> int:
        return self.mask.num_dead if self.mask else 0

    @property
    def vector(self) -> "Segment | None":
        """The file that has its mask."""
        mask = self.mask
        return Segment(mask.vector, 0, mask.num_bytes, mask.nodes) if mask and mask.vector else None


@value
class Chunk:
    segments: tuple[Segment, ...] = ()
    """In commit order."""
    markers: tuple[Segment, ...] = ()

    @property
    def num_records(self) -> int:
        return sum(segment.num_records - segment.num_dead for segment in self.segments)

    @property
    def num_bytes(self) -> int:
        return sum(file.num_bytes for file in self.files)

    @property
    def files(self) -> list[Segment]:
        vectors = {vector.id: vector for each in self.segments if (vector := each.vector)}
        return [*self.segments, *vectors.values(), *self.markers]


@value
class TableVersion:
    """A stored table as it stood at one moment."""

    id: str
    """New with each create and replace; kept by appends, compaction and renaming."""
    name: str | None
    version: int
    """Grows when the records or the fields change, so compaction leaves it alone."""
    schema: bytes
    """A serialized Arrow schema."""
    layout: Layout | None
    chunks: tuple[Chunk, ...]
    replicas: int
    mark: int = 0
    """The number of a change to the catalog, just after which the table had these files."""
    shape: int = 0
    """The number of its set of fields, among those that the table has had."""
    field_ids: tuple[int, ...] = ()
    """Empty while each field's id is its position."""
    num_removed: int = 0
    """In the outcome of a commit, the records that the commit removed."""

    @property
    def num_records(self) -> int:
        return sum(chunk.num_records for chunk in self.chunks)

    @property
    def num_bytes(self) -> int:
        return sum(chunk.num_bytes for chunk in self.chunks)


@value
class Difference:
    """The segments whose live records differ between two versions, as they were in each.

    The two have the same segments in the same places, and the later version's fields.
    """

    before: TableVersion
    after: TableVersion


@value
class Version:
    """An entry of a table's history."""

    version: int
    committed_at_us: int
    """Microseconds since the Unix epoch."""
    operation: str
    commit_id: str | None
    job_id: str | None
    records_added: int
    records_removed: int
    num_records: int


@value
class Reshape:
    """Other fields for a table, with no segment rewritten."""

    old_names: tuple[str, ...]
    schema: bytes
    names: tuple[str, ...]
    sources: tuple[str | None, ...]
    """For each of `names`, the field's old name, or None if it is new."""


class SaveMode(enum.Enum):
    CREATE = "create"
    REPLACE = "replace"
    APPEND = "append"
    COMPACT = "compact"
    EDIT = "edit"
    """Adds and removes records, or changes the fields. It is valid for one version only."""
    ERASE = "erase"
    """Swaps files of any version for copies that lack some records."""


@value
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
    """The table must still be at this version: set by an edit, and by a replace that read it."""
    mark: int = 0
    """That of the version that the write was planned on."""
    shape: int | None = None
    """That of the same version. None will do for a table that has only had one."""
    reshape: Reshape | None = None
    keep_seconds: float | None = None
    """None leaves it as it is."""
    operation: str | None = None
    """What the history calls it, if not by its mode."""

    @classmethod
    def of(cls, table: TableVersion, mode: SaveMode) -> "Target":
        """For a write to a table that exists."""
        version = table.version if mode is SaveMode.EDIT else None
        return cls(table.name, mode, table.layout, None, table.id, version, table.mark, table.shape)


@value
class TableChange:
    target: Target
    schema: bytes
    chunks: tuple[Chunk, ...]
    """For an indexed table, one for each chunk of the layout. For a plain one, in table order;
    an append's go on the end of the last chunk until it is full. So do the records of an edit,
    whose other files belong to the chunk that they are given for."""
    replaces: tuple[tuple[str, ...], ...] = ()
    """Compaction only: for each of `chunks`, the ids of the adjacent segments it stands for."""


@value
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
    job_id: str | None = None
    yielding_leases: tuple[str, ...] = ()
    """For an erasure: those of others that wait for it, and will then be planned again."""
