"""Arrow arrays as plain Python values."""

import itertools
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.nanoseconds import with_nanoseconds
from gridbatch.columns.nesting import split_lists
from gridbatch.columns.zoned_times import EPOCH, all_zoned
from gridbatch.model.errors import SchemaError

_PLAIN_TYPES = frozenset(
    (pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.binary(), pa.date32())
) | {pa.timestamp("us"), pa.time64("us"), pa.duration("us")}


class Typed:
    """A Python value with the Arrow type that it came from, which it keeps if it still fits."""

    __slots__ = ("type", "value")

    def __init__(self, value: object, kind: pa.DataType) -> None:
        self.value = value
        self.type = kind


def is_plain(kind: pa.DataType) -> bool:
    """Whether a Python value of this type says by itself which type it had."""
    return kind in _PLAIN_TYPES


def to_python(array: pa.Array) -> list[Any]:
    """A struct gives a dict, a map a list of pairs, and a null None."""
    kind = array.type
    values: list[Any]
    if types.is_temporal(kind):
        values = _on_present(array, _times)
    elif types.is_struct(kind):
        values = _on_present(array, _dicts)
    elif types.is_nested(kind):
        values = _on_present(array, _lists)
    else:
        values = array.to_pylist()
    return values


def _on_present(array: pa.Array, convert: Callable[[pa.Array], list[Any]]) -> list[Any]:
    if not array.null_count:
        return convert(array)
    present = ~null_flags(array)
    choices = [None, *convert(array.drop_null())]
    return list(map(choices.__getitem__, (np.cumsum(present) * present).tolist()))


def _dicts(array: pa.Array) -> list[Any]:
    if not array.type.num_fields:
        return [{} for _ in range(len(array))]
    rows = zip(*map(to_python, array.flatten()), strict=True)
    return list(map(dict, map(zip, itertools.repeat(array.type.names), rows)))


def _lists(array: pa.Array) -> list[Any]:
    lengths, flat = split_lists(array)
    if types.is_map(array.type):
        items = list(zip(*map(to_python, flat.flatten()), strict=True))
    else:
        items = to_python(flat)
    ends = np.cumsum(lengths).tolist()
    return list(map(items.__getitem__, map(slice, [0, *ends], ends)))


def _times(array: pa.Array) -> list[Any]:
    kind = array.type
    if getattr(kind, "unit", None) != "ns":
        return _coarse_times(array)
    microseconds, rest = np.divmod(as_numbers(array), 1000)
    if types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = pa.time64("us") if types.is_time(kind) else pa.duration("us")
    values = _coarse_times(as_arrow(microseconds).view(coarse))
    return list(map(with_nanoseconds, values, rest.tolist())) if rest.any() else values


def _coarse_times(array: pa.Array) -> list[Any]:
    kind = array.type
    values: list[Any]
    if types.is_time(kind):
        values = array.to_pylist()
        return values
    if types.is_date(kind):
        stamps = as_numbers(array.cast(pa.date32(), safe=False)).astype("datetime64[D]")
    else:
        stamps = as_numbers(array, f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    # NumPy gives a bare number for what Python's classes cannot hold.
    for extreme in (stamps.min(), stamps.max()) if len(stamps) else ():
        if not isinstance(extreme.item(), date | timedelta):
            raise SchemaError(f"The {kind} value {extreme} is outside the range of Python's times.")
    if not getattr(kind, "tz", None):
        values = stamps.tolist()
        return values
    values = list(map(EPOCH.__add__, (stamps - np.datetime64(0, "s")).tolist()))
    if kind.tz == "UTC":
        return values
    zone = pa.lib.string_to_tzinfo(kind.tz)
    return all_zoned(list(map(datetime.astimezone, values, itertools.repeat(zone))))
