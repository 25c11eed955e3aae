"""The program that merges a run of a chunk's segments into one."""

from gridbatch.execution.scanning import read_chunk
from gridbatch.execution.task import Task
from gridbatch.model.task import TaskContext
from gridbatch.plan.results import store


class Compaction:
    def run(self, context: TaskContext) -> None:
        layout = context.table_layout(0)
        order = layout.index + layout.order_by if layout else ()
        store(lambda task: read_chunk(task, 0, None, order), order, None, Task(context))
