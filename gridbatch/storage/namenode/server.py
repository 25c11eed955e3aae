"""The name node: the disk, the clock and the network around NameState."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from gridbatch.model.errors import GridBatchError, StorageError, UnreachableError, UsageError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Difference, TableVersion, Version
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done, Message
from gridbatch.net.server import Server
from gridbatch.storage import messages
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.namenode import images, table_views, versions, views
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.catalog_file import CATALOG_FILE_NAME, CatalogFile
from gridbatch.storage.namenode.copier import Copier
from gridbatch.storage.namenode.fsck import check_replicas, finish_deleting
from gridbatch.storage.namenode.rows import Change, ClusterRow, TableImage
from gridbatch.storage.namenode.state import NameState, new_run
from gridbatch.storage.reports import NodeInfo
from gridbatch.storage.stamps import RUN_DIGITS

DEFAULT_CHUNKS = 64
DEFAULT_REPLICAS = 3
_REPORT_WAIT_SECONDS = 3.0
"""For how long after a start an answer that names nodes waits for all of them to report."""
_EMBEDDED_START_SECONDS = 10.0
_MAX_TICK_GAP_SECONDS = 1.0

M = TypeVar("M", bound=Message)
T = TypeVar("T")
log = logging.getLogger(__name__)


class NameNode:
    """A default that is given is stored, and one that is not keeps its stored value.

    `inherit_leases=False` is for an embedded cluster: no client can have outlived the last run,
    and a worker that does not start along with the name node never will. Its workers share
    the name node's disk, so they keep no copies of the catalog.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        data_dir: Path | str,
        *,
        default_chunks: int | None = None,
        default_replicas: int | None = None,
        dead_after_seconds: float = 30,
        lease_seconds: float = 60,
        inherit_leases: bool = True,
    ) -> None:
        defaults = {"default_chunks": default_chunks, "default_replicas": default_replicas}
        self._defaults: dict[str, Any] = {k: v for k, v in defaults.items() if v is not None}
        if any(value < 1 for value in self._defaults.values()):
            raise UsageError("The default numbers of chunks and of replicas must be at least 1.")
        self._endpoint, self._data_dir = endpoint, data_dir
        self._dead_after_seconds, self._lease_seconds = dead_after_seconds, lease_seconds
        self._inherit_leases = inherit_leases
        self._server = Server(endpoint)
        self._disk_thread = ThreadPoolExecutor(1, "gridbatch-catalog")
        self._open_files = contextlib.ExitStack()
        self._changing = asyncio.Lock()
        self._has_reports = asyncio.Event()
        self._ticking: asyncio.Task[None] | None = None
        self._is_closed = False
        self._ticked_at, self._seconds_run = time.monotonic(), 0.0

    async def start(self, listen: str, advertise: str | None = None) -> str:
        try:
            catalog = await self._on_disk(self._open_catalog)
            self._state = NameState(
                catalog,
                self._now(),
                self._dead_after_seconds,
                self._lease_seconds,
                keeps_copies=self._inherit_leases,
            )
            read_catalog = functools.partial(self._on_disk, self._file.copy_with, Change())
            self._copier = Copier(self._state, self._endpoint, read_catalog, self._now)
            self._started_at = self._now()
            if not self._inherit_leases:
                await self._change(self._state.leases.close_all)
                self._state.roster.expect_reports_by(self._started_at + _EMBEDDED_START_SECONDS)
            self._endpoint.cluster_id = catalog.cluster.id
            self._add_handlers()
            self._note_reports()
            address = await self._server.start(listen, advertise)
        except BaseException:
            await self.close()
            raise
        self._ticking = asyncio.create_task(self._tick_for_ever())
        return address

    async def failed(self) -> GridBatchError:
        """Wait for a fault that the name node cannot work on after."""
        assert self._ticking, "the name node has been started"
        await asyncio.wait([self._ticking])
        if self._ticking.cancelled():
            await asyncio.Future()
        return StorageError(f"The name node has stopped: {self._ticking.exception()!r}")

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        await self._server.close()
        if self._ticking:
            self._ticking.cancel()
            await asyncio.wait([self._ticking])
            with contextlib.suppress(StorageError):
                await self._on_disk(self._file.write, self._state.unsaved_layout())
        await self._on_disk(self._open_files.close)
        self._disk_thread.shutdown()

    def _open_catalog(self) -> Catalog:
        directory = self._open_files.enter_context(DataDirectory(self._data_dir, "namenode"))
        path = directory.path / CATALOG_FILE_NAME
        self._file = CatalogFile(path, syncs_leases=self._inherit_leases)
        self._open_files.callback(self._file.close)
        catalog, run = Catalog(), new_id()[:RUN_DIGITS]
        if stored := self._file.load():
            catalog.load(stored)
            catalog.cluster = dataclasses.replace(catalog.cluster, **self._defaults)
            directory.join_cluster(catalog.cluster.id)
            change = new_run(catalog, run)
            self._file.write_or_defer(change)
        elif directory.cluster_id:
            raise StorageError(
                f"The catalog of cluster {directory.cluster_id} is missing or empty: {path}."
                " Start on an empty directory with --recover, or put a backup in its place."
                " Nothing has been deleted."
            )
        else:
            cluster = ClusterRow(new_id(), DEFAULT_CHUNKS, DEFAULT_REPLICAS, run)
            change = Change([dataclasses.replace(cluster, **self._defaults)])
            log.info("%s was empty, so this is a new cluster, %s.", directory.path, cluster.id)
            self._file.write(change)
        catalog.apply(change)
        directory.join_cluster(catalog.cluster.id)
        return catalog

    def _add_handlers(self) -> None:
        state, catalog, now = self._state, self._state.catalog, self._now
        self._answer(messages.GetInfo, lambda _: views.cluster_info(state))
        self._answer(
            messages.ListNodes, lambda _: list(map(views.node_info, state.roster.nodes.values()))
        )
        self._answer(messages.ListTables, lambda _: sorted(catalog.listed))
        self._answer(messages.HasTaken, lambda ask: catalog.has_taken(ask.name, ask.commit_id))
        self._answer(messages.ListCompactions, lambda ask: state.compactions_due(ask, now()))
        self._answer(messages.Register, self._register)
        self._answer(messages.Heartbeat, lambda beat: state.heartbeat(beat, now()))
        self._answer(messages.Locate, lambda ask: views.whereabouts(state, ask.segment))
        self._answer_when_reported(messages.LookUpTable, self._look_up)
        self._answer_when_reported(
            messages.GetHealth,
            lambda _: views.table_health(state, is_embedded=not self._inherit_leases),
        )
        self._answer_when_reported(
            messages.GetPlacement, lambda ask: state.placement(ask.num_chunks, now())
        )
        self._server.on_call(messages.Allot, self._allot)
        self._change_lease(messages.CloseLease, lambda ask: state.leases.close(ask.lease))
        self._change_lease(messages.HoldTable, state.leases.hold_version)
        self._change_lease(
            messages.ReleaseTables, lambda ask: state.leases.release(ask.lease, ask.versions)
        )
        self._server.on_call(messages.KeepLease, self._keep_lease)
        self._server.on_call(messages.DropTable, self._drop)
        self._server.on_call(messages.RenameTable, self._rename)
        self._server.on_call(messages.AcceptCatalog, self._accept_catalog)
        self._server.on_call(messages.SettleCopies, lambda _: self._settle_copies())
        self._server.on_call(messages.RevertTables, self._revert)
        self._server.on_call(messages.PinTable, self._pin)
        self._server.on_call(messages.PinDifference, self._pin_difference)
        self._server.on_call(messages.PinHistory, self._pin_history)
        self._server.on_call(messages.PinImages, self._pin_images)
        self._server.on_call(messages.GetHistory, self._history)
        self._server.on_call(messages.Purge, self._purge)
        self._server.on_call(messages.PlanCompaction, self._plan_compaction)
        self._server.on_call(messages.ApplyCommit, self._commit)
        self._server.on_call(messages.GetOutcome, self._outcome)
        self._server.on_call(messages.SetDraining, self._set_draining)
        self._server.on_call(messages.GetBackup, self._backup)
        self._server.on_call(messages.CheckReplicas, self._check_replicas)

    def _answer(self, request_type: type[M], answer: Callable[[M], object]) -> None:
        async def handle(request: M) -> object:
            return answer(request)

        self._server.on_call(request_type, handle)

    def _answer_when_reported(self, request_type: type[M], answer: Callable[[M], object]) -> None:
        async def handle(request: M) -> object:
            await self._has_reports.wait()
            self._state.review(self._now())
            return answer(request)

        self._server.on_call(request_type, handle)

    def _change_lease(self, request_type: type[M], decide: Callable[[M], Change]) -> None:
        self._server.on_call(
            request_type, lambda ask: self._change(lambda: decide(ask), may_defer=True)
        )

    def _register(self, report: messages.Register) -> messages.Welcome:
        had_problem = self._state.problem
        welcome = self._state.register(report, self._now())
        log.info(
            "Worker %s at %s has %d replicas.", report.node, report.address, len(report.segments)
        )
        if self._state.problem and not had_problem:
            log.error("%s", self._state.problem)
        self._note_reports()
        return welcome

    def _look_up(self, request: messages.LookUpTable) -> TableVersion | None:
        table = self._state.catalog.listed.get(request.name)
        return table_views.table_version(self._state, table) if table else None

    async def _keep_lease(self, request: messages.KeepLease) -> float:
        leases = self._state.leases
        leases.renew(request.lease, self._now())
        await self._change(lambda: leases.open(request.lease, request.seconds), may_defer=True)
        return leases.renew_seconds

    async def _allot(self, request: messages.Allot) -> messages.Allotment:
        await self._has_reports.wait()
        # After a crash, a file with a stamp that was never stored would be from the future.
        if self._file.unwritten:
            async with self._changing:
                await self._on_disk(self._file.write, Change())
        lease = self._state.catalog.leases.get(request.lease)
        if lease and self._state.keepers.is_uncopied(lease):
            await self._settle_copies()
        return self._state.allot(request, self._now())

    async def _pin(self, request: messages.PinTable) -> TableVersion:
        async with self._reading_history() as state:
            version = versions.find(state.catalog, request.name, request.version, request.at_us)
            table = dataclasses.replace(
                versions.as_it_was(state.catalog, version), name=request.name
            )
            await self._write(
                state.leases.hold(request.lease, [(table.id, table.mark)]), may_defer=True
            )
            return table_views.table_version(state, table)

    async def _pin_difference(self, request: messages.PinDifference) -> Difference:
        async with self._reading_history() as state:
            span = versions.span(state.catalog, request.name, request.since, request.until)
            holds = versions.holds(state.catalog, span)
            await self._write(state.leases.hold(request.lease, holds), may_defer=True)
            return table_views.difference(state, span)

    async def _pin_history(self, request: messages.PinHistory) -> tuple[TableVersion, ...]:
        async with self._reading_history() as state:
            table = state.catalog.table_named(request.name)
            kept = list(state.catalog.versions[table.lineage].values())
            holds = versions.holds(state.catalog, kept)
            await self._write(state.leases.hold(request.lease, holds), may_defer=True)
            return table_views.every_file(state, table, holds)

    async def _pin_images(self, request: messages.PinImages) -> tuple[TableImage, ...]:
        async with self._reading_history() as state:
            tables = [table for _, table in sorted(state.catalog.listed.items())]
            holds = [(table.id, table.mark) for table in tables]
            await self._write(state.leases.hold(request.lease, holds), may_defer=True)
            return tuple(images.image_of(state.catalog, table) for table in tables)

    async def _history(self, request: messages.GetHistory) -> tuple[Version, ...]:
        async with self._reading_history() as state:
            return views.history(state, request.name)

    async def _revert(self, request: messages.RevertTables) -> Done:
        async with self._reading_history() as state:
            await self._publish(state.revert(request, _clock_us()))
        return Done()

    async def _drop(self, request: messages.DropTable) -> Done:
        await self._has_reports.wait()
        async with self._changing:
            await self._publish(self._state.drop(request), frees_room=True)
        return await self._change(Change)

    async def _rename(self, request: messages.RenameTable) -> Done:
        await self._has_reports.wait()
        async with self._changing:
            await self._publish(self._state.rename(request))
        return Done()

    async def _accept_catalog(self, _: messages.AcceptCatalog) -> Done:
        await self._has_reports.wait()
        await self._change(self._state.accept_catalog)
        return await self._settle_copies()

    @contextlib.asynccontextmanager
    async def _reading_history(self) -> AsyncIterator[NameState]:
        """A version ends at its time, and not at the next tick."""
        await self._has_reports.wait()
        async with self._changing:
            await self._write(self._state.expire_versions(_clock_us()), may_defer=True)
            yield self._state

    async def _purge(self, _: messages.Purge) -> Done:
        while self._state.roster.num_awaited:  # Until then nothing is deleted.
            await asyncio.sleep(self._state.heartbeat_seconds)
        async with self._changing:
            await self._write(self._state.sweep())
            await self._on_disk(self._file.purge)
            self._state.keepers.start_over()
            await self._copier.catch_up()
        await finish_deleting(self._state, self._endpoint)
        return Done()

    async def _plan_compaction(self, request: messages.PlanCompaction) -> TableVersion | None:
        await self._has_reports.wait()
        async with self._changing:
            runs = self._state.plan_compaction(request, self._now())
            if not any(runs):
                return None
            await self._write(self._state.pin(request.name, request.lease))
            table = self._state.catalog.table_named(request.name)
            return table_views.runs_of(self._state, table, runs)

    async def _commit(self, request: messages.ApplyCommit) -> tuple[TableVersion, ...] | None:
        await self._has_reports.wait()
        async with self._changing:
            change = self._state.commit(request.commit, _clock_us(), request.images)
            try:
                await self._publish(change)
            finally:
                if change and request.commit.id in self._state.catalog.outcomes:
                    self._state.committed(request.commit, self._now())
            return views.outcome(self._state, request.commit.id)

    async def _outcome(self, request: messages.GetOutcome) -> tuple[TableVersion, ...] | None:
        await self._has_reports.wait()
        async with self._changing:  # The commit may be on its way to the disk.
            if request.id in self._state.catalog.outcomes:
                await self._publish(Change())
            return views.outcome(self._state, request.id)

    async def _set_draining(self, request: messages.SetDraining) -> NodeInfo:
        await self._has_reports.wait()
        if self._state.problem:
            raise StorageError(self._state.problem)
        node = self._state.roster.find(request.worker)
        self._state.roster.set_draining(node, request.draining)
        await self._change(self._state.unsaved_layout)
        return views.node_info(node)

    async def _backup(self, _: messages.GetBackup) -> bytes:
        async with self._changing:
            change = self._state.unsaved_layout() + self._state.leases.disown(of_this_run=True)
            return await self._on_disk(self._file.copy_with, change)

    async def _check_replicas(self, _: messages.CheckReplicas) -> object:
        await self._has_reports.wait()
        return await check_replicas(
            self._state, self._endpoint, is_embedded=not self._inherit_leases
        )

    async def _publish(self, change: Change, *, frees_room: bool = False) -> None:
        """Make a change to tables, and return only once it would outlast this disk.

        An empty one is a request that has come again, whose first answer may have been withheld.
        """
        if change and not self._state.keepers.has_holder:
            await self._copier.insist(frees_room=frees_room)
        await self._write(change)
        try:
            await self._copier.insist(frees_room=frees_room)
        except StorageError as error:
            self._state.check_writable()
            # It is in this catalog, so the caller must not take it for refused.
            raise UnreachableError(f"It cannot confirm the commit. {error}") from error

    async def _settle_copies(self) -> Done:
        async with self._changing:
            await self._copier.catch_up()
        return Done()

    async def _change(self, decide: Callable[[], Change], *, may_defer: bool = False) -> Done:
        async with self._changing:
            await self._write(decide(), may_defer=may_defer)
            # If this fails the change still stands, and a later tick sweeps.
            with contextlib.suppress(StorageError):
                await self._write(self._state.sweep())
        return Done()

    async def _write(self, change: Change, *, may_defer: bool = False) -> None:
        """What reading needs may be deferred, so that a full disk does not stop it.

        That goes to the copies with the next change. Any other is there before anyone sees it.
        """
        if change:
            await self._on_disk(
                self._file.write_or_defer if may_defer else self._file.write, change
            )
            self._state.keepers.note(change)
            try:
                if not may_defer:
                    with contextlib.suppress(StorageError):  # No room to make a copy in.
                        await self._copier.catch_up()
            finally:
                self._state.apply(change, self._now())

    async def _on_disk(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._disk_thread, work, *arguments)

    async def _tick_for_ever(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tidy_for_ever())
            while True:
                await asyncio.sleep(self._state.heartbeat_seconds / 4)
                self._ticked_at, self._seconds_run = time.monotonic(), self._now()
                for node in self._state.tick(self._now()):
                    log.warning(
                        "Worker %s at %s is dead: it has gone silent.", node.id, node.address
                    )
                self._note_reports()

    async def _tidy_for_ever(self) -> None:
        state, last_trouble = self._state, None
        while True:
            await asyncio.sleep(state.heartbeat_seconds)
            try:
                await self._change(
                    lambda: (
                        state.leases.close_expired(self._now())
                        + state.unsaved_layout()
                        + state.expire_versions(_clock_us())
                    )
                )
                await self._settle_copies()
                last_trouble = None
            except StorageError as error:
                if str(error) != last_trouble:
                    log.error("%s", error)
                last_trouble = str(error)

    def _note_reports(self) -> None:
        is_late = self._now() - self._started_at > _REPORT_WAIT_SECONDS
        if is_late or not self._state.roster.num_awaited:
            self._has_reports.set()

    def _now(self) -> float:
        """A clock that stops while this process is frozen, so no one else is blamed for that."""
        gap_seconds = min(_MAX_TICK_GAP_SECONDS, self._dead_after_seconds / 4)
        return self._seconds_run + min(time.monotonic() - self._ticked_at, gap_seconds)


def _clock_us() -> int:
    return time.time_ns() // 1000
