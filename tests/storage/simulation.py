"""Random faults and commits against the real placement and repair logic, and then a recovery.

python -m tests.storage.simulation --seeds 10000
"""

import argparse
import contextlib
import random
import sys
from collections import Counter, defaultdict

from gridbatch.model.errors import ConflictError, DataLossError, TableExistsError, UsageError
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, Layout, SaveMode, Target
from gridbatch.storage import messages
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.namenode import views
from gridbatch.storage.namenode.catalog import count_records
from tests.storage.simulated_cluster import LEASE_SECONDS, SimulatedCluster, Write
from tests.storage.support import segments_of

EVENTS = 300
MAX_NODES = 7
HEALING_SECONDS = 200
LAYOUTS = {
    "plain": None,
    "log": None,
    "left": Layout(("id",), (), 5),
    "right": Layout(("id",), (), 5),
    "other": Layout(("id",), (), 3),
}


class Simulation(SimulatedCluster):
    MODULE = "tests.storage.simulation"

    def __init__(self, seed):
        self.random = random.Random(seed)
        super().__init__(default_replicas=self.random.choice([1, 2, 3, 3]))
        self.racks = self.random.choice([[None], [None], ["a", "b"], ["a", "b", "c", "d"]])
        self.writes: list[Write] = []
        self.pinned: dict[str, list[str]] = {}
        self.records: dict[str, int] = {}
        """What each table has been acknowledged to hold."""
        self.seen = Counter()
        for _ in range(self.random.randint(1, 5)):
            self.join()
        self.run(2)

    def weights(self):
        return {
            self.work: 40,
            self.wait: 10,
            self.calm: 4,
            self.start_write: 8,
            self.start_compaction: 3,
            self.finish_write: 9,
            self.abandon_write: 1,
            self.pin: 2,
            self.unpin: 2,
            self.drop: 1,
            self.join: 2,
            self.crash: 2,
            self.restart: 3,
            self.lose_disk: 1,
            self.lose_reply: 2,
            self.damage: 2,
            self.fill_or_free_disk: 1,
            self.drain_or_cancel: 1,
            self.restart_namenode: 1,
        }

    def play(self):
        weights = self.weights()
        for event in self.random.choices(list(weights), list(weights.values()), k=EVENTS):
            event()
            self.check_invariants()
        self.heal()
        self.check_healed()

    # Ordinary work.

    def work(self):
        for node in self.some(self.live_nodes()):
            if node.copies and self.random.random() < 0.5:
                for _ in range(self.random.randint(1, len(node.copies))):
                    node.copy_next(self.nodes)
            elif node.orders_on_the_way:
                self.deliver_orders(node)
            else:
                node.report(self.state, self.now)

    def wait(self):
        self.tick(self.random.choice([0.1, 0.5, 1, 3]))

    def calm(self):
        self.run(self.random.randint(1, 10))

    def start_write(self):
        name = self.random.choice(list(LAYOUTS))
        mode = self.random.choice([SaveMode.APPEND] * 4 + [SaveMode.REPLACE, SaveMode.CREATE])
        replicas = self.random.choice([None, None, None, 1, 2, 4])
        target = Target(name, mode, LAYOUTS[name], replicas)
        num_chunks = target.layout.num_chunks if target.layout else self.random.randint(1, 3)
        records = [self.random.randint(0, 3) for _ in range(num_chunks)]
        self.send(Write(self.open_lease(), target), records)

    def start_compaction(self):
        for name in self.some(self.records):
            lease, table = self.open_lease(), self.table(name)
            request = messages.PlanCompaction(name, lease, full=True)
            runs = self.state.plan_compaction(request, self.now)
            self.change(self.state.pin(name, lease))
            target = Target(name, SaveMode.COMPACT, table.layout, table.replicas, table.id)
            replaces = tuple(tuple(row.id for row in run) for run in runs)
            records = [sum(row.num_records for row in run) for run in runs]
            self.send(Write(lease, target, replaces=replaces), records)

    def send(self, write, records_by_chunk):
        for chunk, records in enumerate(records_by_chunk):
            write.chunks.append([])
            if records:
                num_bytes = self.random.choice([1000, PLAIN_CHUNK_BYTES // 3])
                segment = self.write_segment(write.lease, write.target, chunk, records, num_bytes)
                if segment is None:
                    self.close_lease(write.lease)
                    return
                write.chunks[-1].append(segment)
        self.writes.append(write)

    def finish_write(self):
        for write in self.some(self.writes):
            self.writes.remove(write)
            name, mode = write.target.name, write.target.mode
            with contextlib.suppress(
                ConflictError, TableExistsError, DataLossError, LeaseExpiredError
            ):
                self.commit(write)
                self.seen[mode.value] += 1
                added = sum(segment.num_records for chunk in write.chunks for segment in chunk)
                if mode is SaveMode.APPEND:
                    self.records[name] = self.records.get(name, 0) + added
                elif mode is not SaveMode.COMPACT:
                    self.records[name] = added
            self.close_lease(write.lease)

    def abandon_write(self):
        for write in self.some(self.writes):
            if write.lease in self.renewed_leases:
                self.writes.remove(write)
                self.renewed_leases.remove(write.lease)

    def pin(self):
        for name in self.some(self.records):
            lease = self.open_lease()
            self.change(self.state.pin(name, lease))
            self.pinned[lease] = [segment.id for segment in segments_of(self.table(name))]

    def unpin(self):
        for lease in self.some(self.pinned):
            del self.pinned[lease]
            self.close_lease(lease)

    def drop(self):
        for name in self.some(self.records):
            self.change(self.state.drop(messages.DropTable(str(self.random.random()), name)))
            del self.records[name]

    # Faults, and changes to the set of workers. None destroys a segment's last replica.

    def join(self):
        if len(self.nodes) < MAX_NODES:
            self.add_node(self.random.choice(self.racks))

    def crash(self):
        for node in self.some(self.live_nodes()):
            node.is_up = False

    def restart(self):
        for node in self.some([node for node in self.nodes.values() if not node.is_up]):
            node.restart()

    def lose_disk(self):
        for node in self.some(self.nodes.values()):
            if all(self.can_spare(node, segment) for segment in node.held):
                node.is_up, node.held, node.damaged = False, set(), set()
                self.seen["lost disks"] += 1

    def lose_reply(self):
        for node in self.some(self.live_nodes()):
            node.session = node.orders_on_the_way = None

    def damage(self):
        for node in self.some(self.live_nodes()):
            for segment in self.some(sorted(node.held)):
                if self.can_spare(node, segment):
                    node.find_damage(segment)
                    self.seen["damaged replicas"] += 1

    def fill_or_free_disk(self):
        for node in self.some(self.nodes.values()):
            node.is_full = not node.is_full

    def drain_or_cancel(self):
        for node in self.some(self.state.roster.nodes.values()):
            with contextlib.suppress(UsageError):
                self.state.roster.set_draining(node, not node.row.is_draining)

    def can_spare(self, node, segment):
        """Another node has it, and is not about to let go of it in favour of this one."""
        row = self.state.catalog.segments.get(segment)
        homes = self.state.repair.homes(row) if row else ()
        for other in map(self.nodes.get, self.holders(segment) - {node.id}):
            known, orders = self.state.roster.nodes.get(other.id), other.orders_on_the_way
            told = (*(known.to_delete if known else ()), *(orders.delete if orders else ()))
            if segment not in told and (other.id in homes or node.id not in homes):
                return True
        return False

    def some(self, choices):
        """One of the choices, if there is one."""
        choices = list(choices)
        return [self.random.choice(choices)] if choices else []

    # What must hold.

    def check_invariants(self):
        catalog = self.state.catalog
        stored = {name: catalog.files(table) for name, table in catalog.listed.items()}
        assert {name: count_records(rows) for name, rows in stored.items()} == self.records
        needed = {row.id for rows in stored.values() for row in rows}.union(*self.pinned.values())
        assert needed <= catalog.segments.keys(), "the catalog forgot a segment that is in use"
        needed |= {each.id for write in self.writes for chunk in write.chunks for each in chunk}
        lost = needed.difference(*(node.held for node in self.nodes.values()))
        assert not lost, f"the last replica of {sorted(lost)} was deleted"

    def heal(self):
        for write in self.writes:
            self.renewed_leases.remove(write.lease)
        self.writes = []
        while self.pinned:
            self.unpin()
        for node in self.nodes.values():
            node.is_full = False
            # A worker stays lost for good if the others have all of its data.
            if not node.is_up and all(self.can_spare(node, each) for each in node.held):
                node.held, node.damaged = set(), set()
            elif not node.is_up:
                node.restart()
        self.add_node(self.random.choice(self.racks))
        self.run(LEASE_SECONDS + 2)
        for _ in range(HEALING_SECONDS // 5):
            before = [set(node.held) for node in self.nodes.values()]
            self.run(5)
            self.check_invariants()
            if before == [node.held for node in self.nodes.values()]:
                return
        raise AssertionError("replicas are still moving")

    def check_healed(self):
        members = self.state.roster.members
        places, in_use = defaultdict(set), set()
        for table in map(self.table, self.records):
            for number, chunk in enumerate(table.chunks):
                for segment in chunk.files:
                    holders = self.holders(segment.id)
                    assert len(holders) == min(table.replicas, len(members)), (segment, holders)
                    assert holders == set(segment.nodes) and holders <= members.keys()
                    racks = {members[node] for node in holders}
                    assert len(racks) == min(len(holders), len(set(members.values())))
                    in_use.add(segment.id)
                    if table.layout:
                        places[table.layout.num_chunks, number].add(frozenset(holders))
        for holder_sets in places.values():
            ascending = sorted(holder_sets, key=len)
            assert all(map(frozenset.issubset, ascending, ascending[1:])), "a chunk is split"
        for node in self.live_nodes():
            assert node.held <= in_use and not node.damaged, f"garbage on {node.id}"
        assert self.state.catalog.segments.keys() == in_use
        for health in views.table_health(self.state):
            assert not health.lost_chunks + health.under_replicated_chunks + health.moving_chunks


def simulate(seed, kind=Simulation):
    """Return how often each notable thing happened."""
    simulation = kind(seed)
    try:
        simulation.play()
    except Exception as error:
        error.add_note(f"Repeat it: python -m {kind.MODULE} --first {seed} --seeds 1")
        raise
    return simulation.seen


def main(kind=Simulation):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    seen = sum((simulate(seed, kind) for seed in seeds), Counter())
    counts = ", ".join(f"{count:,} {what}" for what, count in sorted(seen.items()))
    sys.stdout.write(f"{options.seeds:,} seeds passed, with {counts}.\n")


if __name__ == "__main__":
    main()
