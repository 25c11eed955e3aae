"""Stand-ins for the Arrow types that Parquet would alter, refuse or be slow to decode."""

import functools

import pyarrow as pa

from gridbatch.columns.buffers import as_arrow, as_limbs, null_flags
from gridbatch.columns.encodings import cheaper_type


@functools.lru_cache(maxsize=1024)
def stored_type(kind: pa.DataType) -> pa.DataType:
    """A type with the same memory layout that Parquet gives back bit for bit."""
    if isinstance(kind, pa.BaseExtensionType):
        return stored_type(kind.storage_type)
    if pa.types.is_date64(kind) or (pa.types.is_timestamp(kind) and kind.unit == "s"):
        return pa.int64()
    if pa.types.is_time32(kind) and kind.unit == "s":
        return pa.int32()
    if pa.types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision:
        return pa.binary(kind.byte_width)
    if pa.types.is_struct(kind):
        return pa.struct(map(stored_field, kind))
    if pa.types.is_map(kind):
        return pa.map_(stored_field(kind.key_field), stored_field(kind.item_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(stored_field(kind.value_field), kind.list_size)
    if pa.types.is_large_list(kind):
        return pa.large_list(stored_field(kind.value_field))
    if pa.types.is_list(kind):
        return pa.list_(stored_field(kind.value_field))
    return kind


def stored_field(field: pa.Field) -> pa.Field:
    return pa.field(field.name, stored_type(field.type), field.nullable)


def stored_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        stored_field(field.with_type(pa.int64()) if _is_short_decimal(field.type) else field)
        for field in schema
    )


def shortened(column: pa.Array) -> pa.Array:
    """A short decimal in 64 bits, and any other column as it is."""
    if not _is_short_decimal(column.type) or pa.types.is_decimal64(column.type):
        return column
    nulls = null_flags(column) if column.null_count else None
    return as_arrow(as_limbs(column)[:, 0], nulls).view(cheaper_type(column.type))


def restored(stored: pa.Array, logical: pa.DataType) -> pa.Array:
    """A column as it was read, in its logical type or the cheaper form of that."""
    if pa.types.is_dictionary(stored.type):
        return stored
    if pa.types.is_int64(stored.type) and _is_short_decimal(logical):
        return stored.view(cheaper_type(logical))
    return reinterpret(stored, logical)


def reinterpret(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Give a column another type of the same layout. Nothing is copied."""
    return column if column.type == kind and not kind.num_fields else column.view(kind)


def _is_short_decimal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and pa.types.is_decimal64(cheaper_type(kind)))
