"""Where flows end: in a count, at the client, or in a stored table."""

from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform
from gridbatch.execution import ports
from gridbatch.execution.task import Step, Task, dump_schema, load_schema
from gridbatch.model.errors import SchemaError, did_you_mean
from gridbatch.model.tables import DEFAULT_PARTITIONER, PLAIN_CHUNK_BYTES, Layout, Target
from gridbatch.plan.flow import Demand, Flow, Names, listed
from gridbatch.plan.keyed import lay_out, routes_alike
from gridbatch.plan.stages import Draft
from gridbatch.storage.segments.writer import write_segments


@dataclass(frozen=True)
class Destination:
    target: Target
    """If it has a layout, the records are put in it. A new table takes the one that they have."""
    schema: bytes | None = None
    """That of the table appended to, if there is one."""


def count(flow: Flow) -> Draft:
    return flow.draft(
        lambda reads: partial(_count, flow.build(Demand(reads, frozenset()))), "count"
    )


def deliver(flow: Flow) -> Draft:
    return flow.draft(
        lambda reads: partial(ports.send, flow.build(Demand(reads)), None), num_parts=1
    )


def save(destination: Destination, source: Flow) -> Draft:
    target, flow = destination.target, source
    if target.layout is not None:
        flow = _without_needless_distribute(flow, target.layout)
    if destination.schema is not None:
        flow = _conformed(flow, destination.schema, target.name or "")
    if target.layout is not None:
        flow = lay_out(flow, target.layout, "append")
    if target.layout is not None or destination.schema is None:
        target = replace(target, layout=flow.arrangement.stored_layout())
    order = target.layout.index + target.layout.order_by if target.layout else ()
    # An indexed table's chunks are fixed in number, so only a plain table's may roll over.
    max_bytes = None if target.layout else PLAIN_CHUNK_BYTES
    return flow.draft(
        lambda reads: partial(store, flow.build(Demand(reads)), order, max_bytes),
        f"save {target.name}" if target.name else "cache",
        target=target,
    )


def store(source: Step, order: Names, max_bytes: int | None, task: Task) -> None:
    stream, context = source(task), task.context
    files = write_segments(stream, context.scratch_dir, max_bytes, order, context.memory_bytes)
    context.counters.records += sum(file.num_records for file in files)
    context.save_segments(dump_schema(stream.schema), files)


def check_appendable(fields: Names, schema: pa.Schema, table: str) -> None:
    for name in fields:
        if name not in schema.names:
            raise SchemaError(
                f"Cannot append to {table!r}: it has no field {name!r}."
                f"{did_you_mean(name, schema.names)} Its fields are: {listed(schema.names)}."
            )


def fit_to_table(batch: pa.RecordBatch, schema: pa.Schema, table: str) -> pa.RecordBatch:
    try:
        return conform(batch, schema)
    except SchemaError as error:
        raise SchemaError(f"Cannot append to {table!r}: {error}") from None


def _without_needless_distribute(flow: Flow, layout: Layout) -> Flow:
    """Skip a last Distribute that the append would redo, and whose copies it would copy again."""
    own = flow.arrangement.stored_layout()
    if flow.before_distribute is None or own is None or routes_alike(own, layout):
        return flow
    is_custom = [item.partitioner != DEFAULT_PARTITIONER for item in (own, layout)]
    is_redone = own.index == layout.index and own.order_by in ((), layout.order_by)
    return flow.before_distribute if is_redone and is_custom != [True, False] else flow


def _conformed(flow: Flow, serialized_schema: bytes, table: str) -> Flow:
    schema = load_schema(serialized_schema)
    check_appendable(flow.fields or (), schema, table)
    return flow.then(
        None,
        lambda d: partial(_conform, flow.build(d.just(None)), serialized_schema, table),
        fields=tuple(schema.names),
    )


def _conform(source: Step, serialized_schema: bytes, table: str, task: Task) -> Stream:
    stream, schema = source(task), load_schema(serialized_schema)
    if not task.accepts_any_field:
        check_appendable(tuple(stream.schema.names), schema, table)
    batches = task.lacking(stream, set(schema.names).difference(stream.schema.names), "append")
    return Stream(schema, (fit_to_table(b, schema, table) for b in batches if len(b)))


def _count(source: Step, task: Task) -> None:
    task.context.counters.records += sum(map(len, source(task).batches))
