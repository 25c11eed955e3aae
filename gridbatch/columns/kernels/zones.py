"""Between instants and the wall clock of their time zone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.keys.kinds import tick_nanoseconds

DAY_SECONDS = 86_400
_LAST_LISTED_SECOND = int(np.datetime64("2037-03-01", "s").astype(np.int64))
_LISTED_MARCHES = (
    np.arange("2026-03", "2037-03", 12, dtype="M8[M]").astype("M8[D]").astype(np.int64)
)
_MARCH_BY_WEEKDAY = np.array([max(d for d in _LISTED_MARCHES if d % 7 == n) for n in range(7)])


def wall_clock(times: pa.Array) -> pa.Array:
    """The timestamps, with no zone, that a clock in their zone shows."""
    naive_type = pa.timestamp(times.type.unit)
    if times.type.tz in (None, "UTC"):
        return times.view(naive_type)
    offsets = _offsets_seconds(whole_seconds(times), times.type.tz)
    return _shifted(times, offsets).view(naive_type)


def instants(clock: pa.Array, zone: str | None, *, is_first_meant: bool = False) -> pa.Array:
    """The inverse of `wall_clock`.

    A time that a change of the clocks skips moves on by the gap. Of a repeated one, the second is
    meant unless `is_first_meant`.
    """
    zoned_type = pa.timestamp(clock.type.unit, zone)
    if zone is None or zone == "UTC":
        return clock.view(zoned_type)
    seconds = whole_seconds(clock)
    before, after = (_offsets_seconds(seconds + n * DAY_SECONDS, zone) for n in (-1, 1))
    if (before != after).any():
        is_after = _offsets_seconds(seconds - after, zone) == after
        if is_first_meant:
            is_after &= _offsets_seconds(seconds - before, zone) != before
        before = np.where(is_after, after, before)
    return _shifted(clock, -before).view(zoned_type)


def whole_seconds(times: pa.Array) -> Numbers:
    """Timestamps as seconds since 1970, rounded down, and 0 for a null."""
    seconds: Numbers = as_numbers(times) // ticks_per_second(times.type)
    return np.where(null_flags(times), 0, seconds) if times.null_count else seconds


def ticks_per_second(data_type: pa.DataType) -> int:
    return 10**9 // tick_nanoseconds(data_type)


def with_same_rules(seconds: Numbers, zone: str) -> pa.Array:
    """Instants that have the same offsets as these, and that Arrow gets right.

    Arrow knows no daylight saving after 2037, so a later year becomes one with the same weekdays.
    """
    if seconds.max(initial=0) > _LAST_LISTED_SECOND:
        months = seconds.astype("M8[s]").astype("M8[M]").astype(np.int64)
        marches = ((months - 2) // 12 * 12 + 2).astype("M8[M]").astype("M8[D]").astype(np.int64)
        earlier = seconds - (marches - _MARCH_BY_WEEKDAY[marches % 7]) * DAY_SECONDS
        seconds = np.where(seconds > _LAST_LISTED_SECOND, earlier, seconds)
    return as_arrow(seconds).view(pa.timestamp("s", zone))


def _offsets_seconds(seconds: Numbers, zone: str) -> Numbers:
    """Looked up once for each day, and for each instant only on the days when they change."""
    days = seconds // DAY_SECONDS
    if not len(days) or (last := days.max()) - (first := days.min()) > len(days) // 2:
        return _looked_up(seconds, zone)
    at_midnights = _looked_up(np.arange(first, last + 2) * DAY_SECONDS, zone)
    days -= first
    offsets = at_midnights.take(days)
    unsettled = np.flatnonzero((np.diff(at_midnights) != 0).take(days))
    offsets[unsettled] = _looked_up(seconds[unsettled], zone)
    return offsets


def _looked_up(seconds: Numbers, zone: str) -> Numbers:
    alike = with_same_rules(seconds, zone)
    offsets: Numbers = as_numbers(pc.local_timestamp(alike)) - as_numbers(alike)
    return offsets


def _shifted(times: pa.Array, seconds: Numbers) -> pa.Array:
    return pc.add_checked(times.view(pa.int64()), as_arrow(seconds * ticks_per_second(times.type)))
