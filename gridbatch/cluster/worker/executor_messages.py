"""What a worker and its executors say to each other, each message after its length."""

import signal
import struct
from dataclasses import field

from gridbatch.cluster.orders import StageSpec, TaskFailed
from gridbatch.execution.output_file import PartFile
from gridbatch.model import codec
from gridbatch.model.task import SegmentFile, TaskCounters
from gridbatch.model.values import value

LENGTH = struct.Struct("<Q")
LAST_STACK_SIGNAL = signal.SIGVTALRM
"""Has an executor write its stack to its lifeline, and die. Functions have little use for it."""


@value
class TaskRequest:
    attempt: int
    job: str
    stage: int
    task: int
    spec: StageSpec | None
    """None if this executor was sent it before."""
    segments: tuple[tuple[SegmentFile, ...], ...]
    parts: tuple[tuple[PartFile, ...], ...]
    memory_bytes: int
    scratch_dir: str
    output_path: str


@value
class TaskReply:
    digest: int = 0
    part_bytes: tuple[int, ...] = ()
    counters: TaskCounters = field(default_factory=TaskCounters)
    schema: bytes | None = None
    saved: tuple[SegmentFile, ...] = ()
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    failed: TaskFailed | None = None
    damaged_segment: str | None = None


@value
class ToExecutor:
    run: TaskRequest | None = None
    ended_job: str | None = None


@value
class FromExecutor:
    reply: TaskReply | None = None
    """None says that the executor is ready, or later that it has loaded a program."""


def framed(message: ToExecutor | FromExecutor) -> bytes:
    body = codec.encode(message)
    return LENGTH.pack(len(body)) + body
