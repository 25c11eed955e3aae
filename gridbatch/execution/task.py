"""A running task, and the program that a stage gives to its executors."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from gridbatch.columns.batching import empty_batch
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.execution.whole_records import show_whole_records
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import JobError
from gridbatch.model.task import TaskContext
from gridbatch.model.units import KIB, MIB
from gridbatch.model.values import value

MAX_BATCH_BYTES = 8 * MIB
_MIN_BATCH_BYTES = 64 * KIB
# The rest of a slot's memory is for the batches on their way between operators.
_OPERATORS_SHARE = 0.7

Fields = frozenset[str] | None
"""Some fields by name, or None for all."""


class Slot:
    """Stands for an input in steps, which are planned before a stage numbers its inputs."""


class Hint(NamedTuple):
    """A scan may leave out the records for which the condition is not true."""

    scan: Slot
    condition: Bound
    is_tested: bool
    """On each record, and not only on the ranges of many."""


class Task:
    def __init__(
        self,
        context: TaskContext,
        positions: Mapping[Slot, int] | None = None,
        memory_holders: int = 1,
    ) -> None:
        self.context = context
        self.index = context.task_index
        self._positions = positions or {}
        self.whole_inputs: list[Callable[[], Stream]] = []
        """Each reads an input again with all its fields, to show what a function failed on."""
        self.read_to_the_end: list[Stream] = []
        """The task fails if one of these does, even past the records that were wanted of it."""
        self.hints: tuple[Hint, ...] = ()
        self.followers: Sequence[Task] = ()
        """The same task for each further chunk that it reads in one stream with this one."""
        self.read_ahead: dict[object, tuple[Stream, list[Hint]]] = {}
        """The small side of a join and its hints, between the calls of the join's two steps."""
        batch_bytes = min(MAX_BATCH_BYTES, max(_MIN_BATCH_BYTES, context.memory_bytes // 96))
        self.workspace = Workspace(
            memory_bytes=int(context.memory_bytes * _OPERATORS_SHARE / max(1, memory_holders)),
            batch_bytes=context.batch_bytes or batch_bytes,
            scratch_dir=context.scratch_dir,
            counters=context.counters,
            job_state=context.job_state,
            stage_state=context.stage_state,
        )

    def position(self, slot: Slot) -> int:
        """Among the stage's tables, or among the earlier stages that it reads."""
        return self._positions[slot]

    def numbered(self, index: int, slots: Mapping[Slot, Slot]) -> "Task":
        """The same task, to steps that number their chunks, and name their inputs, otherwise."""
        twin = copy.copy(self)
        twin.index = index
        twin._positions = {theirs: self._positions[own] for theirs, own in slots.items()}
        return twin

    def hinting(self, hints: Iterable[Hint]) -> "Task":
        """The same task, to steps of whose records fewer are wanted."""
        twin = copy.copy(self)
        twin.hints = (*self.hints, *hints)
        return twin

    def chunk_by_chunk(self) -> list["Task"]:
        """This task and its followers, each for its own chunk alone."""
        twins = [copy.copy(each) for each in (self, *self.followers)]
        for twin in twins:
            twin.hints, twin.followers = self.hints, ()
        return twins


Step = Callable[[Task], Stream]
"""Gives a task's records. Steps are partials of module functions, so that they pickle small."""
Sink = Callable[[Task], None]
"""Runs a whole task."""


@value
class Program:
    sink: Sink
    positions: Mapping[Slot, int]
    memory_holders: int

    def run(self, context: TaskContext) -> None:
        task = Task(context, self.positions, self.memory_holders)
        try:
            self.sink(task)
            while task.read_to_the_end:
                deque(task.read_to_the_end.pop().batches, maxlen=0)
        except JobError as error:
            show_whole_records(error, task.whole_inputs)
            raise


def kept_fields(schema: pa.Schema, wanted: Fields) -> list[str]:
    """If none is wanted the narrowest stays, since operators need a column to count by."""
    names: list[str] = schema.names
    if wanted is None or not names:
        return names
    return [name for name in names if name in wanted] or [min(schema, key=_bit_width).name]


def project(stream: Stream, names: Collection[str]) -> Stream:
    names = list(names)
    if names == stream.schema.names:
        return stream
    return Stream(subschema(stream.schema, names), (b.select(names) for b in stream.batches))


def prune(stream: Stream, wanted: Fields) -> Stream:
    return project(stream, kept_fields(stream.schema, wanted))


def subschema(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema([schema.field(name) for name in names])


@functools.lru_cache(maxsize=64)
def load_schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def dump_schema(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def one_batch(stream: Stream) -> pa.RecordBatch:
    """Gather a stream that is known to be small."""
    return pa.concat_batches([empty_batch(stream.schema), *stream.batches])


def _bit_width(field: pa.Field) -> float:
    try:
        return float(field.type.bit_width)
    except ValueError:
        return float("inf")
