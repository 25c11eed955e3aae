"""Going through plans. Nothing here recurses, since programs build plans in loops."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, MutableMapping, Sequence
from typing import Any, Protocol, TypeVar

from gridbatch.plan.logical.node import Node


class HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Any]: ...


T = TypeVar("T")
Vertex = TypeVar("Vertex", bound=HasInputs)
Roots = list[Node]
Rebuild = Callable[[Sequence[Node]], Node]
"""Makes what stands in a node's place, from its new inputs."""


def walk(roots: Iterable[Vertex], known: Container[Vertex] = ()) -> list[Vertex]:
    """List everything that is not `known` once, each after its inputs."""
    ordered: list[Vertex] = []
    met: set[Vertex] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        vertex, has_inputs_listed = pending.pop()
        if has_inputs_listed:
            ordered.append(vertex)
        elif vertex not in met and vertex not in known:
            met.add(vertex)
            pending.append((vertex, True))
            pending += [(source, False) for source in reversed(vertex.inputs)]
    return ordered


def count_readers(roots: Sequence[Vertex]) -> Counter[Vertex]:
    return Counter([*roots, *(source for vertex in walk(roots) for source in vertex.inputs)])


def rewrite(roots: Roots, replacement: Callable[[Node], Node]) -> Roots:
    """From the leaves up, offer each node with its new inputs for replacement."""
    return rebuild(roots, lambda node, inputs: replacement(node.with_inputs(inputs)))


def rebuild(roots: Roots, replacement: Callable[[Node, Sequence[Node]], Node]) -> Roots:
    """As `rewrite`, but offer the old node and its new inputs apart."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = replacement(node, [new[source] for source in node.inputs])
    return [new[root] for root in roots]


def push_down(
    roots: Roots,
    route: Callable[[Node, T | None], tuple[Rebuild, Sequence[T | None]]],
    apply: Callable[[Node, T], Node],
) -> Roots:
    """From the roots down, let each node keep what arrives or hand it to its inputs.

    Nothing enters a node that has other readers: it is applied on top of that node instead.
    """
    readers = count_readers(roots)
    arriving: dict[Node, T | None] = {}
    routes = {}
    for node in reversed(walk(roots)):
        routes[node] = route(node, arriving.get(node))
        for source, handed in zip(node.inputs, routes[node][1], strict=True):
            if readers[source] == 1:
                arriving[source] = handed

    def rebuilt(node: Node, inputs: Sequence[Node]) -> Node:
        make, handed_on = routes[node]
        return make(
            [
                new if handed is None or readers[old] == 1 else apply(new, handed)
                for old, new, handed in zip(node.inputs, inputs, handed_on, strict=True)
            ]
        )

    return rebuild(roots, rebuilt)


def derived(node: Node, cache: MutableMapping[Node, T], derive: Callable[..., T]) -> T:
    """Work out `derive(node, *its inputs' values)`, from the leaves up."""
    for each in walk([node], cache):
        cache[each] = derive(each, *(cache[source] for source in each.inputs))
    return cache[node]


def outline(root: Node) -> str:
    """A line for each node, above its indented inputs."""
    lines = []
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        lines.append(f"{'  ' * depth}{type(node).__name__} {node.details}".rstrip())
        pending += [(source, depth + 1) for source in reversed(node.inputs)]
    return "\n".join(lines)
