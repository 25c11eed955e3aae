"""A node's or a client's way to reach others: calls and streams over pooled connections."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator
from typing import cast

from gridbatch.model import codec
from gridbatch.model.errors import NetworkError, UnreachableError
from gridbatch.model.ids import new_id
from gridbatch.net.addresses import split_address
from gridbatch.net.channel import Channel
from gridbatch.net.connection import BUFFER_BYTES, Connection
from gridbatch.net.credentials import Credentials
from gridbatch.net.handshake import HANDSHAKE_SECONDS, Greeting, Handshake
from gridbatch.net.messages import EndOfExchange, Message, Reply, Request
from gridbatch.net.patience import patience
from gridbatch.net.pool import Pool
from gridbatch.net.shaping import Link

IDLE_SECONDS = 30.0
_KEEP_ALIVES_PER_IDLE = 4
_LINGER_SECONDS = 1.0


class Endpoint:
    """Each exchange has a connection to itself, so none queues behind another."""

    def __init__(self, credentials: Credentials, link: Link) -> None:
        self.credentials = credentials
        self.link = link
        self.cluster_id: str | None = None
        self.address: str | None = None
        self.incarnation = new_id()
        self._pool = Pool()

    def greeting(self) -> Greeting:
        return Greeting(self.incarnation, self.cluster_id, self.address)

    async def call(
        self, address: str, request: Request[Reply], *, idle_seconds: float = IDLE_SECONDS
    ) -> Reply:
        """Return the reply, however long it takes, unless the peer is silent for `idle_seconds`."""
        connection = await self._begin(address, request, idle_seconds)
        try:
            header, _ = await connection.receive()
        except BaseException:
            connection.close()
            raise
        self._pool.put_back(connection)
        header.raise_failure()
        return cast(Reply, codec.from_plain(request.reply_type, header.body))

    @contextlib.asynccontextmanager
    async def stream(
        self, address: str, request: Message, *, idle_seconds: float = IDLE_SECONDS
    ) -> AsyncIterator[Channel]:
        """Open a stream. A block that ends on a send waits for the handler, and has its error."""
        connection = await self._begin(address, request, idle_seconds)
        channel = Channel(connection)
        reusable = False
        try:
            yield channel
            reusable = await _finish(channel, connection)
        finally:
            if reusable:
                self._pool.put_back(connection)
            else:
                connection.close()

    async def close(self) -> None:
        await self._pool.close()

    async def _begin(self, address: str, request: Message, idle_seconds: float) -> Connection:
        """Send the request, and return its connection once the peer has begun to answer."""
        pooled = self._pool.take(address, self.cluster_id)
        if pooled:
            try:
                return await _ask(pooled, request, idle_seconds)
            except UnreachableError as error:
                if isinstance(error.__cause__, TimeoutError):
                    raise
        connection = await self._connect(address, idle_seconds)
        # Only a peer that has restarted is asked again: any other may be at work on the request.
        if pooled and pooled.peer.incarnation == connection.peer.incarnation:
            self._pool.put_back(connection)
            raise UnreachableError(f"The connection to {address} was closed.")
        return await _ask(connection, request, idle_seconds)

    async def _connect(self, address: str, idle_seconds: float) -> Connection:
        seconds = min(idle_seconds, HANDSHAKE_SECONDS)
        try:
            async with patience(seconds):
                # A node hangs up on a handshake during which this process was frozen.
                with contextlib.suppress(EOFError, ConnectionResetError, BrokenPipeError):
                    return await self._shake_hands(address)
                return await self._shake_hands(address)
        except TimeoutError as error:
            raise UnreachableError(f"Cannot reach {address}: no answer in {seconds} s.") from error
        except (EOFError, ConnectionResetError, BrokenPipeError) as error:
            hint = " It may not trust this TLS certificate." if self.credentials.tls else ""
            raise UnreachableError(f"{address} hung up during the handshake.{hint}") from error
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise UnreachableError(f"Cannot reach {address}: {reason}.") from error

    async def _shake_hands(self, address: str) -> Connection:
        host, port = split_address(address)
        self._pool.check_open()
        reader, writer = await asyncio.open_connection(host, port, limit=BUFFER_BYTES)
        try:
            handshake = Handshake(reader, writer, self.credentials, self.greeting(), address)
            peer = await handshake.as_caller(host)
            self._pool.check_open()
            return self._pool.adopt(Connection(handshake, peer, self.link))
        except BaseException:
            writer.transport.abort()
            raise


async def _ask(connection: Connection, request: Message, idle_seconds: float) -> Connection:
    connection.idle_seconds, connection.ending = idle_seconds, None
    bytes_heard = connection.bytes_heard
    keep_alive_ms = math.ceil(1000 * min(idle_seconds, IDLE_SECONDS) / _KEEP_ALIVES_PER_IDLE)
    try:
        await connection.send(request, keep_alive_ms=keep_alive_ms)
        await connection.hear_more_than(bytes_heard)
    except BaseException:
        connection.close()
        raise
    return connection


async def _finish(channel: Channel, connection: Connection) -> bool:
    """End a stream, and return whether both sides agree that nothing more is on its way."""
    if channel.spoke_last:
        await connection.send(EndOfExchange())
        return await channel.next_unchecked() is None
    # The caller has all that it wants, so the rest matters only to the connection's reuse.
    with contextlib.suppress(TimeoutError, NetworkError):
        async with asyncio.timeout(_LINGER_SECONDS):
            await connection.send(EndOfExchange())
            return channel.ending is not None or await channel.next_unchecked() is None
    return False
