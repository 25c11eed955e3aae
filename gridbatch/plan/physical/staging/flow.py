"""A table in the middle of a job: how its chunks are made, and what is known about them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from gridbatch.execution.task import Slot, Step, Task
from gridbatch.plan.arrangement import NO_CLAIMS, Arrangement, Names, without_repeats
from gridbatch.plan.physical.staging.drafts import Draft, Inputs

Size = TypeVar("Size", int, float)

Origins = Mapping[str, tuple[Slot, pa.Field]]
"""Fields that come unchanged from a scan in the same task. If that scan leaves out the records with
some value there, only the records with that value go missing here."""


class Leeway(NamedTuple):
    """What the reader of a flow can put up with, if that is faster."""

    any_order: bool = False
    cheaper_forms: bool = False
    """Those of columns/encodings.py."""


class Spanning(partial[Any]):
    """A step that, given a task with followers, gives the records of all of their chunks."""


@dataclass(frozen=True, eq=False, repr=False)
class Flow:
    step: Step
    """Gives chunk i to task i. It is sent to the executors, so it holds no node and no flow."""
    num_chunks: int
    default_chunks: int
    reads: Inputs = field(default_factory=dict)
    arrangement: Arrangement = NO_CLAIMS
    max_bytes: int | None = None
    """A rough bound on its size. It decides how a join's result is ordered, so no rule moves it."""
    is_rereadable: bool = False
    """Reading it twice is cheap, and gives the same records."""
    lies_with_table: bool = False
    """Chunk i is made where a stored table's chunk i lies."""
    stays_local: bool = False
    operators: Names = ()
    notes: Names = ()
    depth: int = 0
    """How many steps call each other within a task."""
    memory_holders: int = 0
    """How many of them share the task's memory."""
    merges_segments: bool = False
    """Its order costs a merge, which `given(any_order=True)` saves."""
    work_bytes: float | None = None
    """Roughly what its stage goes through. None where that says nothing of the time it takes."""
    joins_chunks: bool = False
    """A task with several chunks gives them to its later steps as one stream."""
    slot_memory_bytes: int | None = None
    """Of the slots that will run it, where the client knows that."""
    loosen: Callable[[Leeway], Step] | None = None
    origins: Origins = field(default_factory=dict)
    called_on: Arrangement = NO_CLAIMS
    """How the input of the function that made it was arranged."""

    def then(
        self,
        operator: str | None,
        function: Callable[..., Any],
        *arguments: Any,
        holds_memory: bool = False,
        ignores_chunks: bool = False,
        **claims: Any,
    ) -> "Flow":
        """Go on with `function(stream, *arguments, task)` in the same task.

        The result has no index and no order, unless `claims` gives it an arrangement.
        """
        nothing: dict[str, Any] = {
            "arrangement": NO_CLAIMS,
            "is_rereadable": False,
            "loosen": None,
            "origins": {},
        }
        return replace(
            self,
            step=stepping(self.step, function, *arguments, ignores_chunks=ignores_chunks),
            operators=(*self.operators, operator) if operator else self.operators,
            depth=self.depth + 1,
            memory_holders=self.memory_holders + holds_memory,
            **(nothing | claims),
        )

    def given(self, *, any_order: bool = False, cheaper_forms: bool = False) -> "Flow":
        """The same records, for a reader that gives this leeway."""
        step = self.step_given(Leeway(any_order, cheaper_forms))
        arrangement = replace(self.arrangement, order=()) if any_order else self.arrangement
        loosen = None
        if self.loosen is not None and not cheaper_forms:
            loosen = partial(_at_least, any_order, self.loosen)
        return replace(self, step=step, arrangement=arrangement, loosen=loosen)

    def step_given(self, leeway: Leeway) -> Step:
        return self.step if self.loosen is None else self.loosen(leeway)

    def beside(self, other: "Flow") -> "Flow":
        """Let the next step also call `other.step`."""
        return replace(
            self,
            reads={**self.reads, **other.reads},
            lies_with_table=self.lies_with_table or other.lies_with_table,
            stays_local=self.stays_local or other.stays_local,
            operators=self.operators + other.operators,
            notes=without_repeats(self.notes, other.notes),
            work_bytes=total_bytes([self.work_bytes, other.work_bytes]),
            depth=max(self.depth, other.depth),
            memory_holders=self.memory_holders + other.memory_holders,
        )

    def noting(self, note: str) -> "Flow":
        return replace(self, notes=(*self.notes, note))

    def in_place(self, note: str) -> "Flow":
        """Record that an operator relies on where the records already are."""
        return replace(self.noting(note), stays_local=self.lies_with_table)

    def draft(
        self, operator: str | None, sink: Callable[..., None], *arguments: Any, **details: Any
    ) -> Draft:
        """End the stage with `sink(stream, *arguments, task)`."""
        layout = self.arrangement.layout
        return Draft(
            operators=(*self.operators, operator) if operator else self.operators,
            num_tasks=self.num_chunks,
            sink=stepping(self.step, sink, *arguments),
            reads=self.reads,
            memory_holders=self.memory_holders,
            notes=self.notes,
            stays_local=self.stays_local,
            joins_chunks=self.joins_chunks,
            placement_chunks=layout.num_chunks if layout and not self.lies_with_table else None,
            **details,
        )


def _at_least(any_order: bool, loosen: Callable[[Leeway], Step], leeway: Leeway) -> Step:
    return loosen(leeway._replace(any_order=any_order or leeway.any_order))


def total_bytes(sizes: Iterable[Size | None]) -> Size | None:
    listed = list(sizes)
    known = [size for size in listed if size is not None]
    return sum(known[1:], known[0]) if len(known) == len(listed) else None


def stepping(
    source: Step, function: Callable[..., Any], *arguments: Any, ignores_chunks: bool = False
) -> Callable[[Task], Any]:
    """With `ignores_chunks`, one call may stand for those on each of several chunks."""
    kind = Spanning if ignores_chunks and isinstance(source, Spanning) else partial
    return kind(_apply, source, function, arguments)


def _apply(source: Step, function: Callable[..., Any], arguments: Any, task: Task) -> Any:
    return function(source(task), *arguments, task)
