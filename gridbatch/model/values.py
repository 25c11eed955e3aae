"""A frozen dataclass that is quick to define and to make, for the many that nodes exchange.

`dataclass(frozen=True)` compiles six methods for each class, which comes to a large part of the
time that a process takes to start. This compiles one, and leaves it to mypy to refuse changes.
"""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def value(cls: type[T]) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made, slowly, from the signature.
    for name, method in (("__eq__", _equals), ("__hash__", _hash), ("__repr__", _describe)):
        setattr(cls, name, method)
    return dataclasses.dataclass(cls, eq=False, repr=False)


def _fields(self: Any) -> dict[str, Any]:
    return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def _equals(self: Any, other: object) -> bool:
    return _fields(self) == _fields(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(tuple(_fields(self).values()))


def _describe(self: Any) -> str:
    fields = ", ".join(f"{name}={held!r}" for name, held in _fields(self).items())
    return f"{type(self).__name__}({fields})"
