"""Changes to the catalog, one at a time: to the disk, to the copies, and then to the state."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

from gridbatch.model.errors import StorageError, UnreachableError
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done
from gridbatch.storage.namenode.catalog_file import CatalogFile
from gridbatch.storage.namenode.copier import Copier
from gridbatch.storage.namenode.rows import Change
from gridbatch.storage.namenode.state import NameState


class Journal:
    def __init__(
        self,
        state: NameState,
        file: CatalogFile,
        endpoint: Endpoint,
        on_disk: Callable[..., Awaitable[Any]],
        now: Callable[[], float],
    ) -> None:
        """`on_disk` calls a function on the one thread that may use the file."""
        self.state, self.file, self.on_disk, self.now = state, file, on_disk, now
        self.changing = asyncio.Lock()
        """Whoever calls `write` or `publish` holds it."""
        read_catalog = functools.partial(on_disk, file.copy_with, Change())
        self.copier = Copier(state, endpoint, read_catalog, now)

    async def publish(self, change: Change, *, frees_room: bool = False) -> None:
        """Make a change to tables, and return only once it would outlast this disk.

        An empty one is a request that has come again, whose first answer may have been withheld.
        """
        if change and not self.state.keepers.has_holder:
            await self.copier.insist(frees_room=frees_room)
        await self.write(change)
        try:
            await self.copier.insist(frees_room=frees_room)
        except StorageError as error:
            self.state.check_writable()
            # It is in this catalog, so the caller must not take it for refused.
            raise UnreachableError(f"It cannot confirm the commit. {error}") from error

    async def settle_copies(self) -> Done:
        async with self.changing:
            await self.copier.catch_up()
        return Done()

    async def change(self, decide: Callable[[], Change], *, may_defer: bool = False) -> Done:
        async with self.changing:
            await self.write(decide(), may_defer=may_defer)
            # If this fails the change still stands, and a later tick sweeps.
            with contextlib.suppress(StorageError):
                await self.write(self.state.sweep())
        return Done()

    async def write(self, change: Change, *, may_defer: bool = False) -> None:
        """What reading needs may be deferred, so that a full disk does not stop it.

        That goes to the copies with the next change. Any other is there before anyone sees it.
        """
        if change:
            await self.on_disk(self.file.write_or_defer if may_defer else self.file.write, change)
            self.state.keepers.note(change)
            try:
                if not may_defer:
                    with contextlib.suppress(StorageError):  # No room to make a copy in.
                        await self.copier.catch_up()
            finally:
                self.state.apply(change, self.now())


def clock_us() -> int:
    return time.time_ns() // 1000
