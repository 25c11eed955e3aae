"""Which workers keep a copy of the catalog, and what each is to be sent. No clock, disk or network.

Once a change has gone round, every worker within reach has a copy with that change, or none at
all. So whichever copy a recovery finds on such a worker is good enough.
"""

from collections import Counter

from gridbatch.model.values import value
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.roster import Node, Roster
from gridbatch.storage.namenode.rows import Change, Row, RowKey, TableRow

MIN_COPIES = 3
_FULL_REST_SECONDS = 10.0


@value
class Round:
    """Steps to take all at once. Report each one's end, and then ask for the next round."""

    update: list[Node]
    """They get the `backlog`."""
    replace: list[Node]
    """They get the whole catalog."""
    discard: list[Node]

    def __bool__(self) -> bool:
        return bool(self.update or self.replace or self.discard)


class Keepers:
    def __init__(self, catalog: Catalog, roster: Roster, *, keeps_copies: bool) -> None:
        self.keeps_copies = keeps_copies
        self.serial = 1
        """Grows with every change of this run."""
        self.base = 0
        """The serial that the backlog follows."""
        self._roster = roster
        self._backlog: dict[RowKey, Change] = {}
        replicas = (table.replicas for table in catalog.tables.values())
        self._num_wanted = max(MIN_COPIES, catalog.cluster.default_replicas, *replicas)

    @property
    def backlog(self) -> Change:
        return Change.of(self._backlog.values())

    @property
    def holders(self) -> list[Node]:
        """The workers that have synced every change."""
        return [node for node in self._roster.nodes.values() if node.copied == self.serial]

    @property
    def has_holder(self) -> bool:
        """Whether some worker lacks no more than the backlog."""
        return any(node.copied == self.base for node in self._roster.nodes.values())

    def is_uncopied(self, row: Row) -> bool:
        return row.key in self._backlog or (self.keeps_copies and not self.has_holder)

    def note(self, change: Change) -> None:
        if self.keeps_copies and change:
            self.serial += 1
            self._backlog |= change.by_row()
            replicas = [row.replicas for row in change.put if isinstance(row, TableRow)]
            self._num_wanted = max([self._num_wanted, *replicas])

    def start_over(self) -> None:
        """Have every copy written afresh, so that no file keeps a deleted row."""
        self.serial += 1
        self.base = self.serial
        self._backlog.clear()
        for node in self._roster.nodes.values():
            node.copied = None

    def next_round(self, now: float) -> Round:
        reachable = [node for node in self._roster.nodes.values() if node.is_within_reach]
        chosen = self._choose([node for node in reachable if node.no_room_until <= now])
        if behind := [node for node in chosen if node.copied != self.serial]:
            update = [node for node in behind if node.copied == self.base]
            return Round(update, [node for node in behind if node.copied != self.base], [])
        self.base = self.serial
        self._backlog.clear()
        if self.keeps_copies and not chosen:
            return Round([], [], [])  # An old copy is better than none.
        kept = {node.id for node in chosen}
        return Round([], [], [node for node in reachable if node.has_copy and node.id not in kept])

    def stored(self, node: Node) -> None:
        node.copied, node.has_copy = self.serial, True

    def discarded(self, node: Node) -> None:
        node.copied, node.has_copy = None, False

    def failed(self, node: Node, now: float, *, has_no_room: bool = False) -> None:
        """It is passed over until it is heard from again, or for a while if its disk refused."""
        node.copied, node.has_copy = None, True
        if has_no_room:
            node.no_room_until = now + _FULL_REST_SECONDS
        else:
            node.is_out_of_touch = True

    def end_rests(self) -> None:
        for node in self._roster.nodes.values():
            node.no_room_until = float("-inf")

    def _choose(self, usable: list[Node]) -> list[Node]:
        """One from each rack in turn, and those that have a copy first."""
        in_rack: Counter[str | None] = Counter()
        turns = {}
        for node in sorted(usable, key=lambda n: (n.row.is_draining, n.copied is None, n.id)):
            turns[node.id] = node.row.is_draining, in_rack[node.row.rack], node.copied is None
            in_rack[node.row.rack] += 1
        ranked = sorted(usable, key=lambda node: turns[node.id])
        return ranked[: self._num_wanted] if self.keeps_copies else []
