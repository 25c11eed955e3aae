"""pivot: an aggregate for each cell, and then a record for each key."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from gridbatch.columns.types.families import KeyKind, is_text, key_kind
from gridbatch.expr.coercion import held_by
from gridbatch.expr.function import FAULTS
from gridbatch.model.errors import SchemaError
from gridbatch.ops.aggregate.streams import Aggregation
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Sort, with_keys
from gridbatch.plan.logical.reshaping import MAX_PIVOT_FIELDS, Cells, Spread, SpreadAll
from gridbatch.plan.physical.reshaping import spelled
from gridbatch.plan.verbs.calls import output

_NULL_NAME = "null"


def pivot(
    source: Node, keys: Names, on: str, aggregation: Aggregation, names: Sequence[pa.Array] | None
) -> Node:
    """Each of `names` holds one value."""
    source.require(aggregation.fields, "pivot")
    kind = with_keys(source, (*keys, on), "pivot").field(on).type
    totals = Aggregate(source, (*keys, on), (aggregation,))
    is_count = aggregation.function in ("count", "count_distinct")
    cells = Cells(keys, on, aggregation.name, is_count)
    if names is None:
        # Null sorts last, so one more than the limit is enough to tell that there are too many.
        values = Sort(Aggregate(totals, (on,), ()), (on,), (False,), limit=MAX_PIVOT_FIELDS + 1)
        return output(SpreadAll(totals, values, cells), 0)
    columns = tuple((_field_name(name), _sought(name, on, kind)) for name in names)
    for texts in zip(*columns, strict=True):
        for text, count in Counter(texts).items():
            if count > 1:
                raise SchemaError(f"pivot: names has {text!r} twice.")
    return Spread(totals, cells, columns)


def _field_name(name: pa.Array) -> str:
    return _NULL_NAME if name.null_count else str(spelled(name)[0].as_py())


def _sought(name: pa.Array, on: str, kind: pa.DataType) -> str | None:
    """Text stands for the value that prints so, whatever the type."""
    if name.null_count:
        return None
    if not is_text(name.type) and key_kind(kind) is not KeyKind.NULL:
        try:
            name = held_by(name, kind) or name
        except FAULTS:
            raise SchemaError(
                f"pivot: names has {name[0].as_py()!r}, but {on!r} is {kind}."
            ) from None
    return _field_name(name)
