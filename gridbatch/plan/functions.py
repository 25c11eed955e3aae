"""Steps that call users' functions, and what becomes of their output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import AlignedStream, Stream
from gridbatch.execution.task import Fields, Sink, Step, Task, prune
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Layout
from gridbatch.ops.calls import call_each, filter_with
from gridbatch.ops.distribute import check_layout
from gridbatch.plan.exchange import after_pause, layout_router, sort_chunks
from gridbatch.plan.flow import Arrangement, Demand, Flow
from gridbatch.plan.settling import RawWriter, Unified, settled_reader
from gridbatch.plan.stages import StageReads
from gridbatch.udf.field_use import fields_read
from gridbatch.udf.function import Emitted, UserFunction

Flows = tuple[Flow, ...]
AlignedStep = Callable[[Task], AlignedStream]


@dataclass(frozen=True)
class Emission:
    batches: Emitted
    default_schema: pa.Schema | None = None
    """The output's schema if there is no record at all."""


EmitStep = Callable[[Task], Emission]


@dataclass(frozen=True)
class Call:
    function: UserFunction
    keeps_index: bool = False

    def arguments_read(self, demand: Demand, num_arguments: int) -> tuple[Fields, ...]:
        """The fields to give the function in each of its record arguments."""
        used = fields_read(self.function.fn, num_arguments)
        if self.function.batch:  # `batch.filter` is a method, even beside a field of that name.
            used = tuple(
                None if names is None or any(hasattr(pa.RecordBatch, n) for n in names) else names
                for names in used
            )
        demand.reads.could_narrow |= any(names is not None for names in used)
        return used if demand.reads.narrows_records else (None,) * num_arguments


def map_records(call: Call, flow: Flow) -> Flows:
    def build(demand: Demand) -> AlignedStep:
        (fields,) = call.arguments_read(demand, 1)
        return partial(_singly, flow.build(demand.just(fields)), fields)

    return call_on_aligned(call, flow, build)


def filter_records(call: Call, flow: Flow) -> Flow:
    def build(demand: Demand) -> Step:
        (fields,) = call.arguments_read(demand, 1)
        return partial(_filter, flow.build(demand.plus(fields)), call.function)

    return flow.then("filter", build)


def call_on_aligned(
    call: Call, flow: Flow, build: Callable[[Demand], AlignedStep], *, reorders: bool = False
) -> Flows:
    return emit(call, flow, lambda d: partial(_call, build(d), call.function), reorders=reorders)


def emit(
    call: Call, flow: Flow, build: Callable[[Demand], EmitStep], *, reorders: bool = False
) -> Flows:
    """Return a flow for each output of a function that runs on the chunks of `flow`."""
    function = call.function
    schemas = [function.schema_of(output) for output in range(len(function.outputs or "1"))]
    called = flow.then(function.operator, flow.build, max_bytes=None)
    if function.outputs is None and schemas[0] is not None:
        outputs = [replace(called, build=lambda d: partial(_typed, build(d), schemas[0]))]
    else:

        def make_sink(reads: StageReads) -> Sink:
            wanted = [draft.wanted.get(2 * output, frozenset()) for output in range(len(schemas))]
            return partial(_write_raw, build(Demand(reads)), schemas, wanted)

        draft = called.draft(make_sink, num_parts=2 * len(schemas))
        outputs = [
            after_pause(called, settled_reader([draft], Unified(), output))
            for output in range(len(schemas))
        ]
    flows = [
        replace(
            output,
            fields=None if schema is None else tuple(schema.names),
            arrangement=Arrangement(),
        )
        for output, schema in zip(outputs, schemas, strict=True)
    ]
    if call.keeps_index:
        flows = [_indexed_like(flow.arrangement, f, function.operator, reorders) for f in flows]
    return tuple(flows)


def _indexed_like(known: Arrangement, output: Flow, operator: str, reorders: bool) -> Flow:
    layout = known.layout
    if layout is None:
        raise UsageError(
            f"{operator}: keeps_index=True needs an indexed input: distribute it first."
        )
    flow = output.requiring(layout.index, f"{operator} with keeps_index=True")
    if reorders:
        flow = sort_chunks(flow, layout.index, operator)
    return flow.then(
        "check index",
        lambda d: partial(_check_index, flow.build(d.plus(layout.index)), layout, operator),
        arrangement=Arrangement(layout, known.together and layout.index, layout.index),
        is_rereadable=flow.is_rereadable,
    )


def _singly(source: Step, fields: Fields, task: Task) -> AlignedStream:
    return AlignedStream.of(prune(source(task), fields))


def _call(source: AlignedStep, function: UserFunction, task: Task) -> Emission:
    return Emission(call_each(function, source(task), task.workspace))


def _filter(source: Step, function: UserFunction, task: Task) -> Stream:
    return filter_with(function, source(task), task.workspace)


def _typed(source: EmitStep, schema: pa.Schema, task: Task) -> Stream:
    return Stream(schema, (batch for _, batch in source(task).batches))


def _write_raw(
    source: EmitStep, schemas: Sequence[pa.Schema | None], wanted: Sequence[Fields], task: Task
) -> None:
    emission = source(task)
    task.accepts_any_field = False  # The output's own evidence decides that from here on.
    writers = [RawWriter(task, output, fields) for output, fields in enumerate(wanted)]
    for writer, schema in zip(writers, schemas, strict=True):
        if schema is not None:
            writer.write_schema(schema)
        elif emission.default_schema is not None:
            writer.write_default_schema(emission.default_schema)
    for output, batch in emission.batches:
        writers[output].write_schema(batch.schema)
        writers[output].write(batch)


def _check_index(source: Step, layout: Layout, operator: str, task: Task) -> Stream:
    stream = source(task)
    router = layout_router(layout, operator, stream.schema, task)
    return check_layout(stream, layout.index, router, task.index)
