"""Cheaper forms in which a scan may deliver a field, for the operators that can use them.

A stream's schema always has the logical types. For a field that the planner names as `encoded`,
each batch may hold either that type or its cheaper form:

| logical type | cheaper form |
|---|---|
| `string`, `binary` | `dictionary<int32, that type>` |
| `decimal128(p, s)` with p up to 18 | `decimal64(p, s)` |
| a wider `decimal128(p, s)` that an expression computed | `decimal64(18, s)`, if its values fit |

Each batch has a dictionary of its own. Its values are distinct and not null, in no order, and some
may belong to no record of the batch, so work done on them must not fail.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa

MAX_SHORT_DECIMAL_DIGITS = 18
_TEXT_TYPES = (pa.string(), pa.binary())


def cheaper_type(logical: pa.DataType) -> pa.DataType:
    """The type of the cheaper form, or `logical` itself where there is none."""
    if logical in _TEXT_TYPES:
        return pa.dictionary(pa.int32(), logical)
    if pa.types.is_decimal128(logical) and logical.precision <= MAX_SHORT_DECIMAL_DIGITS:
        return pa.decimal64(logical.precision, logical.scale)
    return logical


def short_form_of(logical: pa.DataType) -> pa.DataType:
    """The type for values of a decimal type that are known to have few digits."""
    return pa.decimal64(min(logical.precision, MAX_SHORT_DECIMAL_DIGITS), logical.scale)


def decoded(array: pa.Array, logical: pa.DataType) -> pa.Array:
    """The same values in their logical type. It must be given, as decimal64 can be one itself."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    if pa.types.is_decimal64(array.type) and pa.types.is_decimal128(logical):
        return array.cast(logical, safe=False)
    return array


def in_form(array: pa.Array, form: pa.DataType) -> pa.Array:
    """The same values as `form`, which is their logical type or its cheaper one."""
    if array.type == form:
        return array
    if pa.types.is_dictionary(form):
        return array.dictionary_encode()
    return array.cast(form, safe=False)


def decoded_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch with exactly `schema`, the logical one of its stream."""
    if batch.schema.types == schema.types:
        return batch
    columns = list(map(decoded, batch.columns, schema.types))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def with_decoded(
    batch: pa.RecordBatch, schema: pa.Schema, names: Collection[str]
) -> pa.RecordBatch:
    """The batch with these of its fields in their logical types."""
    for name in names:
        if batch.schema.field(name).type != (field := schema.field(name)).type:
            place = batch.schema.get_field_index(name)
            batch = batch.set_column(place, field, decoded(batch.column(place), field.type))
    return batch


def in_common_forms(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> list[pa.RecordBatch]:
    """Decode the fields whose form differs between the batches, so that they can be joined."""
    schemas = [batch.schema for batch in batches]
    if all(each == schemas[0] for each in schemas):
        return list(batches)
    forms = zip(schema.names, *(each.types for each in schemas), strict=True)
    mixed = [name for name, *types in forms if len(set(types)) > 1]
    alike = (with_decoded(batch, schema, mixed) for batch in batches)
    return [pa.RecordBatch.from_arrays(batch.columns, schema.names) for batch in alike]
