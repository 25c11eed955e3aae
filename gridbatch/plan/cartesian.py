"""Cartesian: the left side stays, and each worker fetches the right side once."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream
from gridbatch.execution.task import Fields, Step, Task, prune
from gridbatch.ops.join.cartesian import cartesian_pairs
from gridbatch.plan.flow import Demand, Flow
from gridbatch.plan.functions import AlignedStep, Call, Flows, call_on_aligned
from gridbatch.plan.joins import (
    OutputField,
    output_fields,
    sent_to_all,
    side_by_side,
    wanted_outputs,
)


def cartesian(call: Call | None, left: Flow, right: Flow) -> Flows:
    sides = (left, sent_to_all(right, left, "cartesian pairs it with every record"))
    flow = side_by_side(*sides)

    def build_pairs(demand: Demand, fields: Sequence[Fields]) -> AlignedStep:
        demand.holding_memory()
        steps = [side.build(demand.just(names)) for side, names in zip(sides, fields, strict=True)]
        return partial(_pairs, steps, fields)

    if call is not None:
        return call_on_aligned(call, flow, lambda d: build_pairs(d, call.arguments_read(d, 2)))
    outputs = None
    if left.fields is not None and right.fields is not None:
        outputs = output_fields((left.fields, right.fields))

    def build(demand: Demand) -> Step:
        wanted, fields = wanted_outputs(outputs, demand)
        return partial(_records, build_pairs(demand, fields), wanted)

    names = outputs and tuple(name for _, _, name in outputs)
    return (flow.then("cartesian", build, fields=names),)


def _pairs(sides: Sequence[Step], fields: Sequence[Fields], task: Task) -> AlignedStream:
    left, right = (prune(side(task), names) for side, names in zip(sides, fields, strict=True))
    return cartesian_pairs(left, right, task.workspace)


def _records(source: AlignedStep, wanted: list[OutputField] | None, task: Task) -> Stream:
    pairs = source(task)
    outputs = wanted or output_fields([schema.names for schema in pairs.schemas])
    schema = pa.schema(
        [pairs.schemas[side].field(old).with_name(new) for side, old, new in outputs]
    )
    batches = (
        pa.record_batch([pair.batches[side][name] for side, name, _ in outputs], schema)
        for pair in pairs.groups
    )
    return Stream(schema, batches)
