"""From steps to logical nodes, as far as the types are known."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gridbatch.model.errors import SchemaError
from gridbatch.plan.logical.joins import RIGHT, Join
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.logical.unknown import Open, Untyped
from gridbatch.plan.steps import Recipe, Verb


@dataclass
class Binding:
    nodes: dict[int, Node] = field(default_factory=dict)
    """By the steps' numbers."""
    untyped: dict[int, Untyped] = field(default_factory=dict)
    """The outputs whose types a job can now settle."""
    waiting: set[int] = field(default_factory=set)
    """Those steps, and all that follow. A node of one is only a sketch."""
    doubt: SchemaError | None = None
    """Why the sketch stops short. It may be no fault once the types are known."""
    has_guessed_names: bool = False
    """Where names clash in the sketch depends on fields that are not known."""


def bind(recipe: Recipe, *, sketches: bool) -> Binding:
    binding = Binding()
    for number, (verb, inputs) in recipe.entries.items():
        is_waiting = not binding.waiting.isdisjoint(inputs)
        if is_waiting:
            binding.waiting.add(number)
            if binding.doubt or not sketches:
                continue
        sources = [binding.nodes[source] for source in inputs]
        try:
            node = binding.nodes[number] = _apply(verb, sources, is_waiting)
        except SchemaError as error:
            if not is_waiting or error.missing_field is not None:
                raise
            binding.doubt = error
            continue
        if is_waiting:
            binding.has_guessed_names |= len(inputs) > 1 and isinstance(node, Open)
        elif isinstance(inner := without_open(node), Untyped):
            binding.untyped[number] = inner
            binding.waiting.add(number)
    return binding


def without_open(node: Node) -> Node:
    return node.source if isinstance(node, Open) else node


def _apply(verb: Verb, sources: list[Node], is_sketch: bool) -> Node:
    while True:
        try:
            node = verb.make(*sources, *verb.arguments)
            # In a union, a table that has shown no fields adds none. One yet to be seen may.
            is_shown = isinstance(node, Union) and not all(isinstance(s, Open) for s in sources)
            return (
                node
                if is_shown and not is_sketch
                else _as_open_as(node, sources[: verb.open_inputs])
            )
        except SchemaError as error:
            name = error.missing_field
            lacking = [s for s in sources if isinstance(s, Open) and name not in s.types]
            if name is None or not lacking:
                raise
            position = sources.index(lacking[0])
            sources[position] = lacking[0].with_field(name, str(error).partition(":")[0])


def _as_open_as(node: Node, sources: Sequence[Node]) -> Node:
    open_sources = [source for source in sources if isinstance(source, Open)]
    if not open_sources or isinstance(node, Open):
        return node
    unsuffixed = frozenset().union(*(source.unsuffixed for source in open_sources))
    if isinstance(node, Join) and isinstance(node.left, Open):
        unsuffixed |= {new for side, old, new in node.outputs if (side, old) == (RIGHT, new)}
    guessed = frozenset().union(*(source.guessed for source in open_sources))
    null_fields = (name for name, kind in node.types.items() if pa.types.is_null(kind))
    return Open(node, unsuffixed, guessed.intersection(null_fields))
