"""Accepting connections, and handing each request to its handler."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from gridbatch.model import codec
from gridbatch.model.errors import Failure, GridBatchError, ProtocolError, UsageError
from gridbatch.model.ids import new_id
from gridbatch.model.values import value
from gridbatch.net.addresses import join_address, split_address
from gridbatch.net.channel import Channel
from gridbatch.net.connection import BUFFER_BYTES, Connection
from gridbatch.net.credentials import tls_context
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.handshake import HANDSHAKE_SECONDS, Handshake
from gridbatch.net.messages import EndOfExchange, Header, Message
from gridbatch.net.patience import patience

MAX_UNAUTHENTICATED = 256
_BACKLOG = 1024
_MIN_KEEP_ALIVE_MS = 10

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)


@value
class _Route:
    request_type: type[Message]
    handler: Callable[..., Awaitable[object]]
    is_stream: bool


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._routes: dict[str, _Route] = {}
        self._listener: asyncio.Server | None = None
        self._sessions: set[asyncio.Task[None]] = set()
        self._connections: set[Connection] = set()
        self._unauthenticated: dict[asyncio.StreamWriter, None] = {}
        """Oldest first."""

    def on_call(self, request_type: type[M], handler: Callable[[M], Awaitable[object]]) -> None:
        """Answer with what the handler returns. It runs to its end even if its caller goes."""
        self._add(_Route(request_type, handler, is_stream=False))

    def on_stream(
        self, request_type: type[M], handler: Callable[[M, Channel], Awaitable[None]]
    ) -> None:
        """The handler is cancelled, or gets an UnreachableError, when its caller goes."""
        self._add(_Route(request_type, handler, is_stream=True))

    async def start(self, listen: str, advertise: str | None = None) -> str:
        """Listen, and return the address for others. Advertising no port means the one bound."""
        host, port = split_address(listen)
        public_host, public_port = split_address(advertise or listen, default_port=0)
        if self._endpoint.credentials.tls:
            tls_context(self._endpoint.credentials.tls, server_side=True)  # Bad files fail now.
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            bound = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            raise UsageError(f"Cannot listen on {listen}: {error.strerror}.") from error
        address = join_address(public_host, public_port or bound.getsockname()[1])
        self._endpoint.address, self._endpoint.incarnation = address, new_id()
        self._listener = await asyncio.start_server(
            self._accept, sock=bound, limit=BUFFER_BYTES, backlog=_BACKLOG
        )
        return address

    async def close(self) -> None:
        """Stop listening, drop every connection and cancel every handler."""
        if self._listener:
            self._listener.close()
        for session in self._sessions:
            session.cancel()
        for connection in self._connections:
            connection.close()
        if self._sessions:
            await asyncio.wait(self._sessions)

    def _add(self, route: _Route) -> None:
        name = route.request_type.__name__
        if name in self._routes:
            raise ValueError(f"A request named {name} already has a handler.")
        self._routes[name] = route

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        if not peer or (self._listener and not self._listener.is_serving()):
            writer.transport.abort()
            return
        # Dropping the oldest, not the newest, keeps idle strangers from locking members out.
        if len(self._unauthenticated) >= MAX_UNAUTHENTICATED:
            oldest = next(iter(self._unauthenticated))
            del self._unauthenticated[oldest]
            oldest.transport.abort()
        self._unauthenticated[writer] = None
        credentials, greeting = self._endpoint.credentials, self._endpoint.greeting()
        handshake = Handshake(reader, writer, credentials, greeting, join_address(*peer[:2]))
        session = asyncio.create_task(self._serve(handshake))
        self._sessions.add(session)
        session.add_done_callback(self._sessions.discard)
        session.add_done_callback(lambda _: writer.close())

    async def _serve(self, handshake: Handshake) -> None:
        try:
            async with patience(HANDSHAKE_SECONDS):
                peer = await handshake.as_server()
            connection = Connection(handshake, peer, self._endpoint.link)
        except GridBatchError as error:
            log.warning("Refused a connection: %s", error)
            return
        except (OSError, EOFError) as error:
            log.debug("%s did not finish the handshake: %r", handshake.peer_name, error)
            return
        finally:
            self._unauthenticated.pop(handshake.writer, None)
        self._connections.add(connection)
        try:
            while True:
                await self._exchange(connection)
        except GridBatchError as error:
            log.log(logging.WARNING if isinstance(error, ProtocolError) else logging.DEBUG, error)
        finally:
            self._connections.remove(connection)
            connection.close()

    async def _exchange(self, connection: Connection) -> None:
        header, _ = await connection.receive()
        route = self._routes.get(header.name)
        with _keep_alive(connection, header.keep_alive_ms):
            if route is None:
                refusal = ProtocolError(
                    f"The node at {self._endpoint.address} does not serve {header.name!r}."
                    " Is this the address of another role?"
                )
                await connection.send(EndOfExchange(Failure.of(refusal)))
            elif route.is_stream:
                await _run_stream(route, header, connection)
            else:
                await _run_call(route, header, connection)


async def _run_call(route: _Route, header: Header, connection: Connection) -> None:
    try:
        await connection.send(await route.handler(_request(route, header)))
    except Exception as error:
        await connection.send(_failed(header, error))


async def _run_stream(route: _Route, header: Header, connection: Connection) -> None:
    def abandon(_: object) -> None:
        if session and not session.cancelling():
            session.cancel()

    session, channel = asyncio.current_task(), Channel(connection)
    connection.send_keep_alive()  # Tells the caller that the stream is open.
    connection.reading.add_done_callback(abandon)
    try:
        await route.handler(_request(route, header), channel)
        ending = EndOfExchange()
    except Exception as error:
        ending = _failed(header, error)
    finally:
        connection.reading.remove_done_callback(abandon)
    await connection.send(ending)
    while await channel.next_unchecked():
        pass  # Sent before the caller heard that the handler had ended.
    connection.ending = None


def _request(route: _Route, header: Header) -> Any:
    return codec.from_plain(route.request_type, header.body)


def _failed(header: Header, error: Exception) -> EndOfExchange:
    if not isinstance(error, GridBatchError):
        log.error("The handler of %s failed", header.name, exc_info=error)
    return EndOfExchange(Failure.of(error))


@contextlib.contextmanager
def _keep_alive(connection: Connection, interval_ms: int) -> Iterator[None]:
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        connection.send_keep_alive()
        timer = loop.call_later(seconds, beat)

    loop = asyncio.get_running_loop()
    seconds = max(interval_ms, _MIN_KEEP_ALIVE_MS) / 1000
    timer = loop.call_later(seconds, beat)
    try:
        yield
    finally:
        timer.cancel()
