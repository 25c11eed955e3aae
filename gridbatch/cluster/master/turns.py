"""Taking turns at tables, so that a job that has lost a race wins the next."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

PATIENCE_SECONDS = 60.0


@dataclass
class _Claim:
    tables: frozenset[str]
    is_compaction: bool
    yields_to_compaction: bool
    is_up: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    """First come, first served. The name node's checks keep tables right, so a turn is only a
    courtesy, and no one waits long for it."""

    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}

    async def take(
        self,
        job_id: str,
        tables: Iterable[str],
        *,
        is_compaction: bool = False,
        yields_to_compaction: bool = True,
    ) -> None:
        """It lasts until `leave`, which also ends the wait."""
        claim = _Claim(frozenset(tables), is_compaction, yields_to_compaction)
        claim = self._claims.setdefault(job_id, claim)
        self._call_up()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await claim.is_up.wait()
        claim.is_up.set()

    def leave(self, job_id: str) -> None:
        if claim := self._claims.pop(job_id, None):
            claim.is_up.set()
            self._call_up()

    def _call_up(self) -> None:
        changed: set[str] = set()
        compacted: set[str] = set()
        for claim in self._claims.values():
            if claim.tables.isdisjoint(
                changed | compacted if claim.yields_to_compaction else changed
            ):
                claim.is_up.set()
            (compacted if claim.is_compaction else changed).update(claim.tables)
