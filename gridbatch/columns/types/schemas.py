"""Schemas: their normal form, their union, and making a batch fit one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.foreign import is_period, period_texts
from gridbatch.columns.nesting import entry_type, join_lists, join_structs, make_batch, split_lists
from gridbatch.columns.types.casting import cast_exactly, extra_field
from gridbatch.columns.types.families import is_list
from gridbatch.columns.types.widening import MAX_DECIMAL_DIGITS, decimal_type, widen
from gridbatch.model.errors import SchemaError, UsageError, did_you_mean

_TENTATIVE = {b"gridbatch.tentative": b""}
_TYPE_NAMES = {
    "int": pa.int64(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "datetime": pa.timestamp("us"),
    "duration": pa.duration("us"),
}
_COMMON_NAMES = ("string", "int32", "int64", "float32", "float64", "bool", "decimal(18,2)")


def normalize_schema(schema: pa.Schema) -> pa.Schema:
    """Plain encodings, nullable fields, no metadata."""
    return pa.schema(_normalize_fields(schema, ""))


def _normalize_fields(fields: Iterable[pa.Field], prefix: str) -> list[pa.Field]:
    fields = list(fields)
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise SchemaError(f"There are {count} fields named {prefix + name!r}: rename them.")
    return [pa.field(f.name, _normalize_type(f.type, prefix + f.name)) for f in fields]


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(types.is_list_view(kind) or types.is_large_list_view(kind))


def _normalize_type(kind: pa.DataType, name: str) -> pa.DataType:
    if is_period(kind):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        # Arrow's own extensions are known to every process; a library's are not.
        storage = _normalize_type(kind.storage_type, name)
        is_kept = kind.extension_name.startswith("arrow.") and storage == kind.storage_type
        return kind if is_kept else storage
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return _normalize_type(kind.value_type, name)
    if types.is_string_view(kind):
        return pa.string()
    if types.is_binary_view(kind):
        return pa.binary()
    if types.is_map(kind):
        return pa.map_(*(field.type for field in _normalize_type(entry_type(kind), f"{name}[]")))
    if is_list(kind) or _is_list_view(kind):
        item = _normalize_type(kind.value_type, f"{name}[]")
        if types.is_large_list(kind):
            return pa.large_list(item)
        return pa.list_(item, getattr(kind, "list_size", -1))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct(_normalize_fields(kind, f"{name}."))
    if types.is_struct(kind) or types.is_union(kind) or types.is_interval(kind):
        raise SchemaError(
            f"Field {name!r} has the type {kind}, which cannot be stored. Drop or convert it."
        )
    return kind


def normalize_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    schema = normalize_schema(batch.schema)
    if schema.equals(batch.schema, check_metadata=True):
        return batch
    return make_batch(list(map(_decode, batch.columns, schema.types)), schema, len(batch))


def _decode(array: pa.Array, target: pa.DataType) -> pa.Array:
    kind = array.type
    if kind == target and not types.is_nested(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return period_texts(array) if is_period(kind) else _decode(array.storage, target)
    if types.is_dictionary(kind):
        return _decode(array.dictionary, target).take(array.indices)
    if types.is_run_end_encoded(kind):
        numbered = pa.RunEndEncodedArray.from_arrays(array.run_ends, range(len(array.values)))
        runs = pc.run_end_decode(numbered.slice(array.offset, len(array)))
        return _decode(array.values, target).take(runs)
    if types.is_struct(kind):
        children = [_decode(child, target[i].type) for i, child in enumerate(array.flatten())]
        return join_structs(target.names, children, array.is_null())
    if types.is_nested(kind):
        lengths, items = split_lists(array)
        return join_lists(lengths, _decode(items, entry_type(target)), array.is_null(), target)
    return array.cast(target)


def describe_column(name: str, column: pa.Array) -> pa.Field:
    """The field for Python values. While they are all null, its type gives way to any other."""
    is_tentative = column.null_count == len(column) and not types.is_null(column.type)
    return pa.field(name, column.type, metadata=_TENTATIVE if is_tentative else None)


def unify_fields(a: pa.Field, b: pa.Field) -> pa.Field:
    settled = [f for f in (a, b) if f.metadata != _TENTATIVE and not types.is_null(f.type)]
    if len(settled) == 2:
        return pa.field(a.name, widen(a.name, a.type, b.type))
    # Between two guesses any choice will do that does not depend on their order.
    return max(settled or (a, b), key=lambda f: (not types.is_null(f.type), str(f.type)))


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The schema that holds the records of them all, with fields in the order first seen.

    Results may be unified again. To that end a field that has held only nulls stays marked in its
    metadata, which `normalize_schema` removes.
    """
    fields: dict[str, pa.Field] = {}
    for schema in schemas:
        for field in schema:
            known = fields.get(field.name)
            fields[field.name] = field if known is None else unify_fields(known, field)
    return pa.schema(fields.values())


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Match fields by name. An absent one is null; an extra one or a changed value is an error."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    absent = pa.nulls(len(batch))
    columns = [cast_exactly(given.pop(f.name, absent), f.type, f.name) for f in schema]
    for name, column in given.items():
        raise extra_field(name, column, schema.names)
    return make_batch(columns, schema, len(batch))


def parse_type(name_or_type: Any) -> pa.DataType:
    """Read a pyarrow type, its name, or a Python class such as `int`."""
    if isinstance(name_or_type, pa.DataType):
        return name_or_type
    text = str(getattr(name_or_type, "__name__", name_or_type)).strip()
    name = text.lower()
    if name in _TYPE_NAMES:
        return _TYPE_NAMES[name]
    if match := re.fullmatch(r"decimal(?:128|256)?\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", name):
        precision, scale = int(match[1]), int(match[2] or 0)
        if not max(1, scale) <= precision <= MAX_DECIMAL_DIGITS:
            raise UsageError(
                f"{text!r} is not a type: a decimal has 1 to {MAX_DECIMAL_DIGITS} digits, and no"
                " more than that after the point."
            )
        return decimal_type(text, precision - scale, scale, 256 if "256(" in name else 128)
    if match := re.fullmatch(r"(?i)timestamp\[(s|ms|us|ns),\s*(?:tz=)?(.+)\]", text):
        return pa.timestamp(match[1].lower(), match[2].strip())
    if match := re.fullmatch(r"(?i)list<(?:\w+: )?(.+)>", text):
        return pa.list_(parse_type(match[1]))
    try:
        return pa.type_for_alias(name)
    except ValueError:
        raise UsageError(
            f"{text!r} is not a type.{did_you_mean(name, [*_COMMON_NAMES, *_TYPE_NAMES])} Give a"
            f" pyarrow type, or a name such as {', '.join(_COMMON_NAMES)}, date or timestamp[ms]."
        ) from None


def as_schema(schema_or_mapping: Any) -> pa.Schema:
    if isinstance(schema_or_mapping, pa.Schema):
        return normalize_schema(schema_or_mapping)
    if not isinstance(schema_or_mapping, Mapping) or not all(
        isinstance(name, str) for name in schema_or_mapping
    ):
        raise UsageError(
            "A schema is a pyarrow.Schema or a dict of field names and types, such as"
            f" {{'id': 'int64'}}, not {schema_or_mapping!r}."
        )
    return as_schema(pa.schema({name: parse_type(t) for name, t in schema_or_mapping.items()}))
