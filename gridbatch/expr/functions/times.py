"""The calendar and the clock. A zoned time is taken in its own zone."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags, zero_filled
from gridbatch.columns.constants import scalar
from gridbatch.columns.kernels import zones
from gridbatch.columns.keys.kinds import DAY_NANOSECONDS, tick_nanoseconds
from gridbatch.expr.function import Function
from gridbatch.expr.plain import INTEGER, TEXT, Takes, plain

DAY_OR_MOMENT = Takes(
    "a date or a timestamp", lambda t: pa.types.is_date(t) or pa.types.is_timestamp(t)
)
ANY_TIME = Takes(
    "a date, a time or a timestamp", lambda t: DAY_OR_MOMENT.matches(t) or pa.types.is_time(t)
)
_UNIT_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_UNIT_NANOSECONDS = {
    "hour": 3600 * 10**9,
    "minute": 60 * 10**9,
    "second": 10**9,
    "millisecond": 10**6,
    "microsecond": 10**3,
}
_MAX_DAYS = 11_000_000
"""About 30,000 years from 1970. Arrow's calendar wraps around soon after."""
_MONDAY = -3


def clock_of(times: pa.Array) -> pa.Array:
    """As timestamps without a zone: a date is its midnight, and a time is on the first day."""
    if pa.types.is_timestamp(times.type):
        return zones.wall_clock(times)
    if pa.types.is_date(times.type):
        return times.cast(pa.timestamp("s"), safe=False)
    ticks = as_arrow(as_numbers(times).astype(np.int64), null_flags(times))
    return ticks.view(pa.timestamp(times.type.unit))


def _part(kernel: Callable[[pa.Array], pa.Array], times: pa.Array) -> pa.Array:
    return kernel(times if times.type == pa.date32() else clock_of(times))


def _days_and_rest(times: pa.Array) -> tuple[Numbers, Numbers]:
    """The days since 1970 by the wall clock, and the ticks since midnight. A null is 0."""
    local = zones.wall_clock(times) if pa.types.is_timestamp(times.type) else times
    ticks = zero_filled(local).astype(np.int64, copy=False)
    ticks_a_day = DAY_NANOSECONDS // tick_nanoseconds(times.type)
    days = ticks // ticks_a_day
    return days, ticks - days * ticks_a_day


