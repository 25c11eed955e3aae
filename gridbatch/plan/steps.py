"""What builders record: steps that become logical nodes once an action has pinned their inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gridbatch.formats.source import Source
from gridbatch.model.errors import UsageError
from gridbatch.model.graph import Pin
from gridbatch.model.tables import TableVersion
from gridbatch.model.values import value
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.traversal import count_readers, walk

MAX_STEPS = 50_000


@dataclass(frozen=True, eq=False)
class Verb:
    make: Callable[..., Node]
    """Takes the nodes of the step's inputs, and then the arguments."""
    arguments: tuple[Any, ...] = ()
    open_inputs: int = 1
    """Any field that one of this many inputs has, named or not, is a field of the result."""
    chains: bool = False
    """Several in a row are one, with all of their inputs and arguments."""


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    verb: Verb
    inputs: tuple["Lazy", ...] = ()
    passed_inputs: int = 0
    """How many of `inputs` have their fields passed through, under the same names and types."""
    changed_fields: frozenset[str] = field(default_factory=frozenset)
    """The exceptions to that."""


class Leaf:
    """An input, which the client opens for each job."""

    inputs: tuple["Lazy", ...] = ()


@dataclass(frozen=True, eq=False)
class Stored(Leaf):
    """A table by name, or one version of it."""

    table: str | TableVersion
    ignores_case: bool = False
    """If no table has just this name, the one that differs only in letter case will do."""


@dataclass(frozen=True, eq=False)
class Past(Leaf):
    """A kept version of a table, by its number or as of a time."""

    name: str
    version: int | None
    at_us: int | None


@dataclass(frozen=True, eq=False)
class Between(Leaf):
    """What changed between two kept versions of a table."""

    name: str
    since: int
    until: int | None


@dataclass(frozen=True, eq=False)
class Changed(Leaf):
    """The table that a change is made to."""

    pin: Pin


@dataclass(frozen=True, eq=False)
class Files(Leaf):
    paths: Any
    options: Mapping[str, Any]
    rejects_table: str | None = None


@dataclass(frozen=True, eq=False)
class Spooled(Leaf):
    """Records from the client's memory."""

    source: Source


Lazy = Step | Leaf


class Entry(NamedTuple):
    verb: Verb
    inputs: tuple[int, ...] = ()


@value
class Recipe:
    """Steps in a flat form, which pickles however long the plan is."""

    entries: Mapping[int, Entry]
    """By number, each after its inputs."""
    ends: tuple[int, ...]

    def without_unused(self) -> "Recipe":
        used = set(self.ends)
        for number in reversed(list(self.entries)):
            if number in used:
                used.update(self.entries[number].inputs)
        return replace(self, entries={n: e for n, e in self.entries.items() if n in used})


def given(node: Node) -> Verb:
    return Verb(_itself, (node,))


def all_steps(roots: Sequence[Lazy]) -> list[Lazy]:
    steps = walk(roots)
    if len(steps) > MAX_STEPS:
        raise UsageError(
            f"This plan has {len(steps):,} steps, and a job may have {MAX_STEPS:,}. If a loop"
            " builds it, cache() the table now and then."
        )
    return steps


def recipe_of(ends: Sequence[Lazy], opened: Mapping[Leaf, Step]) -> tuple[Recipe, dict[Lazy, int]]:
    """Also return each step's number. `opened` has the steps that stand for the leaves."""
    readers = count_readers(ends)
    links = {
        source
        for step in readers
        for source in step.inputs
        if readers[source] == 1 and _are_links(step, source)
    }
    numbers: dict[Lazy, int] = {}
    entries: dict[int, Entry] = {}
    for lazy in walk(ends):
        if lazy in links:
            continue
        for step in walk([opened[lazy]], numbers) if isinstance(lazy, Leaf) else [lazy]:
            assert isinstance(step, Step)
            verb, inputs = _chain(step, links) if step.verb.chains else (step.verb, step.inputs)
            numbers[step] = numbers[lazy] = len(entries)
            entries[len(entries)] = Entry(verb, tuple(numbers[source] for source in inputs))
        if isinstance(lazy, Leaf):
            numbers[lazy] = numbers[opened[lazy]]
    return Recipe(entries, tuple(numbers[end] for end in ends)), numbers


def files_passed_through(lazy: Lazy) -> Iterator[tuple[Files, frozenset[str]]]:
    """Find the files whose fields reach `lazy` as they were read, and the fields that do not."""
    changed: dict[Lazy, frozenset[str]] = {lazy: frozenset()}
    for each in reversed(walk([lazy])):
        if isinstance(each, Files) and each in changed:
            yield each, changed[each]
        elif isinstance(each, Step) and each in changed:
            for source in each.inputs[: each.passed_inputs]:
                changed.setdefault(source, changed[each] | each.changed_fields)


def _are_links(step: Lazy, source: Lazy) -> bool:
    if not (isinstance(step, Step) and isinstance(source, Step)):
        return False
    return step.verb.chains and source.verb.make is step.verb.make


def _chain(last: Step, links: set[Lazy]) -> tuple[Verb, Sequence[Lazy]]:
    inputs: list[Lazy] = []
    arguments = []
    pending: list[Lazy] = [last]
    while pending:
        step = pending.pop()
        if isinstance(step, Step) and (step is last or step in links):
            arguments.append(step.verb.arguments)
            pending += reversed(step.inputs)
        else:
            inputs.append(step)
    in_order = tuple(argument for own in reversed(arguments) for argument in own)
    return replace(last.verb, arguments=in_order, open_inputs=len(inputs)), inputs


def _itself(node: Node) -> Node:
    return node
