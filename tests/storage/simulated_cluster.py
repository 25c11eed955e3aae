"""The real NameState, with a dict for its disk, simulated data nodes and a clock that is told."""

import itertools
from dataclasses import dataclass, field

from gridbatch.model.tables import Chunk, Commit, Segment, TableChange, Target
from gridbatch.storage import messages
from gridbatch.storage.namenode import table_views
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.rows import Change, ClusterRow
from gridbatch.storage.namenode.state import NameState, new_run
from tests.storage.simulated_node import SimulatedNode

DEAD_AFTER_SECONDS = 8
LEASE_SECONDS = 20


@dataclass
class Write:
    lease: str
    target: Target
    chunks: list[list[Segment]] = field(default_factory=list)
    replaces: tuple[tuple[str, ...], ...] = ()


class SimulatedCluster:
    NODE = SimulatedNode
    KEEPS_COPIES = False

    def __init__(self, default_replicas=3):
        self.now = 0.0
        self.nodes: dict[str, SimulatedNode] = {}
        self.renewed_leases: list[str] = []
        self._serials = itertools.count(1)
        self._disk = {}
        self._store(Change([ClusterRow("cluster", 4, default_replicas, "0" * 8)]))
        self.restart_namenode()

    @property
    def clock_us(self):
        return int(self.now * 1e6)

    def restart_namenode(self):
        catalog = Catalog()
        catalog.load(Change(list(self._disk.values())))
        change = new_run(catalog, f"{next(self._serials):08x}")
        self._store(change)
        catalog.apply(change)
        self.state = NameState(
            catalog, self.now, DEAD_AFTER_SECONDS, LEASE_SECONDS, keeps_copies=self.KEEPS_COPIES
        )

    def change(self, change):
        self._store(change)
        self.state.apply(change, self.now)

    def add_node(self, rack=None):
        node = self.NODE(f"node{next(self._serials):03}", rack)
        self.nodes[node.id] = node
        return node

    def live_nodes(self):
        return [node for node in self.nodes.values() if node.is_up]

    def tick(self, seconds):
        self.now += seconds
        for lease in self.renewed_leases:
            self.state.leases.renew(lease, self.now)
        self.state.tick(self.now)
        self.change(self.state.leases.close_expired(self.now) + self.state.unsaved_layout())
        self.change(self.state.expire_versions(self.clock_us))
        self.change(self.state.sweep())

    def deliver_orders(self, node):
        if node.orders_on_the_way:
            node.obey()

    def run(self, seconds):
        """Let every live node work undisturbed."""
        for _ in range(seconds):
            for node in self.live_nodes():
                self.deliver_orders(node)
                while node.copies:
                    node.copy_next(self.nodes)
                node.report(self.state, self.now)
            self.tick(1)

    def open_lease(self):
        lease = f"lease{next(self._serials)}"
        self.change(self.state.leases.open(lease))
        self.renewed_leases.append(lease)
        return lease

    def close_lease(self, lease):
        self.renewed_leases.remove(lease)
        self.change(self.state.leases.close(lease))

    def write_segment(self, lease, target, chunk, num_records=1, num_bytes=1000):
        """Send a segment down its chain, around the nodes that fail. None if no node takes it."""
        segment, stored, avoid = None, (), ()
        while True:
            request = messages.Allot(lease, target, chunk, None, None, segment, stored, avoid)
            allotment = self.state.allot(request, self.now)
            segment = allotment.segment
            for node in (self.nodes[peer.id] for peer in allotment.chain):
                if node.is_full or not node.is_up:
                    avoid += (node.id,)
                    break
                node.install(segment)
                stored += (node.id,)
            else:
                return Segment(segment, num_records, num_bytes, stored) if stored else None

    def commit(self, *writes):
        changes = tuple(
            TableChange(w.target, b"", tuple(Chunk(tuple(files)) for files in w.chunks), w.replaces)
            for w in writes
        )
        request = Commit(f"commit of {writes[0].lease}", writes[0].lease, changes)
        self.change(self.state.commit(request, self.clock_us))
        self.state.committed(request, self.now)

    def save(self, target, num_chunks=None, num_bytes=1000):
        """Write one segment to each chunk, and commit."""
        write = Write(self.open_lease(), target)
        for chunk in range(num_chunks or target.layout.num_chunks):
            write.chunks.append([self.write_segment(write.lease, target, chunk, 1, num_bytes)])
        self.commit(write)
        self.close_lease(write.lease)

    def table(self, name):
        return table_views.table_version(self.state, self.state.catalog.table_named(name))

    def holders(self, segment):
        """The nodes that really have a segment, running or not."""
        return {node.id for node in self.nodes.values() if segment in node.held}

    def _store(self, change, disk=None):
        disk = disk or self._disk
        for row in change.delete:
            disk.pop(row.key, None)
        disk.update((row.key, row) for row in change.put)


def cluster_of(racks, replicas=3):
    cluster = SimulatedCluster(replicas)
    for rack in racks:
        cluster.add_node(rack)
    cluster.run(2)
    return cluster
