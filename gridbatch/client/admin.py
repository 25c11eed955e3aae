"""Looking after a cluster and its storage: what the command line needs beyond `Grid`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gridbatch.client.actions.action import Blocking, action
from gridbatch.client.actions.grid import GridCore
from gridbatch.storage.backup import backing_up, restoring
from gridbatch.storage.backup.copying import OnProgress, Summary
from gridbatch.storage.reports import FsckReport, NodeInfo, TableHealth


class Admin(Blocking):
    def __init__(self, grid: GridCore[Any, Any, Any]) -> None:
        self._session = grid._session
        self._background = grid._background

    @property
    def whereabouts(self) -> str:
        """Where the tables are, as the end of a sentence."""
        settings = self._session.settings
        return f"at {settings.address}" if settings.address else f"in {settings.data_dir}"

    @action
    async def problem(self) -> str | None:
        """Return what keeps the name node from its work, if anything does."""
        return (await self._session.dfs.info()).problem

    @action
    async def nodes(self) -> list[NodeInfo]:
        return list(await self._session.dfs.nodes())

    @action
    async def table_health(self) -> tuple[TableHealth, ...]:
        return await self._session.dfs.table_health()

    @action
    async def fsck(self) -> FsckReport:
        return await self._session.dfs.fsck()

    @action
    async def back_up_catalog(self, path: Path) -> None:
        await self._session.dfs.backup(path)

    @action
    async def back_up(self, destination: str, on_progress: OnProgress) -> Summary:
        return await backing_up.back_up(self._session.dfs, destination, on_progress)

    @action
    async def restore(
        self, source: str, names: Sequence[str], on_progress: OnProgress, *, replace: bool
    ) -> Summary:
        dfs = self._session.dfs
        return await restoring.restore(dfs, source, names, on_progress, replace=replace)

    @action
    async def accept_catalog(self) -> None:
        await self._session.dfs.accept_catalog()

    @action
    async def drain(self, worker: str, on_progress: Callable[[NodeInfo], None]) -> None:
        await self._session.dfs.drain(worker, on_progress)
        await self._session.master.status()  # The master may not have looked at the nodes since.

    @action
    async def cancel_drain(self, worker: str) -> None:
        await self._session.dfs.cancel_drain(worker)
        await self._session.master.status()
