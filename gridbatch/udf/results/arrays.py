"""Python values as an Arrow array, with no value changed.

Each value has a type of its own, and an array's type is their union, so it does not matter how
the values are cut into arrays.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.buffers import Numbers, as_arrow
from gridbatch.columns.nanoseconds import extra_nanoseconds, without_nanoseconds
from gridbatch.columns.nesting import entry_type, join_lists, join_structs
from gridbatch.columns.types.casting import cast_exactly, misfit
from gridbatch.columns.types.families import is_list
from gridbatch.columns.types.schemas import describe_column, unify_fields
from gridbatch.columns.types.widening import decimal_type
from gridbatch.columns.values import Typed
from gridbatch.model.errors import SchemaError
from gridbatch.model.tracebacks import brief
from gridbatch.udf.record_classes import class_record_values, declared_fields, is_class_record
from gridbatch.udf.records import Record, typed_values

Label = TypeVar("Label", bound=Hashable)
Piece = tuple[Sequence[int] | Numbers, pa.Array]
"""Some positions in an array, and the values that go there."""
_Builder = Callable[[Sequence[Any], str, pa.DataType | None], pa.Array]
# Leaves a stored table room for larger values, and still fits Python's 28 places in 38 digits.
_MIN_WHOLE_DIGITS = 10


class TooLargeError(SchemaError):
    """The values are more than one array can hold."""


def positions_by(labels: Iterable[Label]) -> dict[Label, list[int]]:
    positions = defaultdict(list)
    for position, label in enumerate(labels):
        positions[label].append(position)
    return positions


def pick(values: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return list(map(values.__getitem__, positions))


def weave(
    pieces: Sequence[Piece], length: int, name: str, target: pa.DataType | None = None
) -> pa.Array:
    """Make one array of pieces whose positions ascend. What none of them fills is null."""
    if target is None:
        fields = (describe_column(name, array) for _, array in pieces)
        target = functools.reduce(unify_fields, fields).type
    arrays = [cast_exactly(array, target, name) for _, array in pieces]
    if len(arrays) == 1 and len(arrays[0]) == length:
        return arrays[0]
    order = np.full(length, -1)
    filled = np.concatenate([where for where, _ in pieces])
    order[filled] = np.arange(len(filled))
    return pa.concat_arrays(arrays).take(as_arrow(order, order < 0))


def to_array(values: Sequence[Any], name: str, target: pa.DataType | None = None) -> pa.Array:
    """With `target` the array has that type, or the error names a value that does not fit it."""
    builders = {kind: _builder_for(kind) for kind in set(map(type, values)) - {NoneType}}
    if len(set(builders.values())) > 1:
        return _by_label(map(builders.get, map(type, values)), values, name, target, to_array)
    try:
        array = next(iter(builders.values()), _nulls)(values, name, target)
    except (ValueError, OverflowError, TypeError, NotImplementedError) as error:
        if len(values) > 1:
            # Either this finds the value at fault, or they only differ in type.
            halves = (2 * position // len(values) for position in range(len(values)))
            return _by_label(halves, values, name, target, to_array)
        raise _unstorable(values[0], name, f"{error}.") from error
    if isinstance(array, pa.ChunkedArray):
        raise TooLargeError(f"Field {name!r} holds more than 2 GiB in one record.")
    return array if target is None else cast_exactly(array, target, name)


def _by_label(
    labels: Iterable[Hashable],
    values: Sequence[Any],
    name: str,
    target: pa.DataType | None,
    build: _Builder,
) -> pa.Array:
    groups = positions_by(labels).values()
    pieces = [(where, build(pick(values, where), name, target)) for where in groups]
    return weave(pieces, len(values), name, target)


def _unstorable(value: object, name: str, reason: str) -> SchemaError:
    return SchemaError(
        f"Field {name!r}: the {type(value).__name__} {brief(value)} cannot be put in a"
        f" table: {reason}"
    )


def _null_mask(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _nulls(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    return pa.nulls(len(values))


def _as(kind: pa.DataType | None) -> _Builder:
    return lambda values, name, target: pa.array(values, kind)


def _refuse(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    raise _unstorable(
        next(value for value in values if value is not None),
        name,
        "use numbers, text, bytes, dates, times, lists and dicts.",
    )


def _integers(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    def build(some: Sequence[int], name: str, target: pa.DataType | None) -> pa.Array:
        if size_of(some[0]) == 2:
            return _decimals(list(map(Decimal, some)), name, target)
        return pa.array(some, pa.uint64() if size_of(some[0]) else pa.int64())

    def size_of(value: int | None) -> int:
        return 0 if value is None or -(2**63) <= value < 2**63 else 1 if 0 < value < 2**64 else 2

    try:
        return pa.array(values, pa.int64())
    except OverflowError:
        return _by_label(map(size_of, values), values, name, target, build)


def _decimals(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    present = [value for value in values if value is not None]
    if not all(map(Decimal.is_finite, present)):
        raise ValueError("a decimal must be finite")
    whole_digits = max(_MIN_WHOLE_DIGITS, max(map(Decimal.adjusted, present), default=0) + 1)
    scale = max(0, -min((value.as_tuple().exponent for value in present), default=0))
    return pa.array(values, decimal_type(name, whole_digits, scale))


def _by_trait(
    traits: list[Any],
    label: Callable[[Any], Hashable],
    values: Sequence[Any],
    name: str,
    target: pa.DataType | None,
    build: _Builder,
) -> pa.Array:
    """Like `_by_label`, for costly labels that follow from a few objects that the values share."""
    identities = list(map(id, traits))
    labels = {
        key: label(trait) for key, trait in dict(zip(identities, traits, strict=True)).items()
    }
    if len(set(labels.values())) == 1:
        return build(values, name, target)
    return _by_label(map(labels.get, identities), values, name, target, build)


def _zone_name(zone: tzinfo | None) -> str | None:
    try:
        return None if zone is None else str(pa.lib.tzinfo_to_string(zone))
    except (ValueError, TypeError):
        return "UTC"  # Arrow has no name for the zone; the instant is what counts.


def _datetimes(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    def build(some: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
        first = next(filter(None, some), None)
        return pa.array(some, first and pa.timestamp("us", _zone_name(first.tzinfo)))

    zones = [value and value.tzinfo for value in values]
    return _by_trait(zones, _zone_name, values, name, target, build)


def _times(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    if any(value is not None and value.tzinfo for value in values):
        raise ValueError("a time of day cannot have a zone")
    return pa.array(values, pa.time64("us"))


def _fine_times(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    """Subclasses of Python's times, which may have nanoseconds."""
    coarse = to_array(list(map(without_nanoseconds, values)), name)
    rest = list(map(extra_nanoseconds, values))
    if not any(rest):
        return coarse
    if types.is_timestamp(coarse.type):
        fine = pa.timestamp("ns", coarse.type.tz)
    else:
        fine = pa.time64("ns") if types.is_time(coarse.type) else pa.duration("ns")
    return pc.add_checked(cast_exactly(coarse, fine, name).view(pa.int64()), rest).view(fine)


