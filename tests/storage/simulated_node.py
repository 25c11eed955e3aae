"""A data node without files or sockets, which speaks to a NameState as the real one does."""

from dataclasses import dataclass, field

from gridbatch.storage import messages
from gridbatch.storage.reports import Disk


@dataclass
class SimulatedNode:
    id: str
    rack: str | None
    # What is on its disk.
    held: set[str] = field(default_factory=set)
    damaged: set[str] = field(default_factory=set)
    last_commit: str | None = None
    is_full: bool = False
    # What a restart loses.
    is_up: bool = True
    starts: int = 0
    session: str | None = None
    changed: set[str] = field(default_factory=set)
    copies: list[messages.CopyOrder] = field(default_factory=list)
    failed_copies: set[str] = field(default_factory=set)
    orders_on_the_way: messages.Orders | None = None

    def restart(self):
        self.is_up, self.starts = True, self.starts + 1
        self.session, self.copies, self.orders_on_the_way = None, [], None

    def install(self, segment):
        self.held.add(segment)
        self.damaged.discard(segment)
        self.changed.add(segment)

    def find_damage(self, segment):
        self.held.remove(segment)
        self.damaged.add(segment)
        self.changed.add(segment)

    def report(self, state, now):
        if self.session is None:
            self.session = state.register(self._full_report(), now).session
        else:
            self.orders_on_the_way = state.heartbeat(self._heartbeat(), now)
            if self.orders_on_the_way is None:
                self.session = None
        self.changed, self.failed_copies = set(), set()

    def obey(self):
        """Carry out the orders that have come, and return the intact replicas that they deleted."""
        orders, self.orders_on_the_way = self.orders_on_the_way, None
        assert not orders.set_aside, "a catalog that is up to date knows every file"
        self.last_commit = orders.last_commit or self.last_commit
        deleted = self.held.intersection(orders.delete)
        self.held -= deleted
        self.damaged.difference_update(orders.delete)
        self.copies += orders.copy
        return deleted

    def copy_next(self, nodes):
        order = self.copies.pop(0)
        sources = [nodes[source.id] for source in order.sources]
        if not self.is_full and any(s.is_up and order.segment in s.held for s in sources):
            self.install(order.segment)
        else:
            self.failed_copies.add(order.segment)

    def _full_report(self):
        return messages.Register(
            self.id,
            f"{self.id}/{self.starts}",
            f"{self.id}:1",
            self.rack,
            self.last_commit,
            tuple(sorted(self.held)),
            tuple(sorted(self.damaged)),
            Disk(),
        )

    def _heartbeat(self):
        return messages.Heartbeat(
            self.id,
            self.session,
            Disk(),
            added=tuple(sorted(self.changed & self.held)),
            damaged=tuple(sorted(self.changed & self.damaged)),
            failed_copies=tuple(sorted(self.failed_copies)),
        )
