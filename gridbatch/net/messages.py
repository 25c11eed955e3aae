"""Typed messages, and the header that carries one in a frame."""

from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args, get_origin

from gridbatch.model import codec
from gridbatch.model.errors import Failure
from gridbatch.model.values import value

Reply = TypeVar("Reply")


class Message:
    """The base of the dataclasses that travel under their class name.

    A receiver says which classes it expects, so a peer cannot make it build any other.
    """


class Request(Message, Generic[Reply]):
    """A message that opens a call. `Reply` is any type that the codec can read."""

    reply_type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is Request:
                (cls.reply_type,) = get_args(base)


@value
class Done(Message):
    """The reply that says only that the work is done."""


@value
class EndOfExchange(Message):
    """The last word of each side of a stream, and the answer to a call that failed."""

    failure: Failure | None = None


class Header(NamedTuple):
    name: str
    body: Any
    """The message's fields, not yet checked against a class."""
    keep_alive_ms: int
    """In a request, how often the caller wants a sign of life. Otherwise 0."""

    @property
    def ends_exchange(self) -> bool:
        return self.name == EndOfExchange.__name__

    def raise_failure(self) -> None:
        if self.ends_exchange and (failure := codec.from_plain(EndOfExchange, self.body).failure):
            raise failure.to_error()


def encode_header(message: object, keep_alive_ms: int = 0) -> bytes:
    return codec.encode((type(message).__name__, message, keep_alive_ms))


def decode_header(data: bytes) -> Header:
    return Header(*codec.decode(tuple[str, object, int], data))
