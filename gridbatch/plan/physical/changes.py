"""Changing a stored table where its records lie, and reading what has changed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_flags
from gridbatch.columns.stream import Stream
from gridbatch.columns.types.families import key_kind
from gridbatch.execution.differences import read_difference
from gridbatch.execution.editing import apply_edits, read_markers
from gridbatch.execution.erasing import erase
from gridbatch.execution.task import Slot, Step, Task, project, subschema
from gridbatch.expr.bound import Bound
from gridbatch.expr.evaluate import evaluate
from gridbatch.model.errors import SchemaError
from gridbatch.model.graph import TableInput
from gridbatch.model.tables import Layout, SaveMode
from gridbatch.model.tracebacks import brief
from gridbatch.ops.changes import edits
from gridbatch.ops.changes.net import net_changes
from gridbatch.ops.changes.upsert import UpsertRule, upsert
from gridbatch.ops.distribute import Router
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.estimates import estimated_bytes
from gridbatch.plan.logical.changes import Apply, Changes, Numbered, Resolve, Within
from gridbatch.plan.logical.sources import PinnedTable
from gridbatch.plan.physical.staging.drafts import Draft
from gridbatch.plan.physical.staging.exchange import chunks_for, route, shuffle
from gridbatch.plan.physical.staging.flow import Flow


def plan_numbered(node: Numbered, flow: Flow) -> Flow:
    return flow.then(None, _number, is_rereadable=flow.is_rereadable)


def plan_within(node: Within, flow: Flow) -> Flow:
    return flow.then(None, _within, node.condition, node.table, arrangement=flow.arrangement)


def plan_resolve(node: Resolve, new: Flow, stored: Flow | None = None) -> Flow:
    rule = node.rule
    has_markers = node.table and any(chunk.markers for chunk in node.table.version.chunks)
    markers = _markers(node.table, rule) if node.table and has_markers and rule.latest_by else None
    stored = stored and stored.given(any_order=True)
    if layout := node.layout:
        if not new.arrangement.is_laid_out_as(layout):
            new = route(new, layout, "upsert", "upsert takes new records to their keys' chunks")
        new = replace(new.then(None, _number), arrangement=Arrangement(layout))
        stored = stored and stored.in_place(
            "upsert: the key has the index, so no stored record moves"
        )
    else:
        layout = Layout(rule.keys, (), chunks_for(estimated_bytes(node.new), new.default_chunks))
        reason = "upsert needs each key in one chunk"
        new = route(new, layout, "upsert", reason)
        stored = stored and route(stored, layout, "upsert", reason)
        markers = markers and _to_chunks(
            markers, layout.num_chunks, f"of markers, because {reason}"
        )
    steps = [other and other.step for other in (stored, markers)]
    for other in filter(None, (stored, markers)):
        new = new.beside(other)
    claim = Arrangement(node.layout)
    return new.then("upsert", _upsert, *steps, rule, holds_memory=True, arrangement=claim)


def plan_apply(node: Apply, flow: Flow) -> Draft:
    table, target, layout = node.table, node.target, node.target.layout
    num_chunks = len(table.version.chunks) if table else layout.num_chunks if layout else 1
    lies_right = layout and not layout.has_copies and flow.arrangement.is_laid_out_as(layout)
    if not (node.is_in_place or lies_right):
        flow = _to_chunks(flow, num_chunks, "of edits, because each chunk keeps its own")
    slots = None
    if table is not None:
        slots = Slot(), Slot()
        inputs = TableInput(table.position), TableInput(table.position, reads_markers=True)
        reads = {**flow.reads, **dict(zip(slots, inputs, strict=True))}
        flow = replace(flow, reads=reads, lies_with_table=True, stays_local=True)
    order = layout.index + layout.order_by if layout else ()
    sink = _erase if target.mode is SaveMode.ERASE else _apply
    return replace(flow, memory_holders=flow.memory_holders + 1).draft(
        f"change {target.name}", sink, node.fields, order, slots, target=target
    )


def plan_changes(node: Changes) -> Flow:
    table, slots = node.after.version, (Slot(), Slot())
    sides = (TableInput(side.position) for side in (node.before, node.after))
    flow = Flow(
        partial(_read_difference, *slots),
        len(table.chunks),
        node.after.default_chunks,
        dict(zip(slots, sides, strict=True)),
        max_bytes=int(estimated_bytes(node)),
        lies_with_table=True,
        operators=(f"read the changes of {node.after.description}",),
    )
    if table.layout:
        kept = Arrangement.of(table.layout)
        flow = flow.in_place("changes: equal records share a chunk, so nothing moves")
        return flow.then("net", _net, kept.order, holds_memory=True, arrangement=kept)
    keys = tuple(field.name for field in node.after.schema if key_kind(field.type))
    layout = Layout(keys, (), chunks_for(estimated_bytes(node), flow.default_chunks))
    flow = route(flow, layout, "changes", "changes needs equal records in one chunk")
    return flow.then("net", _net, (), holds_memory=True)


def _markers(table: PinnedTable, rule: UpsertRule) -> Flow:
    slot = Slot()
    return Flow(
        partial(_read_markers, slot, rule),
        len(table.version.chunks),
        table.default_chunks,
        {slot: TableInput(table.position, reads_markers=True)},
        lies_with_table=True,
    )


def _to_chunks(flow: Flow, num_chunks: int, movement: str) -> Flow:
    return shuffle(flow, num_chunks, partial(_edit_router, num_chunks), movement)


def _edit_router(num_chunks: int, schema: pa.Schema, task: Task) -> Router:
    return partial(edits.route_to_stored_chunk, num_chunks)


def _number(stream: Stream, task: Task) -> Stream:
    return edits.numbered(stream, task.index)


def _within(stream: Stream, condition: Bound, table: str, task: Task) -> Stream:
    def batches() -> Iterator[pa.RecordBatch]:
        for batch in stream.batches:
            holds = as_flags(evaluate(condition, batch, "Replace").cast(pa.bool_()))
            if not holds.all():
                (record,) = batch.slice(int(np.argmin(holds)), 1).to_pylist()
                raise SchemaError(
                    f"Cannot replace the records of {table!r} where {condition}: that is not true"
                    f" of the new record {brief(record)}."
                )
            yield batch

    return Stream(stream.schema, batches())


def _read_markers(slot: Slot, rule: UpsertRule, task: Task) -> Stream:
    names, position = [edits.DIGEST, edits.KEY_HASH, *rule.latest_by], task.position(slot)
    wanted = subschema(edits.marker_schema(rule.schema), names)
    return read_markers(task, position, task.context.segments(position), wanted)


def _upsert(
    new: Stream, stored: Step | None, markers: Step | None, rule: UpsertRule, task: Task
) -> Stream:
    nothing = Stream(edits.edit_schema(rule.schema), iter(()))
    found = project(stored(task) if stored else nothing, rule.stored_fields)
    return upsert(new, found, lambda: markers(task) if markers else nothing, rule, task.workspace)


def _apply(
    stream: Stream, schema: pa.Schema, order: Names, slots: tuple[Slot, Slot] | None, task: Task
) -> None:
    inputs = (task.position(slots[0]), task.position(slots[1])) if slots else None
    apply_edits(stream, schema, order, inputs, task)


def _erase(
    places: Stream, schema: pa.Schema, order: Names, slots: tuple[Slot, Slot], task: Task
) -> None:
    erase(places, schema, task.context.segments(task.position(slots[0])), task)


def _read_difference(before: Slot, after: Slot, task: Task) -> Stream:
    return read_difference(task, task.position(before), task.position(after))


def _net(stream: Stream, first_keys: Names, task: Task) -> Stream:
    return net_changes(stream, first_keys, task.workspace)
