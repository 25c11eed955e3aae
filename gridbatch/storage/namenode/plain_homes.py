"""Where each segment of a plain table belongs."""

import itertools
from collections import Counter, defaultdict

from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.roster import Roster
from gridbatch.storage.namenode.rows import SegmentRow
from gridbatch.storage.namenode.spreading import Loads, choose, rack_rule

_TOLERATED_SPREAD = 0.1
"""The gap between two nodes' plain bytes, as a share of the larger, that is not worth a move."""


class PlainHomes:
    """A segment stays where it was written, until the set of workers changes."""

    def __init__(self, catalog: Catalog, roster: Roster) -> None:
        self._catalog, self._roster = catalog, roster
        self._homes: dict[str, tuple[str, ...]] = {}
        self._last_chosen: dict[tuple[str, int], tuple[str, ...]] = {}
        self._count_members()

    def homes(self, segment: SegmentRow) -> tuple[str, ...]:
        """Choose them if need be, which is right only once the nodes have reported."""
        wanted = min(self._catalog.tables[segment.table].replicas, len(self._roster.members))
        if len(self._homes.get(segment.id, ())) != wanted:
            self._choose(segment, wanted)
        return self._homes.get(segment.id, ())

    def forget(self, segment: SegmentRow) -> None:
        self._assign(segment, ())
        self._last_chosen.pop((segment.table, segment.chunk), None)

    def rearrange(self, segments: list[SegmentRow], *, even_out: bool) -> None:
        """Start from where the replicas lie, after a node has come or gone."""
        self._homes.clear()
        self._last_chosen.clear()
        self._count_members()
        # Those that need no new node go first, so that the others see true loads.
        for segment in sorted(segments, key=lambda row: -len(self._roster.holders(row.id))):
            self.homes(segment)
        if even_out:
            self._even_out(segments)

    def _count_members(self) -> None:
        self._bytes = Loads(self._roster.members)
        self._rack_sizes = Counter(self._roster.members.values())

    def _choose(self, segment: SegmentRow, wanted: int) -> None:
        members, chunk = self._roster.members, (segment.table, segment.chunk)
        siblings = self._last_chosen.get(chunk, ())
        holders = sorted(
            (node for node in self._roster.holders(segment.id) if node in members),
            key=lambda node: (node not in siblings, self._bytes[node], node),
        )

        def candidates() -> itertools.chain[str]:
            return itertools.chain(holders, siblings, self._bytes.lightest_first())

        self._last_chosen[chunk] = choose(wanted, members, self._rack_sizes, candidates)
        self._assign(segment, self._last_chosen[chunk])

    def _assign(self, segment: SegmentRow, homes: tuple[str, ...]) -> None:
        for node in self._homes.pop(segment.id, ()):
            self._bytes.add(node, -segment.num_bytes)
        for node in homes:
            self._bytes.add(node, segment.num_bytes)
        if homes:
            self._homes[segment.id] = homes

    def _even_out(self, segments: list[SegmentRow]) -> None:
        """Move whole chunks from the fullest nodes, for as long as that narrows a gap."""
        parts: defaultdict[tuple[str, int, tuple[str, ...]], list[SegmentRow]] = defaultdict(list)
        for segment in segments:
            if self._roster.holders(segment.id) and segment.id in self._homes:
                homes = tuple(sorted(self._homes[segment.id]))
                parts[segment.table, segment.chunk, homes].append(segment)
        largest_first = sorted(parts.values(), key=lambda part: -sum(s.num_bytes for s in part))
        while sum(map(self._move, largest_first)):
            pass

    def _move(self, part: list[SegmentRow]) -> bool:
        homes, num_bytes = self._homes[part[0].id], sum(segment.num_bytes for segment in part)
        for source in sorted(homes, key=lambda node: -self._bytes[node]):
            others = tuple(node for node in homes if node != source)
            allowed = rack_rule(others, self._roster.members, self._rack_sizes)
            gap = max(num_bytes + 1, _TOLERATED_SPREAD * self._bytes[source])
            for node in filter(allowed, self._bytes.lightest_first(self._bytes[source] - gap)):
                if not self._roster.nodes[node].is_nearly_full:
                    for segment in part:
                        self._assign(segment, (*others, node))
                    return True
        return False
