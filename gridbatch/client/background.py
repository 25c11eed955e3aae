"""The client's own event loop, on a thread of its own.

Leases must be renewed, and jobs watched, even while the user's program computes or sleeps. So all
of the client's I/O runs here, and the async and blocking interfaces both just wait for it.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

import uvloop

from gridbatch.model.errors import JobCancelledError, UsageError
from gridbatch.model.warnings import Notices

T = TypeVar("T")
P = ParamSpec("P")
_END: Any = object()


class Background:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._work: set[asyncio.Task[Any]] = set()
        self.is_stopped = False
        self._thread = threading.Thread(target=self._run, name="gridbatch-client", daemon=True)
        self._thread.start()

    def start(
        self, work: Coroutine[Any, Any, T], notices: Notices | None = None
    ) -> concurrent.futures.Future[T]:
        if self.is_stopped:
            work.close()
            raise UsageError("This connection is closed. Use a table inside its `with` block.")
        return asyncio.run_coroutine_threadsafe(
            self._tracked(work, notices or Notices()), self._loop
        )

    async def wait(self, work: Coroutine[Any, Any, T], notices: Notices | None = None) -> T:
        notices = notices or Notices()
        with notices.passed_on():
            return await asyncio.wrap_future(self.start(work, notices))

    def block(self, work: Coroutine[Any, Any, T], notices: Notices | None = None) -> T:
        notices = notices or Notices()
        with notices.passed_on():
            future = self.start(work, notices)
            try:
                return future.result()
            finally:
                future.cancel()  # Ctrl-C stops the work too.

    async def wait_each(self, items: AsyncGenerator[T, None]) -> AsyncIterator[T]:
        notices = Notices()
        try:
            while (item := await self.wait(_next(items), notices)) is not _END:
                yield item
        finally:
            self._abandon(items)

    def block_each(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        notices = Notices()
        try:
            while (item := self.block(_next(items), notices)) is not _END:
                yield item
        finally:
            self._abandon(items)

    async def cancel_other_work(self) -> None:
        """On this loop: cancel what callers started, and let it clean up."""
        others = self._work - {asyncio.current_task()}
        for task in others:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def stop(self) -> None:
        self.is_stopped = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _abandon(self, items: AsyncGenerator[Any, None]) -> None:
        if not self.is_stopped:
            self.start(_close(items))

    async def _tracked(self, work: Coroutine[Any, Any, T], notices: Notices) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._work.add(task)
        try:
            with notices.collecting():
                return await work
        finally:
            self._work.discard(task)

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but cancelling waits for the call, so clean-up cannot race it."""
    return await interruptibly(functools.partial(work, *args, **kwargs), lambda: None)


async def interruptibly(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """`in_thread`, for a call that `interrupt` can cut short."""
    call = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        interrupt()
        await asyncio.gather(call, return_exceptions=True)
        raise


async def consumed_in_thread(
    items: AsyncGenerator[T, None],
    consume: Callable[[Iterator[T]], None],
    interrupt: Callable[[], None],
) -> None:
    """For a library that pulls its input. Once this is cancelled, its next pull raises."""
    loop, is_cancelled = asyncio.get_running_loop(), False

    def pulled() -> Iterator[T]:
        while True:
            item = asyncio.run_coroutine_threadsafe(_next(items), loop).result()
            if is_cancelled:
                raise JobCancelledError("The write was cancelled.")
            if item is _END:
                return
            yield item

    def stop() -> None:
        nonlocal is_cancelled
        is_cancelled = True
        interrupt()

    await interruptibly(lambda: consume(pulled()), stop)


async def each_in_thread(items: Iterator[T]) -> AsyncIterator[T]:
    while (item := await in_thread(next, items, _END)) is not _END:
        yield item


async def _next(items: AsyncGenerator[T, None]) -> T:
    return await anext(items, _END)


async def _close(items: AsyncGenerator[Any, None]) -> None:
    # One that was cancelled in mid-step is still running, and is already closing itself.
    with contextlib.suppress(RuntimeError):
        await items.aclose()
