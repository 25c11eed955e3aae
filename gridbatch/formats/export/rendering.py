"""Arrow columns as text and as JSON, a whole column at a time."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import value_offsets
from gridbatch.columns.constants import scalar
from gridbatch.columns.nesting import join_lists, split_lists
from gridbatch.columns.types.families import is_bytes, is_text
from gridbatch.formats.text_types.spelling import bytes_of, matching

BINARY_PREFIX = "\\x"
_NEEDS_JSON_ESCAPE = [b"\\", b'"', *(bytes([code]) for code in range(0x20))]
_ORDINARY_BYTES = bytes(set(range(256)) - set(b"".join(_NEEDS_JSON_ESCAPE)))


def joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate row by row. A null in any part gives null."""
    return pc.binary_join_element_wise(
        *(scalar(p) if isinstance(p, str) else p for p in (*parts, ""))
    )


def as_text(column: pa.Array) -> pa.Array:
    """Spell each value as the readers take it back. Nulls stay null."""
    kind = column.type
    if kind == pa.uuid():
        groups = r"^..(.{8})(.{4})(.{4})(.{4})"
        return pc.replace_substring_regex(as_text(column.storage), groups, r"\1-\2-\3-\4-")
    if isinstance(kind, pa.BaseExtensionType):
        return as_text(column.storage)
    if pa.types.is_nested(kind):
        return as_json(column)
    if is_bytes(kind):
        return _as_hex(column.cast(pa.binary()))
    if pa.types.is_timestamp(kind):
        texts = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        if kind.unit != "s":
            no_fraction = "." + "0" * {"ms": 3, "us": 6, "ns": 9}[kind.unit]
            texts = pc.replace_substring(texts, no_fraction, "")
        return joined(texts, "Z") if kind.tz else texts
    texts = column.cast(pa.string())
    if pa.types.is_floating(kind):
        return pc.if_else(matching(texts, r"-?\d+"), joined(texts, ".0"), texts)
    return texts


def _as_hex(column: pa.Array) -> pa.Array:
    if not len(column):
        return pa.array([], pa.string())
    offsets = value_offsets(column)
    digits = pa.StringArray.from_buffers(
        len(column),
        pa.py_buffer(2 * (offsets - offsets[0])),
        pa.py_buffer(bytes_of(column).hex().encode()),
    )
    return pc.if_else(column.is_valid(), joined(BINARY_PREFIX, digits), scalar(None))


def as_json(column: pa.Array) -> pa.Array:
    """Spell each value as JSON. Nulls stay null."""
    kind = column.type
    if kind == pa.uuid():
        return _json_strings(as_text(column))
    if isinstance(kind, pa.BaseExtensionType):
        return as_json(column.storage)
    if pa.types.is_struct(kind):
        objects = json_objects([field.name for field in kind], column.flatten(), len(column))
        return pc.if_else(column.is_valid(), objects, scalar(None))
    if pa.types.is_nested(kind):
        return _json_collections(column)
    texts = as_text(column)
    if pa.types.is_floating(kind) and b"n" in bytes_of(texts):
        return pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    if pa.types.is_timestamp(kind):
        texts = pc.replace_substring(texts, " ", "T")
    is_spelled = is_text(kind) or is_bytes(kind) or pa.types.is_temporal(kind)
    return _json_strings(texts) if is_spelled and not pa.types.is_duration(kind) else texts


def json_objects(names: list[str], columns: list[pa.Array], num_rows: int) -> pa.Array:
    if not names:
        return pa.repeat(scalar("{}"), num_rows)
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        key = json.dumps(name, ensure_ascii=False)
        parts += [("," if parts else "{") + key + ":", as_json(column).fill_null("null")]
    return joined(*parts, "}")


def _json_collections(column: pa.Array) -> pa.Array:
    """Lists as arrays, and maps as objects."""
    lengths, items = split_lists(column)
    if pa.types.is_map(column.type):
        keys, values = items.flatten()
        brackets = "{}"
        texts = joined(_json_strings(as_text(keys)), ":", as_json(values).fill_null("null"))
    else:
        brackets, texts = "[]", as_json(items).fill_null("null")
    lists = join_lists(lengths, texts, column.is_null(), pa.list_(pa.string()))
    return joined(brackets[0], pc.binary_join(lists, scalar(",")), brackets[1])


def _json_strings(texts: pa.Array) -> pa.Array:
    present = bytes_of(texts).translate(None, _ORDINARY_BYTES)
    for character in _NEEDS_JSON_ESCAPE:
        if character in present:
            texts = pc.replace_substring(texts, character, json.dumps(character.decode())[1:-1])
    return joined('"', texts, '"')
