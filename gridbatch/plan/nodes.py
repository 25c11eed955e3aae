"""The lazy plan that builders make, and its translation into flows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gridbatch.formats.source import Source
from gridbatch.model.tables import TableVersion
from gridbatch.plan.exchange import rereadable
from gridbatch.plan.flow import Flow


@dataclass(frozen=True, eq=False)
class Stored:
    """A table by name, or one version of it."""

    table: str | TableVersion


@dataclass(frozen=True, eq=False)
class Files:
    paths: Any
    options: Mapping[str, Any]
    rejects_table: str | None = None


@dataclass(frozen=True, eq=False)
class Spooled:
    """Records from the client's memory."""

    source: Source


@dataclass(frozen=True, eq=False)
class Operation:
    plan: Callable[..., Flow | tuple[Flow, ...]]
    """Takes the flows of `inputs`, then of `like`."""
    inputs: tuple["Node", ...]
    like: "Node | None" = None
    """A table whose layout matters, but not its records."""
    passed_inputs: int = 0
    """How many of `inputs` have their fields passed through, under the same names and types."""
    changed_fields: frozenset[str] = field(default_factory=frozenset)
    """The exceptions to that."""


@dataclass(frozen=True, eq=False)
class Output:
    """One of the tables that a function with several outputs makes."""

    operation: Operation
    number: int


Leaf = Stored | Files | Spooled
Node = Leaf | Operation | Output


def walk(roots: Iterable[Node]) -> list[Node]:
    """List every node once, each after those that it depends on."""
    ordered: dict[Node, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [node for node in _dependencies(pending[-1]) if node not in ordered]
        if waiting:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def files_passed_through(node: Node) -> Iterator[tuple[Files, frozenset[str]]]:
    """Find the files whose fields reach `node` as they were read, and the fields that do not."""
    pending: list[tuple[Node, frozenset[str]]] = [(node, frozenset())]
    while pending:
        current, changed = pending.pop()
        if isinstance(current, Files):
            yield current, changed
        elif isinstance(current, Operation):
            inputs = current.inputs[: current.passed_inputs]
            pending += [(source, changed | current.changed_fields) for source in inputs]


def to_flows(roots: list[Node], leaves: Mapping[Node, Flow]) -> list[Flow]:
    """Translate a plan. A step with several readers runs once."""
    nodes = walk(roots)
    readers = Counter(roots)
    readers.update(source for n in nodes if isinstance(n, Operation) for source in n.inputs)
    outputs: dict[Node, tuple[Flow, ...]] = {}
    for node in nodes:
        if isinstance(node, Output):
            made: Flow | tuple[Flow, ...] = outputs[node.operation][node.number]
        elif isinstance(node, Operation):
            made = node.plan(*(outputs[source][0] for source in _dependencies(node)))
        else:
            made = leaves[node]
        flows = made if isinstance(made, tuple) else (made,)
        outputs[node] = (rereadable(flows[0]),) if readers[node] > 1 else flows
    return [outputs[root][0] for root in roots]


def _dependencies(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Output):
        return (node.operation,)
    if isinstance(node, Operation):
        return node.inputs + ((node.like,) if node.like else ())
    return ()
