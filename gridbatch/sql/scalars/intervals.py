"""Intervals. Months have no fixed length, so one with months can only be added to a time."""

import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import UsageError
from gridbatch.sql.faults import only, unsupported
from gridbatch.sql.scalars.calling import call, converted, is_text_constant, literal
from gridbatch.sql.scalars.mixing import alike

_UNITS = {
    "millennium": ("months", 12_000),
    "century": ("months", 1200),
    "decade": ("months", 120),
    "year": ("months", 12),
    "quarter": ("months", 3),
    "month": ("months", 1),
    "week": ("days", 7),
    "day": ("days", 1),
    "hour": ("microseconds", 3600 * 10**6),
    "minute": ("microseconds", 60 * 10**6),
    "second": ("microseconds", 10**6),
    "millisecond": ("microseconds", 1000),
    "microsecond": ("microseconds", 1),
}
_SHORT_UNITS = {"y": "year", "yr": "year", "mon": "month", "w": "week", "d": "day", "h": "hour"} | {
    "hr": "hour",
    "m": "minute",
    "min": "minute",
    "s": "second",
    "sec": "second",
    "ms": "millisecond",
    "us": "microsecond",
}
_CLOCK = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*$")
_PART = r"\s*([+-]?\d+(?:\.\d+)?)\s*([a-z]+)\s*"


class Interval(NamedTuple):
    """Its parts are added in this order."""

    months: Bound | None = None
    days: Bound | None = None
    microseconds: Bound | None = None

    def times(self, factor: Bound) -> "Interval":
        return Interval(*(part and call("*", part, factor) for part in self))

    def added_to(self, time: Bound) -> Bound:
        if types.is_date(time.type) or is_text_constant(time):
            time = alike([time, call("cast", None, detail=pa.timestamp("us"))])[0]
        if types.is_duration(time.type):
            return call("+", time, self.as_duration())
        if self.months:
            time = call("dt.add_months", time, self.months)
        if self.days:
            time = call("add_days", time, self.days)
        if self.microseconds:
            time = call("+", time, Interval(microseconds=self.microseconds).as_duration())
        return time

    def as_duration(self) -> Bound:
        if self.months:
            raise UsageError(
                "an interval of months or years can only be added to a date or a timestamp, or"
                " subtracted from one."
            )
        days = call("*", timedelta(days=1), self.days or 0)
        return call("+", days, call("*", timedelta(microseconds=1), self.microseconds or 0))


def unit_named(name: str) -> str:
    name = name.lower()
    singular = name if name in _SHORT_UNITS else name.removesuffix("s")
    return _SHORT_UNITS.get(singular, singular)


def interval_of(node: exp.Expr, value_of: Callable[[exp.Expr], Bound]) -> Interval | None:
    """None if it is not written as an interval, or a multiple of one."""
    match node:
        case exp.Paren():
            return interval_of(node.this, value_of)
        case exp.Neg() if inner := interval_of(node.this, value_of):
            return inner.times(literal(-1))
        case exp.Mul():
            for own, factor in ((node.this, node.expression), (node.expression, node.this)):
                if isinstance(own.unnest(), exp.Interval) and (inner := interval_of(own, value_of)):
                    return inner.times(value_of(factor))
        case exp.Cast() if node.this.is_string and node.to.is_type("interval"):
            return _parsed(node, node.this.name)
        case exp.Interval():
            only(node, "this", "unit", "fraction_in_string")
            unit = node.args.get("unit")
            # A precision, as in DAY (3), only limits the digits.
            if unit is not None and not isinstance(unit, exp.Var | exp.Anonymous):
                raise unsupported(node)
            name = unit.name if unit else ""
            if isinstance(node.this, exp.Literal):
                is_bare = name and not node.args.get("fraction_in_string")
                if "." in node.this.name and is_bare and unit_named(name) != "second":
                    raise unsupported(node, "A fraction of this unit")
                return _parsed(node, f"{node.this.name} {name}")
            if unit_named(name) not in _UNITS:
                raise unsupported(node)
            part, size = _UNITS[unit_named(name)]
            return Interval(**{part: call("*", converted(value_of(node.this), pa.int64()), size)})
    return None


def _parsed(node: exp.Expr, text: str) -> Interval:
    text = _CLOCK.sub(lambda at: "{0}{1} h {0}{2} m {0}{3} s".format(*at.groups("0")), text)
    if not re.fullmatch(f"(?:{_PART})++", text.lower()):
        raise unsupported(node, "This form of interval")
    totals: dict[str, int] = {}
    for number, name in re.findall(_PART, text.lower()):
        if unit_named(name) not in _UNITS:
            raise unsupported(node, f"The unit {name!r}")
        part, size = _UNITS[unit_named(name)]
        if Decimal(number) * size % 1:
            raise unsupported(node, f"A fraction of {part}")
        totals[part] = totals.get(part, 0) + int(Decimal(number) * size)
    return Interval(**{part: literal(total) for part, total in totals.items()})
