"""The name node's picture of the data nodes, and of the replicas that each one holds."""

import dataclasses
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from gridbatch.model.errors import StorageError, UsageError, did_you_mean
from gridbatch.model.tables import PLAIN_CHUNK_BYTES
from gridbatch.storage.messages import Heartbeat, Peer, Register
from gridbatch.storage.namenode.catalog import set_member
from gridbatch.storage.namenode.rows import NodeRow
from gridbatch.storage.reports import Disk

_OVERDUE_SECONDS = 5.0
_NOBODY: AbstractSet[str] = frozenset()


@dataclass
class Node:
    """All but `row` starts afresh whenever the node registers or is declared dead."""

    row: NodeRow
    heard_at: float
    session: str | None = None
    """None if the node is dead, or has not reported since the name node started."""
    incarnation: str | None = None
    disk: Disk = field(default_factory=Disk)
    segments: set[str] = field(default_factory=set)
    damaged: set[str] = field(default_factory=set)
    claimed: dict[str, int] = field(default_factory=dict)
    """Segments that only a commit says are here, and the heartbeats left to confirm that."""
    writing: set[str] = field(default_factory=set)
    missing: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """Segments that it should copy, the most urgent lowest."""
    copying: dict[str, int] = field(default_factory=dict)
    """The sizes of those that it has been told to."""
    resting_until: float = float("-inf")
    """It is given no copies for a while after one has failed."""
    to_delete: set[str] = field(default_factory=set)
    to_set_aside: set[str] = field(default_factory=set)
    told_commit: str | None = None
    ticket: str = ""
    """As in `CopyState`."""
    has_copy: bool = False
    """It may have a copy of the catalog, of any age."""
    copied: int | None = None
    """The serial that its copy is known to have reached."""
    is_out_of_touch: bool = False
    """A call to it has failed since its last heartbeat."""
    no_room_until: float = float("-inf")

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def peer(self) -> Peer:
        return Peer(self.row.id, self.row.address)

    @property
    def is_awaited(self) -> bool:
        return self.session is None and not self.row.is_dead and not self.row.is_drained

    @property
    def is_within_reach(self) -> bool:
        return self.session is not None and not self.is_out_of_touch

    @property
    def is_nearly_full(self) -> bool:
        return self.disk.total_bytes > 0 and self.disk.free_bytes < PLAIN_CHUNK_BYTES

    def is_responsive(self, now: float) -> bool:
        return self.session is not None and now - self.heard_at < _OVERDUE_SECONDS


