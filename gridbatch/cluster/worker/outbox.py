"""A worker's events on their way to the master."""

import asyncio
import contextlib

from gridbatch.cluster.orders import Events, Printed, TaskDone, TaskFailed
from gridbatch.cluster.protocol import Tell
from gridbatch.net.channel import Channel


class Outbox:
    """Whatever happens while one message is being sent goes together in the next."""

    def __init__(self) -> None:
        self._events = Events()
        self._filled = asyncio.Event()

    def printed(self, printed: Printed) -> None:
        self._events.printed.append(printed)
        self._filled.set()

    def began(self, attempt: int) -> None:
        self._events.began.append(attempt)
        self._filled.set()

    def storing(self, attempt: int) -> None:
        self._events.storing.append(attempt)
        self._filled.set()

    def done(self, done: TaskDone) -> None:
        self._events.done.append(done)
        self._filled.set()

    def failed(self, failed: TaskFailed) -> None:
        self._events.failed.append(failed)
        self._filled.set()

    async def send_for_ever(self, channel: Channel, heartbeat_seconds: float) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_seconds):
                    await self._filled.wait()
            self._filled.clear()
            events, self._events = self._events, Events()
            await channel.send(Tell(events))
