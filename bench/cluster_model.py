"""The real scheduler, driving modelled workers on a made-up clock.

A task fetches its remote input, reads its input from disk, computes, and writes its output, one
after another. Each phase uses some resources; each resource is shared equally among its users, and
a phase goes at the pace of its smallest share. No node fails, and none is slower than another.
"""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from gridbatch.cluster.orders import Events, RunTask, TaskDone, WorkerInfo
from gridbatch.cluster.scheduling.scheduler import Scheduler
from gridbatch.model.graph import JobGraph
from gridbatch.model.tables import Chunk, Segment
from gridbatch.model.units import GIB

INCARNATION = "first"
_MOST_STEPS_AT_ONCE = 20
_ROUNDING_ERROR = 1e-6
Resource = tuple[str, str | None]
"""A key of `Hardware.capacities`, and whose it is: a node's, or None for everyone's."""


@dataclass(frozen=True)
class Hardware:
    """Rates are in bytes a second, and each node has one slot with one core."""

    nodes: int
    link: float
    """In each direction."""
    core_network: float = math.inf
    disk: float = math.inf
    shared_cores: float = math.inf
    """Of the one machine that all the nodes run on, if they do."""

    def capacities(self) -> dict[str, float]:
        return {
            "inward link": self.link,
            "outward link": self.link,
            "all outward links": self.link * self.nodes,
            "core network": self.core_network,
            "disk": self.disk,
            "slot": 1.0,
            "shared cores": self.shared_cores,
        }


@dataclass(frozen=True)
class TaskCost:
    """What each task of one stage does."""

    core_seconds: float
    output_bytes: int


@dataclass(frozen=True)
class Outcome:
    seconds: float
    bytes_moved: int


@dataclass(slots=True)
class _Phase:
    remaining: float
    resources: tuple[Resource, ...]


@dataclass(slots=True)
class _Attempt:
    order: RunTask
    node: str
    started_at: float
    phases: deque[_Phase] = field(default_factory=deque)


def node_name(number: int) -> str:
    return f"node-{number}"


def staffed_scheduler(nodes: int, link: float | None = None) -> Scheduler:
    scheduler = Scheduler()
    for name in map(node_name, range(nodes)):
        scheduler.add_worker(WorkerInfo(name, INCARNATION, name, None, 1, GIB, link), 0.0)
    return scheduler


