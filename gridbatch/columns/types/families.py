"""The one table of which types belong together, for keys, comparisons and casts alike."""

import enum

import pyarrow as pa


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_fixed_size_binary(kind)
    )


def is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


class KeyKind(enum.Enum):
    """Keys of one kind compare by value, whatever their types."""

    NULL = "null"
    BOOLEAN = "a boolean"
    NUMBER = "a number"
    TEXT = "text"
    BYTES = "bytes"
    DATE = "a date"
    TIME = "a time of day"
    NAIVE_TIMESTAMP = "a timestamp without a time zone"
    ZONED_TIMESTAMP = "a timestamp with a time zone"
    DURATION = "a duration"


_KINDS = (
    (is_number, KeyKind.NUMBER),
    (is_text, KeyKind.TEXT),
    (is_bytes, KeyKind.BYTES),
    (pa.types.is_boolean, KeyKind.BOOLEAN),
    (pa.types.is_date, KeyKind.DATE),
    (pa.types.is_time, KeyKind.TIME),
    (pa.types.is_duration, KeyKind.DURATION),
    (pa.types.is_null, KeyKind.NULL),
)
_kinds_by_id: dict[int, KeyKind | None] = {}


def key_kind(data_type: pa.DataType) -> KeyKind | None:
    """None for a type that cannot be a key."""
    if isinstance(data_type, pa.BaseExtensionType):
        return key_kind(data_type.storage_type)
    if pa.types.is_timestamp(data_type):
        return KeyKind.ZONED_TIMESTAMP if data_type.tz else KeyKind.NAIVE_TIMESTAMP
    if data_type.id not in _kinds_by_id:
        kinds = (kind for matches, kind in _KINDS if matches(data_type))
        _kinds_by_id[data_type.id] = next(kinds, None)
    return _kinds_by_id[data_type.id]