def _lists(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    if target is not None and types.is_struct(target) and any(map(is_class_record, values)):
        return to_array([as_dict(v) if is_class_record(v) else v for v in values], name, target)
    lists = [() if value is None else value for value in values]
    flat = list(itertools.chain.from_iterable(lists))
    lengths = np.fromiter(map(len, lists), np.int64)
    if target is not None and types.is_map(target):
        for pair in flat:
            if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] is None:
                raise misfit(name, pair, target)
        entries = [{"key": key, "value": value} for key, value in flat]
        items = to_array(entries, f"{name}[]", entry_type(target))
        return join_lists(lengths, items, _null_mask(values), target)
    item_type = target.value_type if target is not None and is_list(target) else None
    items = to_array(flat, f"{name}[]", item_type)
    return join_lists(lengths, items, _null_mask(values), pa.list_(items.type))


def _numpy_arrays(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    present = [value for value in values if value is not None]
    if len({value.dtype for value in present}) == 1 and all(
        type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "biuf"
        for value in present
    ):
        return pa.array(values, pa.list_(pa.from_numpy_dtype(present[0].dtype)))
    return _lists(values, name, target)


def field_names(dicts: Iterable[Iterable[Any]]) -> list[str]:
    """Every key, in the order first seen."""
    names = list(dict.fromkeys(itertools.chain.from_iterable(dicts)))
    for name in names:
        if not isinstance(name, str):
            raise SchemaError(
                f"A field's name must be text, not {brief(name)}. For a dict with other"
                " keys, give its field a pyarrow.map_ type in `schema=`."
            )
    return names


def field_values(dicts: Iterable[dict[str, Any]], name: str) -> list[Any]:
    return list(map(dict.get, dicts, itertools.repeat(name)))


def as_dict(record: Any) -> dict[str, Any]:
    """A mapping, a dataclass or a named tuple as a dict of its own."""
    if is_class_record(record) and not isinstance(record, Mapping):
        return class_record_values(record)
    return typed_values(record) if isinstance(record, Record) else dict(record)


def _mappings(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    dicts = [v if type(v) is dict else {} if v is None else as_dict(v) for v in values]
    if target is not None and types.is_map(target):
        pairs = [None if v is None else d.items() for v, d in zip(values, dicts, strict=True)]
        return _lists(pairs, name, target)
    wanted = (
        {f.name: f.type for f in target} if target is not None and types.is_struct(target) else {}
    )
    names = field_names(dicts)
    children = [to_array(field_values(dicts, n), f"{name}.{n}", wanted.get(n)) for n in names]
    return join_structs(names, children, _null_mask(values))


def _typed(values: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
    def build(some: Sequence[Any], name: str, target: pa.DataType | None) -> pa.Array:
        if some[0] is None:
            return pa.nulls(len(some))
        return keep_type([typed.value for typed in some], name, some[0].type)

    kinds = [value and value.type for value in values]
    return _by_trait(kinds, str, values, name, target, build)


def keep_type(values: Sequence[Any], name: str, kind: pa.DataType) -> pa.Array:
    """Build values that came from `kind`. A list or a dict may have been changed to outgrow it."""
    try:
        return to_array(values, name, kind)
    except TooLargeError:
        raise
    except SchemaError:
        if len(values) == 1:
            return to_array(values, name)
    pieces = [([position], keep_type([value], name, kind)) for position, value in enumerate(values)]
    return weave(pieces, len(values), name)


_BUILDERS: dict[type, _Builder] = {
    bool: _as(pa.bool_()),
    int: _integers,
    float: _as(pa.float64()),
    str: _as(pa.string()),
    bytes: _as(pa.binary()),
    bytearray: _as(pa.binary()),
    Decimal: _decimals,
    datetime: _datetimes,
    date: _as(pa.date32()),
    time: _times,
    timedelta: _as(pa.duration("us")),
    UUID: _as(pa.uuid()),
    Typed: _typed,
    Mapping: _mappings,
    list: _lists,
    tuple: _lists,
    np.ndarray: _numpy_arrays,
}


@functools.lru_cache(maxsize=256)
def _builder_for(kind: type) -> _Builder:
    if kind in _BUILDERS:
        return _BUILDERS[kind]
    if kind.__module__.startswith("pandas") and kind.__name__ in ("NAType", "NaTType"):
        return _nulls
    if issubclass(kind, datetime | time | timedelta):
        return _fine_times
    for base, builder in _BUILDERS.items():
        if issubclass(kind, base):
            return builder
    if declared_fields(kind) is not None:
        return _mappings
    if kind is np.datetime64:  # Arrow takes days only as an array.
        return lambda values, name, target: pa.array(np.array(values))
    # These carry their own type. A builder for each class keeps Arrow from mixing them.
    return _as(None) if issubclass(kind, np.generic | pa.Scalar) else _refuse
