"""Keeping hold of asyncio tasks, so that none outlives its owner or fails unseen."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel, and wait until they have cleaned up."""
    pending = list(tasks)
    for task in pending:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)


async def gather_all(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest."""
    pending = list(coroutines)
    if len(pending) < 2:
        return [await coroutine for coroutine in pending]
    tasks = [asyncio.create_task(coroutine) for coroutine in pending]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


class Background:
    def __init__(self, on_error: Callable[[BaseException], None] | None = None) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_error = on_error

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close(self) -> None:
        await cancel_all(self._tasks)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            if self._on_error:
                self._on_error(error)
            else:
                log.error("Background work failed", exc_info=error)


class Fatal:
    """The first error that a node cannot go on after."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []
        self._happened = asyncio.Event()

    def report(self, error: BaseException) -> None:
        self._errors.append(error)
        self._happened.set()

    async def wait(self) -> BaseException:
        await self._happened.wait()
        return self._errors[0]
