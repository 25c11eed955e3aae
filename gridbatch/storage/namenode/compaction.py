"""Which segments are worth merging, and when."""

import enum
from collections.abc import Sequence

from gridbatch.model.units import MIB
from gridbatch.storage.namenode.rows import SegmentRow

QUIET_SECONDS = 5.0
_BUSY_RUN_SEGMENTS = 8
_BUSY_GROWTH = 3
"""While appends come, a merge makes each segment this many times larger. So a byte is rewritten
a logarithmic number of times."""
_QUIET_APPENDS = 4
_QUIET_REWRITE_RATIO = 8
"""A settled segment is rewritten only to take in at least an eighth of its size."""
_CHEAP_REWRITE_BYTES = MIB
"""But for one this small, which costs less to rewrite than to merge at every read."""

Segments = Sequence[SegmentRow]


class Effort(enum.Enum):
    BUSY = enum.auto()
    """Appends keep coming, so only segments of like size are merged."""
    QUIET = enum.auto()
    """They have stopped, so what they left is settled into one segment, or into few."""
    FULL = enum.auto()


def runs_to_merge(chunks: Sequence[Segments], effort: Effort) -> list[Segments]:
    """For each chunk, its last few segments to merge into one, or none."""
    if effort is Effort.FULL:
        runs = list(chunks)
    elif effort is Effort.QUIET:
        runs = [_settling_run(chunk) for chunk in chunks]
        if not any(len(run) > 1 and _appends(run) >= _QUIET_APPENDS for run in runs):
            runs = [() for _ in chunks]
    else:
        runs = [_like_sized_run(chunk) for chunk in chunks]
        if not any(len(run) >= _BUSY_RUN_SEGMENTS and _appends(run) for run in runs):
            runs = [() for _ in chunks]
    return [run if len(run) > 1 else () for run in runs]


def _appends(run: Segments) -> int:
    return sum(segment.appends for segment in run)


def _like_sized_run(chunk: Segments) -> Segments:
    start, total_bytes, largest_bytes = len(chunk), 0, 0
    for position in reversed(range(len(chunk))):
        total_bytes += chunk[position].num_bytes
        largest_bytes = max(largest_bytes, chunk[position].num_bytes)
        if total_bytes >= _BUSY_GROWTH * largest_bytes:
            start = position
    return chunk[start:]


def _settling_run(chunk: Segments) -> Segments:
    start, total_bytes, settled_bytes = len(chunk), 0, 0
    for position in reversed(range(len(chunk))):
        total_bytes += chunk[position].num_bytes
        if not chunk[position].appends:
            settled_bytes = max(settled_bytes, chunk[position].num_bytes)
        worthwhile_bytes = _QUIET_REWRITE_RATIO * (total_bytes - settled_bytes)
        if settled_bytes <= max(worthwhile_bytes, _CHEAP_REWRITE_BYTES):
            start = position
    return chunk[start:] if _appends(chunk[start:]) else ()
