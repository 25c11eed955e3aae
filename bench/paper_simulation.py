"""The paper's duplicate detection at its own scale, 250 GB on up to 1,000 nodes: SIMULATED.

    python -m bench.paper_simulation [--quick]

The real planner and scheduler run the jobs of `bench.paper` on the modelled nodes of
`bench.cluster_model`: one core as fast as this machine's, the paper's 250 Mbit/s link, a 50 MB/s
disk, and one replica. The paper gives no figure for the core network that all nodes share, so it
is shown both at an assumed 5 Gbit/s and without a limit. Each stage's cost for a task and for a
record is measured first, in two real runs on two unshaped workers; that a larger chunk sorts more
slowly, and that many tiny shuffle pieces cost more than a few large ones, is left out. The model
is then checked against real runs on shaped links, from which it takes nothing. Last comes the
scheduler by itself: the tasks that it places a second, and how its memory grows.
"""

import asyncio
import math
from dataclasses import dataclass, replace
from types import SimpleNamespace

import psutil
import typer

import gridbatch
from bench.cluster_model import Hardware, Outcome, Simulation, TaskCost, spread_chunks
from bench.harness import MB, MBIT, Quick, expect
from bench.paper_jobs import (
    FEW_RECORDS,
    INDEXED_QUERIES,
    INDEXING,
    JOBS,
    LINK_MBIT,
    MAPREDUCE,
    NEIGHBOR,
    NUM_CHUNKS,
    NUM_RECORDS,
    SCHEMA,
    Run,
    measure,
    queries_to_pay_off,
)
from bench.report import plot, print_ratios, print_table
from bench.scans import CSV_LINE_BYTES
from bench.scheduler_load import measure_scheduler
from gridbatch.cluster.scheduling.scheduler import REVIEW_SECONDS
from gridbatch.execution.task import dump_schema
from gridbatch.model.graph import JobGraph
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, Layout, SaveMode, TableVersion, Target
from gridbatch.plan.logical.results import Deliver
from gridbatch.plan.logical.sources import PinnedTable, Scan
from gridbatch.plan.rounds import sketch
from gridbatch.plan.rules import RULES
from gridbatch.plan.steps import Step, Stored, Verb, given, recipe_of
from gridbatch.plan.verbs.saving import Destination, save

GB = 1000 * MB
PAPER_HARDWARE = Hardware(150, link=250 * MBIT, core_network=5000 * MBIT, disk=50 * MB)
PAPER_MINUTES, PAPER_GOAL_MINUTES = 4.3, 5.0
CALIBRATION_WORKERS = 2
KEY_BYTES = 30
"""What is taken for the size of any record that is not a whole scan."""
CHECK_STEP_SECONDS = 0.001


@dataclass(frozen=True)
class Scale:
    checked_workers: tuple[int, ...]
    checked_records: int
    nodes: tuple[int, ...]
    csv_bytes: int
    indexed_chunks: int


FULL = Scale((4, 8), NUM_RECORDS, (150, 300, 1000), 250 * GB, 3000)
QUICK = Scale((3,), 4 * FEW_RECORDS, (15, 30), 2 * GB, 30)


@dataclass(frozen=True)
class Calibration:
    small: Run
    large: Run

    @property
    def stored_bytes_per_record(self) -> float:
        return self.large.stored_bytes / self.large.num_records

    def task_costs(self, job: str, graph: JobGraph, num_records: int) -> list[TaskCost]:
        small, large = (run.costs[job].report for run in (self.small, self.large))
        names = [stage.name for stage in graph.stages]
        expect(f"The stages of {job}", names, [stage.name for stage in large.stages])
        scale = num_records / self.large.num_records
        growth = (num_records - self.small.num_records) / (
            self.large.num_records - self.small.num_records
        )
        # Of an even shuffle, each worker keeps its own share.
        scans_bytes = large.bytes_read_remote / (1 - 1 / CALIBRATION_WORKERS)
        costs = []
        for stage, few, many in zip(graph.stages, small.stages, large.stages, strict=True):
            if stage.num_tasks == 1:  # It reads a summary from each task, and no records.
                costs.append(TaskCost(few.seconds, 0))
                continue
            fixed_seconds = CALIBRATION_WORKERS * few.seconds / few.tasks
            work_seconds = CALIBRATION_WORKERS * max(many.seconds - few.seconds, 0) * growth
            passes_scans = many.records == self.large.num_records
            output_bytes = scale * (scans_bytes if passes_scans else many.records * KEY_BYTES)
            costs.append(
                TaskCost(
                    fixed_seconds + work_seconds / stage.num_tasks,
                    round(output_bytes / stage.num_tasks),
                )
            )
        return costs


def planned_graph(job: str, table: TableVersion, default_chunks: int) -> JobGraph:
    """What a client would submit. The table need not exist."""
    source, pinned = Stored(table), PinnedTable(table, 0, default_chunks)
    session = SimpleNamespace(settings=SimpleNamespace(debug=False))
    saving = Verb(save, (Destination(Target("indexed", SaveMode.REPLACE)),), open_inputs=0)
    ending = saving if job == INDEXING else Verb(Deliver, open_inputs=0)
    end = Step(ending, (JOBS[job](gridbatch.Table(session, source))._node,))
    recipe, _ = recipe_of([end], {source: Step(given(Scan(pinned.schema, pinned)))})
    stages = sketch(recipe, RULES).graph_stages(lambda program: b"")
    return JobGraph("job", job, (table,), stages)


