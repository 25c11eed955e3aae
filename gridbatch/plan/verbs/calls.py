"""The builders that call a function, and the steps that give its outputs."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Layout
from gridbatch.ops.mapreduce.streams import key_fields
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.calls import (
    NO_FIELDS,
    NO_PAIRS,
    Call,
    CheckIndex,
    JoinCall,
    Output,
    Producer,
    RawRead,
    RecurseCall,
    ReduceCall,
)
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.unknown import Open, Typing, Untyped
from gridbatch.plan.physical.outputs import Unified
from gridbatch.plan.physical.planner import flow_of
from gridbatch.plan.verbs.keys import AskedJoin, layout_of


def join_call(left: Node, right: Node, asked: AskedJoin, call: Call) -> Node:
    match, where, where_fields = asked.bound(left, right)
    layout = layout_of(left) if call.keeps_index else None
    return JoinCall(left, right, call, match, layout.index if layout else (), where, where_fields)


def recurse(source: Node, call: Call, keys: Names, order_by: Names) -> Node:
    # An input of unknown schema has only the fields that earlier steps happened to name.
    schema_if_empty = None if isinstance(source, Open) else source.schema
    return RecurseCall(source, call, keys, order_by, schema_if_empty)


def reduce(pairs: Node, call: Call, routing: Layout) -> Node:
    return ReduceCall(pairs, call, replace(routing, index=tuple(key_fields(pairs.schema))))


def output(producer: Producer, number: int) -> Node:
    if producer.is_streamed:
        return producer
    schemas = producer.output_schemas
    if None not in schemas:
        return Output(producer, number, schemas[number])
    typing: Typing = Unified()
    expected = NO_PAIRS if isinstance(producer, ReduceCall) else schemas[number]
    if isinstance(producer, RawRead) and number == 0:
        typing = source = producer.opened.source
        expected = pa.schema(dict.fromkeys(source.fields, pa.null())) if source.fields else None
    if expected is None:
        return Open(Untyped(producer, number, typing, NO_FIELDS))
    return Untyped(producer, number, typing, expected)


def keep_index(emitted: Node, operator: str, needs_sort: bool) -> Node:
    known = flow_of(emitted).called_on
    if (layout := known.layout) is None:
        raise UsageError(
            f"{operator}: keeps_index=True needs an indexed input: distribute it first."
        )
    arrangement = Arrangement(layout, known.together and layout.index, layout.index)
    return CheckIndex(emitted, arrangement, operator, needs_sort)
