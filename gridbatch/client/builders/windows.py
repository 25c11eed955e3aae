"""The builders that go through the records of each key in an order."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, Self

from gridbatch.client import arguments
from gridbatch.client.arguments import FieldNames, field_names, optional_field_names
from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.expression_arguments import with_values_named
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_seconds
from gridbatch.ops.aggregate.functions import parse_aggregations
from gridbatch.ops.join.asof import DIRECTIONS, Nearness
from gridbatch.ops.window.functions import SHIFTS, Frame, WindowFunction, Windowing
from gridbatch.ops.window.offsets import Offset
from gridbatch.ops.window.top import Ranking
from gridbatch.plan.logical.joins import Match
from gridbatch.plan.steps import Step, Verb
from gridbatch.plan.verbs import windows

_EXAMPLE = '{"n": "row_number", "before": ("price", "lag"), "total": ("price", "sum")}'


class WindowBuilders(TableBuilders):
    def window(
        self,
        fields: Mapping[str, Any],
        *,
        by: FieldNames | None = None,
        order_by: FieldNames | None = None,
        descending: bool | Sequence[bool] = False,
        rows: tuple[int | None, int | None] | None = None,
        within: tuple[Offset | str | None, Offset | str | None] | None = None,
    ) -> Self:
        """Add fields made of the records around each: `{"total": ("price", "sum")}`."""
        if not isinstance(fields, Mapping) or not fields:
            raise UsageError(f"window takes a dict such as {_EXAMPLE}, not {fields!r}.")
        order = optional_field_names(order_by, "order_by", "window")
        frame = _frame(rows, within, len(order))
        values: dict[str, Expression] = {}
        functions = []
        for name, request in fields.items():
            function = _function(name, with_values_named(request, values))
            if function.aggregation and order and frame is None:
                raise UsageError(
                    f"window: with order_by, {name!r} needs a frame. rows=(None, 0) reaches from"
                    " the first record to this one, and rows=(None, None) covers them all."
                )
            if function.function in ("rank", "dense_rank") and not order:
                raise UsageError(f"window: {name!r} is a rank, so it needs order_by.")
            functions.append(replace(function, frame=frame or Frame()))
        windowing = Windowing(
            tuple(functions),
            optional_field_names(by, "by", "window"),
            order,
            arguments.directions(descending, len(order), "window"),
        )
        return self._passing(Verb(windows.window, (windowing, tuple(values.items()))), fields)

    def top(
        self,
        n: int,
        order_by: FieldNames,
        *,
        by: FieldNames | None = None,
        descending: bool | Sequence[bool] = True,
    ) -> Self:
        """Keep the `n` greatest records of the table, or of each key. Nulls come last."""
        order = field_names(order_by, "order_by", "top")
        ranking = Ranking(
            arguments.count(n, "n", "top", minimum=0),
            optional_field_names(by, "by", "top"),
            order,
            arguments.directions(descending, len(order), "top"),
        )
        return self._then(windows.top, ranking)

    def join_asof(
        self,
        other: TableBuilders,
        at: str,
        *,
        right_at: str | None = None,
        on: FieldNames | None = None,
        right_on: FieldNames | None = None,
        direction: str = "backward",
        tolerance: Offset | str | None = None,
        how: str = "left",
    ) -> Self:
        """Pair each record with the other's last one at or before its `at`, within its key."""
        times = (at, at if right_at is None else right_at)
        if not all(isinstance(name, str) for name in times):
            raise UsageError(f"join_asof: at and right_at each take one field name, not {times!r}.")
        limit = None if tolerance is None else _offset(tolerance, "tolerance", "join_asof")
        if limit is not None and _size(limit) < 0:
            raise UsageError(f"join_asof: tolerance cannot be negative, as {tolerance!r} is.")
        keys = (
            optional_field_names(on, "on", "join_asof"),
            optional_field_names(right_on, "right_on", "join_asof"),
        )
        match = Match(keys, arguments.choice(how, ("left", "inner"), "how", "join_asof"))
        direction = arguments.choice(direction, DIRECTIONS, "direction", "join_asof")
        settings = (match, on is None, Nearness(times, direction, tolerance=limit))
        inputs = (self._node, self._node_of(other, "join_asof"))
        verb = Verb(windows.join_asof, settings, open_inputs=2)
        return self._table(Step(verb, inputs, passed_inputs=1))


def _function(name: object, request: object) -> WindowFunction:
    match name, request:
        case str(name), "row_number" | "rank" | "dense_rank" | "count" as function:
            return WindowFunction(name, function)
        case str(name), (str(field), str(function), *rest) if function in SHIFTS and len(rest) < 2:
            n = arguments.count(rest[0], f"the n of {name!r}", "window", minimum=0) if rest else 1
            return WindowFunction(name, function, field, n=n)
        case str(name), (str(), str(function), *_) if function not in SHIFTS:
            (asked,) = parse_aggregations({name: request})
            return WindowFunction(name, asked.function, asked.field, asked.other, asked.fraction)
    raise UsageError(
        f'window: cannot read {name!r}: {request!r}. Give "row_number", "rank", "dense_rank",'
        f' "count" or (field, function), as in {_EXAMPLE}.'
    )


def _frame(rows: object, within: object, num_order_fields: int) -> Frame | None:
    if rows is None and within is None:
        return None
    if rows is not None and within is not None:
        raise UsageError("window: give rows= or within=, not both.")
    argument, ends = ("rows", rows) if within is None else ("within", within)
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise UsageError(f"window: {argument} takes two offsets, as in (-6, 0), not {ends!r}.")
    if within is not None and num_order_fields != 1:
        raise UsageError(f"window: within= needs one order_by field, not {num_order_fields}.")
    start, end = (None if each is None else _offset(each, argument, "window") for each in ends)
    if within is None and not all(isinstance(each, int | None) for each in (start, end)):
        raise UsageError(f"window: rows takes whole numbers or None, not {ends!r}.")
    if start is not None and end is not None and _size(start) > _size(end):
        raise UsageError(
            f"window: {argument}={ends!r} ends before it starts. Earlier records have negative"
            " offsets, as in (-6, 0)."
        )
    return Frame(start, end, by_value=within is not None)


def _offset(value: object, argument: str, operator: str) -> Offset:
    match value:
        case timedelta():
            return value
        case str() if re.fullmatch("-?0(ms|s|m|h|d)", value):
            return timedelta(0)
        case str():
            span = timedelta(seconds=parse_seconds(value.removeprefix("-")))
            return -span if value.startswith("-") else span
        case numbers.Integral() if not isinstance(value, bool):
            return int(value)
        case Decimal() if value.is_finite():
            return value
        case numbers.Real() if not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    raise UsageError(
        f'{operator}: {argument} takes a finite number, a timedelta or a text such as "2h",'
        f" not {value!r}."
    )


def _size(offset: Offset) -> float | Decimal:
    """A number stands beside a timedelta only for dates, where it counts days."""
    return offset / timedelta(days=1) if isinstance(offset, timedelta) else offset
