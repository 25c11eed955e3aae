"""Choosing nodes: on different racks, evenly, and with little movement."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

Racks = Mapping[str, str | None]
"""The rack of each node that may be chosen."""


def rack_rule(
    chosen: Sequence[str], racks: Racks, sizes: Counter[str | None]
) -> Callable[[str], bool]:
    """Which nodes may be chosen next: those of the racks used least that have one to spare."""
    used = Counter(racks[node] for node in chosen if node in racks)
    least = 0
    if len(used) == len(sizes):
        least = min((count for rack, count in used.items() if count < sizes[rack]), default=0)
    return lambda node: node in racks and node not in chosen and used[racks[node]] == least


def choose(
    count: int,
    racks: Racks,
    sizes: Counter[str | None],
    candidates: Callable[[], Iterable[str]],
    chosen: Sequence[str] = (),
) -> tuple[str, ...]:
    """Extend `chosen` to `count` nodes, each the first candidate that the rack rule allows."""
    nodes = tuple(chosen)
    while len(nodes) < count:
        best = next(filter(rack_rule(nodes, racks, sizes), candidates()), None)
        if best is None:
            break
        nodes += (best,)
    return nodes


class Loads:
    """A number for each node, with the nodes kept in order of it. Ties keep the order given."""

    def __init__(self, nodes: Iterable[str]) -> None:
        self._entries = {node: (0, order, node) for order, node in enumerate(nodes)}
        self._ascending = list(self._entries.values())

    def __getitem__(self, node: str) -> int:
        return self._entries[node][0]

    def add(self, node: str, amount: int) -> None:
        if entry := self._entries.get(node):
            del self._ascending[bisect.bisect_left(self._ascending, entry)]
            self._entries[node] = (entry[0] + amount, entry[1], node)
            bisect.insort(self._ascending, self._entries[node])

    def lightest_first(self, at_most: float = float("inf")) -> Iterable[str]:
        for load, _, node in self._ascending:
            if load > at_most:
                return
            yield node


def arrange(before: Sequence[Sequence[str]], racks: Racks, depth: int) -> list[tuple[str, ...]]:
    """Give each chunk `depth` nodes in order, so that for every r the first r are spread evenly.

    `before` has, for each chunk, the nodes that it would rather keep.
    """
    nodes, sizes = list(racks), Counter(racks.values())
    # Small groups of different sizes should not all begin on the same node.
    turn = len(before) % max(len(nodes), 1)
    loads = Loads(nodes[turn:] + nodes[:turn])
    chosen: list[tuple[str, ...]] = [() for _ in before]
    for _ in range(min(depth, len(nodes))):
        rules = [rack_rule(prefix, racks, sizes) for prefix in chosen]
        kept = [list(filter(rule, old)) for rule, old in zip(rules, before, strict=True)]
        picks = {chunk: old[0] for chunk, old in enumerate(kept) if old}
        for node in picks.values():
            loads.add(node, 1)
        for chunk, rule in enumerate(rules):
            if chunk not in picks:
                picks[chunk] = next(filter(rule, loads.lightest_first()))
                loads.add(picks[chunk], 1)
        # Changing to a node that the chunk has already is cheaper, so that is tried first.
        while _even_out(picks, loads, rules, kept) or _even_out(picks, loads, rules, None):
            pass
        chosen = [(*prefix, picks[chunk]) for chunk, prefix in enumerate(chosen)]
    return chosen


def _even_out(
    picks: dict[int, str],
    loads: Loads,
    rules: Sequence[Callable[[str], bool]],
    only: Sequence[Sequence[str]] | None,
) -> bool:
    """Take a chunk off each of the busiest nodes that can spare one. Return whether any moved."""
    moved_at_load = None
    for chunk in sorted(picks, key=lambda chunk: -loads[picks[chunk]]):
        load = loads[picks[chunk]]
        if moved_at_load is not None and load < moved_at_load:
            continue
        if only is None:
            better = next(filter(rules[chunk], loads.lightest_first(load - 2)), None)
        else:
            better = next((node for node in only[chunk] if loads[node] <= load - 2), None)
        if better:
            loads.add(picks[chunk], -1)
            loads.add(better, 1)
            picks[chunk], moved_at_load = better, load
    return moved_at_load is not None
