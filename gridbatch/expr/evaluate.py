"""Running bound expressions on batches, which may hold the cheaper forms of their fields."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.encodings import decoded
from gridbatch.columns.stream import Stream
from gridbatch.expr.bound import Bound
from gridbatch.expr.scope import BatchScope, repeated_among


def evaluate(expression: Bound, batch: pa.RecordBatch, operator: str = "derive") -> pa.Array:
    """The result has the expression's own type. `operator` is for messages."""
    return BatchScope(batch, repeated_among([expression]), operator).column(expression)


def filter_stream(
    stream: Stream, condition: Bound, encoded: Collection[str] = (), operator: str = "filter"
) -> Stream:
    """Keep the records for which the condition is true, and so drop those where it is null.

    The fields named in `encoded` keep their cheaper form, where they have it.
    """
    repeated = repeated_among([condition])

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in stream.batches:
            passes = BatchScope(batch, repeated, operator).column(condition).cast(pa.bool_())
            count = passes.true_count
            kept = batch if count == len(batch) else batch.filter(passes) if count else batch[:0]
            yield _decoded_except(encoded, kept, stream.schema)

    return Stream(stream.schema, batches())


def project(
    stream: Stream,
    columns: Sequence[tuple[str, Bound]],
    encoded: Collection[str] = (),
    operator: str = "derive",
) -> Stream:
    """Give exactly these fields, each computed from the input. A repeated part is computed once.

    The outputs named in `encoded` keep their cheaper form, where they have it.
    """
    schema = pa.schema([(name, expression.type) for name, expression in columns])
    repeated = repeated_among([expression for _, expression in columns])

    def output(scope: BatchScope, name: str, expression: Bound) -> pa.Array:
        return scope.cheap_column(expression) if name in encoded else scope.column(expression)

    def projected(batch: pa.RecordBatch) -> pa.RecordBatch:
        if not columns:
            return batch.select([])
        scope = BatchScope(batch, repeated, operator)
        return pa.RecordBatch.from_arrays([output(scope, *c) for c in columns], schema.names)

    return Stream(schema, map(projected, stream.batches))


def _decoded_except(
    encoded: Collection[str], batch: pa.RecordBatch, schema: pa.Schema
) -> pa.RecordBatch:
    if batch.schema.types == schema.types:
        return batch
    columns = [
        values if field.name in encoded else decoded(values, field.type)
        for values, field in zip(batch.columns, schema, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema.names)
