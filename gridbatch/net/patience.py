"""A timeout that measures lack of progress, and only while this process is running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_CHECKS = 8


@contextlib.asynccontextmanager
async def patience(
    seconds: float, made_progress: Callable[[], bool] = lambda: False
) -> AsyncIterator[None]:
    """Raise TimeoutError once the block has made no progress for `seconds`.

    It counts checks instead of reading a clock. However long this process is frozen or its loop is
    blocked, that is one check, and what the peer sent meanwhile is read before the next.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    # It refers to itself, so what it closes over lasts until a collection. The timeout leads to the
    # task and its result, and so is an argument.
    def check(timeout: asyncio.Timeout, checks_left: int) -> None:
        nonlocal timer
        if made_progress():
            checks_left = _CHECKS
        if checks_left:
            timer = loop.call_later(seconds / _CHECKS, check, timeout, checks_left - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / _CHECKS, check, timeout, _CHECKS - 1)
        try:
            yield
        finally:
            timer.cancel()
