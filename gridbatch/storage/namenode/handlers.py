"""The name node's answer to each request."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from gridbatch.model.errors import StorageError
from gridbatch.model.tables import Difference, TableVersion, Version
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done, Message
from gridbatch.net.server import Server
from gridbatch.storage import messages
from gridbatch.storage.namenode import images, table_views, versions, views
from gridbatch.storage.namenode.fsck import check_replicas, finish_deleting
from gridbatch.storage.namenode.journal import Journal, clock_us
from gridbatch.storage.namenode.rows import Change, TableImage
from gridbatch.storage.namenode.state import NameState
from gridbatch.storage.reports import NodeInfo

_REPORT_WAIT_SECONDS = 3.0
"""For how long after a start an answer that names nodes waits for all of them to report."""

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)


class Handlers:
    def __init__(
        self, journal: Journal, server: Server, endpoint: Endpoint, *, is_embedded: bool
    ) -> None:
        self._journal, self._state, self._now = journal, journal.state, journal.now
        self._server, self._endpoint, self._is_embedded = server, endpoint, is_embedded
        self._has_reports = asyncio.Event()
        self._started_at = self._now()

    def note_reports(self) -> None:
        is_late = self._now() - self._started_at > _REPORT_WAIT_SECONDS
        if is_late or not self._state.roster.num_awaited:
            self._has_reports.set()

    def add(self) -> None:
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
            lambda _: views.table_health(state, is_embedded=self._is_embedded),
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
        self._server.on_call(messages.SettleCopies, lambda _: self._journal.settle_copies())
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
            request_type, lambda ask: self._journal.change(lambda: decide(ask), may_defer=True)
        )

    def _register(self, report: messages.Register) -> messages.Welcome:
        had_problem = self._state.problem
        welcome = self._state.register(report, self._now())
        log.info(
            "Worker %s at %s has %d replicas.", report.node, report.address, len(report.segments)
        )
        if self._state.problem and not had_problem:
            log.error("%s", self._state.problem)
        self.note_reports()
        return welcome

    def _look_up(self, request: messages.LookUpTable) -> TableVersion | None:
        table = self._state.catalog.listed.get(request.name)
        return table_views.table_version(self._state, table) if table else None

    async def _keep_lease(self, request: messages.KeepLease) -> float:
        leases = self._state.leases
        leases.renew(request.lease, self._now())
        await self._journal.change(
            lambda: leases.open(request.lease, request.seconds), may_defer=True
        )
        return leases.renew_seconds

    async def _allot(self, request: messages.Allot) -> messages.Allotment:
        await self._has_reports.wait()
        # After a crash, a file with a stamp that was never stored would be from the future.
        if self._journal.file.unwritten:
            async with self._journal.changing:
                await self._journal.on_disk(self._journal.file.write, Change())
        lease = self._state.catalog.leases.get(request.lease)
        if lease and self._state.keepers.is_uncopied(lease):
            await self._journal.settle_copies()
        return self._state.allot(request, self._now())

    async def _pin(self, request: messages.PinTable) -> TableVersion:
        async with self._reading_history() as state:
            version = versions.find(state.catalog, request.name, request.version, request.at_us)
            table = dataclasses.replace(
                versions.as_it_was(state.catalog, version), name=request.name
            )
            await self._journal.write(
                state.leases.hold(request.lease, [(table.id, table.mark)]), may_defer=True
            )
            return table_views.table_version(state, table)

    async def _pin_difference(self, request: messages.PinDifference) -> Difference:
        async with self._reading_history() as state:
            span = versions.span(state.catalog, request.name, request.since, request.until)
            holds = versions.holds(state.catalog, span)
            await self._journal.write(state.leases.hold(request.lease, holds), may_defer=True)
            return table_views.difference(state, span)

    async def _pin_history(self, request: messages.PinHistory) -> tuple[TableVersion, ...]:
        async with self._reading_history() as state:
            table = state.catalog.table_named(request.name)
            kept = list(state.catalog.versions[table.lineage].values())
            holds = versions.holds(state.catalog, kept)
            await self._journal.write(state.leases.hold(request.lease, holds), may_defer=True)
            return table_views.every_file(state, table, holds)

    async def _pin_images(self, request: messages.PinImages) -> tuple[TableImage, ...]:
        async with self._reading_history() as state:
            tables = [table for _, table in sorted(state.catalog.listed.items())]
            holds = [(table.id, table.mark) for table in tables]
            await self._journal.write(state.leases.hold(request.lease, holds), may_defer=True)
            return tuple(images.image_of(state.catalog, table) for table in tables)

    async def _history(self, request: messages.GetHistory) -> tuple[Version, ...]:
        async with self._reading_history() as state:
            return views.history(state, request.name)

    async def _revert(self, request: messages.RevertTables) -> Done:
        async with self._reading_history() as state:
            await self._journal.publish(state.revert(request, clock_us()))
        return Done()

    async def _drop(self, request: messages.DropTable) -> Done:
        await self._has_reports.wait()
        async with self._journal.changing:
            await self._journal.publish(self._state.drop(request), frees_room=True)
        return await self._journal.change(Change)

    async def _rename(self, request: messages.RenameTable) -> Done:
        await self._has_reports.wait()
        async with self._journal.changing:
            await self._journal.publish(self._state.rename(request))
        return Done()

    async def _accept_catalog(self, _: messages.AcceptCatalog) -> Done:
        await self._has_reports.wait()
        await self._journal.change(self._state.accept_catalog)
        return await self._journal.settle_copies()

    @contextlib.asynccontextmanager
    async def _reading_history(self) -> AsyncIterator[NameState]:
        """A version ends at its time, and not at the next tick."""
        await self._has_reports.wait()
        async with self._journal.changing:
            await self._journal.write(self._state.expire_versions(clock_us()), may_defer=True)
            yield self._state

    async def _purge(self, _: messages.Purge) -> Done:
        while self._state.roster.num_awaited:  # Until then nothing is deleted.
            await asyncio.sleep(self._state.heartbeat_seconds)
        async with self._journal.changing:
            await self._journal.write(self._state.sweep())
            await self._journal.on_disk(self._journal.file.purge)
            self._state.keepers.start_over()
            await self._journal.copier.catch_up()
        await finish_deleting(self._state, self._endpoint)
        return Done()

    async def _plan_compaction(self, request: messages.PlanCompaction) -> TableVersion | None:
        await self._has_reports.wait()
        async with self._journal.changing:
            runs = self._state.plan_compaction(request, self._now())
            if not any(runs):
                return None
            await self._journal.write(self._state.pin(request.name, request.lease))
            table = self._state.catalog.table_named(request.name)
            return table_views.runs_of(self._state, table, runs)

    async def _commit(self, request: messages.ApplyCommit) -> tuple[TableVersion, ...] | None:
        await self._has_reports.wait()
        async with self._journal.changing:
            change = self._state.commit(request.commit, clock_us(), request.images)
            try:
                await self._journal.publish(change)
            finally:
                if change and request.commit.id in self._state.catalog.outcomes:
                    self._state.committed(request.commit, self._now())
            return views.outcome(self._state, request.commit.id)

    async def _outcome(self, request: messages.GetOutcome) -> tuple[TableVersion, ...] | None:
        await self._has_reports.wait()
        async with self._journal.changing:  # The commit may be on its way to the disk.
            if request.id in self._state.catalog.outcomes:
                await self._journal.publish(Change())
            return views.outcome(self._state, request.id)

    async def _set_draining(self, request: messages.SetDraining) -> NodeInfo:
        await self._has_reports.wait()
        if self._state.problem:
            raise StorageError(self._state.problem)
        node = self._state.roster.find(request.worker)
        self._state.roster.set_draining(node, request.draining)
        await self._journal.change(self._state.unsaved_layout)
        return views.node_info(node)

    async def _backup(self, _: messages.GetBackup) -> bytes:
        async with self._journal.changing:
            change = self._state.unsaved_layout() + self._state.leases.disown(of_this_run=True)
            return bytes(await self._journal.on_disk(self._journal.file.copy_with, change))

    async def _check_replicas(self, _: messages.CheckReplicas) -> object:
        await self._has_reports.wait()
        return await check_replicas(self._state, self._endpoint, is_embedded=self._is_embedded)
