"""Changing an array's type without changing any value."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.kernels import short_decimals
from gridbatch.columns.nesting import entry_type, join_lists, join_structs, split_lists
from gridbatch.columns.types.families import (
    KeyKind,
    is_bytes,
    is_list,
    is_number,
    is_text,
    key_kind,
)
from gridbatch.columns.types.widening import holds_every
from gridbatch.columns.values import to_python
from gridbatch.model.errors import SchemaError
from gridbatch.model.tracebacks import brief


def misfit(name: str, value: object, target: pa.DataType) -> SchemaError:
    advice = ""
    if pa.types.is_null(target):
        advice = " It had only nulls when it was typed: give it a type with schema= or cast()."
    return SchemaError(f"Field {name!r}: the value {brief(value)} does not fit {target}.{advice}")


def cast_exactly(array: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    """Raises a SchemaError that names the field and the first value that would change."""
    source = array.type
    if source == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if isinstance(source, pa.BaseExtensionType):
        return cast_exactly(array.storage, target, name)
    if isinstance(target, pa.BaseExtensionType):
        return target.wrap_array(cast_exactly(array, target.storage_type, name))
    if types.is_struct(source) and types.is_struct(target):
        return _cast_structs(array, target, name)
    if (is_list(source) and is_list(target)) or (types.is_map(source) and types.is_map(target)):
        return _cast_lists(array, target, name)
    if not _are_of_one_family(source, target):
        raise _first_misfit(array.drop_null(), target, name)
    if (result := _cast_flat(array, target)) is not None:
        return result
    while len(array) > 1:
        half = array[: len(array) // 2]
        array = half if _cast_flat(half, target) is None else array[len(half) :]
    raise _first_misfit(array, target, name)


def _are_of_one_family(source: pa.DataType, target: pa.DataType) -> bool:
    """Arrow also casts between families, say text to numbers, but that makes another value."""
    kinds = {key_kind(source), key_kind(target)}
    return kinds == {KeyKind.DATE, KeyKind.NAIVE_TIMESTAMP} or (len(kinds) == 1 and kinds != {None})


def _first_misfit(array: pa.Array, target: pa.DataType, name: str) -> SchemaError:
    return misfit(name, to_python(array[:1])[0], target)


def _cast_flat(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    if (converted := short_decimals.convert(array, target)) is not None:
        return converted
    try:
        if is_text(target) or is_bytes(target):
            return array.cast(target)
        if types.is_decimal(target) and holds_every(array.type, target):
            return _convert(array, target)  # Arrow wrongly refuses some of the casts back.
        result = _convert(array, target)
        back = _convert(result, array.type)
    except pa.ArrowInvalid:
        return None
    if types.is_floating(array.type):
        array, back = array.cast(pa.float64()), back.cast(pa.float64())
        same = pc.or_(pc.equal(array, back), pc.and_(pc.is_nan(array), pc.is_nan(back)))
        return result if same.false_count == 0 else None
    return result if back.equals(array) else None


def _convert(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if types.is_integer(source) and types.is_floating(target):
        # The checked cast refuses all integers over 2**53, even those that a float holds.
        return array.cast(pa.float64(), safe=False).cast(target)
    if is_number(source) and types.is_decimal(source) != types.is_decimal(target):
        if types.is_floating(source) or types.is_floating(target):
            # Text gives the digits that a person sees, where the direct cast rounds twice.
            return array.cast(pa.string()).cast(target)
        # Integers cast directly only to and from a decimal that has room for them all.
        array = array.cast(pa.decimal128(38, 0))
    return array.cast(target)


def _cast_structs(array: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    columns = [
        cast_exactly(
            children.pop(field.name, pa.nulls(len(array))), field.type, f"{name}.{field.name}"
        )
        for field in target
    ]
    for extra, column in children.items():
        raise extra_field(f"{name}.{extra}", column, target.names)
    return join_structs(target.names, columns, array.is_null())


def extra_field(name: str, column: pa.Array, known: list[str]) -> SchemaError:
    value = brief(next(iter(to_python(column.drop_null()[:1])), None))
    return SchemaError(
        f"Field {name!r}, with the value {value}, is not in the schema, whose fields are:"
        f" {', '.join(map(repr, known)) or 'none'}."
    )


def _cast_lists(array: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    if types.is_fixed_size_list(target):
        misfits = array.filter(pc.not_equal(pc.list_value_length(array), target.list_size))
        if len(misfits):
            raise _first_misfit(misfits, target, name)
    lengths, items = split_lists(array)
    if types.is_map(target):
        items = pa.StructArray.from_arrays(items.flatten(), ["key", "value"])
    items = cast_exactly(items, entry_type(target), f"{name}[]")
    return join_lists(lengths, items, array.is_null(), target)
