"""MapReduce's keys and values as columns.

A key is the column `key`, and a tuple a column for each of its parts. A value is in the column
for its class, where it comes back exactly as it went in: `1` never turns into `1.0`.
"""

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import null_flags
from gridbatch.columns.keys.kinds import check_keys
from gridbatch.model.errors import SchemaError
from gridbatch.model.tracebacks import brief
from gridbatch.udf.results.arrays import pick, positions_by, to_array, weave
from gridbatch.udf.results.building import batch_of
from gridbatch.udf.results.opaque import from_opaque, to_opaque

KEY = "key"
_OTHER = "value as pickle"
_VALUE_COLUMNS = {
    int: ("value as int", pa.int64()),
    float: ("value as float", pa.float64()),
    str: ("value as text", pa.large_string()),
}
_SHAPE_ADVICE = "Keys must all be single values, or all tuples of one length"


def key_fields(schema: pa.Schema) -> list[str]:
    """The key's columns, given the unified schema of a mapper's output."""
    names = [name for name in schema.names if name.startswith(KEY)]
    lengths = sorted({name.partition(" of ")[2] for name in names})
    if len(lengths) > 1:
        shapes = " and ".join(f"tuples of {n}" if n else "single values" for n in lengths)
        raise SchemaError(f"mapreduce: the mapper gave {shapes} as keys. {_SHAPE_ADVICE}.")
    return names


def encode_keys(keys: Sequence[Any]) -> pa.RecordBatch:
    if not any(issubclass(kind, tuple) for kind in set(map(type, keys))):
        parts = {KEY: keys}
    else:
        first = next(key for key in keys if isinstance(key, tuple))
        for key in keys:
            if not isinstance(key, tuple) or len(key) != len(first) or not key:
                raise SchemaError(
                    f"mapreduce: the mapper gave the keys {brief(first)} and {brief(key)}."
                    f" {_SHAPE_ADVICE}."
                )
        columns = enumerate(zip(*keys, strict=True), start=1)
        parts = {f"{KEY} {number} of {len(first)}": part for number, part in columns}
    batch = batch_of({name: to_array(part, name) for name, part in parts.items()}, len(keys))
    check_keys(batch.schema, list(parts), "mapreduce")
    return batch


def add_values(keys: pa.RecordBatch, values: Sequence[Any]) -> pa.RecordBatch:
    classes = set(map(type, values))
    if len(classes) == 1:
        groups: Mapping[type, Sequence[int]] = {classes.pop(): range(len(values))}
    else:
        groups = positions_by(map(type, values))
    others: list[int] = []
    for kind, where in groups.items():
        if kind in _VALUE_COLUMNS:
            name, arrow_type = _VALUE_COLUMNS[kind]
            try:
                array = pa.array(values if len(groups) == 1 else pick(values, where), arrow_type)
            except (OverflowError, ValueError):  # An integer over 64 bits, or a lone surrogate.
                others += where
            else:
                keys = keys.append_column(name, weave([(where, array)], len(values), name))
        elif kind is not NoneType:
            others += where
    if others:
        others.sort()
        array = to_opaque(pick(values, others), "mapreduce")
        keys = keys.append_column(_OTHER, weave([(others, array)], len(values), _OTHER))
    return keys


def decode_values(batch: pa.RecordBatch) -> list[Any]:
    values: list[Any] = [None] * len(batch)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name.startswith(KEY) or column.null_count == len(column):
            continue
        present = column.drop_null()
        found: list[Any] = from_opaque(present) if name == _OTHER else present.to_pylist()
        if len(found) == len(values):
            return found
        for row, value in zip(np.flatnonzero(~null_flags(column)).tolist(), found, strict=True):
            values[row] = value
    return values
