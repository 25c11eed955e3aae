"""Writing a task's records as segments of a table."""

from collections.abc import Sequence

from gridbatch.columns.stream import Stream
from gridbatch.execution.scanning import read_chunk
from gridbatch.execution.task import Task, dump_schema
from gridbatch.model.task import TaskContext
from gridbatch.storage.segments.writer import write_segments


def store(stream: Stream, order: Sequence[str], max_bytes: int | None, task: Task) -> None:
    context = task.context
    files = write_segments(stream, context.scratch_dir, max_bytes, order, context.memory_bytes)
    context.counters.records += sum(file.num_records for file in files)
    context.save_segments(dump_schema(stream.schema), files)


class Compaction:
    """The program that merges a run of a chunk's segments into one."""

    def run(self, context: TaskContext) -> None:
        layout, task = context.table_layout(0), Task(context)
        order = layout.index + layout.order_by if layout else ()
        store(read_chunk(task, 0, None, order), order, None, task)
