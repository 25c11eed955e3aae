"""A summary of each field, in one pass: aggregates, and beside them a count of distinct values."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import constant_array
from gridbatch.columns.encodings import decoded
from gridbatch.columns.kernels.decimals import to_float
from gridbatch.columns.kernels.distinct_count import DistinctCount
from gridbatch.columns.keys.digests import any_fingerprints
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.families import is_number, key_kind
from gridbatch.columns.types.schemas import conform
from gridbatch.ops.aggregate.streams import Aggregation, finish_aggregate, partial_aggregate

PROFILE = pa.schema(
    {
        "field": pa.string(),
        "type": pa.string(),
        "nulls": pa.int64(),
        "distinct": pa.int64(),
        "min": pa.string(),
        "max": pa.string(),
        "mean": pa.float64(),
    }
)
_COUNTS = pa.schema({"field": pa.int64(), "distinct": pa.binary()})
"""Partial rows of their own, which are null in the aggregates' fields."""


def partial_profile(stream: Stream, ws: Workspace) -> Stream:
    """Batches may be in cheaper forms."""
    counts = [DistinctCount() for _ in stream.schema]

    def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
        for count, values, kind in zip(counts, batch.columns, stream.schema.types, strict=True):
            values = pc.unique(values) if pa.types.is_dictionary(values.type) else values
            count.add(any_fingerprints([decoded(values, kind).drop_null()]))
        return batch

    records = Stream(stream.schema, map(counted, stream.batches))
    partials = partial_aggregate(records, (), _aggregations(stream.schema), ws)
    schema = pa.schema([*partials.schema, *_COUNTS])

    def batches() -> Iterator[pa.RecordBatch]:
        yield from (conform(batch, schema) for batch in partials.batches)
        if counts:
            states = (range(len(counts)), [count.state() for count in counts])
            yield conform(pa.record_batch(list(map(constant_array, states)), _COUNTS), schema)

    return Stream(schema, batches())


def finish_profile(
    partials: Stream, fields: pa.Schema, as_text: Callable[[pa.Array], pa.Array], ws: Workspace
) -> Stream:
    counts = [DistinctCount() for _ in fields]
    states = pa.schema(list(partials.schema)[: -len(_COUNTS)])

    def without_counts(batch: pa.RecordBatch) -> pa.RecordBatch:
        for row in batch.select(_COUNTS.names).drop_null().to_pylist():
            counts[row["field"]].merge(row["distinct"])
        return batch.select(states.names).filter(batch["field"].is_null())

    def batches() -> Iterator[pa.RecordBatch]:
        rest = Stream(states, map(without_counts, partials.batches))
        (totals,) = filter(len, finish_aggregate(rest, (), _aggregations(fields), ws).batches)
        found = dict(zip(totals.schema.names, totals.columns, strict=True))
        for field, count in zip(fields, counts, strict=True):
            num_values = found[f"count {field.name}"][0].as_py()
            numbers = (found["records"][0].as_py() - num_values, min(num_values, count.estimate()))
            least, most, mean = (
                found.get(f"{function} {field.name}", pa.nulls(1))
                for function in ("min", "max", "mean")
            )
            known = (constant_array([each]) for each in (field.name, str(field.type), *numbers))
            yield pa.record_batch([*known, as_text(least), as_text(most), to_float(mean)], PROFILE)

    return Stream(PROFILE, batches())


def _aggregations(fields: pa.Schema) -> list[Aggregation]:
    wanted = [Aggregation("records", "count", None)]
    for field in fields:
        functions = ["count"] + ["min", "max"] * bool(key_kind(field.type))
        for function in functions + ["mean"] * is_number(field.type):
            wanted.append(Aggregation(f"{function} {field.name}", function, field.name))
    return wanted
