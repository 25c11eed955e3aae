"""Window and Top: where each key is in one chunk, nothing moves."""

from dataclasses import replace
from itertools import takewhile

from gridbatch.columns.batching import empty_batch
from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.task import Step, Task, one_batch, prune
from gridbatch.model.tables import Layout
from gridbatch.ops.window.across_chunks import SplitTable, borrows, can_split, outline_chunk
from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.streams import window
from gridbatch.ops.window.top import Ranking, contenders, first_of_each_key
from gridbatch.plan.arrangement import Arrangement, Names, without_repeats
from gridbatch.plan.estimates import estimated_bytes
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.windows import Top, Window
from gridbatch.plan.physical.ordering import sort
from gridbatch.plan.physical.staging.drafts import Port
from gridbatch.plan.physical.staging.exchange import (
    chunks_for,
    gather,
    in_one_chunk,
    next_stage,
    rereadable,
    route,
    share,
    sort_step,
)
from gridbatch.plan.physical.staging.flow import Flow


def plan_window(node: Window, flow: Flow) -> Flow:
    windowing = node.windowing
    if not windowing.functions and node.observed is Observed.RECORDS:
        return flow
    if node.keys:
        flow, is_sorted = _in_runs(node, windowing, flow, "window")
    else:
        flow, is_sorted = _in_one_order(node, flow), True
        if flow.num_chunks > 1:
            return _across_chunks(windowing, rereadable(flow))
    arrangement = flow.arrangement if is_sorted else _ordered(flow.arrangement, windowing)
    return flow.then(
        "window", _window, windowing, is_sorted, holds_memory=True, arrangement=arrangement
    )


def plan_top(node: Top, flow: Flow) -> Flow:
    ranking, known = node.ranking, flow.arrangement
    if not _is_sorted(known, ranking):
        has_runs = known.has_runs_of(ranking.by)
        flow = flow.given(cheaper_forms=True)
        flow = flow.then("partial top", _contenders, ranking, has_runs, arrangement=known)
    flow, is_sorted = _in_runs(node, ranking, flow, "top")
    arrangement = flow.arrangement if is_sorted else _ordered(flow.arrangement, ranking)
    return flow.then("top", _top, ranking, is_sorted, holds_memory=True, arrangement=arrangement)


def _in_one_order(node: Window, flow: Flow) -> Flow:
    windowing = node.windowing
    if not can_split(windowing):
        flow = in_one_chunk(flow, "window needs all of a field's values in one place")
    if not windowing.order_by or (flow.num_chunks == 1 and _is_sorted(flow.arrangement, windowing)):
        return flow
    num_chunks = flow.num_chunks
    if node.observed is not Observed.LAYOUT and can_split(windowing):
        num_chunks = chunks_for(estimated_bytes(node), max(num_chunks, flow.default_chunks))
    return sort(flow, windowing.order_by, windowing.descending, num_chunks, "window")


def _across_chunks(windowing: Windowing, flow: Flow) -> Flow:
    if flow.arrangement.layout:
        flow = flow.in_place("window: it runs where each chunk lies")
    outlines = flow.then("outline", _outline, windowing)
    outline = share(gather(outlines, "an outline of its records"))
    flow, borrowed = flow.beside(outline), None
    if borrows(windowing):
        lending = flow.noting("hands on only the records at which other chunks' frames end").draft(
            "lend", _lend, outline.step, windowing, flow.num_chunks, num_parts=flow.num_chunks
        )
        lent = next_stage(flow, Port(lending, part_per_task=True, is_bulk=False))
        flow, borrowed = flow.beside(lent), lent.step
    arguments = (outline.step, borrowed, windowing)
    return flow.then(
        "window", _window_of_chunk, *arguments, holds_memory=True, arrangement=flow.arrangement
    )


def _in_runs(
    node: Window | Top, wanted: Windowing | Ranking, flow: Flow, operator: str
) -> tuple[Flow, bool]:
    """Put each key's records side by side. Also say whether they are then in order."""
    keys = wanted.by
    if flow.arrangement.gathers(keys):
        flow = flow.in_place(f"{operator}: each key is already in one chunk, so nothing moves")
    else:
        num_chunks = flow.default_chunks
        if node.observed is Observed.RECORDS:
            num_chunks = chunks_for(estimated_bytes(node.source), num_chunks)
        reason = f"{operator} needs each key in one chunk"
        flow = route(flow, Layout(keys, (), num_chunks), operator, reason)
    known = flow.arrangement
    if known.has_runs_of(keys):
        return flow, _is_sorted(known, wanted)
    fields = known.key_order(keys) + wanted.order_by
    descending = (False,) * len(keys) + wanted.descending
    arrangement = _ordered(known, wanted)
    return flow.then(
        "sort chunk", sort_step, fields, descending, holds_memory=True, arrangement=arrangement
    ), True


def _ascending(wanted: Windowing | Ranking) -> Names:
    fields = zip(wanted.order_by, wanted.descending, strict=True)
    return tuple(name for name, _ in takewhile(lambda field: not field[1], fields))


def _ordered(known: Arrangement, wanted: Windowing | Ranking) -> Arrangement:
    return known.sorted_by(without_repeats(known.key_order(wanted.by), _ascending(wanted)))


def _is_sorted(known: Arrangement, wanted: Windowing | Ranking) -> bool:
    order = _ordered(replace(known, layout=None), wanted).order
    return not any(wanted.descending) and known.order[: len(order)] == order


def _window(stream: Stream, windowing: Windowing, is_sorted: bool, task: Task) -> Stream:
    return window(stream, windowing, task.workspace, is_sorted=is_sorted)


def _outline(stream: Stream, windowing: Windowing, task: Task) -> Stream:
    return outline_chunk(stream, windowing, task.index, task.workspace)


def _lend(stream: Stream, outline: Step, windowing: Windowing, num_chunks: int, task: Task) -> None:
    stream = prune(stream, frozenset(windowing.fields_compared))
    for chunk in range(num_chunks) if task.index == 0 else ():  # So that each learns the schema.
        ports.write_batch(task, chunk, empty_batch(stream.schema))
    for chunk, batch in SplitTable(one_batch(outline(task)), windowing).lent(stream, task.index):
        ports.write_batch(task, chunk, batch, travels=True)


def _window_of_chunk(
    stream: Stream, outline: Step, borrowed: Step | None, windowing: Windowing, task: Task
) -> Stream:
    table = SplitTable(one_batch(outline(task)), windowing)
    return table.window(stream, borrowed(task) if borrowed else None, task.index, task.workspace)


def _contenders(stream: Stream, ranking: Ranking, has_runs: bool, task: Task) -> Stream:
    return contenders(stream, ranking, task.workspace, has_runs=has_runs)


def _top(stream: Stream, ranking: Ranking, is_sorted: bool, task: Task) -> Stream:
    return first_of_each_key(stream, ranking, task.workspace, is_sorted=is_sorted)
