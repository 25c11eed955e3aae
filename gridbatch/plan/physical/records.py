"""Steps that work record by record with no user code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform
from gridbatch.execution.task import Step, Task, project
from gridbatch.expr import evaluate
from gridbatch.expr.bound import Bound, all_of
from gridbatch.model.errors import SchemaError
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.records import Conform, Filter, Project
from gridbatch.plan.logical.unknown import Empty, Open
from gridbatch.plan.physical.staging.exchange import shallow
from gridbatch.plan.physical.staging.flow import Flow, Leeway, stepping


def plan_project(node: Project, flow: Flow) -> Flow:
    arrangement = flow.arrangement.carried(node.new_names)
    origins = {new: flow.origins[old] for old, new in node.new_names.items() if old in flow.origins}
    projected = _evaluating(flow, node.operator, _project, node.columns, node.names, arrangement)
    return replace(projected, origins=origins)


def plan_filter(node: Filter, flow: Flow) -> Flow:
    for conditions in _runs(node.conditions):
        condition, arrangement = all_of(conditions), flow.arrangement
        flow = _evaluating(shallow(flow), "filter", _filter, condition, node.names, arrangement)
    return flow


def plan_conform(node: Conform, flow: Flow) -> Flow:
    arrangement = flow.arrangement.keeping(node.names)
    claims: dict[str, Any] = {"arrangement": arrangement, "is_rereadable": flow.is_rereadable}
    return flow.then(None, _conform, node.target, node.table, node.action, **claims)


def plan_open(node: Open, flow: Flow) -> Flow:
    return flow


def plan_empty(node: Empty, flow: Flow) -> Flow:
    return flow.then(None, _refuse_records, node.complaint, arrangement=flow.arrangement)


def selected(flow: Flow, names: Names) -> Flow:
    arrangement = flow.arrangement.keeping(names)
    return flow.then(None, _select, names, arrangement=arrangement, is_rereadable=True)


def fit_to_table(
    batch: pa.RecordBatch, schema: pa.Schema, table: str | None, action: str = "append to"
) -> pa.RecordBatch:
    try:
        return conform(batch, schema)
    except SchemaError as error:
        if table is None:
            raise
        raise SchemaError(f"Cannot {action} {table!r}: {error}") from None


def _runs(conditions: Sequence[Bound]) -> list[list[Bound]]:
    """`&` goes on where a condition is null, so one that can fail must start a filter anew."""
    runs: list[list[Bound]] = []
    for condition in conditions:
        if condition.can_fail or not runs:
            runs.append([])
        runs[-1].append(condition)
    return runs


def _evaluating(
    flow: Flow,
    operator: str | None,
    function: Callable[..., Stream],
    expressions: Any,
    names: Names,
    arrangement: Arrangement,
) -> Flow:
    """Expressions take the cheaper forms, and give them to a reader that does too."""
    return flow.given(cheaper_forms=True).then(
        operator,
        function,
        expressions,
        (),
        ignores_chunks=True,
        arrangement=arrangement,
        is_rereadable=flow.is_rereadable,
        origins=flow.origins,
        loosen=partial(_loosened, flow, function, expressions, names),
    )


def _loosened(
    flow: Flow, function: Callable[..., Stream], expressions: Any, names: Names, leeway: Leeway
) -> Step:
    source = flow.step_given(leeway._replace(cheaper_forms=True))
    encoded = frozenset(names if leeway.cheaper_forms else ())
    return stepping(source, function, expressions, encoded, ignores_chunks=True)


def _project(
    stream: Stream, columns: Sequence[tuple[str, Bound]], encoded: Names, task: Task
) -> Stream:
    return evaluate.project(stream, columns, encoded)


def _select(stream: Stream, names: Names, task: Task) -> Stream:
    return project(stream, names)


def _filter(stream: Stream, condition: Bound, encoded: Names, task: Task) -> Stream:
    return evaluate.filter_stream(stream, condition, encoded)


def _conform(
    stream: Stream, schema: pa.Schema, table: str | None, action: str, task: Task
) -> Stream:
    wanted = set(schema.names)
    names = [name for name in stream.schema.names if name in wanted]
    batches = (
        fit_to_table(b.select(names), schema, table, action) for b in stream.batches if len(b)
    )
    return Stream(schema, batches)


def _refuse_records(stream: Stream, complaint: str, task: Task) -> Stream:
    def no_batches() -> Iterator[pa.RecordBatch]:
        if any(map(len, stream.batches)):
            raise SchemaError(complaint)
        yield from ()

    return Stream(stream.schema, no_batches())
