"""An authenticated connection: messages in and out, through the link, under backpressure."""

import asyncio
import contextlib
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable

from gridbatch.model.errors import NetworkError, ProtocolError, UnreachableError
from gridbatch.model.units import MIB
from gridbatch.net.addresses import split_address
from gridbatch.net.frames import KEEP_ALIVE, Frame, FrameParser, frame_start
from gridbatch.net.handshake import Greeting, Handshake
from gridbatch.net.messages import Header, decode_header, encode_header
from gridbatch.net.patience import patience
from gridbatch.net.shaping import Link

BUFFER_BYTES = MIB
_RECEIPT_SECONDS = 0.1
Payload = bytes | bytearray | memoryview


class Connection:
    """A task reads ahead all the time, so a sender hears keep-alives and failures too."""

    def __init__(self, handshake: Handshake, peer: Greeting, link: Link) -> None:
        self.peer = peer
        self.peer_name = handshake.peer_name
        self.idle_seconds: float | None = None
        """How long the peer may be silent while it is waited for. None is for ever."""
        self.bytes_heard = 0
        self.ending: Header | None = None
        """The peer's end of the present exchange, from the moment that it arrives."""
        self._reader, self._writer = handshake.reader, handshake.writer
        self._inbox: deque[tuple[Header, Frame]] = deque()
        self._inbox_bytes = 0
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._holding_back = False
        self._error: NetworkError | None = None

        if peer.incarnation == handshake.own.incarnation:
            link = Link()  # Traffic with oneself never touches the real one.
        peer_names = [split_address(name) for name in (peer.address, self.peer_name) if name]
        self._outward, self._inward = link.outward.lane(peer_names), link.inward.lane(peer_names)
        with contextlib.suppress(OSError):  # Already closed, which the first read reports.
            raw_socket = self._writer.get_extra_info("socket")
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.reading = asyncio.create_task(self._read_until_closed())

    @property
    def is_open(self) -> bool:
        return self._error is None and not self._writer.is_closing()

    def close(self, error: NetworkError | None = None) -> None:
        self._error = self._error or error or self._dropped()
        self._writer.transport.abort()
        self.reading.cancel()
        self._arrived.set()

    async def send(self, message: object, payload: Payload = b"", keep_alive_ms: int = 0) -> None:
        view = memoryview(payload).cast("B")
        start = frame_start(encode_header(message, keep_alive_ms), len(view))
        # Waiting before the frame, not inside it, leaves the wire free for keep-alives.
        if view:
            await self._outward.pace(len(view))
        if not self.is_open:
            raise self._error or self._dropped()
        self._outward.count(len(start))
        self._writer.write(start)
        if view:
            self._writer.write(view)
        if self._writer.transport.get_write_buffer_size() > BUFFER_BYTES:
            await self._wait(self._writer.drain)
        elif view:
            await asyncio.sleep(0)  # A fast sender must not starve the rest of the loop.

    def send_keep_alive(self) -> None:
        if self.is_open and not self._writer.transport.get_write_buffer_size():
            self._outward.count(len(KEEP_ALIVE))
            self._writer.write(KEEP_ALIVE)

    async def receive(self) -> tuple[Header, bytes]:
        await self._wait_until(lambda: bool(self._inbox))
        header, frame = self._inbox.popleft()
        self._inbox_bytes -= frame.num_bytes
        self._taken.set()
        return header, frame.payload

    async def hear_more_than(self, num_bytes: int) -> None:
        await self._wait_until(lambda: self.bytes_heard > num_bytes)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._error:
                raise self._error
            self._arrived.clear()
            await self._wait(self._arrived.wait)

    async def _wait(self, event: Callable[[], Awaitable[object]]) -> None:
        limit = (
            patience(self.idle_seconds, self._progress_check())
            if self.idle_seconds
            else contextlib.nullcontext()
        )
        try:
            async with limit:
                await event()
        except OSError as error:
            silent = UnreachableError(
                f"{self.peer_name} stopped answering: nothing for {self.idle_seconds} s."
            )
            self.close(silent if isinstance(error, TimeoutError) else None)
            raise self._error or silent from error

    def _progress_check(self) -> Callable[[], bool]:
        def position() -> tuple[int, int]:
            return self.bytes_heard, self._writer.transport.get_write_buffer_size()

        last = position()

        def made_progress() -> bool:
            nonlocal last
            previous, last = last, position()
            return self._holding_back or last != previous

        return made_progress

    async def _read_until_closed(self) -> None:
        parser, receipt_due_at = FrameParser(), None
        try:
            while data := await self._reader.read(BUFFER_BYTES):
                self.bytes_heard += len(data)
                self._arrived.set()
                parser.feed(data)
                del data  # An idle connection keeps no buffer.
                while frame := parser.next_frame():
                    receipt_due_at = None
                    await self._accept(frame)
                # The sender of a long frame cannot see it leave the buffers of TLS and the kernel.
                if parser.buffered_bytes and (now := time.monotonic()) >= (receipt_due_at or now):
                    if receipt_due_at:
                        self.send_keep_alive()
                    receipt_due_at = now + _RECEIPT_SECONDS
        except ProtocolError as error:
            self.close(ProtocolError(f"{self.peer_name} broke the protocol: {error}"))
        except OSError:
            pass  # A reset and an orderly end mean the same here.
        finally:
            self.close()

    async def _accept(self, frame: Frame) -> None:
        self._inward.count(frame.num_bytes - len(frame.payload))
        if not frame.header:
            return
        header = decode_header(frame.header)
        # While this side is the one that is not reading, the peer's silence proves nothing.
        self._holding_back = True
        if frame.payload:
            await self._inward.pace(len(frame.payload))
        if header.ends_exchange:
            self.ending = header
        self._inbox.append((header, frame))
        self._inbox_bytes += frame.num_bytes
        self._arrived.set()
        while self._inbox_bytes > BUFFER_BYTES:
            self._taken.clear()
            await self._taken.wait()
        self._holding_back = False

    def _dropped(self) -> UnreachableError:
        return UnreachableError(f"The connection to {self.peer_name} was closed.")
