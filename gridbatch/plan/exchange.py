"""The ways to end a stage and start the next: in place, gathered, broadcast or shuffled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.task import Fields, Sink, Step, Task
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout
from gridbatch.ops.distribute import Router, function_router, hash_router
from gridbatch.ops.sort.external import sort
from gridbatch.plan.flow import Arrangement, Build, Demand, Flow, Names, listed, without_repeats
from gridbatch.plan.stages import Draft, Port, StageReads, union_of
from gridbatch.udf.function import guarded
from gridbatch.udf.shipping.packing import unpack

FindKeys = Callable[[pa.Schema], Sequence[str]]
"""Names the key fields, where that needs the schema."""


def reader_of(port: Port) -> Build:
    return lambda d: partial(ports.receive, d.reads.add_port(port, d.fields), d.fields)


def own_chunk(num_chunks: int) -> tuple[tuple[int, ...], ...]:
    """The producers with which task i reads task i."""
    return tuple((chunk,) for chunk in range(num_chunks))


def after_pause(flow: Flow, build: Build) -> Flow:
    """The same chunks, read in a new stage on the nodes where they were left."""
    return flow.next_stage(
        build,
        arrangement=flow.arrangement,
        lies_with_table=flow.lies_with_table,
        stays_local=flow.stays_local,
    )


def rereadable(flow: Flow) -> Flow:
    """Make it safe to read twice, by running its steps once and keeping their output."""
    if flow.is_rereadable:
        return flow
    draft = _single_part_draft(flow, ports.keep)
    return after_pause(flow, reader_of(Port(draft, producers=own_chunk(flow.num_chunks))))


def gather(flow: Flow, what: str, fan_in: int | None = None) -> Flow:
    """Bring small results together, in order: all in one chunk, or `fan_in` chunks in each."""
    fan_in = fan_in or flow.num_chunks
    chunks = range(flow.num_chunks)
    producers = tuple(tuple(chunks[start : start + fan_in]) for start in chunks[::fan_in])
    draft = _single_part_draft(flow, ports.send, f"hands on only {what}")
    port = Port(draft, producers=producers, is_bulk=False)
    return flow.next_stage(reader_of(port), num_chunks=len(producers))


def share(flow: Flow) -> Build:
    """Let every task of a later stage read all of a small summary."""
    return reader_of(Port(_single_part_draft(flow, ports.send), is_bulk=False))


def broadcast(flow: Flow, reason: str) -> Build:
    """Let every task of a later stage read all of these records."""
    movement = f"broadcast to each worker, because {reason}"
    return reader_of(Port(_single_part_draft(flow, ports.send_to_all, movement=movement)))


def shuffle(
    flow: Flow,
    num_chunks: int,
    make_router: Callable[[StageReads], ports.MakeRouter],
    routing_fields: Names | None,
    movement: str,
) -> Flow:
    """Route records to new chunks, where they keep their order in the table."""

    def make_sink(reads: StageReads) -> Sink:
        fields = union_of(draft.wanted[0], routing_fields)
        source = flow.build(Demand(reads, fields).holding_memory())
        return partial(ports.send_routed, source, fields, make_router(reads), num_chunks)

    draft = flow.draft(make_sink, "shuffle", num_parts=num_chunks, movement=f"shuffle {movement}")
    return flow.next_stage(reader_of(Port(draft, part_per_task=True)), num_chunks=num_chunks)


def partition(flow: Flow, layout: Layout, operator: str, reason: str) -> Flow:
    """Shuffle into a layout, and sort each chunk."""
    moved = shuffle(
        flow,
        layout.num_chunks,
        lambda _: partial(layout_router, layout, operator),
        layout.index,
        f"by {listed(layout.index)} into {layout.num_chunks} chunks, because {reason}",
    )
    arrangement = Arrangement.of(layout)
    if layout.partitioner != DEFAULT_PARTITIONER:
        # Whether the function makes copies is known only once it has run.
        arrangement = replace(arrangement, together=None)
        moved = replace(moved, max_bytes=None)
    return replace(sort_chunks(moved, arrangement.order, operator), arrangement=arrangement)


def gather_keys(flow: Flow, keys: Names, order_by: Names, operator: str) -> Flow:
    """Put each key's records side by side, moving them only if they may be in several chunks."""
    flow = flow.requiring(keys + order_by, operator)
    known = flow.arrangement
    if not known.gathers(keys):
        layout = Layout(keys, without_repeats(keys, order_by)[len(keys) :], flow.default_chunks)
        return partition(flow, layout, operator, f"{operator} needs each key in one chunk")
    flow = flow.in_place(f"{operator}: each key is already in one chunk, so nothing moves")
    return sort_chunks(flow, without_repeats(key_order(known, keys), order_by), operator)


def key_order(known: Arrangement, keys: Names) -> Names:
    """Order key fields so that sorting by them keeps as much of the arrangement as it can."""
    if set(known.order[: len(keys)]) == set(keys):
        return known.order[: len(keys)]
    return without_repeats(known.together if known.gathers(keys) and known.together else (), keys)


def sort_chunks(flow: Flow, keys: Names, operator: str) -> Flow:
    if flow.arrangement.order[: len(keys)] == keys:
        return flow
    return flow.then(
        "sort chunk",
        lambda d: partial(
            sort_step, flow.build(d.plus(keys).holding_memory()), keys, None, operator
        ),
        arrangement=flow.arrangement.sorted_by(keys),
    )


def sort_step(
    source: Step,
    keys: Names | FindKeys,
    descending: Sequence[bool] | None,
    operator: str,
    task: Task,
) -> Stream:
    stream = source(task)
    names = keys(stream.schema) if callable(keys) else keys
    check_keys(stream.schema, names, operator)
    return sort(stream, names, task.workspace, descending) if names else stream


def layout_router(layout: Layout, operator: str, schema: pa.Schema, task: Task) -> Router:
    check_keys(schema, layout.index, operator)
    if layout.partitioner == DEFAULT_PARTITIONER:
        return hash_router(layout.index, layout.num_chunks)
    state = task.workspace.job_state
    if layout.partitioner not in state:
        function = unpack(layout.partition_code, beside_job=True)
        state[layout.partitioner] = guarded(function, f"{operator}'s partition", task.workspace)
    counters = task.context.counters
    return function_router(state[layout.partitioner], layout.index, layout.num_chunks, counters)


def partition_by_found_keys(
    flow: Flow, find_keys: FindKeys, template: Layout, operator: str
) -> Flow:
    """Shuffle and sort by keys whose names are known only at run time."""
    moved = shuffle(
        flow,
        template.num_chunks,
        lambda _: partial(_found_keys_router, find_keys, template, operator),
        None,
        f"by key into {template.num_chunks} chunks, because {operator} needs each key in one chunk",
    )
    return moved.then(
        "sort chunk",
        lambda d: partial(
            sort_step, moved.build(d.just(None).holding_memory()), find_keys, None, operator
        ),
    )


def _found_keys_router(
    find_keys: FindKeys, template: Layout, operator: str, schema: pa.Schema, task: Task
) -> Router:
    return layout_router(replace(template, index=tuple(find_keys(schema))), operator, schema, task)


def _single_part_draft(
    flow: Flow,
    write: Callable[[Step, Fields, Task], None],
    *notes: str,
    movement: str | None = None,
) -> Draft:
    def make_sink(reads: StageReads) -> Sink:
        fields = draft.wanted[0]
        return partial(write, flow.build(Demand(reads, fields)), fields)

    noted = replace(flow, notes=flow.notes + notes)
    draft = noted.draft(make_sink, num_parts=1, movement=movement)
    return draft
