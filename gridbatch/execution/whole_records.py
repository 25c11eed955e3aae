"""Showing all of a record that a function failed on, where only some fields were read for it.

The record is looked for in the task's inputs, so that the function is not called again.
"""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from gridbatch.columns.batching import gather
from gridbatch.columns.stream import Stream
from gridbatch.columns.values import to_python
from gridbatch.model.errors import GridBatchError, JobError
from gridbatch.udf.function import failed_records, show_arguments
from gridbatch.udf.records import Record, to_records


def show_whole_records(error: JobError, inputs: Sequence[Callable[[], Stream]]) -> None:
    """Add a line to the error for each argument of the failed call that an input has more of."""
    for part in failed_records(error):
        for read in tuple(inputs):
            with contextlib.suppress(GridBatchError):  # The function's error matters more.
                if whole := _first_like(part, read()):
                    line = f"The first input record with those values is {show_arguments([whole])}"
                    error.args = (f"{error}\n{line}",)
                    break


def _first_like(part: Record, stream: Stream) -> Record | None:
    if not set(part) < set(stream.schema.names):
        return None
    for batch in stream.batches:
        for name in part:
            # As text, a NaN equals itself.
            is_like = map(repr(part[name]).__eq__, map(repr, to_python(batch.column(name))))
            batch = gather(batch, np.flatnonzero(np.fromiter(is_like, np.bool_)))
        if len(batch):
            return to_records(batch[:1])[0]
    return None
