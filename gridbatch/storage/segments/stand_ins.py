"""Stand-ins for the Arrow types that Parquet would alter or refuse."""

import functools

import pyarrow as pa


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


def reinterpret(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch's columns, by position, other types of the same layout. Nothing is copied."""
    columns = [
        column
        if column.type == field.type and not field.type.num_fields
        else column.view(field.type)
        for column, field in zip(batch.columns, schema, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
