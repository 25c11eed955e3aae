"""What operators take and give."""

from collections.abc import Iterator
from dataclasses import field
from pathlib import Path
from typing import Any

import pyarrow as pa

from gridbatch.model.task import TaskCounters
from gridbatch.model.values import value


@value
class Stream:
    """Records in one pass. Every batch has exactly `schema`; any may be empty or a slice."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


@value
class Aligned:
    """Batches of one length, where row i of each is an argument of one call."""

    batches: tuple[pa.RecordBatch, ...]
    present: tuple[pa.BooleanArray | None, ...] | None = None
    """In an outer join, the rows that each side really has; its others hold nulls. None is all."""


@value
class AlignedStream:
    schemas: tuple[pa.Schema, ...]
    groups: Iterator[Aligned]

    @classmethod
    def of(cls, stream: Stream) -> "AlignedStream":
        """Each record as the one argument of a call."""
        return cls((stream.schema,), (Aligned((batch,)) for batch in stream.batches))


@value
class Workspace:
    """The room that one operator may use."""

    memory_bytes: int
    """What it may hold at its peak, copies included, before it must spill."""
    batch_bytes: int
    """The size to aim for in the batches that it makes. A batch holds at least one record."""
    scratch_dir: Path
    counters: TaskCounters = field(default_factory=TaskCounters)
    job_state: dict[str, Any] = field(default_factory=dict)
    stage_state: dict[object, Any] = field(default_factory=dict)

    @property
    def max_input_bytes(self) -> int:
        """A batch this large is better worked on whole than cut."""
        return max(self.batch_bytes, min(4 * self.batch_bytes, self.memory_bytes // 16))