@dataclass(frozen=True)
class Workload:
    calibration: Calibration
    num_records: int
    indexed_chunks: int
    least_plain_chunks: int = 1

    def simulate(self, job: str, hardware: Hardware, step_seconds: float) -> Outcome:
        num_bytes = round(self.num_records * self.calibration.stored_bytes_per_record)
        if job in INDEXED_QUERIES:
            name, num_chunks = "indexed", self.indexed_chunks
            layout = Layout(("barcode",), (), num_chunks)
        else:
            name, layout = "plain", None
            num_chunks = max(math.ceil(num_bytes / PLAIN_CHUNK_BYTES), self.least_plain_chunks)
        chunks = spread_chunks(hardware.nodes, num_chunks, self.num_records, num_bytes)
        table = TableVersion(name, name, 1, dump_schema(SCHEMA), layout, chunks, 1)
        graph = planned_graph(job, table, self.indexed_chunks)
        costs = self.calibration.task_costs(job, graph, self.num_records)
        return Simulation(hardware, graph, costs).run(step_seconds)


def check_model(calibration: Calibration, scale: Scale) -> None:
    workload = Workload(calibration, scale.checked_records, NUM_CHUNKS, NUM_CHUNKS)
    cores, rows = len(psutil.Process().cpu_affinity()), []
    for workers in scale.checked_workers:
        (run,) = asyncio.run(measure(workers, LINK_MBIT, scale.checked_records))
        hardware = Hardware(workers, LINK_MBIT * MBIT, shared_cores=cores)
        for job, real in run.costs.items():
            model = workload.simulate(job, hardware, CHECK_STEP_SECONDS)
            rows.append(compared(f"{job} on {workers}", model.seconds, real.seconds, "s"))
            if job not in INDEXED_QUERIES:
                moved = (model.bytes_moved / MB, real.bytes_moved / MB)
                rows.append(compared(f"{job} on {workers}, moved", *moved, "MB"))
    print_table("The model against real runs", ("case", "simulated", "measured", "ratio"), rows)


def compared(name: str, simulated: float, real: float, unit: str) -> tuple[str, ...]:
    return name, f"{simulated:.2f} {unit}", f"{real:.2f} {unit}", f"{simulated / real:.2f}"


def simulate_cluster(workload: Workload, nodes: int) -> dict[str, Outcome]:
    hardware = replace(PAPER_HARDWARE, nodes=nodes)
    outcomes = {job: workload.simulate(job, hardware, REVIEW_SECONDS) for job in JOBS}
    unlimited = replace(hardware, core_network=math.inf)
    outcomes["MapReduce, no core limit"] = workload.simulate(MAPREDUCE, unlimited, REVIEW_SECONDS)
    return outcomes


def show(title: str, by_nodes: dict[int, dict[str, Outcome]]) -> None:
    jobs = list(by_nodes[min(by_nodes)])
    rows = [
        (
            job,
            *(
                f"{o[job].seconds / 60:.2f} min, {o[job].bytes_moved / GB:.1f} GB"
                for o in by_nodes.values()
            ),
        )
        for job in jobs
    ]
    pay_offs = (
        queries_to_pay_off(*(outcomes[job].seconds for job in (INDEXING, NEIGHBOR, MAPREDUCE)))
        for outcomes in by_nodes.values()
    )
    rows.append(("Neighbor queries until the index pays off", *pay_offs))
    headings = ("job", *(f"{nodes:,} nodes" for nodes in by_nodes))
    print_table(f"{title}: time and bytes moved", headings, rows)
    fewest = min(by_nodes)
    rows = [
        compared(f"{job} on {fewest}", by_nodes[fewest][job].seconds / 60, PAPER_MINUTES, "min")
        for job in INDEXED_QUERIES
    ]
    for nodes, outcomes in by_nodes.items():
        name = f"{MAPREDUCE} on {nodes:,}, against the goal"
        rows.append(compared(name, outcomes[MAPREDUCE].seconds / 60, PAPER_GOAL_MINUTES, "min"))
    print_table("SIMULATED, beside the paper", ("case", "simulated", "paper", "ratio"), rows)
    print(
        f"On the machines of 2008, the paper took {PAPER_MINUTES} minutes for 250 GB on 150 nodes."
        f"\nIts MapReduce stopped gaining at 150 nodes, and missed its goal of"
        f" {PAPER_GOAL_MINUTES:g} minutes even on 1,000."
    )
    with plot("paper_simulation", title, "nodes", "minutes") as axes:
        for job in jobs:
            minutes = [outcomes[job].seconds / 60 for outcomes in by_nodes.values()]
            axes.plot(list(by_nodes), minutes, "o-" if job in JOBS else "o:", label=job)
        axes.plot(PAPER_HARDWARE.nodes, PAPER_MINUTES, "k*", markersize=12, label="the paper")
        axes.axhline(PAPER_GOAL_MINUTES, color="grey", linestyle="--", label="the paper's goal")
        axes.set_ylim(bottom=0)


def main(quick: Quick = False) -> None:
    scale = QUICK if quick else FULL
    runs = asyncio.run(measure(CALIBRATION_WORKERS, None, FEW_RECORDS, scale.checked_records))
    calibration = Calibration(*runs)
    check_model(calibration, scale)
    workload = Workload(calibration, scale.csv_bytes // CSV_LINE_BYTES, scale.indexed_chunks)
    by_nodes = {nodes: simulate_cluster(workload, nodes) for nodes in scale.nodes}
    show(f"SIMULATED: repeats in {scale.csv_bytes // GB} GB of scans", by_nodes)
    print_ratios("The scheduler by itself", measure_scheduler(max(scale.nodes)))


if __name__ == "__main__":
    typer.run(main)
