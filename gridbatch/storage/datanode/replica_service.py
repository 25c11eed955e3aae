"""A data node's work on its own replicas: taking, serving, checking and copying them."""

import asyncio
import logging
import random
import time

from gridbatch.model.errors import GridBatchError, UnreachableError
from gridbatch.model.units import MIB
from gridbatch.net.channel import Channel
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.shaping import TokenBucket
from gridbatch.storage.datanode.chain import Downstream
from gridbatch.storage.datanode.replica_store import ReplicaStore
from gridbatch.storage.errors import DamagedSegmentError
from gridbatch.storage.messages import (
    CopyOrder,
    GetSegment,
    Piece,
    PutSegment,
    Stored,
    Verified,
)
from gridbatch.storage.transfer import fetch_file, open_checked, read_pieces, receive_file

COPY_BYTES_PER_SECOND = 64 * MIB
COPY_SHARE_OF_LINK = 0.5
SCRUB_BYTES_PER_SECOND = 8 * MIB
SCRUB_REST_SECONDS = 30.0
_SCRUB_REST_PER_SECOND_OF_WORK = 10
_CONCURRENT_COPIES = 4

log = logging.getLogger(__name__)


class ReplicaService:
    def __init__(self, endpoint: Endpoint, node_id: str, store: ReplicaStore) -> None:
        self._store = store
        self.failed_copies: set[str] = set()
        self.has_urgent_news = asyncio.Event()
        self._endpoint = endpoint
        self._node_id = node_id
        self._trusted: set[str] | None = None
        """None until damage is found. Then only the replicas that were checked after it."""
        link_share = COPY_SHARE_OF_LINK * (endpoint.link.bytes_per_second or float("inf"))
        self._copy_rate = TokenBucket(min(COPY_BYTES_PER_SECOND, link_share))
        self._copy_slots = asyncio.Semaphore(_CONCURRENT_COPIES)

    def check_addressee(self, node_id: str) -> None:
        if node_id != self._node_id:
            raise UnreachableError(f"Worker {node_id} is no longer at this address.")

    async def on_put(self, request: PutSegment, channel: Channel) -> None:
        self.check_addressee(request.chain[0].id)
        draft = self._store.draft_path()
        async with Downstream(self._endpoint, request.segment, request.chain[1:]) as downstream:
            await receive_file(channel, draft, downstream.send, syncs_early=True)
            await self._store.install(request.segment, draft)
            rest = await downstream.result()
        await channel.send(Stored((self._node_id, *rest.nodes), rest.failure))

    async def on_get(self, request: GetSegment, channel: Channel) -> None:
        if request.segment not in self._store.held:
            raise DamagedSegmentError(f"Worker {self._node_id} has no intact replica.")
        try:
            with await open_checked(self._store.path(request.segment)) as file:
                async for piece, data in read_pieces(file):
                    await channel.send(piece, data)
        except DamagedSegmentError:
            await self.verify(request.segment)
            raise

    async def verify_all(self) -> Verified:
        held = dict(self._store.held)
        damaged = [
            segment
            for segment in held
            if not await self.verify(segment) and segment in self._store.damaged
        ]
        return Verified(len(held), sum(held.values()), tuple(damaged))

    def is_trusted(self, segment: str) -> bool:
        return segment in self._store.held and (self._trusted is None or segment in self._trusted)

    async def is_usable(self, segment: str) -> bool:
        """Damage seldom comes alone, and a task should not fail once for each bad replica."""
        return self.is_trusted(segment) or await self.verify(segment)

    async def verify(self, segment: str, rate: TokenBucket | None = None) -> bool:
        """Read a replica through, and return whether it is held and intact."""
        if segment not in self._store.held:
            return False
        try:
            with await open_checked(self._store.path(segment)) as file:
                async for _, data in read_pieces(file):
                    if rate:
                        await asyncio.sleep(rate.charge(len(data), time.monotonic()))
        except DamagedSegmentError as error:
            if segment in self._store.held:
                log.warning("%s", error)
                self._store.quarantine(segment)
                self._trusted = set()
                self.has_urgent_news.set()
            return False
        if self._trusted is not None:
            self._trusted.add(segment)
        return segment in self._store.held

    async def scrub_for_ever(self) -> None:
        rate, work_seconds = TokenBucket(SCRUB_BYTES_PER_SECOND), 0.0
        while True:
            await asyncio.sleep(
                max(SCRUB_REST_SECONDS, work_seconds * _SCRUB_REST_PER_SECOND_OF_WORK)
            )
            started = time.monotonic()
            # In random order, so that a node that is often restarted still gets to them all.
            for segment in random.Random().sample(list(self._store.held), len(self._store.held)):
                try:
                    await self.verify(segment, rate)
                except GridBatchError as error:
                    log.warning("Could not scrub a replica: %s", error)
            work_seconds = time.monotonic() - started

    async def copy(self, order: CopyOrder) -> None:
        async def pace(_: Piece, data: bytes) -> None:
            await asyncio.sleep(self._copy_rate.charge(len(data), time.monotonic()))

        async with self._copy_slots:
            for source in order.sources:
                draft = self._store.draft_path()
                try:
                    await fetch_file(self._endpoint, source, order.segment, draft, pace)
                    await self._store.install(order.segment, draft)
                    break
                except GridBatchError as error:
                    log.warning("Could not copy %s from %s: %s", order.segment, source.id, error)
            else:
                self.failed_copies.add(order.segment)
        self.has_urgent_news.set()
