"""The user's own classes of records: dataclasses and named tuples."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any


def _declared_fields(kind: Any) -> tuple[str, ...] | None:
    """None for a class that is neither."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


declared_fields: Callable[[type], tuple[str, ...] | None] = functools.lru_cache(_declared_fields)


def is_class_record(value: object) -> bool:
    return declared_fields(type(value)) is not None


def class_record_values(record: Any) -> dict[str, Any]:
    values = {name: getattr(record, name) for name in declared_fields(type(record)) or ()}
    # Elsewhere a named tuple that is a field's value is a list, like any tuple.
    for name, value in values.items():
        if isinstance(value, tuple | list):
            values[name] = _with_structs(value)
    return values


def _with_structs(value: Any) -> Any:
    if is_class_record(value):
        return class_record_values(value)
    if isinstance(value, tuple | list) and any(map(is_class_record, value)):
        return list(map(_with_structs, value))
    return value
