"""Collected records as the data frames of other libraries."""

import importlib
from typing import Any

import pyarrow as pa

from gridbatch.model.errors import UsageError


def frame_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise UsageError(f"to_{name} needs {name}: pip install {name}") from None


def as_pandas(table: pa.Table, pandas: Any) -> Any:
    """Where pyarrow would make floats of integers, to have NaN for null, they stay integers."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            spelled = "boolean" if kind == pa.bool_() else str(kind).replace("int", "Int")
            nullable = pandas.api.types.pandas_dtype(spelled.replace("u", "U"))
            columns[name] = column.to_pandas(types_mapper={kind: nullable}.get)
        elif pa.types.is_nested(kind):
            columns[name] = column.to_pandas(integer_object_nulls=True)
        else:
            columns[name] = column.to_pandas()
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(table)), copy=False)
