"""Getting a segment from whichever other worker can give it intact."""

import asyncio
import time
import weakref
from pathlib import Path

from gridbatch.model.errors import DataLossError, NetworkError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Segment
from gridbatch.storage.datanode.replica_store import move_pair, segment_path
from gridbatch.storage.dfs import RETRY_SECONDS, Dfs
from gridbatch.storage.errors import DamagedSegmentError, disk_errors
from gridbatch.storage.messages import Locate, Peer
from gridbatch.storage.transfer import fetch_file

_SHUN_SECONDS = 30.0


class Fetcher:
    def __init__(self, dfs: Dfs) -> None:
        self._dfs = dfs
        self._peers: dict[str, Peer] = {}
        self._unreachable_at: dict[str, float] = {}
        self._locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def fetch(self, segment: Segment, cache_dir: Path) -> tuple[Path, int]:
        """Return the segment's file in `cache_dir`, and 0 bytes if it was there already."""
        path = segment_path(cache_dir, segment.id)
        async with self._locks.setdefault(path, asyncio.Lock()):
            with disk_errors("write in", cache_dir):
                if path.exists():
                    return path, 0
                cache_dir.mkdir(parents=True, exist_ok=True)
                draft = cache_dir / f"{new_id()}.parquet"
                num_bytes = await self._fetch_from_any(segment, draft)
                move_pair(draft, path)
            return path, num_bytes

    async def _fetch_from_any(self, segment: Segment, draft: Path) -> int:
        sources = [self._peers[node] for node in segment.nodes if node in self._peers]
        sources = [source for source in sources if not self._is_shunned(source)]
        causes: dict[str, str] = {}
        started, has_located = time.monotonic(), False
        while True:
            for source in sources:
                try:
                    return await fetch_file(self._dfs.endpoint, source, segment.id, draft)
                except (NetworkError, DamagedSegmentError) as error:
                    causes[source.id] = str(error)
                    if isinstance(error, NetworkError):
                        self._unreachable_at[source.id] = time.monotonic()
            if has_located:
                await asyncio.sleep(RETRY_SECONDS)
            found = await self._dfs.call(Locate(segment.id))
            self._peers.update((holder.id, holder) for holder in found.holders)
            sources, has_located = sorted(found.holders, key=self._is_shunned), True
            has_untried = any(source.id not in causes for source in sources)
            if not has_untried and time.monotonic() - started >= found.patience_seconds:
                raise DataLossError(
                    f"No intact replica of {found.description} can be reached. "
                    + (" ".join(causes.values()) or "No live worker has one.")
                )

    def _is_shunned(self, peer: Peer) -> bool:
        return time.monotonic() < self._unreachable_at.get(peer.id, float("-inf")) + _SHUN_SECONDS
