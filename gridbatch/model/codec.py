"""Dataclasses to and from msgpack, checked against their annotations.

A dataclass is written as the list of its fields. To keep old data readable, add a field only at
the end, and give it a default.
"""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import msgpack

from gridbatch.model.errors import ProtocolError

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


def to_plain(value: object) -> Any:
    """msgpack's `default` hook: turn one dataclass or enum into something that it can pack."""
    if isinstance(value, enum.Enum):
        return value.value
    return [getattr(value, name) for name in _field_names(type(value))]  # type: ignore[arg-type]


def from_plain(annotation: type[T], plain: object) -> T:
    try:
        return typing.cast(T, _decoder(annotation)(plain))  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise ProtocolError(f"Malformed {annotation.__name__}: {error}") from error


def encode(value: object) -> bytes:
    # Tracebacks and file names can hold lone surrogates, which must not stop a report.
    packed = msgpack.packb(value, default=to_plain, unicode_errors="backslashreplace")
    return typing.cast(bytes, packed)


def decode(annotation: type[T], data: bytes | memoryview) -> T:
    try:
        plain = msgpack.unpackb(data, strict_map_key=False)
    except (TypeError, ValueError, msgpack.UnpackException) as error:
        raise ProtocolError(f"Malformed {annotation.__name__}: {error!r}") from error
    return from_plain(annotation, plain)


@functools.cache
def _field_names(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def _expect(kind: type[T], plain: object) -> T:
    if not isinstance(plain, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(plain).__name__}")
    return plain


@functools.cache
def _decoder(annotation: Any) -> _Decoder:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        # Values carry no tag, so the only union that can be read back is `X | None`.
        (present,) = (_decoder(member) for member in arguments if member is not types.NoneType)
        return lambda plain: None if plain is None else present(plain)
    if origin is list or (origin is tuple and arguments[-1] is Ellipsis):
        item = _decoder(arguments[0])
        return lambda plain: origin(map(item, _expect(list, plain)))
    if origin is tuple:
        items = [_decoder(argument) for argument in arguments]
        return lambda plain: tuple(
            read(part) for read, part in zip(items, _expect(list, plain), strict=True)
        )
    if origin is dict:
        key, value = map(_decoder, arguments)
        return lambda plain: {key(k): value(v) for k, v in _expect(dict, plain).items()}
    if annotation is float:
        return lambda plain: float(plain) if isinstance(plain, int) else _expect(float, plain)
    if issubclass(annotation, enum.Enum):
        return typing.cast(_Decoder, annotation)
    if dataclasses.is_dataclass(annotation):
        return _dataclass_decoder(annotation)
    return functools.partial(_expect, annotation)


def _dataclass_decoder(cls: Any) -> _Decoder:
    hints = typing.get_type_hints(cls)
    kinds = [hints[name] for name in _field_names(cls)]
    readers = list(map(_decoder, kinds))

    def decode_fields(plain: object) -> Any:
        # Most fields are numbers and text, which are already what they should be.
        parts = zip(kinds, readers, _expect(list, plain), strict=False)
        return cls(*[part if type(part) is kind else read(part) for kind, read, part in parts])

    return decode_fields
