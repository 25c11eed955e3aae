"""An action is written once, as a coroutine, and is a method of both interfaces."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
T = TypeVar("T")


class Awaited:
    """A base of the classes whose actions are awaited."""


class Blocking:
    """A base of the classes whose actions return when they are done."""


AnyAwaited = TypeVar("AnyAwaited", bound=Awaited)
AnyBlocking = TypeVar("AnyBlocking", bound=Blocking)


class action(Generic[P, T]):
    """Decorates a coroutine method, which then runs on the loop of its owner's `_background`.

    An action cannot call another, since a blocking one would wait for the loop that it is on.
    What two of them share goes in a plain coroutine.
    """

    def __init__(self, work: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(work)
        async def awaited(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await owner._background.wait(work(owner, *args, **kwargs))

        @functools.wraps(work)
        def blocking(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return owner._background.block(work(owner, *args, **kwargs))

        self._awaited, self._blocking = awaited, blocking

    @overload
    def __get__(self, owner: Blocking, kind: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, owner: Awaited, kind: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, owner: None, kind: type) -> Callable[..., Any]: ...
    def __get__(self, owner: object, kind: type) -> Callable[..., Any]:
        method = self._blocking if issubclass(kind, Blocking) else self._awaited
        return method.__get__(owner, kind)


class action_giving_self(action[P, Any]):
    """For one that returns `Self`, which type checkers cannot follow through a decorator."""

    @overload
    def __get__(self, owner: AnyBlocking, kind: type) -> Callable[P, AnyBlocking]: ...
    @overload
    def __get__(
        self, owner: AnyAwaited, kind: type
    ) -> Callable[P, Coroutine[Any, Any, AnyAwaited]]: ...
    @overload
    def __get__(self, owner: None, kind: type) -> Callable[..., Any]: ...
    def __get__(self, owner: Any, kind: type) -> Callable[..., Any]:
        return super().__get__(owner, kind)
