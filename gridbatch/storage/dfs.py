"""The client of the name node."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gridbatch.model.errors import (
    GridBatchError,
    StorageError,
    TableNotFoundError,
    UnreachableError,
)
from gridbatch.model.graph import Pin
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Commit, Difference, TableVersion, Version
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Reply, Request
from gridbatch.storage import durable, messages
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.names import check_table_name
from gridbatch.storage.reports import ClusterInfo, FsckReport, NodeInfo, TableHealth

RETRY_SECONDS = 0.1
_CLOSE_SECONDS = 5.0

log = logging.getLogger(__name__)


class Dfs:
    """Every method waits up to `patience_seconds` for a name node that is restarting."""

    def __init__(
        self, endpoint: Endpoint, namenode_address: str, *, patience_seconds: float = 60
    ) -> None:
        self.endpoint = endpoint
        self.namenode_address = namenode_address
        self._patience_seconds = patience_seconds

    async def call(self, request: Request[Reply]) -> Reply:
        deadline = None
        while True:
            try:
                return await self.endpoint.call(self.namenode_address, request)
            except UnreachableError as error:
                deadline = deadline or time.monotonic() + self._patience_seconds
                if time.monotonic() >= deadline:
                    raise UnreachableError(f"The name node does not answer. {error}") from error
            await asyncio.sleep(RETRY_SECONDS)

    async def info(self) -> ClusterInfo:
        return await self.call(messages.GetInfo())

    async def nodes(self) -> tuple[NodeInfo, ...]:
        return await self.call(messages.ListNodes())

    async def open_lease(self, id: str | None = None, *, seconds: float | None = None) -> "Lease":
        """Open a lease, or adopt the one with this id. It outlives its last renewal by `seconds`,
        or by the name node's default if that is longer."""
        request = messages.KeepLease(id or new_id(), seconds)
        return Lease(self, request, await self.call(request))

    async def close_lease(self, id: str) -> None:
        await self.call(messages.CloseLease(id))

    async def pin(
        self, name: str, lease_id: str, version: int | None = None, at_us: int | None = None
    ) -> TableVersion:
        """Return a kept version, by default the latest. It stays readable while the lease lives."""
        check_table_name(name)
        return await self.call(messages.PinTable(name, lease_id, version, at_us))

    async def pin_difference(
        self, name: str, lease_id: str, since: int, until: int | None
    ) -> Difference:
        return await self.call(messages.PinDifference(name, lease_id, since, until))

    async def pin_all(self, pin: Pin, lease_id: str) -> tuple[TableVersion, ...]:
        """The latest version, if there is one. Or the history: every segment of every kept version,
        unmasked and followed by its chunk's vectors.

        In a history the present table comes first, then those that it replaced, with its fields.
        """
        if pin.with_history:
            return await self.call(messages.PinHistory(pin.name, lease_id))
        try:
            return (await self.pin(pin.name, lease_id),)
        except TableNotFoundError:
            if pin.may_be_absent:
                return ()
            raise

    async def hold(self, table: TableVersion, lease_id: str) -> None:
        """Keep a version that is still stored readable under one more lease."""
        files = tuple(file.id for chunk in table.chunks for file in chunk.files)
        await self.call(messages.HoldTable(table.id, table.name, files, lease_id, table.mark))

    async def release(self, lease_id: str, versions: Iterable[tuple[str, int]]) -> None:
        await self.call(messages.ReleaseTables(lease_id, tuple(versions)))

    async def history(self, name: str) -> tuple[Version, ...]:
        check_table_name(name)
        return await self.call(messages.GetHistory(name))

    async def revert(self, versions: Mapping[str, int]) -> None:
        await self.call(messages.RevertTables(new_id(), dict(versions)))

    async def purge(self) -> None:
        """Return once no file of the name node, or of a worker that is there, holds garbage."""
        await self.call(messages.Purge())

    async def lookup(self, name: str) -> TableVersion | None:
        check_table_name(name)
        return await self.call(messages.LookUpTable(name))

    async def tables(self) -> list[str]:
        return await self.call(messages.ListTables())

    async def table_health(self) -> tuple[TableHealth, ...]:
        return await self.call(messages.GetHealth())

    async def drop(self, name: str) -> None:
        check_table_name(name)
        await self.call(messages.DropTable(new_id(), name))

    async def rename(self, old: str, new: str) -> None:
        check_table_name(old)
        check_table_name(new)
        await self.call(messages.RenameTable(new_id(), old, new))

    async def has_taken(self, name: str, commit_id: str) -> bool:
        return await self.call(messages.HasTaken(name, commit_id))

    async def placement(self, num_chunks: int) -> tuple[tuple[str, ...], ...]:
        """For each chunk, node ids in order of choice. A table with r replicas uses the first r."""
        return await self.call(messages.GetPlacement(num_chunks))

    async def commit(self, commit: Commit) -> tuple[TableVersion, ...]:
        """Return a version for each change. After an UnreachableError, ask for the `outcome`."""
        return await self.call(messages.ApplyCommit(commit))

    async def outcome(self, id: str) -> tuple[TableVersion, ...] | None:
        """Return what the commit with this id gave, or None if it has not been made."""
        return await self.call(messages.GetOutcome(id))

    async def compactions_due(self, *, appends_are_over: bool = False) -> list[str]:
        return await self.call(messages.ListCompactions(appends_are_over))

    async def plan_compaction(self, name: str, lease_id: str, *, full: bool) -> TableVersion | None:
        """Pin a table, and return it with only the run of segments to merge in each chunk."""
        check_table_name(name)
        return await self.call(messages.PlanCompaction(name, lease_id, full))

    async def fsck(self) -> FsckReport:
        """Have every replica read, and wait a little for the repairs that this starts."""
        return await self.call(messages.CheckReplicas())

    async def backup(self, path: Path | str) -> None:
        """Write a copy of the catalog to a file on this machine."""
        content = await self.call(messages.GetBackup())
        with disk_errors("write the backup", path):
            await asyncio.to_thread(durable.replace_file, Path(path).absolute(), content)

    async def accept_catalog(self) -> None:
        """Go on from an old catalog. Files written after it are set aside, not deleted."""
        await self.call(messages.AcceptCatalog())

    async def drain(
        self, worker: str, on_progress: Callable[[NodeInfo], None] | None = None
    ) -> None:
        """Move every replica off a worker, named by id or address, and return when it has none."""
        node = await self.call(messages.SetDraining(worker, True))
        while node.draining and node.alive and node.num_replicas != 0:
            if on_progress:
                on_progress(node)
            await asyncio.sleep(2 * RETRY_SECONDS)
            still_known = [each for each in await self.nodes() if each.id == node.id]
            if not still_known:
                return  # Only a node that was drained to the end is forgotten.
            (node,) = still_known
        if not node.draining:
            raise StorageError(f"The draining of worker {worker} was cancelled.")
        if not node.alive:
            raise StorageError(
                f"Worker {worker} is dead, so it cannot be drained. Its chunks are being copied"
                " from their other replicas: run `gridbatch fsck` before discarding its disk."
            )

    async def cancel_drain(self, worker: str) -> None:
        await self.call(messages.SetDraining(worker, False))


class Lease:
    """Keeps pinned versions and uncommitted segments from being collected, and renews itself."""

    def __init__(self, dfs: Dfs, request: messages.KeepLease, renew_seconds: float) -> None:
        self.id = request.lease
        self._dfs = dfs
        self._renewing = asyncio.create_task(self._renew(request, renew_seconds))

    async def detach(self) -> None:
        """Stop renewing, and leave the lease to whoever has adopted it."""
        self._renewing.cancel()
        await asyncio.wait([self._renewing])

    async def close(self) -> None:
        """Release the lease. If the name node is away, it expires there instead."""
        await self.detach()
        with contextlib.suppress(GridBatchError, TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._dfs.close_lease(self.id)

    async def _renew(self, request: messages.KeepLease, renew_seconds: float) -> None:
        while True:
            await asyncio.sleep(renew_seconds)
            try:
                renew_seconds = await self._dfs.call(request)
            except GridBatchError as error:
                log.warning("Could not renew lease %s: %s", self.id, error)