def _from_days(days: Numbers, rest: Numbers | None, like: pa.Array, *others: pa.Array) -> pa.Array:
    """The inverse of `_days_and_rest`, null where an operand is. No rest is the day's start."""
    nulls = functools.reduce(np.logical_or, map(null_flags, (like, *others)))
    if (np.abs(days) > _MAX_DAYS)[~nulls].any():
        raise OverflowError("overflow: a result is outside the calendar")
    dates = as_arrow(days.astype(np.int32), nulls).view(pa.date32())
    if pa.types.is_date(like.type):
        return dates.cast(like.type)
    ticks_a_day = scalar(DAY_NANOSECONDS // tick_nanoseconds(like.type))
    ticks = pc.multiply_checked(as_arrow(days, nulls), ticks_a_day)
    if rest is not None:
        ticks = pc.add_checked(ticks, as_arrow(rest))
    clock = ticks.view(pa.timestamp(like.type.unit))
    return zones.instants(clock, like.type.tz, is_first_meant=rest is None)


def _months_of(days: Numbers) -> Numbers:
    """Counted from January of the year 0."""
    dates = as_arrow(days.astype(np.int32)).view(pa.date32())
    months: Numbers = as_numbers(pc.year(dates)) * 12 + as_numbers(pc.month(dates)) - 1
    return months


def _first_days(months: Numbers) -> Numbers:
    """Years are counted from March here, which puts the leap day last."""
    years = (months - 2) // 12
    leap_days = years // 4 - years // 100 + years // 400
    days: Numbers = years * 365 + leap_days + (153 * (months - 2 - years * 12) + 2) // 5 - 719_468
    return days


def _date(times: pa.Array) -> pa.Array:
    days = _days_and_rest(times)[0].astype(np.int32)
    return as_arrow(days, null_flags(times)).view(pa.date32())


def _truncate(times: pa.Array, unit: str) -> pa.Array:
    days, rest = _days_and_rest(times)
    if unit in _UNIT_NANOSECONDS:
        step = _UNIT_NANOSECONDS[unit] // tick_nanoseconds(times.type)
        if step <= 1:
            return times
        # Going back by the excess keeps the two hours of a repeated hour apart.
        return pc.subtract_checked(times.view(pa.int64()), as_arrow(rest % step)).view(times.type)
    if unit in _UNIT_MONTHS:
        days = _first_days(_months_of(days) // _UNIT_MONTHS[unit] * _UNIT_MONTHS[unit])
    elif unit == "week":
        days = (days - _MONDAY) // 7 * 7 + _MONDAY
    return _from_days(days, None, times)


def _counts(integers: pa.Array) -> Numbers:
    """Clipped to what is still far outside the calendar, so that no sum wraps."""
    return as_numbers(integers.cast(pa.int64())).clip(-(2**40), 2**40)


def _add_months(times: pa.Array, counts: pa.Array) -> pa.Array:
    days, rest = _days_and_rest(times)
    months = _months_of(days)
    later = months + _counts(counts)
    same_days = _first_days(later) + days - _first_days(months)
    return _from_days(np.minimum(same_days, _first_days(later + 1) - 1), rest, times, counts)


def _add_days(times: pa.Array, counts: pa.Array) -> pa.Array:
    days, rest = _days_and_rest(times)
    return _from_days(days + _counts(counts), rest, times, counts)


def _in_zone(times: pa.Array, zone: str) -> pa.Array:
    if pa.types.is_date(times.type):
        return zones.instants(times.cast(pa.timestamp("us")), zone, is_first_meant=True)
    if times.type.tz:
        return times.view(pa.timestamp(times.type.unit, zone))
    return zones.instants(times, zone)


def _boundaries_between(start: pa.Array, end: pa.Array, unit: str) -> pa.Array:
    """How many starts of that unit lie after `start`, up to `end`. Weeks are whole ones."""
    nulls = null_flags(start) | null_flags(end)
    if unit in _UNIT_NANOSECONDS:
        return pc.subtract_checked(_in_units(end, unit), _in_units(start, unit))
    first, last = _days_and_rest(start)[0], _days_and_rest(end)[0]
    if unit in _UNIT_MONTHS:
        first, last = (_months_of(days) // _UNIT_MONTHS[unit] for days in (first, last))
    elif unit not in ("week", "day"):
        raise ValueError(f"{unit!r} is not a unit")
    return pc.divide(as_arrow(last - first, nulls), scalar(7 if unit == "week" else 1))


def _in_units(times: pa.Array, unit: str) -> pa.Array:
    times = clock_of(times) if pa.types.is_date(times.type) else times
    tick, step = tick_nanoseconds(times.type), _UNIT_NANOSECONDS[unit]
    if step < tick:
        return pc.multiply_checked(times.view(pa.int64()), scalar(tick // step))
    return as_arrow(as_numbers(times) // (step // tick), null_flags(times))


def _epoch_seconds(times: pa.Array) -> pa.Array:
    seconds = as_numbers(times) / (10**9 / tick_nanoseconds(times.type))
    return as_arrow(seconds.round() if pa.types.is_date(times.type) else seconds, null_flags(times))


def _of_calendar(name: str, kernel: Callable[[pa.Array], pa.Array]) -> Function:
    return plain(name, functools.partial(_part, kernel), [DAY_OR_MOMENT], gives=pa.int64())


def _of_clock(name: str, kernel: Callable[[pa.Array], pa.Array]) -> Function:
    return plain(name, lambda times: kernel(clock_of(times)), [ANY_TIME], gives=pa.int64())


FUNCTIONS = (
    _of_calendar("dt.year", pc.year),
    _of_calendar("dt.quarter", pc.quarter),
    _of_calendar("dt.month", pc.month),
    _of_calendar("dt.week", pc.iso_week),
    _of_calendar("dt.day", pc.day),
    _of_calendar("dt.weekday", functools.partial(pc.day_of_week, count_from_zero=False)),
    _of_clock("dt.hour", pc.hour),
    _of_clock("dt.minute", pc.minute),
    _of_clock("dt.second", pc.second),
    plain("dt.date", _date, [DAY_OR_MOMENT], gives=pa.date32()),
    plain("dt.truncate", _truncate, [DAY_OR_MOMENT], [TEXT], can_fail=True),
    plain("dt.add_months", _add_months, [DAY_OR_MOMENT, INTEGER], can_fail=True),
    plain("dt.in_zone", _in_zone, [DAY_OR_MOMENT], [TEXT], can_fail=True),
    # For SQL.
    _of_calendar("day_of_year", pc.day_of_year),
    _of_calendar("iso_year", pc.iso_year),
    plain("epoch", _epoch_seconds, [DAY_OR_MOMENT], gives=pa.float64()),
    plain("wall_clock", clock_of, [DAY_OR_MOMENT], can_fail=True),
    plain("add_days", _add_days, [DAY_OR_MOMENT, INTEGER], can_fail=True),
    plain(
        "date_diff",
        _boundaries_between,
        [DAY_OR_MOMENT, DAY_OR_MOMENT],
        [TEXT],
        gives=pa.int64(),
        can_fail=True,
    ),
)
