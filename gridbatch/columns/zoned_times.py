"""Times in a zone that changes its offset.

Python adds, subtracts and compares the times of one zone by the wall clock, which is an hour out
across a change. These go by their instants, as expressions do.
"""

import operator
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any

from gridbatch.columns.lookalike import Lookalike

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _by_instants(operation: Callable[[Any, Any], Any], name: str) -> Callable[[Any, Any], Any]:
    by_the_clock, subtract = getattr(datetime, name), datetime.__sub__

    def method(self: datetime, other: Any) -> Any:
        if not isinstance(other, datetime) or getattr(other, "nanosecond", None):
            return NotImplemented
        if self.tzinfo is None or other.tzinfo is None:
            return by_the_clock(self, other)
        return operation(subtract(self, EPOCH), subtract(other, EPOCH))

    return method


class ZonedTime(datetime, metaclass=Lookalike):
    __slots__ = ()

    __eq__ = _by_instants(operator.eq, "__eq__")
    __ne__ = _by_instants(operator.ne, "__ne__")
    __lt__ = _by_instants(operator.lt, "__lt__")
    __le__ = _by_instants(operator.le, "__le__")
    __gt__ = _by_instants(operator.gt, "__gt__")
    __ge__ = _by_instants(operator.ge, "__ge__")
    __rsub__ = _by_instants(lambda mine, other: other - mine, "__rsub__")
    _since = _by_instants(operator.sub, "__sub__")

    # A zone converts by adding its offset to the clock, so it must be given plain times.
    now, fromtimestamp = datetime.now, datetime.fromtimestamp  # type: ignore[assignment]

    def astimezone(self, tz: tzinfo | None = None) -> Any:
        return zoned(_plain(self).astimezone(tz))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, timedelta):
            return NotImplemented
        if self.tzinfo is None:
            return _plain(self) + other
        return zoned((_plain(self).astimezone(UTC) + other).astimezone(self.tzinfo))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, timedelta) else self._since(other)

    def __hash__(self) -> int:
        # Python hashes the second of two repeated hours as the first.
        return hash(self.astimezone(UTC)) if self.fold and self.tzinfo else super().__hash__()

    def __repr__(self) -> str:
        return repr(_plain(self))


def _plain(value: datetime) -> datetime:
    return datetime.combine(value, value.timetz())


def _as_zoned(value: Any) -> ZonedTime:
    # Protocol 4 is the first in which the arguments carry `fold`.
    return ZonedTime(*value.__reduce_ex__(4)[1])


def _has_changing_offset(value: object) -> bool:
    return isinstance(value, datetime) and not isinstance(value.tzinfo, timezone | None)


def zoned(value: Any) -> Any:
    """A ZonedTime for a time that needs to be one, and anything else as it is."""
    return _as_zoned(value) if _has_changing_offset(value) else value


def all_zoned(times: list[datetime]) -> list[datetime]:
    """Like `zoned`, for times of one zone."""
    if not times or not _has_changing_offset(times[0]):
        return times
    return list(map(_as_zoned, times))
