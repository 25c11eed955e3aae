"""Keeping the cycle collector from scanning the records of every batch again and again."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 50_000
"""More than a slice of records and its results come to, so that only real growth is collected."""
_saved_thresholds: list[tuple[int, ...]] = []


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """The blocks of interleaved generators may end in any order; the last one restores."""
    _saved_thresholds.append(gc.get_threshold())
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*_saved_thresholds.pop())
