"""Sending the catalog's changes to the workers that keep copies of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from gridbatch.model.errors import GridBatchError, StorageError, UnreachableError
from gridbatch.net.endpoint import Endpoint
from gridbatch.storage import messages
from gridbatch.storage.errors import SupersededError
from gridbatch.storage.namenode.catalog_file import encode_rows
from gridbatch.storage.namenode.keepers import Round
from gridbatch.storage.namenode.roster import Node
from gridbatch.storage.namenode.state import NameState

_MAX_SILENCE_SECONDS = 5.0

log = logging.getLogger(__name__)


class Copier:
    """Call one method at a time, and make no change to the catalog meanwhile."""

    def __init__(
        self,
        state: NameState,
        endpoint: Endpoint,
        read_catalog: Callable[[], Awaitable[bytes]],
        clock: Callable[[], float],
    ) -> None:
        self._state, self._keepers, self._endpoint = state, state.keepers, endpoint
        self._read_catalog, self._now = read_catalog, clock
        self._silence_seconds = min(_MAX_SILENCE_SECONDS, state.dead_after_seconds)
        self._refusal = ""

    async def catch_up(self) -> None:
        """Bring the copies up to date, with other workers in place of those that fail."""
        while not self._state.problem and (steps := self._keepers.next_round(self._now())):
            await self._take(steps)

    async def insist(self, *, frees_room: bool = False) -> None:
        """Raise unless some worker has the catalog as it is now.

        A worker's mere answer will do for a change that frees room, or full disks would stay full.
        """
        if not self._keepers.keeps_copies:
            return
        if not self._keepers.has_holder:
            self._keepers.end_rests()
        await self.catch_up()
        self._state.check_writable()
        nodes = self._state.roster.nodes.values()
        if self._keepers.holders or not nodes:
            return
        if any(node.no_room_until > self._now() for node in nodes):
            if frees_room:
                return
            raise StorageError(f"No worker can keep a copy of the catalog. {self._refusal}")
        advice = "Start one. If this name node was replaced with --recover, stop it."
        if all(node.row.is_dead for node in nodes):
            raise StorageError(f"No worker is alive to keep a copy of the catalog. {advice}")
        raise UnreachableError(f"It is waiting for a worker to keep its catalog's copy. {advice}")

    async def _take(self, steps: Round) -> None:
        keepers, generation = self._keepers, self._state.catalog.cluster.generation
        content = await self._read_catalog() if steps.replace else b""
        backlog = keepers.backlog
        put, delete = encode_rows(backlog.put), encode_rows(backlog.delete)

        def request(node: Node) -> messages.UpdateCopy | messages.ReplaceCopy:
            sender = messages.Sender(generation, node.ticket, keepers.serial)
            if node in steps.update:
                return messages.UpdateCopy(sender, keepers.base, put, delete)
            return messages.ReplaceCopy(sender, content if node in steps.replace else None)

        nodes = (*steps.update, *steps.replace, *steps.discard)
        await asyncio.gather(*(self._send(node, request(node)) for node in nodes))

    async def _send(self, node: Node, request: messages.UpdateCopy | messages.ReplaceCopy) -> None:
        is_writing = isinstance(request, messages.UpdateCopy) or request.content is not None
        try:
            await self._endpoint.call(node.row.address, request, idle_seconds=self._silence_seconds)
        except SupersededError:
            self._state.note_generation(request.sender.generation + 1, node)
            log.error("%s", self._state.problem)
        except GridBatchError as error:
            log.info("Worker %s did not take the catalog's copy: %s", node.id, error)
            has_no_room = is_writing and isinstance(error, StorageError)
            self._refusal = str(error) if has_no_room else self._refusal
            self._keepers.failed(node, self._now(), has_no_room=has_no_room)
        else:
            (self._keepers.stored if is_writing else self._keepers.discarded)(node)
