"""Which segments are worth merging, and when."""

import enum
from collections.abc import Mapping, Sequence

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
_BUSY_DEAD_SHARE = 0.25
"""While changes come, a chunk is rewritten once this much of it is dead. It bounds the disk."""
_QUIET_DEAD_SHARE = 0.1

Segments = Sequence[SegmentRow]
Dead = Mapping[str, int]
"""The number of dead records in each segment that has any."""


class Effort(enum.Enum):
    BUSY = enum.auto()
    """Appends keep coming, so only segments of like size are merged."""
    QUIET = enum.auto()
    """They have stopped, so what they left is settled into one segment, or into few."""
    FULL = enum.auto()


def runs_to_merge(chunks: Sequence[Segments], effort: Effort, dead: Dead) -> list[Segments]:
    """For each chunk, its last few segments to merge into one without their dead, or none."""
    if effort is Effort.FULL:
        return [c if len(c) > 1 or _dead_bytes(c, dead) or _lacks_ranges(c) else () for c in chunks]
    if effort is Effort.QUIET:
        runs = [_settling_run(chunk, dead) for chunk in chunks]
        if not any(len(run) > 1 and _appends(run) >= _QUIET_APPENDS for run in runs):
            runs = [() for _ in chunks]
        runs = _with_wasteful(chunks, runs, dead, _QUIET_DEAD_SHARE)
    else:
        runs = [_like_sized_run(chunk) for chunk in chunks]
        if not any(len(run) >= _BUSY_RUN_SEGMENTS and _appends(run) for run in runs):
            runs = [() for _ in chunks]
        runs = _with_wasteful(chunks, runs, dead, _BUSY_DEAD_SHARE)
    return [run if len(run) > 1 or _dead_bytes(run, dead) else () for run in runs]


def _with_wasteful(
    chunks: Sequence[Segments], runs: list[Segments], dead: Dead, share: float
) -> list[Segments]:
    """Once a chunk has that share of dead bytes, take all of each chunk that is close to it."""
    shares = [_dead_bytes(c, dead) / max(1, sum(row.num_bytes for row in c)) for c in chunks]
    if max(shares) < share:
        return runs
    return [
        c if own >= share * 0.75 else run for c, run, own in zip(chunks, runs, shares, strict=True)
    ]


def _dead_bytes(run: Segments, dead: Dead) -> float:
    return sum(row.num_bytes * dead[row.id] / row.num_records for row in run if row.id in dead)


def _lacks_ranges(run: Segments) -> bool:
    return not all(segment.statistics for segment in run)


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


def _settling_run(chunk: Segments, dead: Dead) -> Segments:
    start, total_bytes, settled_bytes = len(chunk), 0.0, 0
    for position in reversed(range(len(chunk))):
        total_bytes += chunk[position].num_bytes + _dead_bytes([chunk[position]], dead)
        if not chunk[position].appends:
            settled_bytes = max(settled_bytes, chunk[position].num_bytes)
        worthwhile_bytes = _QUIET_REWRITE_RATIO * (total_bytes - settled_bytes)
        if settled_bytes <= max(worthwhile_bytes, _CHEAP_REWRITE_BYTES):
            start = position
    return chunk[start:] if _appends(chunk[start:]) else ()
