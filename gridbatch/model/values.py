"""Dataclasses that are quick to define, for the hundreds that are not part of the interface.

`dataclass(frozen=True)` compiles six methods for each class, which came to a third of the time that
a process takes to start. These compile `__init__` alone, and only once a first instance is made.
"""

import dataclasses
import functools
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def value(cls: type[T]) -> type[T]:
    """Compared by its fields. It is left to mypy to refuse changes."""
    for name, method in (("__eq__", _equals), ("__hash__", _hash), ("__repr__", _describe)):
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return compiled_on_first_use(cls, frozen=False)


def compiled_on_first_use(cls: type[T], *, frozen: bool) -> type[T]:
    define = functools.partial(dataclasses.dataclass, frozen=frozen, eq=False, repr=False)

    def first_init(self: T, *arguments: Any, **named: Any) -> None:
        twin = define(type(cls.__name__, (cls,), {"__doc__": cls.__doc__}))
        cls.__init__ = twin.__init__  # type: ignore[method-assign]
        cls.__init__(self, *arguments, **named)

    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made, slowly, from the signature.
    cls.__init__ = first_init  # type: ignore[method-assign, assignment]
    return define(cls, init=False)


@functools.cache
def _compared_names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.compare]


def _compared(self: Any) -> list[Any]:
    return [getattr(self, name) for name in _compared_names(self.__class__)]


def _equals(self: Any, other: object) -> bool:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(tuple(_compared(self)))


def _describe(self: Any) -> str:
    shown = (field.name for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"
