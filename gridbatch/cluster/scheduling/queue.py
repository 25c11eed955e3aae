"""The tasks of a stage that are ready to run, by where they would best run."""

from collections import OrderedDict
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
_CHOICES = 8


class TaskQueue(Generic[T]):
    def __init__(self) -> None:
        self.holders: dict[T, tuple[str, ...]] = {}
        self.by_worker: dict[str, OrderedDict[T, None]] = {}
        self.anywhere: OrderedDict[T, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self.holders)

    def add(self, task: T, holders: tuple[str, ...]) -> None:
        self.holders[task] = holders
        for holder in holders:
            if holder not in self.by_worker:
                self.by_worker[holder] = OrderedDict()
            self.by_worker[holder][task] = None
        if not holders:
            self.anywhere[task] = None

    def remove(self, task: T) -> None:
        self.anywhere.pop(task, None)
        for holder in self.holders.pop(task):
            del self.by_worker[holder][task]
            if not self.by_worker[holder]:
                del self.by_worker[holder]

    def best_for(self, worker: str) -> T | None:
        """One of its own, leaving those that a holder with little else to do could take."""
        own = self.by_worker.get(worker)
        if not own:
            return next(iter(self.anywhere), None)
        best, best_length = None, 0
        for task in islice(own, _CHOICES):
            shortest = len(self.holders) + 1
            for holder in self.holders[task]:
                if holder != worker and (length := len(self.by_worker[holder])) < shortest:
                    shortest = length
            if shortest > best_length:
                best, best_length = task, shortest
        return best

    def last_of(self, worker: str) -> T | None:
        return next(reversed(self.by_worker.get(worker, ())), None)
