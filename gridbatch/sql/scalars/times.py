"""SQL's functions of dates and times."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_text
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import UsageError
from gridbatch.sql.scalars.calling import (
    Function,
    call,
    constant_of,
    converted,
    is_text_constant,
    literal,
    same,
)
from gridbatch.sql.scalars.casts import cast
from gridbatch.sql.scalars.intervals import unit_named
from gridbatch.sql.scalars.operators import calculate

_EPOCH = datetime(1970, 1, 1)
_FIRST_BUCKET = datetime(2000, 1, 3)
"""A Monday, so that buckets of weeks start on one."""
_PARTS_OF_DURATIONS = {
    "day": (timedelta(days=1), None),
    "hour": (timedelta(hours=1), 24),
    "minute": (timedelta(minutes=1), 60),
    "second": (timedelta(seconds=1), 60),
}
_TRUNCATED_UNITS = (
    *("year", "quarter", "month", "week", "day"),
    *("hour", "minute", "second", "millisecond", "microsecond"),
)


def _time(value: Bound) -> Bound:
    return cast(value, pa.timestamp("us")) if is_text_constant(value) else value


def _unit(name: Bound) -> str:
    unit = unit_named(str(constant_of(name, "A unit of time")))
    if unit not in _TRUNCATED_UNITS:
        raise UsageError(f"the unit {name} is not supported. Use {', '.join(_TRUNCATED_UNITS)}.")
    return unit


def _truncate(unit: Bound, time: Bound) -> Bound:
    start = call("dt.truncate", _time(time), _unit(unit))
    return converted(start, pa.timestamp("us")) if types.is_date(start.type) else start


def _epoch(time: Bound) -> Bound:
    if types.is_duration(time.type):
        return call("/", time, timedelta(seconds=1))
    return call("epoch", time)


def _epoch_ms(value: Bound) -> Bound:
    if types.is_integer(value.type):
        return call("+", _EPOCH, call("*", timedelta(milliseconds=1), value))
    return call("date_diff", _EPOCH, value, "millisecond")


def _duration_of(seconds: Bound) -> Bound:
    ticks = cast(calculate("*", seconds, literal(10**6)), pa.int64())
    return call("*", timedelta(microseconds=1), ticks)


def _digits(number: Bound, width: int) -> Bound:
    return call("str.pad_left", converted(converted(number, pa.int64()), pa.string()), width, "0")


def _make_date(year: Bound, month: Bound, day: Bound) -> Bound:
    """By way of text, so that a day which does not exist is an error."""
    y, m, d = _digits(year, 4), _digits(month, 2), _digits(day, 2)
    return converted(call("join_text", y, "-", m, "-", d), pa.date32())


def _make_timestamp(
    year: Bound, month: Bound, day: Bound, hour: Bound, minute: Bound, second: Bound
) -> Bound:
    date = converted(_make_date(year, month, day), pa.string())
    start = call("join_text", date, " ", _digits(hour, 2), ":", _digits(minute, 2))
    return call("+", converted(start, pa.timestamp("us")), _duration_of(second))


def _microseconds_of_minute(time: Bound) -> Bound:
    return call("%", call("date_diff", _EPOCH, time, "microsecond"), 60 * 10**6)


def _bucket(width: Bound, time: Bound) -> Bound:
    time = _time(time)
    length = constant_of(width, "A bucket's width")
    if not isinstance(length, timedelta) or length <= timedelta(0):
        raise UsageError(f"a bucket's width is an interval above zero, not {width}.")
    zone = time.type.tz if types.is_timestamp(time.type) else None
    if zone not in (None, "UTC"):
        raise UsageError(f"time_bucket in the zone {zone} is not supported. Use AT TIME ZONE.")
    origin = _FIRST_BUCKET.replace(tzinfo=UTC if zone else None)
    elapsed = call("date_diff", origin, time, "microsecond")
    start = call(
        "+", origin, call("*", length, call("//", elapsed, length // timedelta(microseconds=1)))
    )
    return call("dt.date", start) if types.is_date(time.type) else start


def _last_day(time: Bound) -> Bound:
    first = call("dt.truncate", call("dt.date", _time(time)), "month")
    return call("add_days", call("dt.add_months", first, 1), -1)


def at_time_zone(zone: Bound, time: Bound) -> Bound:
    there = call("dt.in_zone", time, zone)
    is_zoned = types.is_timestamp(time.type) and time.type.tz
    return call("wall_clock", there) if is_zoned else call("dt.in_zone", there, "UTC")


def _strftime(time: Bound, pattern: Bound) -> Bound:
    return call("dt.format", *((pattern, time) if is_text(time.type) else (time, pattern)))


_PARTS: dict[str, Function] = {
    **{
        name: same(f"dt.{name}")
        for name in ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
    },
    "dayofmonth": same("dt.day"),
    "weekofyear": same("dt.week"),
    "isodow": same("dt.weekday"),
    "isoyear": same("iso_year"),
    **dict.fromkeys(("doy", "dayofyear"), same("day_of_year")),
    **dict.fromkeys(
        ("dow", "dayofweek", "weekday"), lambda time: call("%", call("dt.weekday", time), 7)
    ),
    "decade": lambda time: call("quotient", call("dt.year", time), 10),
    "yearweek": lambda time: call(
        "+", call("*", call("iso_year", time), 100), call("dt.week", time)
    ),
    "millisecond": lambda time: call("//", _microseconds_of_minute(time), 1000),
    "microsecond": _microseconds_of_minute,
    "epoch": _epoch,
}


def _part_named(name: str, time: Bound) -> Bound:
    if types.is_duration(time.type) and name in _PARTS_OF_DURATIONS:
        unit, period = _PARTS_OF_DURATIONS[name]
        ticks = call("date_diff", _EPOCH, call("+", _EPOCH, time), "microsecond")
        count = call("quotient", ticks, unit // timedelta(microseconds=1))
        return call("remainder", count, period) if period else count
    return _PARTS[name](_time(time))


def date_part(part: Bound, time: Bound) -> Bound:
    name = unit_named(str(constant_of(part, "A part of a date")))
    if name not in _PARTS:
        raise UsageError(f"the part {part} is not supported. Use {', '.join(_PARTS)}.")
    return _part_named(name, time)


TIME_FUNCTIONS: dict[str, Function] = {
    **{name: partial(_part_named, name) for name in _PARTS},
    "date_part datepart": date_part,
    "date_trunc datetrunc": _truncate,
    "date_diff datediff": lambda unit, start, end: call(
        "date_diff", _time(start), _time(end), _unit(unit)
    ),
    "date": lambda value: cast(value, pa.date32()),
    "make_date": _make_date,
    "last_day": _last_day,
    "dayname": lambda time: call("dt.format", time, "%A"),
    "monthname": lambda time: call("dt.format", time, "%B"),
    "strftime": _strftime,
    "strptime": same("str.to_timestamp", 2),
    "epoch_ms": _epoch_ms,
    "epoch_us": lambda time: call("date_diff", _EPOCH, _time(time), "microsecond"),
    "to_timestamp": lambda seconds: call("+", _EPOCH.replace(tzinfo=UTC), _duration_of(seconds)),
    "make_timestamp": _make_timestamp,
    "time_bucket": _bucket,
    "timezone": at_time_zone,
}
