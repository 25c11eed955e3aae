"""Python's times stop at microseconds. These subclasses stand in for the values that go further."""

import operator
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

from gridbatch.columns.zoned_times import zoned


def extra_nanoseconds(value: object) -> int:
    """What lies below the microsecond, in one of these classes or in pandas's."""
    return getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)


def without_nanoseconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, datetime):
        return zoned(datetime.combine(value.date(), value.timetz()))
    if isinstance(value, time):
        return datetime.combine(datetime.min, value).timetz()
    return value


def with_nanoseconds(coarse: Any, nanoseconds: int) -> Any:
    """`coarse` plus some nanoseconds, as a plain value if they make whole microseconds."""
    microseconds, nanoseconds = divmod(nanoseconds, 1000)
    if microseconds:
        coarse += timedelta(microseconds=microseconds)
    if not nanoseconds:
        return coarse
    # Protocol 4 is the first in which the arguments carry `fold`.
    value = _FINER[type(coarse)](*coarse.__reduce_ex__(4)[1])
    value.nanosecond = nanoseconds
    return value


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "_Nanoseconds", other: Any) -> Any:
        mine = (without_nanoseconds(self), self.nanosecond)
        return compare(mine, (without_nanoseconds(other), extra_nanoseconds(other)))

    return method


def _combine(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return with_nanoseconds(
        operation(without_nanoseconds(a), without_nanoseconds(b)),
        operation(extra_nanoseconds(a), extra_nanoseconds(b)),
    )


class _Nanoseconds:
    """Comparing, adding and subtracting count the nanoseconds; other methods do not see them."""

    # Inherited methods such as `replace` make instances that have none.
    nanosecond = 0

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __hash__(self) -> int:
        return hash(without_nanoseconds(self)) + self.nanosecond

    def __add__(self, other: Any) -> Any:
        return _combine(operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _combine(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _combine(operator.sub, other, self)

    def __reduce_ex__(self, protocol: object) -> Any:
        return with_nanoseconds, (without_nanoseconds(self), self.nanosecond)

    def __repr__(self) -> str:
        return f"{without_nanoseconds(self)!r} + {self.nanosecond} ns"


_FINER: dict[type, Any] = {
    plain: type(plain.__name__, (_Nanoseconds, plain), {}) for plain in (datetime, time, timedelta)
}
_FINER[datetime].astimezone = lambda self, tz=None: without_nanoseconds(self).astimezone(tz)
