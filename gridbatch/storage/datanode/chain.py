"""Chain replication: each node passes a segment on to the next while it writes it."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable

from gridbatch.model.errors import Failure, GridBatchError, StorageError, UnreachableError
from gridbatch.net.channel import Channel
from gridbatch.net.endpoint import Endpoint
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.messages import Allot, Allotment, Peer, Piece, PutSegment, Stored
from gridbatch.storage.transfer import IDLE_SECONDS, Pieces

_PATIENCE_SECONDS = 30.0
_RETRY_SECONDS = 0.25


class Downstream:
    """The rest of a chain. Its failure is not raised but reported, in the end, by `result`."""

    def __init__(self, endpoint: Endpoint, segment: str, chain: tuple[Peer, ...]) -> None:
        self._endpoint = endpoint
        self._request = PutSegment(segment, chain)
        self._stream = contextlib.AsyncExitStack()
        self._channel: Channel | None = None
        self._result = None if chain else Stored(())

    async def __aenter__(self) -> "Downstream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stream.__aexit__(*exception)  # type: ignore[arg-type]

    @property
    def is_over(self) -> bool:
        return self._result is not None

    async def send(self, piece: Piece, data: bytes | memoryview) -> None:
        if self.is_over:
            return
        try:
            self._channel = self._channel or await self._stream.enter_async_context(
                self._endpoint.stream(
                    self._request.chain[0].address, self._request, idle_seconds=IDLE_SECONDS
                )
            )
            await self._channel.send(piece, data)
        except GridBatchError as error:
            await self._fail(error)

    async def result(self) -> Stored:
        if self._channel and not self.is_over:
            try:
                self._result, _ = await self._channel.receive(Stored)
            except GridBatchError as error:
                await self._fail(error)
        assert self._result is not None, "a segment has at least one piece"
        return self._result

    async def _fail(self, error: GridBatchError) -> None:
        self._result = Stored((), Failure.of(error))
        await self.__aexit__(type(error), error, error.__traceback__)


async def replicate(
    dfs: Dfs,
    request: Allot,
    allotment: Allotment,
    pieces: Callable[[], Pieces],
    on_sent: Callable[[], None] = lambda: None,
) -> tuple[str, ...]:
    """Send a segment down its chain, and to other nodes in place of those that fail.

    Return the nodes that have synced it, counting `request.stored`. They are fewer than wanted only
    if no more will take it. `on_sent` is called whenever the last piece has left.
    """
    request = dataclasses.replace(request, segment=allotment.segment)
    failure, deadline = None, None
    while True:
        if chain := allotment.chain:
            async with Downstream(dfs.endpoint, allotment.segment, chain) as downstream:
                async for piece, data in pieces():
                    await downstream.send(piece, data)
                    if downstream.is_over:
                        break
                else:
                    on_sent()
                stored = await downstream.result()
            request = dataclasses.replace(request, stored=request.stored + stored.nodes)
            if stored.failure is None:
                return request.stored
            failure = stored.failure
            avoid = (*request.avoid, chain[len(stored.nodes)].id)
            request = dataclasses.replace(request, avoid=avoid)
        elif request.stored:
            return request.stored
        else:
            # A worker may be restarting or joining, but a full disk will stay full.
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            may_pass = failure is None or isinstance(failure.to_error(), UnreachableError)
            if not may_pass or time.monotonic() > deadline:
                cause = failure.message if failure else "None is alive."
                raise StorageError(f"No worker could store the data. {cause}")
            await asyncio.sleep(_RETRY_SECONDS)
            request = dataclasses.replace(request, avoid=())
        allotment = await dfs.call(request)
