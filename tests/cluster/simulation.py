"""The real scheduler against simulated workers that die, straggle and repeat themselves.

    python -m tests.cluster.simulation --seeds 10000

Records are numbers. Some stages route them at random, so a rerun gives other output.
"""

import argparse
import heapq
import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

from gridbatch.cluster.orders import Cause, Events, TaskDone, TaskFailed, WorkerInfo
from gridbatch.cluster.scheduling import summary
from gridbatch.cluster.scheduling.scheduler import REVIEW_SECONDS, Scheduler
from gridbatch.model.errors import Failure
from gridbatch.model.graph import JobGraph, Stage, StageInput, TableInput
from gridbatch.model.tables import Chunk, SaveMode, Segment, TableVersion, Target
from tests.cluster.invariants import check_invariants

RECORDS_PER_CHUNK = 4
TIME_LIMIT_SECONDS = 600
TARGET = Target("saved", SaveMode.CREATE)
FAULT = Failure("JobError", "simulated")


def random_graph(rng, job_id, nodes):
    """A chain of stages, each of whose records go on to the next, with side branches that save."""
    width = rng.randint(1, 8)
    holders = [tuple(rng.sample(nodes, rng.randint(1, min(3, len(nodes))))) for _ in range(width)]
    chunks = tuple(Chunk((Segment("input", RECORDS_PER_CHUNK, 1000, on),)) for on in holders)
    stages, inputs, source = [], {"table_inputs": (TableInput(0),)}, None
    for _ in range(rng.randint(0, 3)):
        shuffles, next_width = rng.random() < 0.6, rng.randint(1, 8)
        program = rng.choice([b"random", b"steady"])
        options = {"num_parts": next_width if shuffles else 1, "stays_local": rng.random() < 0.5}
        stages.append(Stage("step", width, program, **inputs, **options))
        earlier, source = source, len(stages) - 1
        reads = [StageInput(source, part_per_task=True)]
        if not shuffles:
            shares = tuple(tuple(range(task, width, next_width)) for task in range(next_width))
            reads = [StageInput(source, producers=shares)]
        if earlier is not None and rng.random() < 0.3:
            reads.append(StageInput(earlier, is_bulk=False))
        width, inputs = next_width, {"stage_inputs": tuple(reads)}
        if rng.random() < 0.3:
            stages.append(Stage("branch", width, b"steady", **inputs, target=TARGET))
    has_result = rng.random() < 0.4
    ending = {"num_parts": 1} if has_result else {"target": TARGET, "placement_chunks": width}
    stages.append(Stage("last", width, b"steady", **inputs, **ending))
    table = TableVersion("table", "table", 1, b"", None, chunks, 3)
    result_stage = len(stages) - 1 if has_result else None
    return JobGraph(job_id, "", (table,), tuple(stages), result_stage)


@dataclass
class SimulatedWorker:
    info: WorkerInfo
    slowness: float
    is_up: bool = True
    specs: dict = field(default_factory=dict)
    told: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    """Of each attempt that it has or runs."""
    outputs: dict = field(default_factory=dict)


