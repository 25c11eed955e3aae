"""The simulation, with copies of the catalog, and name nodes that lose their disks amid the faults.

python -m tests.storage.recovery_simulation --seeds 10000
"""

import dataclasses
from dataclasses import dataclass

from gridbatch.model.errors import DataLossError
from gridbatch.storage import messages
from gridbatch.storage.namenode import inquest
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.keepers import MIN_COPIES
from gridbatch.storage.namenode.rows import Change, ClusterRow, LeaseRow
from gridbatch.storage.namenode.state import NameState
from tests.storage.simulated_node import SimulatedNode
from tests.storage.simulation import Simulation, main


class NameNodeLostError(Exception):
    pass


@dataclass
class Keeper(SimulatedNode):
    copy: dict | None = None
    generation: int = 0
    serial: int | None = None

    def restart(self):
        super().restart()
        self.serial = None

    def report(self, state, now):
        super().report(state, now)
        self.generation = max(self.generation, state.catalog.cluster.generation)

    def _full_report(self):
        copy = messages.CopyState("", self.generation)
        if self.copy:
            row = self.copy["ClusterRow", ("cluster",)]
            position = inquest.position_of(row.generation, row.last_commit, row.sequence)
            copy = messages.CopyState(
                "", self.generation, position, row.last_commit, bool(self.serial)
            )
        return dataclasses.replace(super()._full_report(), copy=copy)


def catalog_of(rows):
    catalog = Catalog()
    catalog.load(Change(list(rows.values())))
    return catalog


class RecoverySimulation(Simulation):
    MODULE = "tests.storage.recovery_simulation"
    NODE = Keeper
    KEEPS_COPIES = True

    def __init__(self, seed):
        self.in_touch = set()
        """The workers that the name node reached with the last change, if any took a copy."""
        self.is_doomed = False
        super().__init__(seed)

    def weights(self):
        return super().weights() | {self.lose_namenode: 3, self.crash: 3, self.restart: 5}

    def change(self, change):
        self._store(change)
        self.state.keepers.note(change)
        if not all(isinstance(row, ClusterRow | LeaseRow) for row in change.put + change.delete):
            self.catch_up()
        self.state.apply(change, self.now)

    def tick(self, seconds):
        super().tick(seconds)
        self.catch_up()

    def catch_up(self):
        keepers = self.state.keepers
        while steps := keepers.next_round(self.now):
            for known in (*steps.update, *steps.replace, *steps.discard):
                if self.is_doomed and self.random.random() < 0.4:
                    raise NameNodeLostError
                self.take_step(steps, known, self.nodes[known.id])
        nodes = self.state.roster.nodes.values()
        able = [n for n in nodes if n.is_within_reach and n.no_room_until <= self.now]
        assert len(keepers.holders) >= min(len(able), MIN_COPIES)
        self.in_touch = {n.id for n in able if n.copied or not n.has_copy} if able else set()

    def take_step(self, steps, known, node):
        keepers = self.state.keepers
        if not node.is_up or node.session != known.session:
            keepers.failed(known, self.now)
        elif known in steps.discard:
            node.copy = None
            keepers.discarded(known)
        elif node.is_full:
            node.serial = None
            keepers.failed(known, self.now, has_no_room=True)
        else:
            if known in steps.update:
                assert node.serial == keepers.base
                self._store(keepers.backlog, node.copy)
                assert node.copy == self._disk
            else:
                node.copy = dict(self._disk)
            node.serial = keepers.serial
            keepers.stored(known)

    def can_commit(self):
        self.state.keepers.end_rests()
        self.state.keepers.note(Change([self.state.catalog.cluster]))  # Finds out who has gone.
        self.catch_up()
        return bool(self.state.keepers.holders)

    def write_segment(self, lease, *arguments):
        if self.state.keepers.is_uncopied(self.state.catalog.leases[lease]):
            self.state.keepers.end_rests()
            self.catch_up()
        return super().write_segment(lease, *arguments) if self.state.keepers.has_holder else None

    def commit(self, *writes):
        if not self.can_commit():
            raise DataLossError("No worker can keep a copy.")
        self.is_doomed = self.random.random() < 0.1
        try:
            super().commit(*writes)
        except NameNodeLostError:
            self.is_doomed = False
            self.recover()
            self.seen["commits cut short"] += 1
            if f"commit of {writes[0].lease}" not in self.state.catalog.outcomes:
                self.commit(*writes)
        finally:
            self.is_doomed = False

    def drop(self):
        if self.can_commit():
            super().drop()

    def lose_disk(self):
        """The copies are left be. A worker that never returns is as good as a lost one."""

    def lose_namenode(self):
        if self.in_touch:
            self.recover()

    def recover(self):
        """Workers are started, one by one, for as long as the recovery waits for them."""
        if self.random.random() < 0.5:
            self.crash()
        if self.random.random() < 0.3:
            for node in self.live_nodes():
                node.restart()
        while not self.is_sure():
            self.seen["recoveries that waited"] += 1
            self.random.choice([node for node in self.nodes.values() if not node.is_up]).restart()
        reports, old_disk = self.reports(), self._disk
        generation = inquest.next_generation([report.copy for report in reports])
        for node in self.live_nodes():
            node.generation = generation
        self._disk = dict(self.nodes[inquest.newest(reports).node].copy)
        self._store(inquest.taking_over(catalog_of(self._disk), generation))
        self.restart_namenode()
        for node in self.nodes.values():
            node.session = node.orders_on_the_way = None
        for node in self.live_nodes():
            node.report(self.state, self.now)
            old = NameState(catalog_of(old_disk), self.now, 1, 1)
            old.register(node._full_report(), self.now)
            assert "another has taken its place" in str(old.problem)
        self.catch_up()
        self.seen["recoveries"] += 1
        self.seen["recoveries without a worker"] += len(reports) < len(self.nodes)

    def restart_namenode(self):
        super().restart_namenode()
        self.in_touch = set()

    def reports(self):
        return [node._full_report() for node in self.live_nodes()]

    def is_sure(self):
        """Beyond the promise: every worker that was in touch with the name node is lost with it."""
        reports = self.reports()
        source = inquest.newest(reports)
        if source is None or not self.in_touch & {report.node for report in reports}:
            return False
        return inquest.judge(catalog_of(self.nodes[source.node].copy), reports).doubt is None

    def check_invariants(self):
        assert self.state.problem is None
        super().check_invariants()


if __name__ == "__main__":
    main(RecoverySimulation)
