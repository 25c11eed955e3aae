"""A table in the middle of a job: how its chunks are made, and what is known about them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Fields, Sink, Step, Task
from gridbatch.model.errors import unknown_field
from gridbatch.model.tables import Layout
from gridbatch.plan.stages import Draft, StageReads, union_of

Names = tuple[str, ...]


@dataclass(frozen=True)
class Demand:
    """What a later step needs of an earlier one in the same stage."""

    reads: StageReads
    fields: Fields = None
    only_chunk: int | None = None
    """The records of every other chunk will be thrown away."""

    def plus(self, fields: Iterable[str] | None) -> "Demand":
        return replace(self, fields=union_of(self.fields, fields))

    def just(self, fields: Iterable[str] | None) -> "Demand":
        return replace(self, fields=union_of(frozenset(), fields))

    def holding_memory(self) -> "Demand":
        """Count one more operator among those that share the task's memory."""
        self.reads.memory_holders += 1
        return self


Build = Callable[[Demand], Step]


@dataclass(frozen=True)
class Arrangement:
    """What has been proved about where records lie. The default claims nothing."""

    layout: Layout | None = None
    """The partitioning. Its `order_by` is unused: `order` starts with its index."""
    together: Names | None = None
    """Records that agree on these fields are in one chunk."""
    order: Names = ()
    """Each chunk ascends by these fields."""
    index_types: tuple[pa.DataType, ...] | None = None

    @classmethod
    def of(cls, layout: Layout) -> "Arrangement":
        together = None if layout.has_copies else layout.index
        return cls(layout, together, layout.index + layout.order_by)

    def sorted_by(self, order: Names) -> "Arrangement":
        if self.layout and order[: len(self.layout.index)] != self.layout.index:
            return Arrangement(None, self.together, order)
        return replace(self, order=order)

    def keeping(self, is_kept: Callable[[str], bool]) -> "Arrangement":
        """What still holds when the other fields are dropped or overwritten."""
        together = self.together if all(map(is_kept, self.together or ())) else None
        return replace(self, together=together).sorted_by(tuple(takewhile(is_kept, self.order)))

    def renamed(self, new_names: Mapping[str, str]) -> "Arrangement":
        def rename(names: Names) -> Names:
            return tuple(new_names.get(name, name) for name in names)

        return replace(
            self,
            layout=self.layout and replace(self.layout, index=rename(self.layout.index)),
            together=self.together and rename(self.together),
            order=rename(self.order),
        )

    def gathers(self, keys: Names) -> bool:
        return self.together is not None and set(self.together) <= set(keys)

    def stored_layout(self) -> Layout | None:
        return self.layout and replace(self.layout, order_by=self.order[len(self.layout.index) :])


@dataclass(frozen=True)
class Flow:
    build: Build
    """Makes the step with which task i gets chunk i."""
    num_chunks: int
    default_chunks: int
    fields: Names | None = None
    """None until the job runs, as after a function without a schema."""
    arrangement: Arrangement = Arrangement()
    max_bytes: int | None = None
    """A rough bound on its size, if there is one."""
    is_rereadable: bool = False
    """Reading it twice is cheap, and gives the same records."""
    lies_with_table: bool = False
    """Chunk i is made where a stored table's chunk i lies."""
    stays_local: bool = False
    operators: Names = ()
    notes: Names = ()
    before_distribute: "Flow | None" = None
    """The input, if the last step was Distribute."""

    def then(self, operator: str | None, build: Build, **changes: Any) -> "Flow":
        """Add a step in the same task. What `changes` does not name must still be true after it."""
        operators = (*self.operators, operator) if operator else self.operators
        changes = {"is_rereadable": False, "before_distribute": None, **changes}
        return replace(self, build=build, operators=operators, **changes)

    def next_stage(self, build: Build, **changes: Any) -> "Flow":
        """Start a stage that reads this flow's output, and claim nothing but its fields."""
        start = Flow(build, self.num_chunks, self.default_chunks, self.fields)
        return replace(start, **{"max_bytes": self.max_bytes, "is_rereadable": True, **changes})

    def in_place(self, note: str) -> "Flow":
        """Record that an operator relies on where the records already are."""
        return replace(self, stays_local=self.lies_with_table, notes=(*self.notes, note))

    def draft(self, make_sink: Callable[[StageReads], Sink], *last: str, **details: Any) -> Draft:
        """End the stage."""
        layout = self.arrangement.layout
        return Draft(
            operators=(*self.operators, *last),
            num_tasks=self.num_chunks,
            make_sink=make_sink,
            notes=self.notes,
            stays_local=self.stays_local,
            placement_chunks=layout.num_chunks if layout and not self.lies_with_table else None,
            **details,
        )

    def requiring(self, names: Iterable[str], operator: str) -> "Flow":
        """Check that fields exist: now if that can be known, else when the task starts."""
        names = tuple(names)
        if self.fields is not None:
            for name in names:
                if name not in self.fields:
                    raise unknown_field(name, self.fields, operator)
            return self
        return replace(
            self, build=lambda d: partial(_require, self.build(d.plus(names)), names, operator)
        )


def without_repeats(*groups: Iterable[str]) -> Names:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def listed(names: Iterable[str]) -> str:
    return ", ".join(names)


def _require(source: Step, names: Names, operator: str, task: Task) -> Stream:
    return task.require(source(task), names, operator)
