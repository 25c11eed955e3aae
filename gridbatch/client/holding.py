"""The versions that a connection keeps readable: those that its program still refers to."""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Iterable

from gridbatch.model.errors import GridBatchError
from gridbatch.model.tables import TableVersion
from gridbatch.storage.dfs import Dfs

_GATHERING_SECONDS = 0.5
_Key = tuple[str, int]


class Holdings:
    """Holds each version for as long as the `TableVersion` object that stands for it lives."""

    def __init__(self, dfs: Dfs, lease_id: str) -> None:
        self._dfs = dfs
        self._lease_id = lease_id
        self._loop = asyncio.get_running_loop()
        self._references: Counter[_Key] = Counter()
        self._unwanted: set[_Key] = set()
        self._has_unwanted = asyncio.Event()
        self._turn = asyncio.Lock()
        """Keeps a release from overtaking a new hold on the same version."""
        self._releasing = asyncio.create_task(self._release_for_ever())

    async def pin(
        self, name: str, version: int | None = None, at_us: int | None = None
    ) -> TableVersion:
        async with self._turn:
            table = await self._dfs.pin(name, self._lease_id, version, at_us)
            self.adopt([table])
        return table

    async def hold(self, table: TableVersion) -> None:
        async with self._turn:
            await self._dfs.hold(table, self._lease_id)
            self.adopt([table])

    def adopt(self, tables: Iterable[TableVersion]) -> None:
        """Look after versions that a job's commit has put under this connection's lease."""
        for table in tables:
            key = (table.id, table.mark)
            self._references[key] += 1
            self._unwanted.discard(key)
            weakref.finalize(table, self._on_collected, key).atexit = False

    async def close(self) -> None:
        self._releasing.cancel()
        await asyncio.wait([self._releasing])

    def _on_collected(self, key: _Key) -> None:
        """Any thread may call this, at any point."""
        with contextlib.suppress(RuntimeError):  # The loop has closed, and the lease with it.
            self._loop.call_soon_threadsafe(self._forget, key)

    def _forget(self, key: _Key) -> None:
        self._references[key] -= 1
        if not self._references[key]:
            del self._references[key]
            self._unwanted.add(key)
            self._has_unwanted.set()

    async def _release_for_ever(self) -> None:
        while True:
            await self._has_unwanted.wait()
            await asyncio.sleep(_GATHERING_SECONDS)
            self._has_unwanted.clear()
            async with self._turn:
                keys = set(self._unwanted)
                with contextlib.suppress(GridBatchError):  # They then go with the next ones.
                    await self._dfs.release(self._lease_id, keys)
                    self._unwanted -= keys
