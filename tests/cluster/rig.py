"""The scheduler on a made-up clock, with workers whose tasks take a stated time."""

import heapq

from gridbatch.cluster.orders import Events, TaskDone, TaskFailed, WorkerInfo
from gridbatch.cluster.scheduling.scheduler import REVIEW_SECONDS, Scheduler
from gridbatch.model.errors import Failure
from gridbatch.model.graph import JobGraph, Stage, TableInput
from gridbatch.model.tables import Chunk, Segment, TableVersion


def stored(holders, sizes=None):
    """A table with a chunk on each string of one-letter workers."""
    sizes = sizes or [10**6] * len(holders)
    chunks = tuple(
        Chunk((Segment(f"s{number}", size // 100, size, tuple(nodes)),))
        for number, (nodes, size) in enumerate(zip(holders, sizes, strict=True))
    )
    return TableVersion("table", "table", 1, b"schema", None, chunks, 1)


def graph(*stages, tables=(), job_id="job", **options):
    return JobGraph(job_id, "", tuple(tables), stages, **options)


def stage(num_tasks, *stage_inputs, **options):
    return Stage("step", num_tasks, b"program", stage_inputs=stage_inputs, **options)


def scan(*tables, **options):
    inputs = tuple(TableInput(number) for number in range(len(tables)))
    return graph(stage(len(tables[0].chunks), table_inputs=inputs, **options), tables=tables)


class Rig:
    def __init__(self, workers="abcd", slots=1, **options):
        self.scheduler = Scheduler(**options)
        self.now = 0.0
        self.started = []
        """Each order, with its worker."""
        self.running = {}
        self.completed_at = {}
        self.failures = {}
        self._num_parts = {}
        self._ends = []
        self._num_timed = 0
        for name in workers:
            self.join(name, slots)

    def join(self, name, slots=1, rack=None, link=None):
        self.scheduler.add_worker(WorkerInfo(name, "1", name, rack, slots, 1, link), self.now)

    def lose(self, name):
        self.scheduler.remove_worker(name, "1", "killed.", self.now)
        self.running = {n: each for n, each in self.running.items() if each[0] != name}
        return self.decide()

    def submit(self, job_graph, placements=None, **options):
        job = self.scheduler.submit(job_graph, placements or {}, self.now, **options)
        self.decide()
        return job

    def decide(self):
        """Return the stage and task of each attempt that this starts."""
        decisions = self.scheduler.decide(self.now)
        self.completed_at |= {job.graph.id: self.now for job in decisions.completed}
        self.failures |= {job.graph.id: failure for job, failure in decisions.failed}
        first = len(self.started)
        for worker, orders in decisions.orders.items():
            for order in orders.runs:
                self.started.append((worker, order))
                self.running[order.attempt] = (worker, order)
                if order.spec:
                    self._num_parts[order.job, order.stage] = order.spec.num_parts
            for attempt in orders.cancels:
                del self.running[attempt]
        return sorted((order.stage, order.task) for _, order in self.started[first:])

    def attempt_of(self, stage_number, task):
        return next(
            number
            for number, (_, order) in self.running.items()
            if (order.stage, order.task) == (stage_number, task)
        )

    def finish(self, attempt, seconds=1.0, digest=0, **facts):
        worker, order = self.running.pop(attempt)
        sizes = (1000,) * self._num_parts[order.job, order.stage]
        return self.tell(worker, done=[TaskDone(attempt, digest, seconds, sizes, **facts)])

    def fail(self, attempt, cause, lost=(), kind="JobError"):
        worker, _ = self.running.pop(attempt)
        return self.tell(
            worker, failed=[TaskFailed(attempt, cause, Failure(kind, "It broke."), lost)]
        )

    def tell(self, worker, **events):
        self.scheduler.take_events(worker, "1", Events(**events), self.now)
        return self.decide()

    def run(self, seconds_for=lambda worker, order: 1.0, until=10_000.0):
        """Let time pass until every job is done, and return the time."""
        while self.scheduler.is_busy and self.now < until:
            for worker, order in self.started[self._num_timed :]:
                self._num_timed += 1
                seconds = seconds_for(worker, order)
                heapq.heappush(self._ends, (self.now + seconds, order.attempt, seconds))
                self.scheduler.take_events(worker, "1", Events(began=[order.attempt]), self.now)
            if self._ends and self._ends[0][0] <= self.now + REVIEW_SECONDS:
                self.now, attempt, seconds = heapq.heappop(self._ends)
                if attempt in self.running:
                    self.finish(attempt, seconds)
            else:
                self.now += REVIEW_SECONDS
                self.decide()
        return self.now

    def moved(self):
        """The attempts that ran where some of their table input does not lie."""
        return [
            (worker, order.task)
            for worker, order in self.started
            if any(worker not in s.nodes for read in order.chunks for s in read.segments)
        ]
