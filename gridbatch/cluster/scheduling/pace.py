"""How long a stage's tasks take, and so which attempt is late."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

_SAMPLES = 15
_SETTLED_AFTER = 100
"""From this many tasks on, the medians are worked out once for each new set of samples."""
_LATE_FACTOR = 2.0
_LATE_MARGIN_SECONDS = 1.0


class InputSize(NamedTuple):
    num_bytes: int = 0
    num_records: int = 0
    """Of stored tables only."""


class Pace:
    def __init__(self) -> None:
        self.num_finished = 0
        self.steady_workers: set[str] = set()
        """Those that have finished one of the stage's tasks in good time."""
        self.typical_seconds = 0.0
        self.slowest_seconds = 0.0
        """Of the tasks that were not late. The first ones, which load code, set it."""
        self._typical_size = InputSize()
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=_SAMPLES)

    def add(self, worker: str, seconds: float, size: InputSize) -> None:
        if self.num_finished < 3 or seconds <= self.late_seconds(size):
            self.steady_workers.add(worker)
            scale = self._scale(size) if self.num_finished else 1
            self.slowest_seconds = max(self.slowest_seconds, seconds / scale)
        self.num_finished += 1
        self._samples.append((seconds, *size))
        if self.num_finished > _SETTLED_AFTER and self.num_finished % _SAMPLES:
            return
        self.typical_seconds, num_bytes, num_records = map(
            median_low, zip(*self._samples, strict=True)
        )
        self._typical_size = InputSize(int(num_bytes), int(num_records))

    def expected_seconds(self, size: InputSize) -> float:
        return self.typical_seconds * self._scale(size)

    def late_seconds(self, size: InputSize) -> float:
        """Past this, a second attempt by a worker that has the input is worth its cost."""
        expected = self.expected_seconds(size)
        return max(
            expected * _LATE_FACTOR, expected + _LATE_MARGIN_SECONDS, self.slowest_seconds * 1.5
        )

    def very_late_seconds(self, size: InputSize) -> float:
        """Past this, it is worth moving the input too."""
        return max(self.late_seconds(size) + _LATE_MARGIN_SECONDS, self.expected_seconds(size) * 3)

    def _scale(self, size: InputSize) -> float:
        # Squared, because the work on a hot key can grow that fast, and no backup would help.
        typical = self._typical_size
        return float(
            max(
                1.0,
                size.num_bytes / max(typical.num_bytes, 1),
                size.num_records / max(typical.num_records, 1),
            )
            ** 2
        )
