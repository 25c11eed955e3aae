"""Choosing the nodes for segments that are about to be written."""

import itertools
from collections import Counter
from collections.abc import Sequence

from gridbatch.model.errors import ProtocolError
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, SaveMode
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.messages import Allot, Allotment
from gridbatch.storage.namenode import commits
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.groups import Groups, Slot
from gridbatch.storage.namenode.roster import Node, Roster
from gridbatch.storage.namenode.rows import SegmentRow
from gridbatch.storage.namenode.spreading import choose
from gridbatch.storage.namenode.table_edit import existing_table, replicas_for
from gridbatch.storage.names import describe_table
from gridbatch.storage.stamps import make_segment_id, stamp_of


class Allotter:
    def __init__(self, catalog: Catalog, roster: Roster, groups: Groups) -> None:
        self._catalog, self._roster, self._groups = catalog, roster, groups
        self._serials = itertools.count(1)
        self._last_turn: Counter[str] = Counter()
        self._writes: dict[str, dict[str, tuple[Slot | None, set[str]]]] = {}
        """The slot and the nodes of each uncommitted segment, by the stamp of its lease."""

    def allot(self, request: Allot, now: float) -> Allotment:
        lease = self._catalog.leases.get(request.lease)
        if lease is None:
            raise LeaseExpiredError(
                f"The lease of this write to {describe_table(request.target.name)} has ended:"
                " run it again."
            )
        commits.check_target(request.target)
        serial, replicas = next(self._serials), replicas_for(self._catalog, request.target)
        segment = request.segment or make_segment_id(lease.stamp, self._catalog.cluster.run, serial)
        if request.follows:
            self._unload(request.follows)
        self._unload(segment)

        slot, last_chunk = self._slot(request, replicas), self._last_chunk(request)
        usable = {
            node.id: node
            for node in self._roster.nodes.values()
            if node.is_responsive(now) and node.id not in request.avoid
        }
        homes = slot.homes(replicas) if slot else ()
        nodes = tuple(dict.fromkeys([*request.stored, *(home for home in homes if home in usable)]))
        if len(nodes) < replicas:
            neighbours = slot.goal if slot else self._holders(last_chunk)
            nodes = self._top_up(nodes, replicas, usable, request.writer, neighbours)

        chain = [usable[node] for node in nodes if node not in request.stored]
        for node in chain:
            if segment in node.damaged:  # A crash tore an earlier try, which this one replaces.
                self._roster.remove(node, segment)
            node.writing.add(segment)
            self._last_turn[node.id] = serial
        self._writes.setdefault(lease.stamp, {})[segment] = slot, {node.id for node in chain}
        if slot:
            slot.writes.setdefault(segment, (replicas, homes))
        room_bytes = PLAIN_CHUNK_BYTES - sum(row.num_bytes for row in last_chunk)
        return Allotment(segment, tuple(node.peer for node in chain), room_bytes)

    def finish(self, segment: str) -> None:
        """Forget a segment that has been committed, or never will be."""
        self._unload(segment)
        slot, _ = self._writes.get(stamp_of(segment), {}).pop(segment, (None, None))
        if slot:
            del slot.writes[segment]
            self._groups.changed_slots[slot] = None

    def lease_ended(self, stamp: str) -> None:
        for segment in list(self._writes.get(stamp, ())):
            self.finish(segment)
        self._writes.pop(stamp, None)

    def _top_up(
        self,
        nodes: tuple[str, ...],
        replicas: int,
        usable: dict[str, Node],
        writer: str | None,
        neighbours: Sequence[str],
    ) -> tuple[str, ...]:
        racks = {node: rack for node, rack in self._roster.members.items() if node in usable}
        ranked = sorted(
            racks,
            key=lambda node: (
                usable[node].is_nearly_full,
                node != writer,
                len(usable[node].writing),
                node not in neighbours,
                self._last_turn[node],
            ),
        )
        return choose(replicas, racks, Counter(racks.values()), lambda: ranked, nodes)

    def _unload(self, segment: str) -> None:
        _, nodes = self._writes.get(stamp_of(segment), {}).get(segment, (None, ()))
        for node in self._roster.nodes.keys() & nodes:
            self._roster.nodes[node].writing.discard(segment)

    def _slot(self, request: Allot, replicas: int) -> Slot | None:
        layout = request.target.layout
        if request.target.mode in (SaveMode.COMPACT, SaveMode.ERASE):
            table = existing_table(self._catalog, request.target)
            layout = table.layout if table else layout
        if layout is None:
            return None
        if not 0 <= request.chunk < layout.num_chunks:
            raise ProtocolError(f"There is no chunk {request.chunk} among {layout.num_chunks}.")
        return self._groups.slots(layout.num_chunks, replicas)[request.chunk]

    def _last_chunk(self, request: Allot) -> list[SegmentRow]:
        """The plain chunk that an append's first segment would go on the end of."""
        table = existing_table(self._catalog, request.target)
        if (
            not table
            or table.layout
            or request.follows
            or request.target.mode is not SaveMode.APPEND
        ):
            return []
        chunk = self._catalog.chunks(table)[-1]
        return chunk if sum(row.num_bytes for row in chunk) < PLAIN_CHUNK_BYTES else []

    def _holders(self, chunk: list[SegmentRow]) -> list[str]:
        return list(self._roster.holders(chunk[0].id)) if chunk else []
