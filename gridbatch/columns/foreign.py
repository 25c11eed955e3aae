"""Tables of other libraries, read through the Arrow stream interface."""

from typing import Any

import pyarrow as pa


def open_arrow_stream(data: Any) -> pa.RecordBatchReader:
    """Leaves out a pandas frame's row numbers, which a filter turns into a column."""
    reader = pa.RecordBatchReader.from_stream(data)
    kept = [
        position
        for position, field in enumerate(reader.schema)
        if not (field.name == "__index_level_0__" and pa.types.is_integer(field.type))
    ]
    if len(kept) == len(reader.schema):
        return reader
    schema = pa.schema(map(reader.schema.field, kept))
    return pa.RecordBatchReader.from_batches(schema, (batch.select(kept) for batch in reader))
