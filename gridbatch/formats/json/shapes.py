"""The type of a JSON value that may differ from record to record.

A shape is None (only nulls so far), the name of a scalar, `[shape]` for an array, or a dict of
shapes for an object. Where values conflict, a raw batch holds their JSON text as binary, which JSON
itself never gives; so that text can still be told from strings when a wider conflict turns up.
"""

import decimal
import json
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.nesting import entry_type, join_lists, join_structs, split_lists
from gridbatch.columns.types.families import is_list, is_text
from gridbatch.formats.text_types.inference import MAX_EXACT_INTEGER, exceeds_floats
from gridbatch.formats.text_types.spelling import all_of

Shape: TypeAlias = str | list["Shape"] | dict[str, "Shape"] | None

_INTEGER, _FLOAT, _BOOLEAN, _STRING, _MIXED = "integer", "float", "boolean", "string", "mixed"
_LONG = "long"
"""An integer too long for a float to hold."""
_TYPES = {
    _INTEGER: pa.int64(),
    _LONG: pa.int64(),
    _FLOAT: pa.float64(),
    _BOOLEAN: pa.bool_(),
    _STRING: pa.string(),
    _MIXED: pa.binary(),
}


class Verbatim(str):
    """JSON text, such as that of a number which no Arrow number holds exactly."""


def parse_integer(text: str) -> int | Verbatim:
    return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**63 else Verbatim(text)


def parse_float(text: str) -> float | Verbatim:
    number = float(text)
    if repr(number) == text:
        return number
    try:
        return number if decimal.Decimal(repr(number)) == decimal.Decimal(text) else Verbatim(text)
    except decimal.InvalidOperation:
        return Verbatim(text)


def join_shapes(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, dict) and isinstance(b, dict):
        return a | {key: join_shapes(a.get(key), shape) for key, shape in b.items()}
    if isinstance(a, list) and isinstance(b, list):
        return [join_shapes(a[0], b[0])]
    if a == b:
        return a
    wider = b if a == _INTEGER else a if b == _INTEGER else None
    return wider if wider in (_LONG, _FLOAT) else _MIXED


def shape_of(array: pa.Array) -> Shape:
    kind = array.type
    if array.null_count == len(array):
        return None
    if pa.types.is_struct(kind):
        return dict(zip(kind.names, map(shape_of, array.flatten()), strict=True))
    if pa.types.is_list(kind):
        return [shape_of(array.flatten())]
    if kind == pa.int64() and exceeds_floats(array):
        return _LONG
    return next(name for name, known in _TYPES.items() if known == kind)


def settled_type(shape: Shape) -> pa.DataType:
    if isinstance(shape, dict) and shape:
        return pa.struct({key: settled_type(inner) for key, inner in shape.items()})
    if isinstance(shape, list):
        return pa.list_(settled_type(shape[0]))
    return _TYPES[shape] if isinstance(shape, str) and shape != _MIXED else pa.string()


def build_array(values: list[Any]) -> pa.Array:
    """A raw array of decoded JSON values."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {dict}:
        keys = list(dict.fromkeys(key for value in values if value for key in value))
        children = [
            build_array([value.get(key) if value else None for value in values]) for key in keys
        ]
        return join_structs(keys, children, pa.array([value is None for value in values]))
    if kinds == {list}:
        items = build_array([item for value in values if value for item in value])
        lengths = [len(value or ()) for value in values]
        nulls = pa.array([value is None for value in values])
        return join_lists(lengths, items, nulls, pa.list_(items.type))  # type: ignore[arg-type]
    if kinds == {int, float}:
        if all(abs(value) <= MAX_EXACT_INTEGER for value in values if type(value) is int):
            return pa.array(values, pa.float64())
    elif len(kinds) < 2 and Verbatim not in kinds:
        return pa.array(values)
    return pa.array([None if value is None else _spell(value) for value in values], pa.binary())


def _spell(value: Any) -> str:
    """JSON text that is the same whichever batch a value came in, and so whatever type it had."""
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return "[" + ",".join(map(_spell, value)) + "]"
    if isinstance(value, dict):
        present = sorted(key for key in value if value[key] is not None)
        return "{" + ",".join(f"{_spell(key)}:{_spell(value[key])}" for key in present) + "}"
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        value = int(value) if abs(value) <= MAX_EXACT_INTEGER else value
    return json.dumps(value, ensure_ascii=False)


def as_strings(raw: pa.Array) -> pa.Array:
    """Strings as they are, and any other value as its JSON text."""
    if raw.type in (pa.string(), pa.int64(), pa.bool_()):
        return raw.cast(pa.string())
    if raw.type == pa.binary() and not pc.starts_with(raw, '"').true_count:
        return raw.cast(pa.string())
    texts = (None if value is None else _spell(value) for value in raw.to_pylist())
    return pa.array([json.loads(t) if t and t[0] == '"' else t for t in texts], pa.string())


def convert_raw(
    raw: pa.Array, target: pa.DataType, parse: Callable[[pa.Array, pa.DataType], pa.Array]
) -> pa.Array:
    """Give a raw array a settled or a declared type. `parse` reads text as another scalar type."""
    if raw.null_count == len(raw):
        return pa.nulls(len(raw), target)
    if raw.type == target and target != pa.binary():
        return raw
    if is_text(target):
        return as_strings(raw).cast(target)
    if raw.type == pa.int64() and target == pa.float64():
        return raw.cast(target)
    if not pa.types.is_nested(target):
        return parse(as_strings(raw), target)
    if raw.type == pa.binary():
        return convert_raw(_decoded(raw), target, parse)
    if is_list(target) and pa.types.is_list(raw.type):
        lengths, items = split_lists(raw)
        items = convert_raw(items, target.value_type, parse)
        size = getattr(target, "list_size", None)
        if size is not None and not all_of(pc.equal(pc.list_value_length(raw), size)):
            raise ValueError(f"not a {target}")
        return join_lists(lengths, items, raw.is_null(), target)
    if is_list(target) or not pa.types.is_struct(raw.type):
        raise ValueError(f"not a {target}")
    members = dict(zip(raw.type.names, raw.flatten(), strict=True))
    if pa.types.is_map(target):
        lengths, entries = split_lists(_as_entries(raw))
        entries = convert_raw(entries, entry_type(target), parse)
        return join_lists(lengths, entries, raw.is_null(), target)
    absent = pa.nulls(len(raw))
    children = [convert_raw(members.pop(f.name, absent), f.type, parse) for f in target]
    if any(extra.null_count < len(extra) for extra in members.values()):
        raise ValueError(f"not a {target}")
    return join_structs(target.names, children, raw.is_null())


def _decoded(texts: pa.Array) -> pa.Array:
    """JSON text that should be all arrays or all objects."""
    decoder = json.JSONDecoder(parse_int=parse_integer, parse_float=parse_float)
    raw = build_array([decoder.decode((text or b"null").decode()) for text in texts.to_pylist()])
    if raw.type == pa.binary():
        raise ValueError("not all of one kind")
    return raw


def _as_entries(objects: pa.Array) -> pa.Array:
    def entries(members: dict[str, Any]) -> list[dict[str, Any]]:
        values = {key: Verbatim(_spell(v)) for key, v in members.items() if v is not None}
        return [{"key": key, "value": values[key]} for key in sorted(values)]

    return build_array([None if row is None else entries(row) for row in objects.to_pylist()])
