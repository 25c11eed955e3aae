"""The data node: the part of a worker that keeps replicas and obeys the name node."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from gridbatch.model.errors import GridBatchError, StorageError, UnreachableError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Segment, Target
from gridbatch.model.task import SegmentFile
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done
from gridbatch.net.server import Server
from gridbatch.storage import messages
from gridbatch.storage.datanode.catalog_copy import CatalogCopy
from gridbatch.storage.datanode.chain import replicate
from gridbatch.storage.datanode.fetcher import Fetcher
from gridbatch.storage.datanode.replica_service import ReplicaService
from gridbatch.storage.datanode.replica_store import ReplicaStore, remove_pair
from gridbatch.storage.dfs import RETRY_SECONDS, Dfs
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.reports import Disk
from gridbatch.storage.segments.checksums import CheckedFile
from gridbatch.storage.transfer import open_checked, read_pieces

_LAST_HEARTBEAT_SECONDS = 1.0
_NEWS_DELAY_SECONDS = 0.01

log = logging.getLogger(__name__)


class DataNode:
    """Locks `data_dir` from construction until `close`, and binds the endpoint to its cluster."""

    dfs: Dfs
    """There once `start` has been called."""

    def __init__(
        self, endpoint: Endpoint, server: Server, data_dir: Path | str, rack: str | None
    ) -> None:
        self.directory = DataDirectory(data_dir, "worker")
        self.node_id = self.directory.node_id
        try:
            self._store = ReplicaStore(self.directory.path)
        except BaseException:
            self.directory.close()
            raise
        endpoint.cluster_id = self.directory.cluster_id or endpoint.cluster_id
        self._endpoint, self._rack = endpoint, rack
        self._incarnation = new_id()
        self._replicas = ReplicaService(endpoint, self.node_id, self._store)
        self._copy = CatalogCopy(self.directory, self._store.draft_path)
        self._welcome: messages.Welcome | None = None
        self._last_commit = self.directory.recall("last_commit")
        self._remembering: asyncio.Task[None] | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._next_report = asyncio.Event()
        self._needs_orders = True
        """It has registered, and has not sent a heartbeat since."""
        self._is_closing = False
        self._chores: set[asyncio.Task[None]] = set()
        server.on_stream(messages.PutSegment, self._replicas.on_put)
        server.on_stream(messages.GetSegment, self._replicas.on_get)
        server.on_call(messages.VerifyReplicas, self._on_verify)
        server.on_call(messages.FinishDeleting, self._on_finish_deleting)
        server.on_call(messages.UpdateCopy, self._copy.on_update)
        server.on_call(messages.ReplaceCopy, self._copy.on_replace)
        server.on_call(messages.TakeOver, self._on_take_over)
        server.on_call(messages.GetCopy, self._on_get_copy)

    async def start(self, namenode_address: str) -> None:
        """Join the cluster, waiting for ever for the name node. The server must be listening."""
        self.dfs = Dfs(self._endpoint, namenode_address)
        self._fetcher = Fetcher(self.dfs)
        while self._welcome is None:
            try:
                # A name node that is recovering can tell nothing until the workers have reported.
                known = self.directory.cluster_id and (
                    self._endpoint.cluster_id or self.directory.cluster_id
                )
                cluster_id = known or (await self.dfs.info()).cluster_id
                await asyncio.to_thread(self.directory.join_cluster, cluster_id)
                self._endpoint.cluster_id = cluster_id
                await self._register()
            except UnreachableError:
                await asyncio.sleep(RETRY_SECONDS)
        has_copy_work = self._welcome.has_copy_work
        self._reporting = asyncio.create_task(self._report_until_closed())
        if has_copy_work:  # Its copy may have values that were erased meanwhile.
            with contextlib.suppress(StorageError, UnreachableError):
                await self._endpoint.call(namenode_address, messages.SettleCopies())
        if self._store.held or self._store.damaged:  # Some may have been erased meanwhile.
            await self._finish_deleting()
        self._start_chore(self._replicas.scrub_for_ever())

    async def close(self) -> None:
        if self._reporting:
            # One last heartbeat, so that what has just been dropped does not outlast this node.
            self._is_closing = True
            self._replicas.has_urgent_news.set()
            await asyncio.wait([self._reporting], timeout=_LAST_HEARTBEAT_SECONDS)
            self._chores.add(self._reporting)
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        if self._remembering:
            await self._remembering
        await self._store.finish_work()
        await self._copy.close()
        self.directory.close()

    def disk(self) -> Disk:
        return self._store.disk()

    def has_at_hand(self, segment: Segment) -> bool:
        """Whether `local_path` would return without waiting."""
        return self._replicas.is_trusted(segment.id)

    async def local_path(self, segment: Segment, cache_dir: Path) -> tuple[Path, int]:
        """Return a file to read the segment from, and the bytes that had to be fetched for it."""
        if await self._replicas.is_usable(segment.id):
            return self._store.path(segment.id), 0
        return await self._fetcher.fetch(segment, cache_dir)

    async def report_damaged(self, path: Path | str) -> None:
        """Take note that a file from `local_path` failed, so that it is not given again."""
        path = Path(path)
        if path == self._store.path(path.stem):
            await self._replicas.verify(path.stem)
        else:
            remove_pair(path)

    async def store(self, file: SegmentFile, lease: str, target: Target, chunk: int) -> Segment:
        """Make a segment durable on its replicas. The file is moved away if one is to be here."""
        request = messages.Allot(lease, target, chunk, writer=self.node_id)
        with await open_checked(Path(file.path), file.num_bytes) as source:
            allotment = await self.dfs.call(request)
            nodes = await self._spread(source, request, allotment)
        sizes = file.num_records, file.num_bytes
        return Segment(allotment.segment, *sizes, nodes, file.statistics, file.role)

    async def _spread(
        self, source: CheckedFile, request: messages.Allot, allotment: messages.Allotment
    ) -> tuple[str, ...]:
        pieces = functools.partial(read_pieces, source)
        others = tuple(peer for peer in allotment.chain if peer.id != self.node_id)
        if others == allotment.chain:
            return await replicate(self.dfs, request, allotment, pieces)
        # The open file can still be read after its rename, so it is sent while it is being synced.
        installing = asyncio.create_task(self._store.install(allotment.segment, source.path))
        request = dataclasses.replace(request, stored=(self.node_id,))
        allotment = dataclasses.replace(allotment, chain=others)
        try:
            nodes = await replicate(self.dfs, request, allotment, pieces)
        finally:
            await asyncio.wait([installing])
        try:
            installing.result()
        except StorageError as error:
            request = dataclasses.replace(
                request, segment=allotment.segment, stored=nodes[1:], avoid=(self.node_id,)
            )
            allotment = await self.dfs.call(request)
            if not (allotment.chain or request.stored):
                raise
            log.warning("%s", error)
            return await replicate(self.dfs, request, allotment, pieces)
        return nodes

    async def _on_verify(self, request: messages.VerifyReplicas) -> messages.Verified:
        self._replicas.check_addressee(request.node)
        verified = await self._replicas.verify_all()
        await self._report_now()
        return verified

    async def _on_finish_deleting(self, request: messages.FinishDeleting) -> Done:
        self._replicas.check_addressee(request.node)
        await self._finish_deleting()
        return Done()

    async def _on_take_over(self, request: messages.TakeOver) -> messages.CopyState:
        self._replicas.check_addressee(request.node)
        return await self._copy.promise(request.generation)

    async def _on_get_copy(self, request: messages.GetCopy) -> bytes:
        self._replicas.check_addressee(request.node)
        return await self._copy.read()

    async def _finish_deleting(self) -> None:
        await self._report_now()
        if self._needs_orders:
            await self._report_now()
        await self._store.finish_work()

    async def _report_now(self) -> None:
        self._replicas.has_urgent_news.set()
        await self._next_report.wait()

    async def _report_until_closed(self) -> None:
        news, last_trouble = self._replicas.has_urgent_news, None
        while True:
            with contextlib.suppress(TimeoutError):
                seconds = self._welcome.heartbeat_seconds if self._welcome else RETRY_SECONDS
                await asyncio.wait_for(news.wait(), seconds)
                await asyncio.sleep(0 if self._is_closing else _NEWS_DELAY_SECONDS)
            news.clear()
            is_last, this_report = self._is_closing, self._next_report
            self._next_report = asyncio.Event()
            try:
                await (self._heartbeat(self._welcome) if self._welcome else self._register())
                last_trouble = None
            except GridBatchError as error:
                # News or orders may have been lost, and only a full report makes up for that.
                self._welcome = None
                if str(error) != last_trouble and not is_last:
                    log.warning("Worker %s cannot report to the name node: %s", self.node_id, error)
                last_trouble = str(error)
            this_report.set()
            if is_last:
                return

    async def _register(self) -> None:
        copy = await self._copy.report()
        self._store.changed.clear()
        self._replicas.failed_copies.clear()
        request = messages.Register(
            self.node_id,
            self._incarnation,
            self._endpoint.address or "",
            self._rack,
            self._last_commit,
            tuple(self._store.held),
            tuple(self._store.damaged),
            self.disk(),
            self.directory.cluster_id,
            copy,
        )
        self._welcome = await self._endpoint.call(self.dfs.namenode_address, request)
        if self._welcome.generation > copy.generation:
            await self._copy.promise(self._welcome.generation)
        self._needs_orders = True
        self._replicas.has_urgent_news.set()

    async def _heartbeat(self, welcome: messages.Welcome) -> None:
        changed, failed_copies = self._store.changed, self._replicas.failed_copies
        request = messages.Heartbeat(
            self.node_id,
            welcome.session,
            self.disk(),
            added=tuple(segment for segment in changed if segment in self._store.held),
            damaged=tuple(changed & self._store.damaged),
            failed_copies=tuple(failed_copies),
        )
        changed.clear()
        failed_copies.clear()
        orders = await self._endpoint.call(self.dfs.namenode_address, request)
        if orders is None:
            await self._register()
        else:
            self._needs_orders = False
            self._obey(orders)

    def _obey(self, orders: messages.Orders) -> None:
        """Never waits for the disk, which would hold up the next heartbeat."""
        if orders.last_commit not in (None, self._last_commit):
            self._last_commit = orders.last_commit
            self._remembering = asyncio.create_task(self._remember_last_commit(self._remembering))
        self._store.delete(orders.delete, after=self._remembering)
        self._store.set_aside(orders.set_aside)
        for order in orders.copy:
            self._start_chore(self._replicas.copy(order))

    async def _remember_last_commit(self, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        if self._last_commit and self._last_commit != self.directory.recall("last_commit"):
            try:
                await asyncio.to_thread(self.directory.remember, last_commit=self._last_commit)
            except StorageError as error:
                log.warning("%s", error)  # Deleting must go on: it is what frees a full disk.

    def _start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
