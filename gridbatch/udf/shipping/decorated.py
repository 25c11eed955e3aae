"""Pickling what `functools`'s decorators make, which cloudpickle cannot send from a script."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

_CACHED = type(functools.cache(len))
_DISPATCHING_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def reduce_decorated(obj: Any) -> Any:
    """How to make it anew, with an empty cache; NotImplemented where pickle needs no help."""
    if type(obj) is functools.cached_property:
        return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
    if type(obj) is _CACHED and not _is_importable(obj):
        return _cached, (obj.__wrapped__, obj.cache_parameters())
    is_dispatching = type(obj) is FunctionType and obj.__code__ is _DISPATCHING_CODE
    if is_dispatching and not _is_importable(obj):
        return (
            functools.singledispatch,
            (obj.__wrapped__,),
            dict(obj.registry),
            None,
            None,
            _register,
        )
    return NotImplemented


def _is_importable(function: Any) -> bool:
    try:
        found = operator.attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return False
    return found is function and function.__module__ != "__main__"


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _register(dispatching: Any, registry: Mapping[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatching.register(kind, function)
