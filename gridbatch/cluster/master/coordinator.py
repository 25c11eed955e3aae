"""The scheduler's shell: carries its orders to the workers, and their events and the time to it."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gridbatch.cluster.background import gather_all
from gridbatch.cluster.orders import Orders, Printed, WorkerInfo, attempt_name
from gridbatch.cluster.protocol import Join, Obey, Tell, Welcome
from gridbatch.cluster.scheduling.scheduler import REVIEW_SECONDS, Scheduler
from gridbatch.cluster.scheduling.state import Attempt
from gridbatch.model.errors import Failure, UnreachableError
from gridbatch.net.channel import Channel
from gridbatch.net.patience import patience

log = logging.getLogger(__name__)


@dataclass
class _Link:
    orders: Orders = field(default_factory=Orders)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    is_replaced: bool = False


class Coordinator:
    def __init__(
        self,
        scheduler: Scheduler,
        on_settled: Callable[[str, Failure | None], None],
        on_printed: Callable[[Printed], None],
        on_fatal: Callable[[BaseException], None],
    ) -> None:
        """`on_settled` hears of each job whose tasks have all run, or that has failed."""
        self.scheduler = scheduler
        self.worker_joined = asyncio.Event()
        self._on_settled = on_settled
        self._on_printed = on_printed
        self._on_fatal = on_fatal
        self._links: dict[str, _Link] = {}
        self._soon: asyncio.Handle | None = None
        self._review: asyncio.TimerHandle | None = None

    def decide_soon(self) -> None:
        """Call this after telling the scheduler something."""
        self._soon = self._soon or asyncio.get_running_loop().call_soon(self._decide)

    def close(self) -> None:
        for handle in (self._soon, self._review):
            if handle:
                handle.cancel()

    async def serve_worker(self, join: Join, channel: Channel, welcome: Welcome) -> None:
        """The worker is in the cluster for as long as this runs."""
        worker, link = join.worker, _Link()
        await channel.send(welcome)
        if earlier := self._links.get(worker.id):
            earlier.is_replaced = True
            earlier.has_news.set()
        self._links[worker.id] = link
        self.scheduler.add_worker(worker, time.monotonic())
        self.worker_joined.set()
        self.decide_soon()
        log.info("Worker %s at %s joined with %d slots", worker.id, worker.address, worker.slots)
        reason = "its connection was closed."
        try:
            await gather_all(
                [self._send(link, channel), self._hear(worker, channel, welcome.dead_after_seconds)]
            )
        except UnreachableError as error:
            reason = str(error)
            raise
        finally:
            log.info("Worker %s at %s left: %s", worker.id, worker.address, reason)
            if not link.is_replaced:
                del self._links[worker.id]
            self.scheduler.remove_worker(worker.id, worker.incarnation, reason, time.monotonic())
            self.decide_soon()

    async def _send(self, link: _Link, channel: Channel) -> None:
        while True:
            await link.has_news.wait()
            if link.is_replaced:
                raise UnreachableError("another worker with its id has joined.")
            link.has_news.clear()
            orders, link.orders = link.orders, Orders()
            await channel.send(Obey(orders))

    async def _hear(self, worker: WorkerInfo, channel: Channel, dead_after_seconds: float) -> None:
        while True:
            try:
                async with patience(dead_after_seconds, channel.hearing_check()):
                    events = (await channel.receive(Tell))[0].events
            except TimeoutError:
                raise UnreachableError(f"it was silent for {dead_after_seconds:g} s.") from None
            for printed in events.printed:
                self._on_printed(printed)
            self.scheduler.take_events(worker.id, worker.incarnation, events, time.monotonic())
            self.decide_soon()

    def _decide(self) -> None:
        self._soon = None
        try:
            decisions = self.scheduler.decide(time.monotonic())
        except Exception as error:
            self._on_fatal(error)  # A restart rebuilds the scheduler from the job store.
            return
        for attempt in decisions.failed_attempts:
            _log_failure(attempt)
        for worker_id, orders in decisions.orders.items():
            link = self._links[worker_id]
            link.orders.extend(orders)
            link.has_news.set()
        for job in decisions.completed:
            self._on_settled(job.graph.id, None)
        for job, failure in decisions.failed:
            self._on_settled(job.graph.id, failure)
        if self.scheduler.is_busy and self._review is None:
            self._review = asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._on_review)

    def _on_review(self) -> None:
        self._review = None
        self.decide_soon()


def _log_failure(attempt: Attempt) -> None:
    task, stage = attempt.task, attempt.task.stage
    assert attempt.failure is not None
    log.info(
        "%s failed on worker %s: %r",
        attempt_name(stage.job.graph.id, stage.index, task.index, attempt.number),
        attempt.worker.info.id,
        attempt.failure.message,
    )
