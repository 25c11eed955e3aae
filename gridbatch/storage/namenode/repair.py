"""Bringing the replicas that exist into line with those that should: copies, trims, collection."""

import heapq
from collections.abc import Iterable

from gridbatch.model.units import MIB
from gridbatch.storage.messages import CopyOrder, Orders
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.groups import Groups, Slot
from gridbatch.storage.namenode.plain_homes import PlainHomes
from gridbatch.storage.namenode.roster import Node, Roster
from gridbatch.storage.namenode.rows import SegmentRow
from gridbatch.storage.stamps import stamp_of

MAX_COPIES_PER_NODE = 32
MAX_COPY_BYTES_PER_NODE = 128 * MIB
TRIM_DELAY_SECONDS = 2.0
"""A spare replica stays this long, for the tasks that were just sent to it."""
_REST_SECONDS = 2.0


class Repair:
    """`review` must not be called until the nodes have reported, nor on an old catalog."""

    def __init__(self, catalog: Catalog, roster: Roster, groups: Groups) -> None:
        self._catalog, self._roster, self._groups = catalog, roster, groups
        self._plain = PlainHomes(catalog, roster)
        self._arranged_for: dict[str, str | None] | None = None
        self._uncommitted: dict[str, set[str]] = {}
        """By the stamp of their lease."""
        self._trims: dict[str, tuple[list[str], float]] = {}
        """For a segment with spare replicas: the homes that keep it, and when the spares may go."""
        self._look_again_at: dict[str, float] = {}
        self._wanted_by: dict[str, list[str]] = {}

    def slot_of(self, segment: SegmentRow) -> Slot | None:
        table = self._catalog.tables[segment.table]
        if table.layout is None:
            return None
        return self._groups.slots(table.num_chunks, table.replicas)[segment.chunk]

    def homes(self, segment: SegmentRow) -> tuple[str, ...]:
        if slot := self.slot_of(segment):
            return slot.homes(self._catalog.tables[segment.table].replicas)
        if self._arranged_for is self._roster.members:
            return self._plain.homes(segment)
        return tuple(sorted(self._roster.holders(segment.id)))

    def track(self, segment: SegmentRow) -> None:
        if slot := self.slot_of(segment):
            slot.segments.add(segment.id)
        self._roster.changed_segments.add(segment.id)

    def discard(self, segment: SegmentRow) -> None:
        """Delete a segment whose removal from the catalog is on the disk."""
        if slot := self.slot_of(segment):
            slot.segments.discard(segment.id)
            self._groups.changed_slots[slot] = None
        else:
            self._plain.forget(segment)
        self._want(segment, [])
        self._trims.pop(segment.id, None)
        self._delete(segment.id, self._nodes_with_files(segment.id))

    def lease_ended(self, stamp: str) -> None:
        self._roster.changed_segments |= self._uncommitted.pop(stamp, set())

    def copies_failed(self, node: Node, segments: Iterable[str], now: float) -> None:
        for segment in segments:
            node.copying.pop(segment, None)
            node.resting_until = now + _REST_SECONDS
            self._roster.changed_segments |= {segment, *node.missing}

    def wake(self, now: float) -> None:
        for segment in [each for each, at in self._look_again_at.items() if at <= now]:
            del self._look_again_at[segment]
            self._roster.changed_segments.add(segment)

    def review(self, now: float) -> None:
        if self._arranged_for is not self._roster.members:
            self._rearrange()
        while self._roster.changed_segments or self._groups.changed_slots:
            segments, self._roster.changed_segments = self._roster.changed_segments, set()
            for segment_id in sorted(segments):
                if segment := self._catalog.segments.get(segment_id):
                    self._review_segment(segment, now)
                    if (slot := self.slot_of(segment)) and slot.nodes != slot.goal:
                        self._groups.changed_slots[slot] = None
                else:
                    self._review_stray(segment_id)
            slots, self._groups.changed_slots = self._groups.changed_slots, {}
            for slot in slots:
                if slot.nodes != slot.goal and self._has_arrived(slot):
                    slot.nodes = slot.goal
                    self._roster.changed_segments |= slot.segments

    def orders(self, node: Node, now: float) -> Orders:
        last_commit = self._catalog.cluster.last_commit
        orders = Orders(
            last_commit=None if last_commit == node.told_commit else last_commit,
            delete=tuple(sorted(node.to_delete)),
            set_aside=tuple(sorted(node.to_set_aside)),
            copy=self._copy_orders(node, now),
        )
        node.told_commit = last_commit
        node.to_delete.clear()
        node.to_set_aside.clear()
        return orders

    def _rearrange(self) -> None:
        before, self._arranged_for = self._arranged_for, self._roster.members
        self._groups.rearrange()
        segments = sorted(self._catalog.segments.values(), key=lambda segment: segment.id)
        self._plain.rearrange(
            [row for row in segments if self._catalog.tables[row.table].layout is None],
            even_out=before is None or bool(self._roster.members.keys() - before.keys()),
        )
        self._roster.changed_segments |= self._catalog.segments.keys()

    def _has_arrived(self, slot: Slot) -> bool:
        if not all(set(slot.goal[:count]) <= set(homes) for count, homes in slot.writes.values()):
            return False
        for segment in slot.segments:
            replicas = self._catalog.tables[self._catalog.segments[segment].table].replicas
            holders = self._roster.holders(segment)
            if holders and not holders >= set(slot.goal[:replicas]):
                return False
        return bool(slot.goal)

    def _review_segment(self, segment: SegmentRow, now: float) -> None:
        roster, holders = self._roster, self._roster.holders(segment.id)
        homes = [node for node in self.homes(segment) if node in roster.members or node in holders]
        missing = [node for node in homes if node not in holders] if holders else []
        self._want(segment, missing + self._stand_ins(segment, missing, now))
        spares = self._nodes_with_files(segment.id).difference(homes)
        slot = self.slot_of(segment)
        if not (spares and homes and holders) or missing or (slot and slot.nodes != slot.goal):
            self._trims.pop(segment.id, None)
        else:
            self._trim(segment.id, homes, spares, now)

    def _trim(self, segment: str, homes: list[str], spares: set[str], now: float) -> None:
        if segment not in self._trims or self._trims[segment][0] != homes:
            self._trims[segment] = homes, now + TRIM_DELAY_SECONDS
        _, due = self._trims[segment]
        # Only the word of each home, given after the delay, lets another replica be deleted.
        if all(
            node.heard_at >= due and node.is_responsive(now) and segment not in node.claimed
            for node in (self._roster.nodes[home] for home in homes)
        ):
            self._delete(segment, spares)
        else:
            self._look_again_at[segment] = due

    def _stand_ins(self, segment: SegmentRow, missing: list[str], now: float) -> list[str]:
        """Other nodes to keep up the number of replicas while a home cannot take its own."""
        nodes, holders = self._roster.nodes, self._roster.holders(segment.id)
        refusing = [node for node in missing if nodes[node].resting_until > now]
        if not refusing:
            return []
        replicas = self._catalog.tables[segment.table].replicas
        shortfall = (
            replicas - len(holders & self._roster.members.keys()) - len(missing) + len(refusing)
        )
        others = [
            nodes[node]
            for node in self._roster.members
            if node not in holders and node not in missing
        ]
        others.sort(key=lambda node: (node.resting_until, node.disk.used_bytes))
        return [node.id for node in others[: max(shortfall, 0)]]

    def _want(self, segment: SegmentRow, nodes: list[str]) -> None:
        for node in self._wanted_by.pop(segment.id, ()):
            if node in self._roster.nodes:
                self._roster.nodes[node].missing.pop(segment.id, None)
        if nodes:
            self._wanted_by[segment.id] = nodes
            table, num_holders = (
                self._catalog.tables[segment.table],
                len(self._roster.holders(segment.id)),
            )
            # The most endangered come first, and then one chunk number after another.
            urgency = (
                num_holders >= table.replicas,
                min(num_holders, table.replicas),
                segment.chunk,
            )
            for node in nodes:
                self._roster.nodes[node].missing[segment.id] = urgency

    def _copy_orders(self, node: Node, now: float) -> tuple[CopyOrder, ...]:
        room = MAX_COPIES_PER_NODE - len(node.copying) if node.resting_until <= now else 0
        waiting = (
            (urgency, each) for each, urgency in node.missing.items() if each not in node.copying
        )
        orders = []
        for _, segment in heapq.nsmallest(room, waiting):
            if sum(node.copying.values()) >= MAX_COPY_BYTES_PER_NODE:
                break
            node.copying[segment] = self._catalog.segments[segment].num_bytes
            sources = [
                self._roster.nodes[holder] for holder in sorted(self._roster.holders(segment))
            ]
            turn = len(node.copying) % len(sources)
            sources = sources[turn:] + sources[:turn]
            sources.sort(
                key=lambda each: (not each.is_responsive(now), each.row.rack != node.row.rack)
            )
            orders.append(CopyOrder(segment, tuple(source.peer for source in sources)))
        return tuple(orders)

    def _review_stray(self, segment: str) -> None:
        """Deal with a file that is in no table."""
        stamp, nodes = stamp_of(segment), self._nodes_with_files(segment)
        if stamp in self._catalog.open_stamps:
            self._uncommitted.setdefault(stamp, set()).add(segment)
        elif self._catalog.has_lived_through(stamp) and stamp not in self._catalog.disowned:
            self._delete(segment, nodes)
        else:
            for node in nodes:
                self._release(node, segment).to_set_aside.add(segment)

    def _nodes_with_files(self, segment: str) -> set[str]:
        return {*self._roster.holders(segment), *self._roster.damaged.get(segment, ())}

    def _delete(self, segment: str, nodes: Iterable[str]) -> None:
        for node in nodes:
            self._release(node, segment).to_delete.add(segment)

    def _release(self, node_id: str, segment: str) -> Node:
        self._roster.remove(self._roster.nodes[node_id], segment)
        return self._roster.nodes[node_id]
