"""Placement groups: where chunk i of all the indexed tables with one chunk count belongs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gridbatch.model.errors import UsageError
from gridbatch.storage.namenode.roster import Roster
from gridbatch.storage.namenode.rows import GroupRow
from gridbatch.storage.namenode.spreading import arrange


@dataclass(eq=False)
class Slot:
    """One chunk number of a group.

    It moves in two steps, so that some nodes always have all of it: every segment is copied to
    `goal`, while new ones are written to both lists, and only then does `goal` become `nodes`.
    """

    number: int
    nodes: tuple[str, ...] = ()
    goal: tuple[str, ...] = ()
    segments: set[str] = field(default_factory=set)
    writes: dict[str, tuple[int, tuple[str, ...]]] = field(default_factory=dict)
    """For each segment not yet committed, its number of replicas and the homes that it got."""

    def homes(self, replicas: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.nodes[:replicas] + self.goal[:replicas]))


class Groups:
    def __init__(self, stored: Iterable[GroupRow], roster: Roster, default_replicas: int) -> None:
        self.changed_slots: dict[Slot, None] = {}
        self._roster = roster
        self._default_replicas = default_replicas
        self._slots = {
            row.id: [Slot(number, nodes, nodes) for number, nodes in enumerate(row.nodes)]
            for row in stored
        }
        self._depths = dict.fromkeys(self._slots, default_replicas)

    def slots(self, num_chunks: int, replicas: int = 1) -> list[Slot]:
        """Return a group's slots, made or lengthened if need be to serve this many replicas."""
        if num_chunks < 1:
            raise UsageError(f"A table needs at least 1 chunk, not {num_chunks}.")
        if replicas > self._depths.get(num_chunks, 0):
            self._slots.setdefault(num_chunks, [Slot(number) for number in range(num_chunks)])
            self._depths[num_chunks] = max(replicas, self._default_replicas)
            self._arrange(num_chunks)
        return self._slots[num_chunks]

    def placement(self, num_chunks: int) -> tuple[tuple[str, ...], ...]:
        def in_order(slot: Slot) -> tuple[str, ...]:
            alive = [node for node in slot.nodes if self._is_alive(node)]
            return tuple(dict.fromkeys([*alive, *slot.goal]))[: self._depths[num_chunks]]

        return tuple(map(in_order, self.slots(num_chunks)))

    def rearrange(self) -> None:
        for num_chunks in self._slots:
            self._arrange(num_chunks)

    def rows(self) -> list[GroupRow]:
        return [
            GroupRow(num_chunks, tuple(slot.nodes for slot in slots))
            for num_chunks, slots in self._slots.items()
        ]

    def _arrange(self, num_chunks: int) -> None:
        slots = self._slots[num_chunks]
        before = [(*slot.nodes, *self._other_holders(slot)) for slot in slots]
        goals = arrange(before, self._roster.members, self._depths[num_chunks])
        for slot, goal in zip(slots, goals, strict=True):
            slot.goal = goal
            self.changed_slots[slot] = None

    def _other_holders(self, slot: Slot) -> list[str]:
        holders = {node for segment in slot.segments for node in self._roster.holders(segment)}
        return sorted(holders.difference(slot.nodes))

    def _is_alive(self, node: str) -> bool:
        return node in self._roster.nodes and not self._roster.nodes[node].row.is_dead
