"""Flows of constants, and of ranges of integers."""

from functools import partial

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Task
from gridbatch.plan.logical.generated import Generated
from gridbatch.plan.physical.staging.exchange import chunks_for
from gridbatch.plan.physical.staging.flow import Flow

_INTEGER_BYTES = 8


def plan_generated(node: Generated) -> Flow:
    if isinstance(node.records, range):
        num_bytes = len(node.records) * _INTEGER_BYTES
        num_chunks = chunks_for(num_bytes, node.default_chunks)
        step = partial(_integers, node.schema, node.records, num_chunks)
    else:
        batch = node.records.batch.select(node.names)
        num_bytes, num_chunks, step = batch.nbytes, 1, partial(_constants, batch)
    return Flow(
        step,
        num_chunks,
        node.default_chunks,
        max_bytes=num_bytes,
        is_rereadable=True,
        operators=("values",),
    )


def _constants(batch: pa.RecordBatch, task: Task) -> Stream:
    return Stream(batch.schema, iter([batch]))


def _integers(schema: pa.Schema, numbers: range, num_chunks: int, task: Task) -> Stream:
    start, stop = (len(numbers) * n // num_chunks for n in (task.index, task.index + 1))
    length = max(1, task.workspace.batch_bytes // _INTEGER_BYTES)
    parts = (numbers[first : min(first + length, stop)] for first in range(start, stop, length))
    columns = (as_arrow(np.arange(len(part)) * part.step + part.start) for part in parts)
    return Stream(schema, (pa.record_batch([column], schema=schema) for column in columns))
