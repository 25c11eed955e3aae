"""The net of some added and some removed records: equal ones cancel each other."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import batch_size, gather
from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers
from gridbatch.columns.constants import constant_array
from gridbatch.columns.keys.digests import spelt
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.families import key_kind
from gridbatch.ops.sort.external import sort

WEIGHT = "gridbatch.weight"
"""1 in an added record, and -1 in a removed one."""
CHANGE = "_change"


def net_changes(stream: Stream, first_keys: Sequence[str], ws: Workspace) -> Stream:
    """Give what is left, sorted by `first_keys`, with CHANGE in the place of WEIGHT."""
    fields = pa.schema([field for field in stream.schema if field.name != WEIGHT])
    nested = {f"gridbatch.spelt.{f.name}": f.name for f in fields if key_kind(f.type) is None}
    keys = list(
        dict.fromkeys([*first_keys, *(f.name for f in fields if key_kind(f.type)), *nested])
    )
    schema = pa.schema([*stream.schema, *(pa.field(name, pa.large_binary()) for name in nested)])
    comparable = (
        pa.record_batch([*b.columns, *(spelt(b.column(name)) for name in nested.values())], schema)
        for b in stream.batches
    )
    runs = _totals(sort(Stream(schema, comparable), keys, ws), keys)
    batches = (
        batch
        for records, totals in runs
        for batch in _repeated(records.select(fields.names), totals, ws.batch_bytes)
    )
    return Stream(fields.append(pa.field(CHANGE, pa.string())), batches)


def _totals(stream: Stream, keys: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, Numbers]]:
    """A record of each run, and the sum of the run's weights."""
    held = None
    for batch, starts in key_runs(stream, keys):
        firsts = np.flatnonzero(np.append(True, starts[1:]))
        totals = np.add.reduceat(as_numbers(batch.column(WEIGHT)).astype(np.int64), firsts)
        if held is not None:
            if not starts[0]:
                totals[0], held[1][-1] = totals[0] + held[1][-1], 0
            yield held
        held = gather(batch, firsts), totals
    if held is not None:
        yield held


def _repeated(
    records: pa.RecordBatch, totals: Numbers, batch_bytes: int
) -> Iterator[pa.RecordBatch]:
    ends, words = np.cumsum(np.abs(totals)), constant_array(["removed", "added"])
    step = max(1, len(records) * batch_bytes // batch_size(records))
    for start in range(0, ends[-1], step):
        rows = np.searchsorted(ends, np.arange(start, min(start + step, ends[-1])), "right")
        changes = words.take(as_arrow((totals[rows] > 0).astype(np.int8)))
        yield gather(records, rows).append_column(CHANGE, changes)
