"""Which fields can be keys, and which can be compared. docs/keys.md has the rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.columns.values import to_python
from gridbatch.model.errors import SchemaError, unknown_field

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY_NANOSECONDS = 86_400 * 10**9


def storage_type(data_type: pa.DataType) -> pa.DataType:
    """An extension type, such as a UUID, is a key by what it is stored as."""
    return data_type.storage_type if isinstance(data_type, pa.BaseExtensionType) else data_type


def storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def check_keys(schema: pa.Schema, fields: Sequence[str], operator: str) -> None:
    for name in fields:
        _checked_kind(schema, name, operator)


def check_comparable(
    left: pa.Schema, left_keys: Sequence[str], right: pa.Schema, right_keys: Sequence[str]
) -> None:
    """Refuse a join whose keys could never be equal."""
    if len(left_keys) != len(right_keys):
        raise SchemaError(
            f"join: the keys {list(left_keys)} and {list(right_keys)} differ in number of fields."
        )
    for left_key, right_key in zip(left_keys, right_keys, strict=True):
        left_kind = _checked_kind(left, left_key, "join")
        right_kind = _checked_kind(right, right_key, "join")
        if left_kind != right_kind and KeyKind.NULL not in (left_kind, right_kind):
            raise SchemaError(
                f"join: the left key {left_key!r} is {left_kind.value}"
                f" ({left.field(left_key).type}) but the right key {right_key!r} is"
                f" {right_kind.value} ({right.field(right_key).type}). Cast one of them first."
            )


def _checked_kind(schema: pa.Schema, name: str, operator: str) -> KeyKind:
    if name not in schema.names:
        raise unknown_field(name, schema.names, operator)
    data_type = schema.field(name).type
    kind = key_kind(data_type)
    if kind is None:
        raise SchemaError(
            f"{operator}: the field {name!r} cannot be a key, because its type is {data_type}."
            " A key is text, bytes, a number, a boolean, a date or a time, and is never nested."
        )
    return kind


def tick_nanoseconds(data_type: pa.DataType) -> int:
    """The length of one step of a date, time, timestamp or duration."""
    if pa.types.is_date(data_type):
        return DAY_NANOSECONDS if data_type == pa.date32() else _NANOSECONDS["ms"]
    return _NANOSECONDS[data_type.unit]


def canonical_floats(column: pa.Array) -> Numbers:
    """The values as float64, with one zero and one NaN."""
    with np.errstate(invalid="ignore"):
        values: Numbers = np.add(as_numbers(column), 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    return values


def low_64_bits(whole_floats: Numbers) -> Numbers:
    """Each number modulo 2**64, as uint64."""
    magnitudes = np.fmod(np.abs(whole_floats), 2.0**64).astype(np.uint64)
    return np.where(whole_floats < 0, -magnitudes, magnitudes)


def key_values(batch: pa.RecordBatch, fields: Sequence[str]) -> list[Any]:
    """Each record's key as a user's function sees it: a tuple if it has several fields."""
    columns = [
        to_python(
            as_arrow(canonical_floats(column), null_flags(column))
            if pa.types.is_floating(column.type)
            else column
        )
        for column in map(batch.column, fields)
    ]
    if not columns:
        return [()] * int(batch.num_rows)
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
