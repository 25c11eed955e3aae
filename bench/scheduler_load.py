"""The real scheduler's own speed and memory, with tasks that end as soon as they are started."""

import gc
import statistics
import time
import tracemalloc
from collections import deque

from bench.cluster_model import INCARNATION, spread_chunks, staffed_scheduler
from bench.harness import expect
from bench.report import Ratio
from gridbatch.cluster.orders import Events, TaskDone
from gridbatch.model.graph import JobGraph, Stage, StageInput, TableInput
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, TableVersion
from gridbatch.model.units import MIB

LEAST_DECISIONS_PER_SECOND = 10_000
RUNS = 3
SIZE_FACTOR = 4
MOST_MEMORY_FACTOR = 5
"""Four times the tasks and chunks is 4 times their sum, and 16 times their product."""


def shuffle_graph(nodes: int, map_tasks: int, chunks: int) -> JobGraph:
    stored = spread_chunks(nodes, map_tasks, map_tasks, map_tasks * PLAIN_CHUNK_BYTES, replicas=3)
    table = TableVersion("table", "table", 1, b"", None, stored, 3)
    stages = (
        Stage("map", map_tasks, b"", table_inputs=(TableInput(0),), num_parts=chunks),
        Stage("merge", chunks, b"", stage_inputs=(StageInput(0, part_per_task=True),)),
    )
    return JobGraph("job", "shuffle", (table,), stages)


def decisions_per_second(nodes: int, graph: JobGraph) -> float:
    """Each end is told, and decided on, by itself. The clock is the processor time used."""
    scheduler, running, num_started = staffed_scheduler(nodes), deque(), 0
    part_bytes = [tuple(range(1000, 1000 + stage.num_parts)) for stage in graph.stages]
    start = time.process_time()
    scheduler.submit(graph, {}, 0.0)
    while not (decisions := scheduler.decide(now := time.process_time() - start)).completed:
        for node, orders in decisions.orders.items():
            running.extend((node, order) for order in orders.runs)
            num_started += len(orders.runs)
        node, order = running.popleft()
        # A copy, as from a message, so that the scheduler would pay for keeping it.
        done = TaskDone(order.attempt, 0, 1.0, (*part_bytes[order.stage],))
        scheduler.take_events(node, INCARNATION, Events(done=[done]), now)
    num_tasks = sum(stage.num_tasks for stage in graph.stages)
    expect("Every task was started", num_started >= num_tasks, True)
    return num_tasks / now


def peak_memory_bytes(nodes: int, graph: JobGraph) -> int:
    """The least of several runs, since the trace also counts what other threads allocate."""
    peaks = []
    for _ in range(RUNS):
        gc.collect()
        tracemalloc.start()
        try:
            decisions_per_second(nodes, graph)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return min(peaks)


def measure_scheduler(nodes: int) -> list[Ratio]:
    ratios = [
        Ratio(
            f"{nodes:,} nodes, {map_tasks:,} map tasks x {chunks:,} chunks",
            statistics.median(
                decisions_per_second(nodes, shuffle_graph(nodes, map_tasks, chunks))
                for _ in range(RUNS)
            ),
            LEAST_DECISIONS_PER_SECOND,
            "tasks/s",
            at_least=1,
        )
        for map_tasks, chunks in ((20 * nodes, 64), (4 * nodes, nodes), (4 * nodes, 3 * nodes))
    ]
    # Few nodes, so that their own fixed share hides no growth.
    few_nodes, small, large = max(nodes // 20, 3), nodes // 2, SIZE_FACTOR * nodes // 2
    peaks = [peak_memory_bytes(few_nodes, shuffle_graph(few_nodes, n, n)) for n in (large, small)]
    name = f"memory, {large:,} x {large:,} against {small:,} x {small:,}"
    return [*ratios, Ratio(name, *(p / MIB for p in peaks), "MiB", at_most=MOST_MEMORY_FACTOR)]
