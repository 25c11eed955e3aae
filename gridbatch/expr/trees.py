"""Walking trees without recursion: programs build expressions thousands of levels deep."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypeVar


class _Tree(Protocol):
    @property
    def operands(self) -> tuple[Self, ...]: ...


_Node = TypeVar("_Node", bound=_Tree)
_Result = TypeVar("_Result")
Flattened = list[tuple[tuple[int, ...], tuple[Any, ...]]]
"""Each node, operands first: its operands' places in the list, and its other members."""


def bottom_up(
    root: _Node, operands_of: Callable[[_Node], Sequence[_Node]] = lambda node: node.operands
) -> Iterator[_Node]:
    """Give each node after its operands, left to right. A shared node comes once."""
    seen: set[int] = set()
    pending = [(root, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(operands_of(node)))


def reduce_tree(root: _Node, combine: Callable[[_Node, list[_Result]], _Result]) -> _Result:
    """Call `combine` with each node and what it returned for that node's operands."""
    results: dict[int, _Result] = {}
    for node in bottom_up(root):
        results[id(node)] = combine(node, [results[id(operand)] for operand in node.operands])
    return results[id(root)]


def flatten(root: _Node, members: Callable[[_Node], tuple[Any, ...]]) -> Flattened:
    """List a tree for pickle, which would recurse."""
    rows: Flattened = []

    def add(node: _Node, places: list[int]) -> int:
        rows.append((tuple(places), members(node)))
        return len(rows) - 1

    reduce_tree(root, add)
    return rows


def unflatten(make: Callable[..., _Node], rows: Flattened) -> _Node:
    """Build each node as `make(first member, operands, *other members)`."""
    nodes: list[_Node] = []
    for places, (first, *others) in rows:
        nodes.append(make(first, tuple(nodes[place] for place in places), *others))
    return nodes[-1]