class Simulation:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.scheduler = Scheduler(backup_tasks=rng.random() < 0.8)
        self.now = 0.0
        self.agenda = []
        self.serial = itertools.count()
        self.nodes = [f"w{number}" for number in range(rng.randint(1, 6))]
        self.workers = {}
        self.faults_left = rng.randint(0, 3)
        """Of those that count against a task, of which only so many are forgiven."""
        self.was_calm = True
        self.written = {}
        """The records of each attempt, by part."""
        self.digests = {}
        self.digests_read = {}
        self.unfinished = set()
        self.happenings = Counter()

    def run(self):
        rng = self.rng
        for node in self.nodes:
            self.after(rng.choice([0, 0, rng.uniform(0, 3)]), self.join, node)
        for number in range(rng.randint(1, 3)):
            graph = random_graph(rng, f"job{number}", self.nodes)
            self.unfinished.add(graph.id)
            self.after(rng.uniform(0, 2), self.submit, graph)
        for _ in range(rng.randint(0, 6)):
            self.after(rng.uniform(0, 8), self.kill, rng.choice(self.nodes))
        self.tick()
        while self.unfinished:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            assert self.now < TIME_LIMIT_SECONDS, f"{self.unfinished} never ended"
            action(*arguments)
            self.decide()
        self.decide()
        for worker in self.workers.values():
            assert not (worker.is_up and worker.jobs), "an ended job's files are left"
        return self.happenings

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.serial), action, arguments))

    def tick(self):
        self.after(REVIEW_SECONDS * 3, self.tick)

    def submit(self, graph):
        width = graph.stages[-1].num_tasks
        placement = tuple((self.rng.choice(self.nodes),) for _ in range(width))
        self.scheduler.submit(graph, {width: placement}, self.now)

    def join(self, node):
        rng = self.rng
        info = WorkerInfo(
            node, str(next(self.serial)), node, rng.choice("ab"), rng.randint(1, 3), 1
        )
        self.workers[node] = SimulatedWorker(info, rng.choice([1, 1, 1, 1, 15]))
        self.scheduler.add_worker(info, self.now)

    def kill(self, node):
        worker = self.workers.get(node)
        if worker and worker.is_up:
            worker.is_up = self.was_calm = False
            # It may be back before the master has noticed that it went.
            self.after(self.rng.uniform(0, 1), self.notice_death, worker.info)
            self.after(self.rng.uniform(0, 4), self.join, node)

    def notice_death(self, info):
        self.scheduler.remove_worker(info.id, info.incarnation, "killed", self.now)

    def decide(self):
        decisions = self.scheduler.decide(self.now)
        assert not decisions.failed, decisions.failed
        for node, orders in decisions.orders.items():
            self.obey(self.workers[node], orders)
        check_invariants(self.scheduler, self.digests_read)
        for job in decisions.completed:
            self.complete(job)

    def obey(self, worker, orders):
        for order in orders.runs:
            assert (order.spec is None) == ((order.job, order.stage) in worker.specs)
            spec = worker.specs.setdefault((order.job, order.stage), order.spec)
            sources = []
            for position, read in enumerate(order.parts):
                key = (order.job, order.stage, position)
                worker.told[key] = read.outputs or worker.told[key]
                sources.append(worker.told[key])
            self.digests_read[order.attempt] = [
                [self.digests[attempt] for attempt in source.attempts] for source in sources
            ]
            worker.jobs[order.attempt] = order.job
            self.after(self.rng.uniform(0, 0.3), self.fetch, worker, order, spec, sources)
        for attempt, job in list(worker.jobs.items()):
            if attempt in orders.cancels or job in orders.ended_jobs:
                del worker.jobs[attempt]
                worker.outputs.pop(attempt, None)

    def fetch(self, worker, order, spec, sources):
        if not worker.is_up or order.attempt not in worker.jobs:
            return
        first = order.task * RECORDS_PER_CHUNK
        records = list(range(first, first + RECORDS_PER_CHUNK)) if order.chunks else []
        for source, read, kind in zip(sources, order.parts, spec.stage_inputs, strict=True):
            for holder, attempt in zip(source.holders, source.attempts, strict=True):
                producer = self.workers[source.addresses[holder]]
                if self.is_faulty(0.01):
                    producer.outputs.pop(attempt, None)
                if not producer.is_up or attempt not in producer.outputs:
                    cause = Cause.OUTPUT_LOST if producer.is_up else Cause.PRODUCER_UNREACHABLE
                    failed = TaskFailed(order.attempt, cause, FAULT, (attempt,))
                    # Giving up on a silent peer takes as long as the master does to notice it.
                    self.tell(worker, Events(failed=[failed]), 0 if producer.is_up else 1)
                    return
                if kind.is_bulk:
                    records += producer.outputs[attempt][read.part]
        self.tell(worker, Events(began=[order.attempt]))
        seconds = self.rng.uniform(0.2, 0.5) * worker.slowness
        self.after(seconds, self.finish, worker, order, spec, records, seconds)

    def finish(self, worker, order, spec, records, seconds):
        rng = self.rng
        if not worker.is_up:
            return
        if self.is_faulty(0.03):
            cause = rng.choice([Cause.EXECUTOR_DIED, Cause.WORKER_FAULT, Cause.DAMAGED_SEGMENT])
            self.tell(worker, Events(failed=[TaskFailed(order.attempt, cause, FAULT)]))
            return
        parts = [[] for _ in range(spec.num_parts or 1)]
        for record in records:
            parts[(rng.randrange(99) if spec.program == b"random" else record) % len(parts)] += [
                record
            ]
        self.written[order.attempt] = parts
        self.digests[order.attempt] = digest = hash(tuple(map(tuple, parts)))
        if order.attempt in worker.jobs:  # A cancelled attempt still reports, too late.
            worker.outputs[order.attempt] = parts
        segments = ()
        if spec.target:
            self.tell(worker, Events(storing=[order.attempt]))
            segments = (Segment(str(order.attempt), len(records), 1, (worker.info.id,)),)
        sizes = tuple(map(len, parts[: spec.num_parts]))
        done = TaskDone(order.attempt, digest, seconds, sizes, schema=b"", segments=segments)
        self.tell(worker, Events(done=[done]))

    def is_faulty(self, chance):
        is_faulty = self.faults_left > 0 and self.rng.random() < chance
        self.faults_left -= is_faulty
        self.was_calm &= not is_faulty
        return is_faulty

    def tell(self, worker, events, delay=0):
        self.after(delay + self.rng.uniform(0, 0.05), self.deliver, worker.info, events)
        if self.rng.random() < 0.1:
            self.after(delay + self.rng.uniform(0, 5), self.deliver, worker.info, events)

    def deliver(self, info, events):
        self.scheduler.take_events(info.id, info.incarnation, events, self.now)

    def complete(self, job):
        graph = job.graph
        expected = list(range(graph.stages[0].num_tasks * RECORDS_PER_CHUNK))
        for change in summary.table_changes(job):
            saved = [int(chunk.segments[0].id) for chunk in change.chunks]
            assert self.records_of(saved) == expected, "a record is not saved exactly once"
        if graph.result_stage is not None:
            pieces = summary.result_pieces(job)
            assert self.records_of(piece.attempt for piece in pieces) == expected
            self.after(self.rng.uniform(0, 1), self.read_result, job, pieces)
        else:
            self.end(job)

    def read_result(self, job, pieces):
        for task, piece in list(enumerate(pieces))[job.result_from :]:
            worker = self.workers[piece.address]
            if not worker.is_up or piece.attempt not in worker.outputs:
                self.happenings["results redone"] += 1
                self.scheduler.need_result(job.graph.id, task, piece.attempt)
                return
        self.end(job)

    def records_of(self, attempts):
        return sorted(record for attempt in attempts for record in self.written[attempt][0])

    def end(self, job):
        assert not (self.was_calm and job.retries), "a task was redone though nothing was lost"
        self.happenings.update(retries=job.retries, backups=job.backup_tasks)
        by_task = {}
        for number, attempt in job.attempts.items():
            if attempt.state == "succeeded":
                by_task.setdefault(attempt.task, set()).add(self.digests[number])
        self.happenings["changed outputs"] += sum(len(seen) > 1 for seen in by_task.values())
        self.scheduler.end_job(job.graph.id, self.now)
        self.unfinished.remove(job.graph.id)


def simulate(seeds):
    happenings = Counter()
    for seed in seeds:
        try:
            happenings += Simulation(seed).run()
        except Exception as error:
            error.add_note(
                f"Repeat with: python -m tests.cluster.simulation --first {seed} --seeds 1"
            )
            raise
    return happenings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    totals = simulate(range(options.first, options.first + options.seeds))
    print(f"{options.seeds} seeds passed:", ", ".join(f"{n} {what}" for what, n in totals.items()))
