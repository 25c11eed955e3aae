"""The keys of a join's small side, as conditions for the scans of its large side."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import batch_size
from gridbatch.columns.encodings import decoded
from gridbatch.columns.stream import Stream
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.execution.task import Hint, Slot, Step, Task
from gridbatch.expr.binding import bind
from gridbatch.expr.expression import field
from gridbatch.model.values import value

MAX_RECORDS = 100_000
_MAX_LISTED_RECORDS = 2048
"""Beyond it, only the least and the greatest key are given."""
_WITHOUT_RANGES = (KeyKind.NULL, KeyKind.DURATION)


@value
class KeyUse:
    """A field of the small side's key, and the stored field that must equal it."""

    name: str
    scan: Slot
    stored: pa.Field
    max_tested: int
    """With so few keys, most row groups have none, so it pays to test each record."""


def is_usable(own: pa.DataType, stored: pa.DataType) -> bool:
    """Whether two keys are equal just when `==` says so. NaN is equal only as a key."""
    if pa.types.is_integer(own) and pa.types.is_integer(stored):
        return True
    is_odd = pa.types.is_floating(own) or isinstance(own, pa.BaseExtensionType)
    return bool(own == stored and not is_odd and key_kind(own) not in _WITHOUT_RANGES)


@dataclass(frozen=True, eq=False)
class WantedKeys:
    """Gives both sides' steps. Whichever a task calls first reads ahead in the small side."""

    small: Step
    large: Step
    uses: Sequence[KeyUse]
    is_broadcast: bool = False
    """So the hints are the same for every task."""

    def small_side(self, task: Task) -> Stream:
        return self._read_ahead(task)[0]

    def large_side(self, task: Task) -> Stream:
        return self.large(task.hinting(self._read_ahead(task)[1]))

    def _read_ahead(self, task: Task) -> tuple[Stream, list[Hint]]:
        if (key := (self, task.index)) in task.read_ahead:
            return task.read_ahead.pop(key)
        stream, head = self.small(task), []
        if self in task.workspace.stage_state:
            task.read_ahead[key] = stream, task.workspace.stage_state[self]
            return task.read_ahead[key]
        room_records, room_bytes, hints = MAX_RECORDS, task.workspace.batch_bytes, []
        for batch in stream.batches:
            head.append(batch)
            room_records, room_bytes = room_records - len(batch), room_bytes - batch_size(batch)
            if min(room_records, room_bytes) < 0:
                break
        else:
            hints = [_hint(use, stream.schema.field(use.name).type, head) for use in self.uses]
        if self.is_broadcast:
            task.workspace.stage_state[self] = hints
        batches = itertools.chain(_drained(head), stream.batches)
        task.read_ahead[key] = Stream(stream.schema, batches), hints
        return task.read_ahead[key]


def _drained(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    batches.reverse()
    while batches:
        yield batches.pop()


def _hint(use: KeyUse, kind: pa.DataType, batches: Sequence[pa.RecordBatch]) -> Hint:
    keys = pa.chunked_array([decoded(batch[use.name], kind) for batch in batches], kind).drop_null()
    stored, is_tested = field(use.stored.name), False
    if len(keys) <= _MAX_LISTED_RECORDS:
        distinct = keys.unique()
        condition, is_tested = stored.isin(distinct), len(distinct) <= use.max_tested
    else:
        condition = stored.between(*pc.min_max(keys).values())
    return Hint(use.scan, bind(condition, pa.schema([use.stored]), "join"), is_tested)
