"""Everything that the name node decides, with no clock, disk or network.

A method that returns a Change has altered nothing: the caller writes the change to the disk, and
then hands it to `apply` before it asks for another.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from gridbatch.model.errors import DataLossError, StorageError
from gridbatch.model.tables import Commit, SaveMode, Segment
from gridbatch.storage import messages
from gridbatch.storage.namenode import commits, images, inquest, rows, versions
from gridbatch.storage.namenode.allotting import Allotter
from gridbatch.storage.namenode.catalog import Catalog, by_chunk, dead_counts
from gridbatch.storage.namenode.compaction import QUIET_SECONDS, Effort, Segments, runs_to_merge
from gridbatch.storage.namenode.groups import Groups
from gridbatch.storage.namenode.keepers import Keepers
from gridbatch.storage.namenode.leases import Leases
from gridbatch.storage.namenode.repair import Repair
from gridbatch.storage.namenode.roster import Node, Roster
from gridbatch.storage.namenode.rows import Change, SegmentRow, TableRow
from gridbatch.storage.names import describe_table
from gridbatch.storage.stamps import split_stamp, stamp_of

_HEARTBEATS_PER_DEATH = 4
_MAX_HEARTBEAT_SECONDS = 1.0


def new_run(catalog: Catalog, run: str) -> Change:
    """The change with which a name node starts on a catalog that has been used before."""
    cluster = catalog.cluster
    return Change(
        [rows.PastRunRow(cluster.run, cluster.sequence), dataclasses.replace(cluster, run=run)]
    )


class NameState:
    def __init__(
        self,
        catalog: Catalog,
        now: float,
        dead_after_seconds: float,
        lease_seconds: float,
        *,
        keeps_copies: bool = False,
    ) -> None:
        self.catalog = catalog
        self.dead_after_seconds = dead_after_seconds
        self.heartbeat_seconds = min(
            dead_after_seconds / _HEARTBEATS_PER_DEATH, _MAX_HEARTBEAT_SECONDS
        )
        self.roster = Roster(catalog.nodes.values(), dead_after_seconds, now)
        self.leases = Leases(catalog, lease_seconds, now)
        self.groups = Groups(catalog.groups.values(), self.roster, catalog.cluster.default_replicas)
        self.repair = Repair(catalog, self.roster, self.groups)
        self.keepers = Keepers(catalog, self.roster, keeps_copies=keeps_copies)
        self._allotter = Allotter(catalog, self.roster, self.groups)
        self._sessions = itertools.count()
        self._later_runs: set[str] = set()
        """Runs in which some node has seen more than this catalog has."""
        self._latest_generation = catalog.cluster.generation
        self._witness = ""
        self._appended_at = {
            row.table: now for row in catalog.segments.values() if row.appends or row.dead
        }
        """Only for the tables that may need compacting."""
        self._settling_leases: set[str] = set()
        for segment in catalog.segments.values():
            self.repair.track(segment)

    @property
    def problem(self) -> str | None:
        if self._latest_generation > self.catalog.cluster.generation:
            return (
                f"The name node is read-only, because another has taken its place: {self._witness}"
                " obeys one with a recovered or restored catalog. Nothing has been deleted. Use"
                " that one, or give its changes up with `gridbatch fsck --accept-catalog`."
            )
        if not self._later_runs:
            return None
        return (
            "The name node is read-only, because its catalog is older than the data:"
            f" {self._witness}"
            " has seen later changes. Nothing has been deleted. Start the name node on its latest"
            " data directory, or on an empty one with --recover, or give those changes up with"
            " `gridbatch fsck --accept-catalog`."
        )

    @property
    def may_repair(self) -> bool:
        return not self.roster.num_awaited and not self.problem

    def apply(self, change: Change, now: float) -> None:
        catalog = self.catalog
        for row in change.delete:
            if isinstance(row, SegmentRow):
                self.repair.discard(row)
            elif isinstance(row, rows.LeaseRow):
                self._allotter.lease_ended(row.stamp)
                self.repair.lease_ended(row.stamp)
                self._settling_leases.discard(row.id)
        resized = [
            row.id
            for row in change.put
            if isinstance(row, TableRow)
            and catalog.tables.get(row.id, row).replicas != row.replicas
        ]
        catalog.apply(change)
        self.leases.note(change, now)
        for row in itertools.chain(change.put, *map(catalog.segments_of, resized)):
            if isinstance(row, SegmentRow):
                self._allotter.finish(row.id)
                self.repair.track(row)
            elif isinstance(row, rows.VersionRow) and row.operation in ("revert", "restore"):
                self._appended_at.setdefault(row.table, now)
            elif isinstance(row, rows.PastRunRow):
                self._later_runs.discard(row.id)

    def review(self, now: float) -> None:
        if self.may_repair:
            self.repair.review(now)

    def tick(self, now: float) -> list[rows.NodeRow]:
        """Let time pass, and return the nodes that are now declared dead."""
        self.roster.note_drained()
        deaths = self.roster.declare_deaths(now)
        self.repair.wake(now)
        self.review(now)
        return deaths

    def sweep(self) -> Change:
        return self.catalog.sweep() if self.may_repair else Change()

    def unsaved_layout(self) -> Change:
        """The nodes and the placement groups, as far as the catalog's rows are behind."""
        catalog, nodes = self.catalog, self.roster.nodes
        change = Change(delete=[row for row in catalog.nodes.values() if row.id not in nodes])
        change.put += [
            node.row for node in nodes.values() if catalog.nodes.get(node.id) != node.row
        ]
        change.put += [row for row in self.groups.rows() if catalog.groups.get(row.id) != row]
        return change

    def register(self, report: messages.Register, now: float) -> messages.Welcome:
        session = f"{self.catalog.cluster.run}{next(self._sessions):x}"
        node, generation = (
            self.roster.register(report, session, now),
            self.catalog.cluster.generation,
        )
        # The last commit in an earlier generation's copy may never have been acknowledged.
        copied = report.copy.last_commit if report.copy.position >= (generation,) else None
        for stamp in {*map(stamp_of, report.segments), *filter(None, [report.last_commit, copied])}:
            if self.catalog.is_older_than(stamp):
                self._later_runs.add(split_stamp(stamp)[0])
                self._witness = f"worker {node.id} at {node.row.address}"
        self.note_generation(report.copy.generation, node)
        has_copy_work = self.keepers.keeps_copies or node.has_copy
        return messages.Welcome(session, self.heartbeat_seconds, generation, has_copy_work)

    def note_generation(self, generation: int, witness: Node) -> None:
        if generation > self._latest_generation:
            self._latest_generation = generation
            self._witness = f"worker {witness.id} at {witness.row.address}"

    def heartbeat(self, beat: messages.Heartbeat, now: float) -> messages.Orders | None:
        node = self.roster.hear(beat, now)
        if node is None:
            return None
        self.repair.copies_failed(node, beat.failed_copies, now)
        self.review(now)
        return self.repair.orders(node, now) if self.may_repair else messages.Orders()

    def accept_catalog(self) -> Change:
        if not self.problem:
            return Change()
        catalog = self.catalog
        change = inquest.taking_over(
            catalog, max(self._latest_generation, catalog.cluster.generation) + 1
        )
        for run in sorted(self._later_runs):
            past = catalog.past_runs.get(run, rows.PastRunRow(run, last_sequence=-1))
            change.put.append(dataclasses.replace(past, is_cut_short=True))
        return change + self.leases.disown(of_this_run=False)

    def placement(self, num_chunks: int, now: float) -> tuple[tuple[str, ...], ...]:
        self.groups.slots(num_chunks)
        self.review(now)
        return self.groups.placement(num_chunks)

    def allot(self, request: messages.Allot, now: float) -> messages.Allotment:
        self.check_writable()
        self.review(now)
        return self._allotter.allot(request, now)

    def commit(
        self, request: Commit, clock_us: int, restored: Sequence[rows.TableImage] = ()
    ) -> Change:
        if request.id in self.catalog.outcomes:
            return Change()
        self.check_writable()
        if restored:
            change = images.restore(self.catalog, request, restored, clock_us)
        else:
            settles = request.lease in self._settling_leases
            change = commits.commit(self.catalog, request, clock_us, settles=settles)
        added = {row.id for row in change.put if isinstance(row, SegmentRow)}
        for table in request.changes:
            for number, chunk in enumerate(table.chunks):
                if any(each.id in added and self._is_lost(each) for each in chunk.segments):
                    raise DataLossError(
                        f"Every replica of chunk {number} of this write to "
                        f"{describe_table(table.target.name)} was damaged, or its worker died,"
                        " before the commit. Nothing was changed."
                    )
        return change + self.unsaved_layout()

    def _is_lost(self, segment: Segment) -> bool:
        nodes = map(self.roster.nodes.get, segment.nodes)
        return not any(n and not n.row.is_dead and segment.id not in n.damaged for n in nodes)

    def committed(self, request: Commit, now: float) -> None:
        """Take the writer's word for where the segments are, until the nodes say so themselves."""
        for change in request.changes:
            for segment in commits.segments_in([change]):
                if row := self.catalog.segments.get(segment.id):
                    for node in segment.nodes:
                        self.roster.claim(node, segment.id)
                    if change.target.mode in (SaveMode.APPEND, SaveMode.EDIT):
                        self._appended_at[row.table] = now

    def drop(self, request: messages.DropTable) -> Change:
        if request.id in self.catalog.outcomes:
            return Change()
        self.check_writable()
        return commits.drop(self.catalog, request.id, request.name)

    def rename(self, request: messages.RenameTable) -> Change:
        if request.id in self.catalog.outcomes:
            return Change()
        self.check_writable()
        return commits.rename(self.catalog, request.id, request.old, request.new)

    def revert(self, request: messages.RevertTables, clock_us: int) -> Change:
        if request.id in self.catalog.outcomes:
            return Change()
        self.check_writable()
        return commits.revert(self.catalog, request.id, request.versions, clock_us)

    def expire_versions(self, clock_us: int) -> Change:
        return Change() if self.problem else versions.expire_all(self.catalog, clock_us)

    def pin(self, name: str, lease: str) -> Change:
        table = self.catalog.table_named(name)
        return self.leases.hold(lease, [(table.id, table.mark)])

    def compactions_due(self, request: messages.ListCompactions, now: float) -> list[str]:
        if request.appends_are_over:
            self._appended_at = dict.fromkeys(self._appended_at, float("-inf"))
        due = []
        for table_id in list(self._appended_at) if self.may_repair else ():
            table = self.catalog.tables.get(table_id)
            if not table or not table.is_listed:
                del self._appended_at[table_id]
            elif runs := [run for run in self._runs(table, self._effort(table, now)) if run]:
                if table.name and all(self.roster.holders(row.id) for run in runs for row in run):
                    due.append(table.name)
            elif self._effort(table, now) is Effort.QUIET:
                del self._appended_at[table_id]
        return sorted(due)

    def plan_compaction(self, request: messages.PlanCompaction, now: float) -> list[Segments]:
        """Return the run to merge in each chunk. The table must have been pinned just now."""
        self.check_writable()
        table = self.catalog.table_named(request.name)
        effort = Effort.FULL if request.full else self._effort(table, now)
        if effort is Effort.BUSY:
            self._settling_leases.discard(request.lease)
        else:
            self._settling_leases.add(request.lease)
        return self._runs(table, effort)

    def _runs(self, table: TableRow, effort: Effort) -> list[Segments]:
        files = self.catalog.files(table)
        return runs_to_merge(by_chunk(files, table.num_chunks), effort, dead_counts(files))

    def _effort(self, table: TableRow, now: float) -> Effort:
        is_busy = now < self._appended_at.get(table.id, float("-inf")) + QUIET_SECONDS
        return Effort.BUSY if is_busy else Effort.QUIET

    def check_writable(self) -> None:
        if self.problem:
            raise StorageError(self.problem)
