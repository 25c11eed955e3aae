"""The methods under `.str` and `.dt`. Any argument that is a value may be an expression."""

from __future__ import annotations

import zoneinfo
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import scalar
from gridbatch.model.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from gridbatch.expr.expression import Expression

Unit = Literal[
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
]


class _Methods:
    def __init__(self, apply: Callable[..., Expression]) -> None:
        self._apply = apply


class TextMethods(_Methods):
    """Positions and lengths count characters, from 0. Regular expressions are RE2's."""

    def lower(self) -> Expression:
        return self._apply("str.lower")

    def upper(self) -> Expression:
        return self._apply("str.upper")

    def strip(self, characters: str | Expression | None = None) -> Expression:
        """Remove white space, or any of these characters, from both ends."""
        return self._apply("str.strip", *_given(characters))

    def length(self) -> Expression:
        return self._apply("str.length")

    def contains(self, text: str | Expression) -> Expression:
        """The text is literal. `matches` takes a regular expression."""
        return self._apply("str.contains", text)

    def starts_with(self, text: str | Expression) -> Expression:
        return self._apply("str.starts_with", text)

    def ends_with(self, text: str | Expression) -> Expression:
        return self._apply("str.ends_with", text)

    def like(self, pattern: str | Expression, escape: str | None = None) -> Expression:
        """SQL's LIKE: `%` is any text and `_` any one character, unless `escape` comes before."""
        return self._apply("str.like", pattern, *_given(escape))

    def matches(self, pattern: str | Expression) -> Expression:
        """Whether the regular expression is found anywhere in the text."""
        return self._apply("str.matches", pattern)

    def extract(self, pattern: str | Expression, group: int = 1) -> Expression:
        """A group of the first match, or all of it for 0. Null without a match."""
        return self._apply("str.extract", pattern, group)

    def replace(self, old: str | Expression, new: str | Expression) -> Expression:
        """Replace each occurrence of a literal text."""
        return self._apply("str.replace", old, new)

    def replace_regex(self, pattern: str | Expression, new: str | Expression) -> Expression:
        r"""Replace each match. In `new`, `\1` stands for the first group."""
        return self._apply("str.replace_regex", pattern, new)

    def slice(self, start: int | Expression, stop: int | Expression | None = None) -> Expression:
        """As Python's `text[start:stop]`."""
        return self._apply("str.slice", start, *_given(stop))

    def split(self, separator: str | Expression) -> Expression:
        """A list of the parts between the occurrences of a literal text."""
        return self._apply("str.split", separator)

    def pad_left(self, width: int | Expression, fill: str = " ") -> Expression:
        """Fill up to `width` characters. A longer text stays whole."""
        return self._apply("str.pad_left", width, fill)

    def pad_right(self, width: int | Expression, fill: str = " ") -> Expression:
        """Fill up to `width` characters. A longer text stays whole."""
        return self._apply("str.pad_right", width, fill)

    def to_date(self, pattern: str | None = None) -> Expression:
        """Read ISO 8601, or a pattern such as `"%d/%m/%Y"`. Other text is an error."""
        return self._apply("str.to_date", *_given(pattern))

    def to_timestamp(self, pattern: str | None = None) -> Expression:
        """As `to_date`. With `%z` in the pattern, the result is in UTC."""
        return self._apply("str.to_timestamp", *_given(pattern))

    def edit_distance(self, other: str | Expression) -> Expression:
        """How many characters must be added, removed or replaced to give the other text."""
        return self._apply("str.edit_distance", other)


class TimeMethods(_Methods):
    """For dates and timestamps. A zoned time is taken in its own zone."""

    def year(self) -> Expression:
        return self._apply("dt.year")

    def quarter(self) -> Expression:
        return self._apply("dt.quarter")

    def month(self) -> Expression:
        return self._apply("dt.month")

    def week(self) -> Expression:
        """The ISO week, 1 to 53."""
        return self._apply("dt.week")

    def day(self) -> Expression:
        return self._apply("dt.day")

    def weekday(self) -> Expression:
        """1 for Monday to 7 for Sunday."""
        return self._apply("dt.weekday")

    def hour(self) -> Expression:
        return self._apply("dt.hour")

    def minute(self) -> Expression:
        return self._apply("dt.minute")

    def second(self) -> Expression:
        """Whole seconds."""
        return self._apply("dt.second")

    def date(self) -> Expression:
        return self._apply("dt.date")

    def truncate(self, unit: Unit) -> Expression:
        """The start of that unit, in the same type. A week starts on Monday."""
        if unit not in (units := get_args(Unit)):
            raise UsageError(
                f"truncate: {unit!r} is not a unit.{did_you_mean(str(unit), units)}"
                f" The units are: {', '.join(units)}."
            )
        return self._apply("dt.truncate", unit)

    def add_months(self, n: int | Expression) -> Expression:
        """A day that the new month lacks becomes its last."""
        return self._apply("dt.add_months", n)

    def format(self, pattern: str) -> Expression:
        """Write as text, with a pattern such as `"%Y-%m"`."""
        return self._apply("dt.format", pattern)

    def in_zone(self, zone: str | zoneinfo.ZoneInfo) -> Expression:
        """The same instant in another zone. A time with no zone is taken to be in that one."""
        try:
            pc.local_timestamp(scalar(0).cast(pa.timestamp("s", str(zone) or "?")))
        except pa.ArrowInvalid:
            raise UsageError(
                f"in_zone: {zone!r} is not a time zone. Give a name such as 'Europe/Oslo', or an"
                " offset such as '+02:00'."
            ) from None
        return self._apply("dt.in_zone", str(zone))


def _given(argument: object) -> tuple[object, ...]:
    return () if argument is None else (argument,)
