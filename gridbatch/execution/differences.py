"""Reading the records of a chunk that are live in one version and not in another."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Task, load_schema
from gridbatch.ops.changes.net import WEIGHT
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.segments.vectors import dead_rows


def read_difference(task: Task, before_input: int, after_input: int) -> Stream:
    """The inputs are the two sides of a `Difference`. Each record comes with its WEIGHT."""
    context, weight_field = task.context, pa.field(WEIGHT, pa.int8())
    schema = load_schema(context.table_schema(after_input))

    def batches() -> Iterator[pa.RecordBatch]:
        sides = context.segments(before_input), context.segments(after_input)
        for before, after in zip(*sides, strict=True):
            was_dead, is_dead = dead_rows(before), dead_rows(after)
            removed, added = pc.and_not(is_dead, was_dead), pc.and_not(was_dead, is_dead)
            for weight, rows in ((-1, removed), (1, added)):
                for batch in read_segment(
                    after, schema, None, task.workspace.batch_bytes, rows=rows
                ):
                    weights = as_arrow(np.full(len(batch), weight, np.int8))
                    yield batch.append_column(weight_field, weights)

    return Stream(schema.append(weight_field), batches())
