"""Checks on what users pass to builders and actions, made before any job starts."""

import numbers
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_seconds

FieldNames = str | Iterable[str]
Duration = str | timedelta


def field_names(value: object, argument: str, operator: str) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"{operator}: {argument} takes a field name or a list of them, not {value!r}."
        )
    if isinstance(value, set | frozenset) and len(names) > 1:
        raise UsageError(f"{operator}: the order of {argument} matters, so give a list, not a set.")
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{operator}: {argument} names {name!r} twice.")
    return names


def optional_field_names(value: object, argument: str, operator: str) -> tuple[str, ...]:
    is_empty = value is None or (isinstance(value, list | tuple) and not value)
    return () if is_empty else field_names(value, argument, operator)


def count(value: object, argument: str, operator: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise UsageError(
            f"{operator}: {argument} must be a whole number of {minimum} or more, not {value!r}."
        )
    return int(value)


def optional_count(value: object, argument: str, operator: str) -> int | None:
    return None if value is None else count(value, argument, operator)


def optional_duration(value: object, argument: str, operator: str) -> float | None:
    """In seconds. It may be zero, and needs its unit, since a bare 7 might mean anything."""
    if value is None:
        return None
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value.total_seconds()
    if isinstance(value, str) and (
        found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(ms|s|m|min|h|d)\s*", value)
    ):
        return parse_seconds(value) if float(found[1]) else 0.0
    raise UsageError(
        f"{operator}: {argument} takes a duration such as '7d', '12h' or '0s', not {value!r}."
    )


def microseconds_of(value: object, argument: str, operator: str) -> int:
    """Since the Unix epoch."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise UsageError(
            f"{operator}: {argument} takes a datetime with a time zone, such as"
            f" datetime.now(UTC), not {value!r}."
        )
    return (value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def flag(value: object, argument: str, operator: str) -> bool:
    if value not in (True, False):
        raise UsageError(f"{operator}: {argument} must be True or False, not {value!r}.")
    return bool(value)


def choice(value: object, choices: Iterable[str], argument: str, operator: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(
            f"{operator}: {argument} must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )
    return value


def directions(descending: object, num_fields: int, operator: str) -> tuple[bool, ...]:
    flags = tuple(descending) if isinstance(descending, Iterable) else (descending,) * num_fields
    if len(flags) != num_fields or not all(each in (True, False) for each in flags):
        raise UsageError(
            f"{operator}: descending takes True, False or one of them for each of the {num_fields}"
            f" fields, not {descending!r}."
        )
    return tuple(map(bool, flags))
