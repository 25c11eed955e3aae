"""Window and Top: where each key is in one chunk, nothing moves."""

from dataclasses import replace
from itertools import takewhile

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Task
from gridbatch.model.tables import Layout
from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.streams import window
from gridbatch.ops.window.top import Ranking, contenders, first_of_each_key
from gridbatch.plan.arrangement import Arrangement, Names, without_repeats
from gridbatch.plan.estimates import estimated_bytes
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.windows import Top, Window
from gridbatch.plan.physical.exchange import chunks_for, route, sort_step
from gridbatch.plan.physical.flow import Flow
from gridbatch.plan.physical.ordering import sort


def plan_window(node: Window, flow: Flow) -> Flow:
    windowing = node.windowing
    if not windowing.functions and node.observed is Observed.RECORDS:
        return flow
    if node.keys:
        flow, is_sorted = _in_runs(node, windowing, flow, "window")
    else:
        flow, is_sorted = sort(flow, windowing.order_by, windowing.descending, 1, "window"), True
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


def _contenders(stream: Stream, ranking: Ranking, has_runs: bool, task: Task) -> Stream:
    return contenders(stream, ranking, task.workspace, has_runs=has_runs)


def _top(stream: Stream, ranking: Ranking, is_sorted: bool, task: Task) -> Stream:
    return first_of_each_key(stream, ranking, task.workspace, is_sorted=is_sorted)
