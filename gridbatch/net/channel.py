"""One side of a stream of messages and their payloads."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from gridbatch.model import codec
from gridbatch.model.errors import ProtocolError, UnreachableError
from gridbatch.model.units import KIB
from gridbatch.net.connection import Connection, Payload
from gridbatch.net.messages import Header, Message

PIECE_BYTES = 256 * KIB
"""The size to cut bulk data into."""

M = TypeVar("M", bound=Message)
N = TypeVar("N", bound=Message)


class Channel:
    """Payloads wait for the link's rate limit. A message without one is never delayed."""

    def __init__(self, connection: Connection) -> None:
        self.spoke_last = False
        self.ending: Header | None = None
        """The peer's end of the stream, once everything before it has been received."""
        self._connection = connection

    def hearing_check(self) -> Callable[[], bool]:
        """Return a function that says whether any byte has arrived since it was last called."""
        last = self._connection.bytes_heard

        def has_heard() -> bool:
            nonlocal last
            previous, last = last, self._connection.bytes_heard
            return last != previous

        return has_heard

    async def send(self, message: Message, payload: Payload = b"") -> None:
        """Send, waiting while the peer is behind. The payload is not copied: do not change it."""
        if self._connection.ending:
            self._connection.ending.raise_failure()
        self.spoke_last = True
        await self._connection.send(message, payload)

    @overload
    async def receive(self, expected: type[M]) -> tuple[M, bytes]: ...
    @overload
    async def receive(self, expected: tuple[type[M], type[N]]) -> tuple[M | N, bytes]: ...
    @overload
    async def receive(self, expected: tuple[type[Message], ...]) -> tuple[Any, bytes]: ...

    async def receive(self, expected: Any) -> tuple[Any, bytes]:
        """Return the next message, which must be of an expected class, and its payload."""
        received = await self.next_unchecked()
        if received is None:
            raise UnreachableError(f"{self._connection.peer_name} ended the stream early.")
        header, payload = received
        classes = expected if isinstance(expected, tuple) else (expected,)
        for message_class in classes:
            if message_class.__name__ == header.name:
                return codec.from_plain(message_class, header.body), payload
        raise ProtocolError(
            f"{self._connection.peer_name} sent {header.name!r} in place of"
            f" {' or '.join(message_class.__name__ for message_class in classes)}."
        )

    async def next_unchecked(self) -> tuple[Header, bytes] | None:
        """Return whatever comes next, or None at the end. Raises the peer's failure."""
        if self.ending is None:
            header, payload = await self._connection.receive()
            self.spoke_last = False
            if not header.ends_exchange:
                return header, payload
            self.ending = header
        self.ending.raise_failure()
        return None
