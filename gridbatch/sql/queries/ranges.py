"""`range` and `generate_series`, which give integers or times without and with their end."""

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from gridbatch.expr.bound import Bound, column
from gridbatch.model.errors import UsageError
from gridbatch.plan.logical.generated import Generated
from gridbatch.sql.faults import at, misuse
from gridbatch.sql.queries.block import Block, Translate
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.scope import Column, Result, Scope
from gridbatch.sql.scalars.calling import call, constant_of, null_of
from gridbatch.sql.scalars.intervals import Interval, interval_of
from gridbatch.sql.scalars.mixing import alike

RANGES = ("range", "generate_series")
_DAYS_IN_EVERY_MONTH = 28
_DAY_MICROSECONDS = 86_400 * 10**6


def range_of(node: exp.Anonymous, scope: Scope, translate: Translate) -> Result:
    block = Block(scope.rows(scope.context.one_record()), scope, translate)
    name, given = node.name.lower(), node.expressions
    has_end = name == "generate_series"
    with at(node):
        if len(given) == 3 and (step := interval_of(given[2], block.value)):
            start, end, _ = alike([*map(block.value, given[:2]), null_of(pa.timestamp("us"))])
            rows, places = _numbered(range(_most_steps(start, end, step) + 1), name, scope)
            (times,) = rows.as_fields([step.times(places).added_to(start)])
            symbol = "<" if _size(step) > 0 else ">"
            rows.where([call(symbol + "=" * has_end, times, end)])
            return Result(rows, [Column(name, times)])
        numbers = [constant_of(block.value(each), "An end or a step") for each in given]
    if not 1 <= len(numbers) <= 3 or any(type(n) is not int for n in numbers) or numbers[2:] == [0]:
        raise misuse(
            node,
            f"{node.name} takes integers: an end, or a start, an end and a step. Or it takes two"
            " times and an interval.",
        )
    integers = range(*numbers)
    stop = integers.stop + has_end * (1 if integers.step > 0 else -1)
    rows, field = _numbered(range(integers.start, stop, integers.step), name, scope)
    return Result(rows, [Column(name, field)])


def _numbered(integers: range, name: str, scope: Scope) -> tuple[Rows, Bound]:
    field = column(scope.context.fresh(name), pa.int64())
    leaf = Generated(pa.schema({field.detail: field.type}), integers, scope.context.default_chunks)
    return scope.rows(leaf), field


def _size(step: Interval) -> int:
    """In months if it has any, and else in microseconds."""
    months, days, rest = (constant_of(part, "A step") or 0 if part else 0 for part in step)
    if bool(months) == bool(days * _DAY_MICROSECONDS + rest):
        raise UsageError("a range's step is either some months, or a fixed length that is not 0.")
    return int(months or days * _DAY_MICROSECONDS + rest)


def _most_steps(start: Bound, end: Bound, step: Interval) -> int:
    if not all(types.is_timestamp(t.type) and t.type.tz in (None, "UTC") for t in (start, end)):
        raise UsageError("a range by intervals is of dates, or of timestamps in UTC or no zone.")
    is_monthly = bool(step.months and constant_of(step.months, "A step"))
    unit = "month" if is_monthly else "microsecond"
    span = constant_of(call("date_diff", start, end, unit), "An end")
    if span is None:
        return -1
    # Added one at a time, months would stay on the 28th once they had passed a February.
    if is_monthly and constant_of(call("dt.day", start), "") > _DAYS_IN_EVERY_MONTH:
        raise UsageError("a range by months starts on the 28th or before. Use last_day() on it.")
    return int(span // _size(step))
