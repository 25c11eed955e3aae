"""Explode, unpivot and pivot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import constant_array
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task, one_batch
from gridbatch.formats.export.rendering import as_text
from gridbatch.model.errors import SchemaError
from gridbatch.ops.lengthen import explode, unpivot
from gridbatch.ops.spread import spread
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.reshaping import (
    MAX_PIVOT_FIELDS,
    Cells,
    Explode,
    Spread,
    SpreadAll,
    Unpivot,
)
from gridbatch.plan.physical.outputs import Emission, written
from gridbatch.plan.physical.staging.exchange import gather, gather_keys, share
from gridbatch.plan.physical.staging.flow import Flow


def plan_explode(node: Explode, flow: Flow) -> Flow:
    arrangement = flow.arrangement.keeping(set(node.names) - {node.field})
    settings = (node.field, node.keeps_empty, node.schema)
    return flow.then("explode", _explode, *settings, arrangement=arrangement, max_bytes=None)


def plan_unpivot(node: Unpivot, flow: Flow) -> Flow:
    return flow.then(
        "unpivot",
        _unpivot,
        node.fields,
        node.schema,
        arrangement=flow.arrangement.keeping(node.names[:-2]),
        max_bytes=None,
    )


def plan_spread(node: Spread, flow: Flow) -> Flow:
    flow, sought = _gathered(flow, node.cells), [text for _, text in node.columns]
    arrangement = flow.arrangement.keeping(node.cells.keys)
    return flow.then(
        "pivot", _spread, node.cells, sought, node.schema, arrangement=arrangement, max_bytes=None
    )


def plan_spread_all(node: SpreadAll, flow: Flow, values: Flow) -> Flow:
    shared = share(values)
    emitting = _gathered(flow, node.cells).beside(shared)
    emitting = emitting.then("pivot", _spread_all, shared.step, node.cells)
    return written(replace(emitting, max_bytes=None), node.output_schemas)


def spelled(values: pa.Array) -> pa.Array:
    """As text, which is equal for equal keys."""
    if pa.types.is_floating(values.type):
        values = as_arrow(as_numbers(values) + 0, null_flags(values))  # No negative zero.
    return as_text(values)


def _gathered(flow: Flow, cells: Cells) -> Flow:
    if cells.keys:
        return gather_keys(flow, cells.keys, (), "pivot")
    return gather(flow, "totals")


def _explode(
    stream: Stream, field: str, keeps_empty: bool, schema: pa.Schema, task: Task
) -> Stream:
    return explode(stream, field, keeps_empty, schema, task.workspace)


def _unpivot(stream: Stream, fields: Names, schema: pa.Schema, task: Task) -> Stream:
    return unpivot(stream, fields, schema, task.workspace)


def _spread(
    stream: Stream, cells: Cells, sought: Sequence[str | None], schema: pa.Schema, task: Task
) -> Stream:
    texts = constant_array(["", *(text or "" for text in sought)])[1:]
    wanted = texts.take(as_arrow(np.arange(len(texts)), np.array([t is None for t in sought])))

    def place(batch: pa.RecordBatch) -> Numbers:
        places = pc.index_in(spelled(batch[cells.on]), wanted)
        return np.where(null_flags(places), -1, as_numbers(places))

    return spread(stream, cells.keys, cells.value, place, schema, cells.is_count, task.workspace)


def _spread_all(stream: Stream, values: Step, cells: Cells, task: Task) -> Emission:
    names = spelled(one_batch(values(task))[cells.on]).drop_null().to_pylist()
    if len(names) > MAX_PIVOT_FIELDS:
        raise SchemaError(
            f"pivot: {cells.on!r} has more than {MAX_PIVOT_FIELDS:,} values, and each would be a"
            " field. Filter it first, or list those that you want in names=."
        )
    schema = cells.spread_schema(stream.schema, names)
    batches = _spread(stream, cells, names, schema, task).batches
    return Emission(((0, batch) for batch in batches), schema)
