"""Counting and limiting the bytes that enter and leave a node."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from gridbatch.model.units import KIB
from gridbatch.net.addresses import split_address

BURST_SECONDS = 0.02
_MIN_TURN_BYTES = 64 * KIB


class TokenBucket:
    """A bucket that carries debt, so that a sleep that is rounded or late costs no accuracy."""

    def __init__(self, bytes_per_second: float) -> None:
        self._bytes_per_second = bytes_per_second
        self._paid_at = float("-inf")
        self.turn_bytes = max(_MIN_TURN_BYTES, int(bytes_per_second * BURST_SECONDS))
        """What a stream takes at once. Each turn costs a timer, so a fast link has large ones."""

    def charge(self, num_bytes: int, now: float) -> float:
        """Take the bytes, and return the seconds until those taken before them are paid for."""
        start = max(self._paid_at, now - BURST_SECONDS)
        self._paid_at = start + num_bytes / self._bytes_per_second
        return max(start - now, 0.0)


class Direction:
    """One direction of a link: its count, its own bucket and those of particular peers."""

    def __init__(self, rate: float | None, peer_rates: Mapping[str, float]) -> None:
        self.num_bytes = 0
        self._link_buckets = [TokenBucket(rate)] if rate else []
        self._peer_buckets = {
            split_address(peer, default_port=0): TokenBucket(peer_rate)
            for peer, peer_rate in peer_rates.items()
        }

    def lane(self, peer_names: Sequence[tuple[str, int]]) -> "Lane":
        """Return the lane for a peer known by these hosts and ports. HOST:PORT beats HOST."""
        keys = [*peer_names, *((host, 0) for host, _ in peer_names)]
        matches = [self._peer_buckets[key] for key in keys if key in self._peer_buckets]
        return Lane(self, matches[:1] + self._link_buckets)


class Lane:
    """One connection's way through a direction of a link."""

    def __init__(self, direction: Direction, buckets: Sequence[TokenBucket]) -> None:
        self._direction = direction
        self._buckets = buckets

    def count(self, num_bytes: int) -> None:
        """Let control traffic pass at once. Bulk traffic pays for it."""
        self._direction.num_bytes += num_bytes
        for bucket in self._buckets:
            bucket.charge(num_bytes, time.monotonic())

    async def pace(self, num_bytes: int) -> None:
        """Wait until bulk traffic may pass, in short turns so that streams share the link."""
        step_bytes = min((bucket.turn_bytes for bucket in self._buckets), default=num_bytes)
        for offset in range(0, num_bytes, step_bytes):
            turn_bytes = min(step_bytes, num_bytes - offset)
            for bucket in self._buckets:
                if seconds := bucket.charge(turn_bytes, time.monotonic()):
                    await asyncio.sleep(seconds)
            self._direction.num_bytes += turn_bytes


class Link:
    """A node's network link. Each limit holds for each direction separately."""

    def __init__(
        self,
        bytes_per_second: float | None = None,
        peer_bytes_per_second: Mapping[str, float] | None = None,
    ) -> None:
        self.bytes_per_second = bytes_per_second
        self.outward = Direction(bytes_per_second, peer_bytes_per_second or {})
        self.inward = Direction(bytes_per_second, peer_bytes_per_second or {})

    @property
    def bytes_sent(self) -> int:
        return self.outward.num_bytes

    @property
    def bytes_received(self) -> int:
        return self.inward.num_bytes
