"""Edits: one stream that says all that a change does to a table.

It has the table's fields and those below. An edit with a PLACE removes the stored record there, one
with a DIGEST leaves a marker, and one with an ORDINAL adds a record.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.keys.digests import DIGEST_TYPE
from gridbatch.columns.stream import Stream
from gridbatch.model.tables import PLACE, PLACE_BITS

ORDINAL = "gridbatch.ordinal"
"""Ascends in the order that the records had in the table that they came from."""
DIGEST = "gridbatch.digest"
KEY_HASH = "gridbatch.key_hash"
"""The default hash of a marker's key, less its top bit, by which the marker finds its key."""

PLACE_FIELD = pa.field(PLACE, pa.int64())
ORDINAL_FIELD = pa.field(ORDINAL, pa.int64())
MARKER_FIELDS = (pa.field(DIGEST, DIGEST_TYPE), pa.field(KEY_HASH, pa.int64()))


def edit_schema(table: pa.Schema) -> pa.Schema:
    return pa.schema([*table, PLACE_FIELD, ORDINAL_FIELD, *MARKER_FIELDS])


def marker_schema(table: pa.Schema) -> pa.Schema:
    """Of the table's own fields, only those of `latest_by` have values."""
    return pa.schema([*table, *MARKER_FIELDS])


def edits_of(schema: pa.Schema, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
    length = len(next(iter(columns.values())))
    nulls = {
        kind: pa.nulls(length, kind) for kind in {f.type for f in schema if f.name not in columns}
    }
    arrays = [columns[f.name] if f.name in columns else nulls[f.type] for f in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def having(edits: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """The edits of one sort."""
    column = edits.column(name) if name in edits.schema.names else pa.nulls(len(edits))
    if column.null_count == len(edits):
        return edits.slice(0, 0)
    return edits.filter(column.is_valid()) if column.null_count else edits


def numbered(stream: Stream, chunk: int) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        start = chunk << PLACE_BITS
        for batch in stream.batches:
            yield batch.append_column(ORDINAL_FIELD, as_arrow(np.arange(start, start + len(batch))))
            start += len(batch)

    return Stream(stream.schema.append(ORDINAL_FIELD), batches())


def route_to_stored_chunk(num_chunks: int, edits: pa.RecordBatch) -> tuple[None, Numbers]:
    """A removal goes to the chunk of its record, and a marker to one that its hash picks."""
    if PLACE not in edits.schema.names:
        return None, as_numbers(edits.column(KEY_HASH)) % num_chunks
    chunks = as_numbers(edits.column(PLACE)) >> PLACE_BITS
    if edits.column(PLACE).null_count:
        by_hash = as_numbers(edits.column(KEY_HASH)) % num_chunks
        chunks = np.where(null_flags(edits.column(PLACE)), by_hash, chunks)
    return None, chunks
