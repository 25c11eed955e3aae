"""Python constants as Arrow values, without the import of pandas that `pa.array` brings."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

Value: TypeAlias = pa.Array | pa.Scalar
"""A column, or the one value that all its records have."""

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
}
_TICKS: dict[type, Callable[[Any], int]] = {
    date: lambda day: day.toordinal() - _EPOCH.toordinal(),
    datetime: lambda at: (at - _EPOCH.replace(tzinfo=at.tzinfo and UTC)) // _MICROSECOND,
    timedelta: lambda span: span // _MICROSECOND,
}


def constant_array(values: Sequence[Any], data_type: pa.DataType | None = None) -> pa.Array:
    """Convert values of one class. Decimals need their type, which must hold them."""
    sort = type(values[0])
    if values[0] is None:
        return pa.nulls(len(values), data_type)
    if data_type is not None and pa.types.is_decimal(data_type):
        buffers = [b"".join(_unscaled_bytes(value, data_type) for value in values)]
        return _from_buffers(data_type, len(values), buffers)
    if sort is datetime:
        zone = values[0].tzinfo
        natural = pa.timestamp("us", zone and pa.lib.tzinfo_to_string(zone))
    elif (natural := _TYPES.get(sort)) is None:
        return pa.array(values, data_type)
    array = _from_buffers(natural, len(values), _buffers(sort, values))
    return array if data_type is None else array.cast(data_type)


def scalar(value: object, data_type: pa.DataType | None = None) -> pa.Scalar:
    return constant_array([value], data_type)[0]


def as_column(value: Value, length: int) -> pa.Array:
    if isinstance(value, pa.Array):
        return value
    # pa.repeat fails to repeat a list no times.
    return pa.repeat(value, length) if length else pa.nulls(0, value.type)


def as_columns(*values: Value) -> list[pa.Array]:
    """Repeat the scalars among values of which at least one is a column."""
    length = next(len(value) for value in values if isinstance(value, pa.Array))
    return [as_column(value, length) for value in values]


def map_value(kernel: Callable[[pa.Array], pa.Array], value: Value) -> Value:
    """Apply a kernel that takes only arrays. A scalar stays one."""
    return kernel(value) if isinstance(value, pa.Array) else kernel(as_column(value, 1))[0]


def _buffers(sort: type, values: Sequence[Any]) -> list[Any]:
    if sort is bool:
        return [np.packbits(np.array(values), bitorder="little")]
    if sort in (str, bytes):
        texts = [text.encode() for text in values] if sort is str else values
        return [np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    if sort in _TICKS:
        values = list(map(_TICKS[sort], values))
    return [np.array(values, "f8" if sort is float else "i4" if sort is date else "i8")]


def _unscaled_bytes(number: Any, data_type: pa.DataType) -> bytes:
    numerator, denominator = number.as_integer_ratio()
    unscaled: int = numerator * 10**data_type.scale // denominator
    return unscaled.to_bytes(data_type.byte_width, "little", signed=True)


def _from_buffers(data_type: pa.DataType, length: int, buffers: list[Any]) -> pa.Array:
    # A copy, since Arrow wants its values aligned and Python's bytes need not be.
    aligned = [pa.py_buffer(np.frombuffer(buffer, np.uint8).copy()) for buffer in buffers]
    return pa.Array.from_buffers(data_type, length, [None, *aligned])
