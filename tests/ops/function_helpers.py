"""Running user functions over small tables, cut into batches of any size."""

from pathlib import Path

import pyarrow as pa

from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace
from gridbatch.columns.types.schemas import conform, normalize_schema, unify
from gridbatch.ops.calls import call_each
from gridbatch.udf.function import UserFunction
from gridbatch.udf.records import to_records

BATCH_ROWS = (1, 3, 100_000)


def room(batch_bytes=1 << 20, memory_bytes=64 << 20):
    """A workspace for work that never spills."""
    return Workspace(memory_bytes, batch_bytes, Path("/nonexistent"))


def in_batches(table, rows=100_000):
    if isinstance(table, dict):
        table = pa.table(table)
    return Stream(table.schema, iter(table.combine_chunks().to_batches(rows)))


def settle(batches):
    batches = list(batches)
    schema = normalize_schema(unify(batch.schema for batch in batches))
    return pa.Table.from_batches([conform(batch, schema) for batch in batches], schema)


def settled(emitted, output=0):
    return settle(batch for number, batch in emitted if number == output)


def side_by_side(*tables, rows=100_000):
    streams = [in_batches(table, rows) for table in tables]
    groups = map(Aligned, zip(*(stream.batches for stream in streams), strict=True))
    return AlignedStream(tuple(stream.schema for stream in streams), groups)


def emitted_by(fn, *tables, rows=100_000, ws=None, **options):
    function = UserFunction(fn, "map", **options)
    return call_each(function, side_by_side(*tables, rows=rows), ws or room())


def same_at_any_batch_size(run):
    """Promise 2: `run(rows)` gives one table, whatever the number of rows in a batch."""
    first, *others = (run(rows) for rows in BATCH_ROWS)
    for other in others:
        assert other.schema == first.schema
        assert list(map(repr, rows_of(other))) == list(map(repr, rows_of(first)))
    return first


def mapped(fn, *tables, **options):
    return same_at_any_batch_size(
        lambda rows: settled(emitted_by(fn, *tables, rows=rows, **options))
    )


def rows_of(table):
    return [record for batch in table.to_batches() for record in to_records(batch)]
