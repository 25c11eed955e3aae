"""The `key=value` folders of an export, spelled as Hive, Spark, DuckDB and pyarrow read them."""

import itertools
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_numbers
from gridbatch.columns.constants import scalar
from gridbatch.columns.types.families import key_kind
from gridbatch.formats.export.rendering import as_text
from gridbatch.formats.paths.files import HIVE_NULL
from gridbatch.model.errors import ExportError, SchemaError, unknown_field


def file_schema(schema: pa.Schema, keys: Sequence[str]) -> pa.Schema:
    """The fields that the files hold."""
    for key in keys:
        if key not in schema.names:
            raise unknown_field(key, schema.names, "partition_by")
        if key_kind(schema.field(key).type) is None:
            raise SchemaError(f"partition_by: {key!r} is nested, so it cannot name a folder.")
    if keys and len(keys) == len(schema):
        raise SchemaError("partition_by names every field, which leaves none for the files.")
    return pa.schema(field for field in schema if field.name not in keys)


def runs_by_folder(
    batch: pa.RecordBatch, keys: Sequence[str]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each run of records with equal keys, without those fields, and its folder."""
    if not len(batch):
        return
    texts = [_spelled(batch[key]) for key in keys]
    is_start = np.zeros(len(batch) - 1, np.bool_)
    for column in texts:
        codes = as_numbers(pc.dictionary_encode(column, null_encoding="encode").indices)
        is_start |= codes[1:] != codes[:-1]
    starts = [0, *(np.flatnonzero(is_start) + 1).tolist(), len(batch)]
    records = batch.drop_columns(list(keys))
    for start, end in itertools.pairwise(starts):
        names = (_folder(key, c[start].as_py()) for key, c in zip(keys, texts, strict=True))
        yield "".join(names), records[start:end]


def _spelled(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type) and column.type != pa.float16():
        column = pc.add(column, scalar(0.0).cast(column.type))  # As a key, -0.0 is 0.0.
    return as_text(column)


def _folder(key: str, value: str | None) -> str:
    if value in ("", HIVE_NULL):
        raise ExportError(
            f"partition_by: field {key!r} holds the text {value!r}, and in a folder's name that"
            " means null. Make it null, or another text."
        )
    spelled = HIVE_NULL if value is None else quote(value, safe="")
    if spelled.lower() == "null":  # DuckDB takes that for null, unless it is escaped.
        spelled = f"%{ord(spelled[0]):02X}{spelled[1:]}"
    return f"{quote(key, safe=' ')}={spelled}/"