class Roster:
    def __init__(self, known: Iterable[NodeRow], dead_after_seconds: float, now: float) -> None:
        self.nodes = {row.id: Node(row, now) for row in sorted(known, key=lambda row: row.id)}
        self.changed_segments: set[str] = set()
        """Those whose replicas have come or gone since repair last looked."""
        self.members: dict[str, str | None] = {}
        """The rack of each node that should hold data. Replaced, never changed in place."""
        self.damaged: dict[str, set[str]] = {}
        """The nodes that keep a damaged replica of each segment."""
        self.num_awaited = 0
        self._dead_after_seconds = dead_after_seconds
        self._holders: dict[str, set[str]] = {}
        self._superseded: dict[str, str] = {}
        self._recount()

    def holders(self, segment: str) -> AbstractSet[str]:
        return self._holders.get(segment, _NOBODY)

    def register(self, report: Register, session: str, now: float) -> Node:
        row = NodeRow(report.node, report.address, report.rack)
        if before := self.nodes.get(report.node):
            if before.session and self._superseded.get(report.node) == report.incarnation:
                raise StorageError(
                    f"The worker at {before.row.address} has the same id, {report.node}. Is one's"
                    " data directory a copy of the other's? Give each its own."
                )
            if before.incarnation not in (None, report.incarnation):
                self._superseded[report.node] = before.incarnation
            row = dataclasses.replace(row, is_draining=before.row.is_draining)
        node = Node(row, now, session, report.incarnation, report.disk)
        node.ticket = report.copy.ticket
        node.has_copy = bool(report.copy.position) or report.copy.is_damaged
        self._replace(node)
        for segment in report.damaged:
            self.mark_damaged(node, segment)
        for segment in report.segments:
            self._add(node, segment)
        return node

    def hear(self, beat: Heartbeat, now: float) -> Node | None:
        """Take in a heartbeat, unless it is from a session that has ended."""
        node = self.nodes.get(beat.node)
        if node is None or node.session != beat.session:
            return None
        node.heard_at, node.disk, node.is_out_of_touch = now, beat.disk, False
        for segment in beat.added:
            node.copying.pop(segment, None)
            if segment not in node.to_delete and segment not in node.to_set_aside:
                self._add(node, segment)
        for segment in beat.damaged:
            node.copying.pop(segment, None)
            self.mark_damaged(node, segment)
        for segment, beats_left in list(node.claimed.items()):
            node.claimed[segment] -= 1
            if beats_left == 1:
                self.remove(node, segment)
        return node

    def claim(self, node_id: str, segment: str) -> None:
        node = self.nodes.get(node_id)
        if node and node.session and segment not in node.segments and segment not in node.damaged:
            self._add(node, segment)
            # The next heartbeat may have left before the segment came, but not the one after it.
            node.claimed[segment] = 2

    def mark_damaged(self, node: Node, segment: str) -> None:
        self.remove(node, segment)
        node.damaged.add(segment)
        self.damaged.setdefault(segment, set()).add(node.id)

    def remove(self, node: Node, segment: str) -> None:
        node.segments.discard(segment)
        node.damaged.discard(segment)
        node.claimed.pop(segment, None)
        set_member(self._holders, segment, node.id, keep=False)
        set_member(self.damaged, segment, node.id, keep=False)
        self.changed_segments.add(segment)

    def note_drained(self) -> None:
        for node in self.nodes.values():
            is_drained = node.row.is_draining and not node.segments and not node.writing
            if node.session and is_drained != node.row.is_drained:
                node.row = dataclasses.replace(node.row, is_drained=is_drained)

    def expect_reports_by(self, deadline: float) -> None:
        """Declare a node that has not reported by then dead, however patient one is otherwise."""
        for node in self.nodes.values():
            node.heard_at = min(node.heard_at, deadline - self._dead_after_seconds)

    def declare_deaths(self, now: float) -> list[NodeRow]:
        silent = [
            node
            for node in self.nodes.values()
            if not node.row.is_dead and now - node.heard_at > self._dead_after_seconds
        ]
        for node in silent:
            self._replace(Node(dataclasses.replace(node.row, is_dead=True), node.heard_at))
            if node.row.is_drained:
                del self.nodes[node.id]
        return [node.row for node in silent]

    def find(self, worker: str) -> Node:
        """By id or address. A dead node may have had the address that a live one has now."""
        matches = [node for node in self.nodes.values() if worker in (node.id, node.row.address)]
        if not matches:
            known = [name for node in self.nodes.values() for name in (node.id, node.row.address)]
            raise UsageError(f"There is no worker {worker!r}.{did_you_mean(worker, known)}")
        return max(matches, key=lambda node: (node.session is not None, node.heard_at))

    def set_draining(self, node: Node, is_draining: bool) -> None:
        others = [other for other in self.members if other != node.id and self.nodes[other].session]
        if is_draining and not others:
            raise UsageError(f"Worker {node.id} cannot be drained: no other could take its data.")
        node.row = dataclasses.replace(node.row, is_draining=is_draining, is_drained=False)
        self._recount()

    def _replace(self, node: Node) -> None:
        if before := self.nodes.get(node.id):
            self.changed_segments |= before.missing.keys() | before.copying.keys()
            for segment in before.segments | before.damaged:
                self.remove(before, segment)
        self.nodes[node.id] = node
        self._recount()

    def _add(self, node: Node, segment: str) -> None:
        self.remove(node, segment)
        node.segments.add(segment)
        node.writing.discard(segment)
        self._holders.setdefault(segment, set()).add(node.id)

    def _recount(self) -> None:
        rows = sorted((node.row for node in self.nodes.values()), key=lambda row: row.id)
        members = {row.id: row.rack for row in rows if not row.is_dead and not row.is_draining}
        if members != self.members:
            self.members = members
        self.num_awaited = sum(node.is_awaited for node in self.nodes.values())
