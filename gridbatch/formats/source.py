"""What the planner sees of an input, whatever its format."""

import abc
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from gridbatch.expr.bound import Bound
from gridbatch.model.values import value

REJECTS_SCHEMA = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "text": pa.string()}
)

Split: TypeAlias = Any
"""One task's share of an input. It can be pickled, and only its source can read it."""


class SplitReader(Protocol):
    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """The split's raw batches, whose schemas may differ."""

    def evidence(self) -> bytes:
        """What the batches showed about the types. Call it once they have all been read."""

    def rejects(self) -> Iterator[pa.RecordBatch]:
        """The bad rows that were left out, in `REJECTS_SCHEMA`."""


class Source(abc.ABC):
    """An input that has been opened on the client, and can be pickled.

    Types may depend on every value, so reading has three steps: `read` each split, `settle` on one
    schema from the evidence of them all, then `convert` the raw batches.
    """

    description: str
    is_local: bool
    """False where any worker can read it."""
    fields: tuple[str, ...] | None
    """The final names, if they are known without a full read."""
    schema: pa.Schema | None
    """Set if `read` already gives final batches."""
    num_bytes: int
    """An estimate of the size once decoded."""
    keeps_rejects: bool = False
    is_cheap_to_reread: bool = True
    """Otherwise a job that needs the records twice keeps them."""

    def where(self, condition: Bound) -> "Source":
        """A source that may leave out records for which `condition` is not true.

        It has the same splits.
        """
        return self

    def warn_of_uneven_files(self, ignored: Collection[str]) -> None:
        """For an upsert: warn, now or on settling, of other fields that only some files have."""
        return

    def encoding(self, fields: Collection[str]) -> "Source":
        """A source that may give these fields in the cheaper forms of columns/encodings.py."""
        return self

    @abc.abstractmethod
    def splits(self, target_bytes: int) -> Sequence[Split]:
        """At least one split, in table order."""

    @abc.abstractmethod
    def read(self, split: Split, fields: Sequence[str] | None, batch_bytes: int) -> SplitReader:
        """Read only `fields`, or all of them for None. No fields gives batches of bare counts."""

    @abc.abstractmethod
    def settle(self, evidence: Sequence[bytes]) -> pa.Schema:
        """The schema of the fields that were read, from each split's evidence in order."""

    @abc.abstractmethod
    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        """Turn any rows of a raw batch into any fields of the settled schema."""


class TypedSource(Source):
    """One whose batches have their final types as they are read, and that has no bad rows."""

    @abc.abstractmethod
    def batches(
        self, split: Split, schema: pa.Schema, batch_bytes: int
    ) -> Iterator[pa.RecordBatch]:
        """`schema` has the fields to read."""

    def read(self, split: Split, fields: Sequence[str] | None, batch_bytes: int) -> SplitReader:
        assert self.schema is not None
        names = self.schema.names if fields is None else fields
        schema = pa.schema([self.schema.field(name) for name in names])
        return _TypedSplit(self.batches(split, schema, batch_bytes))

    def settle(self, evidence: Sequence[bytes]) -> pa.Schema:
        return self.schema

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        return raw_batch.select(schema.names)


@value
class _TypedSplit:
    batches: Iterator[pa.RecordBatch]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self.batches

    def evidence(self) -> bytes:
        return b""

    def rejects(self) -> Iterator[pa.RecordBatch]:
        return iter(())