class Simulation:
    def __init__(self, hardware: Hardware, graph: JobGraph, costs: Sequence[TaskCost]) -> None:
        self._hardware, self._graph, self._costs = hardware, graph, costs
        self._scheduler = staffed_scheduler(hardware.nodes, hardware.link)
        self._capacities = hardware.capacities()
        self._attempts: dict[int, _Attempt] = {}
        self._slot_holders: dict[str, int] = {}
        self._outputs_by_node = [Counter[str]() for _ in graph.stages]
        self._now = 0.0
        self._bytes_moved = 0.0

    def run(self, step_seconds: float) -> Outcome:
        """Chunk i of every indexed table belongs on node i, counting round."""
        placements = {
            chunks: tuple((node_name(i % self._hardware.nodes),) for i in range(chunks))
            for stage in self._graph.stages
            if (chunks := stage.placement_chunks)
        }
        self._scheduler.submit(self._graph, placements, self._now)
        while not self._obey_scheduler():
            self._advance(step_seconds)
        return Outcome(self._now, round(self._bytes_moved))

    def _obey_scheduler(self) -> bool:
        """Return whether the job is complete."""
        decisions = self._scheduler.decide(self._now)
        for _, failure in decisions.failed:
            raise failure.to_error()
        for node, orders in decisions.orders.items():
            for order in orders.runs:
                phases = deque(phase for phase in self._phases(order, node) if phase.remaining)
                self._attempts[order.attempt] = _Attempt(order, node, self._now, phases)
            for number in orders.cancels:
                self._attempts.pop(number, None)
        return bool(decisions.completed)

    def _phases(self, order: RunTask, node: str) -> list[_Phase]:
        stage, cost = self._graph.stages[order.stage], self._costs[order.stage]
        by_holder: Counter[str | None] = Counter()
        """The input's bytes. None stands for many other nodes, as in a shuffle."""
        for segment in {segment for read in order.chunks for segment in read.segments}:
            by_holder[node if node in segment.nodes else segment.nodes[0]] += segment.num_bytes
        for source, read in zip(stage.stage_inputs, order.parts, strict=True):
            if not source.is_bulk:
                continue
            producing = self._graph.stages[source.stage]
            part_bytes = self._costs[source.stage].output_bytes / producing.num_parts
            if source.producers is None:
                num_local = self._outputs_by_node[source.stage][node]
                by_holder[node] += num_local * part_bytes
                by_holder[None] += (producing.num_tasks - num_local) * part_bytes
            else:
                for holder in read.outputs.holders:
                    by_holder[read.outputs.addresses[holder]] += part_bytes
        input_bytes, disk = by_holder.total(), ("disk", node)
        del by_holder[node]
        path = (("inward link", node), ("core network", None), disk)
        fetches = [
            _Phase(size, (*path, ("outward link" if holder else "all outward links", holder)))
            for holder, size in by_holder.items()
        ]
        return [
            *fetches,
            _Phase(input_bytes, (disk,)),
            _Phase(cost.core_seconds, (("slot", node), ("shared cores", None))),
            _Phase(cost.output_bytes, (disk,)),
        ]

    def _advance(self, step_seconds: float) -> None:
        """Let a step pass, or several at once if no phase would end within them."""
        active = [attempt for attempt in self._attempts.values() if self._may_go_on(attempt)]
        phases = [attempt.phases[0] for attempt in active if attempt.phases]
        users = Counter(resource for phase in phases for resource in phase.resources)

        def rate_of(phase: _Phase) -> float:
            return min(self._capacities[r[0]] / (users[r] or 1) for r in phase.resources)

        first_end = min((phase.remaining / rate_of(phase) for phase in phases), default=0)
        seconds = min(max(first_end, step_seconds), _MOST_STEPS_AT_ONCE * step_seconds)
        self._now += seconds
        for attempt in active:
            seconds_left = seconds
            while attempt.phases and seconds_left > 0 and self._may_go_on(attempt):
                phase = attempt.phases[0]
                rate = rate_of(phase)
                progress = min(phase.remaining, seconds_left * rate)
                if _is_fetch(phase):
                    self._bytes_moved += progress
                phase.remaining -= progress
                if phase.remaining > _ROUNDING_ERROR:
                    break
                seconds_left -= progress / rate
                attempt.phases.popleft()
            if not attempt.phases:
                self._finish(attempt)

    def _may_go_on(self, attempt: _Attempt) -> bool:
        """A task may fetch while another has the slot. It takes the slot once that is free."""
        if attempt.phases and _is_fetch(attempt.phases[0]):
            return True
        number = attempt.order.attempt
        if self._slot_holders.get(attempt.node) not in self._attempts:
            self._slot_holders[attempt.node] = number
            self._tell(attempt.node, Events(began=[number]))
        return self._slot_holders[attempt.node] == number

    def _finish(self, attempt: _Attempt) -> None:
        order = attempt.order
        del self._attempts[order.attempt]
        self._outputs_by_node[order.stage][attempt.node] += 1
        num_parts = self._graph.stages[order.stage].num_parts
        part_bytes = (self._costs[order.stage].output_bytes // (num_parts or 1),) * num_parts
        done = TaskDone(order.attempt, 0, self._now - attempt.started_at, part_bytes)
        self._tell(attempt.node, Events(done=[done]))

    def _tell(self, node: str, events: Events) -> None:
        self._scheduler.take_events(node, INCARNATION, events, self._now)


def _is_fetch(phase: _Phase) -> bool:
    return phase.resources[0][0] == "inward link"


def spread_chunks(
    nodes: int, num_chunks: int, num_records: int, num_bytes: int, replicas: int = 1
) -> tuple[Chunk, ...]:
    """Equal chunks, of which chunk i lies on node i and those after it, counting round."""
    return tuple(
        Chunk(
            (
                Segment(
                    f"segment-{i}",
                    num_records // num_chunks,
                    num_bytes // num_chunks,
                    tuple(node_name((i + copy) % nodes) for copy in range(replicas)),
                ),
            )
        )
        for i in range(num_chunks)
    )
