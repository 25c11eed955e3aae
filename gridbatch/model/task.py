"""What a stage's program is handed when an executor runs one of its tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gridbatch.model.graph import Stage
from gridbatch.model.tables import Layout, Role, Segment
from gridbatch.model.values import value
from gridbatch.model.warnings import Notice


@dataclass
class TaskCounters:
    records: int = 0
    """Records that the task put out."""
    bytes_shuffled: int = 0
    bytes_spilled: int = 0
    made_copies: bool = False
    """A partition function sent a record to several chunks."""
    warnings: tuple[Notice, ...] = ()
    later_stages: tuple[Stage, ...] = ()
    """What the job is to do next, from the task that settled the types for planning it."""


@value
class VectorFile:
    path: str
    num_bytes: int


@value
class SegmentFile:
    """A segment on this machine's disk."""

    path: str
    num_records: int
    num_bytes: int
    statistics: bytes = b""
    """As in `Segment`, and so is `role`."""
    role: Role | None = None
    stored: Segment | None = None
    """What the catalog says of a file that a task is given."""
    vector: VectorFile | None = None


class TaskContext(Protocol):
    """A task's inputs and outputs. All are local files: the worker does the networking."""

    task_index: int
    program: bytes
    """The stage's own, still packed."""
    argument: bytes
    memory_bytes: int
    """This slot's share of the worker's memory."""
    batch_bytes: int | None
    scratch_dir: Path
    """This attempt's own folder, removed when it ends."""
    job_state: dict[str, Any]
    """Shared by the tasks of one job in one executor."""
    stage_state: dict[object, Any]
    """Lasts while an executor runs tasks of one stage, and their shared inputs are the same."""
    counters: TaskCounters
    has_remote_readers: bool
    """The output may cross a link, so compressing it pays."""

    def table_schema(self, table_input: int) -> bytes: ...

    def table_layout(self, table_input: int) -> Layout | None: ...

    def segments(self, table_input: int) -> Sequence[SegmentFile]:
        """The segments of the task's chunk, in commit order."""

    def blocks(self, stage_input: int) -> Sequence[Collection[bytes]]:
        """For each producer in order, the blocks that it wrote, read and checked as they are
        iterated. They can be iterated again."""

    def write_block(self, part: int, block: bytes | memoryview) -> None: ...

    def save_segments(self, schema: bytes, files: Sequence[SegmentFile]) -> None:
        """Hand files in `scratch_dir` over to the stage's target. For an indexed table they are
        the task's chunk. For a plain one each is a chunk, and no file is one empty chunk."""


class TaskProgram(Protocol):
    def run(self, context: TaskContext) -> None: ...
