"""What a function may return with batch=True, as record batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.foreign import open_arrow_stream
from gridbatch.columns.types.schemas import normalize_batch
from gridbatch.model.errors import SchemaError
from gridbatch.udf.results.arrays import as_dict, field_names, to_array
from gridbatch.udf.results.building import batch_of


def is_table(item: object) -> bool:
    return hasattr(type(item), "__arrow_c_stream__") and not is_column(item)


def is_column(value: object) -> bool:
    if isinstance(value, pa.Array | pa.ChunkedArray | list | tuple | range):
        return True
    return type(value).__name__ == "Series" or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_one_record(item: Any) -> bool:
    return isinstance(item, Mapping) and not any(is_column(item[name]) for name in item)


def as_column(values: Any, name: str, target: pa.DataType | None = None) -> pa.Array:
    """An array from an Arrow, NumPy, pandas or Polars column, or from a list."""
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
        return pa.array(values)
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values).combine_chunks()
    return to_array(list(values), name, target)


def batches_of(item: Any, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
    if isinstance(item, pa.RecordBatch):
        yield normalize_batch(item)
    elif is_table(item):
        yield from map(normalize_batch, open_arrow_stream(item))
    else:
        yield _batch_from_columns(as_dict(item), {field.name: field.type for field in schema or ()})


def _batch_from_columns(given: dict[str, Any], targets: dict[str, pa.DataType]) -> pa.RecordBatch:
    """A single value beside the columns is repeated."""
    lengths = {name: len(values) for name, values in given.items() if is_column(values)}
    length = max(lengths.values())
    if min(lengths.values()) != length:
        raise SchemaError(f"The arrays that the function gave differ in length: {lengths}.")
    columns = {}
    for name in field_names([given]):
        values = given[name] if name in lengths else [given[name]] * length
        columns[name] = as_column(values, name, targets.get(name))
        # Not Python values: an empty dict among them is storable once another call adds a key.
        if not isinstance(values, list | tuple):
            columns[name] = normalize_batch(batch_of({name: columns[name]}, length)).column(0)
    return batch_of(columns, length)
