"""Explode and unpivot, which make several records of one."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import cut, gather, record_sizes
from gridbatch.columns.buffers import Numbers, as_arrow
from gridbatch.columns.constants import constant_array
from gridbatch.columns.nesting import split_lists
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.expr.bound import column
from gridbatch.expr.coercion import widened

_ROW_NUMBERS_BYTES = 32


def explode(
    stream: Stream, field: str, keeps_empty: bool, schema: pa.Schema, ws: Workspace
) -> Stream:
    """`schema` has the fields to give, with the items under the name of their list."""
    kept = [name for name in schema.names if name != field]

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, stream.batches):
            lists, others = batch[field], batch.select(kept)
            is_untyped = lists.type == pa.null()
            lengths, items = (
                (np.zeros(len(batch), int), lists) if is_untyped else split_lists(lists)
            )
            first_items = np.cumsum(lengths) - lengths
            counts = np.maximum(lengths, int(keeps_empty))
            for rows, turns in _repeated_rows(counts, record_sizes(others), ws.batch_bytes):
                own = gather(items, np.where(lengths[rows], first_items[rows] + turns, -1))
                columns = [own if n == field else gather(others[n], rows) for n in schema.names]
                yield from cut(pa.RecordBatch.from_arrays(columns, schema=schema), ws.batch_bytes)

    return Stream(schema, batches())


def unpivot(stream: Stream, fields: Sequence[str], schema: pa.Schema, ws: Workspace) -> Stream:
    """`schema` has the fields that stay, then the name's, then the value's."""
    names, value_type = constant_array(fields), schema.types[-1]
    operands = [column(name, stream.schema.field(name).type) for name in fields]
    name_bytes = names.nbytes // len(names)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, stream.batches):
            others = batch.select(schema.names[:-2])
            parts = [widened(batch[each.detail], each, value_type) for each in operands]
            values = cast_exactly(pa.concat_arrays(parts), value_type, schema.names[-1])
            counts, sizes = np.full(len(batch), len(fields)), record_sizes(others) + name_bytes
            for rows, turns in _repeated_rows(counts, sizes, ws.batch_bytes):
                columns = [
                    *(gather(each, rows) for each in others.columns),
                    names.take(as_arrow(turns)),
                    gather(values, turns * len(batch) + rows),
                ]
                yield from cut(pa.RecordBatch.from_arrays(columns, schema=schema), ws.batch_bytes)

    return Stream(schema, batches())


def _repeated_rows(
    counts: Numbers, sizes_bytes: Numbers, batch_bytes: int
) -> Iterator[tuple[Numbers, Numbers]]:
    """Each row `counts` times, and which time that is, as many at once as fit in a batch."""
    sizes_bytes = sizes_bytes + _ROW_NUMBERS_BYTES
    ends, end_bytes = np.cumsum(counts), np.cumsum(counts * sizes_bytes)
    starts = ends - counts
    start = done_bytes = 0
    while start < ends[-1]:
        wanted_bytes = min(done_bytes + batch_bytes, end_bytes[-1])
        first, last = (
            np.searchsorted(ends, start, "right"),
            np.searchsorted(end_bytes, wanted_bytes),
        )
        left_over = (end_bytes[last] - wanted_bytes) // sizes_bytes[last]
        stop, done_bytes = ends[last] - left_over, end_bytes[last] - left_over * sizes_bytes[last]
        span = slice(first, last + 1)
        times = np.minimum(ends[span], stop) - np.maximum(starts[span], start)
        rows = np.repeat(np.arange(first, last + 1), times)
        yield rows, np.arange(start, stop) - starts[rows]
        start = stop
