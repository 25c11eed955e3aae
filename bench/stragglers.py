"""How much does one slow worker hold up a job, with backup tasks and without?

    python -m bench.stragglers [--quick]

Four workers run a Map over an indexed table of 64 chunks, with three replicas and then with one.
The function sleeps for a fixed time a record in place of computing, so that each worker acts as a
machine of its own however few cores this one has. In the slow runs it sleeps ten times as long on
one worker, which the scheduler is not told. Each slow run is compared with a healthy run of the
same job on the same cluster, and each must put out every record exactly once.
"""

import asyncio
import os
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import typer

import gridbatch
from bench.harness import Quick, connected_cluster, expect, timed
from bench.report import Ratio, plot_ratios, print_ratios, print_table

NUM_WORKERS = 4
NUM_CHUNKS = 64
NUM_RECORDS = 64_000
SCHEMA = pa.schema([("id", pa.int64())])
SLOWDOWN = 10
MOST_DELAY = 1.5
SLOW_WORKER_VARIABLE = "BENCH_IS_SLOW_WORKER"


@dataclass(frozen=True)
class Outcome:
    name: str
    has_backups: bool
    healthy_seconds: float
    slow_seconds: float
    report: gridbatch.JobReport
    """Of the slow run."""


def work_on(batch: pa.RecordBatch, task_seconds: float, slowdown: int) -> pa.RecordBatch:
    factor = slowdown if SLOW_WORKER_VARIABLE in os.environ else 1
    time.sleep(factor * task_seconds * len(batch) * NUM_CHUNKS / NUM_RECORDS)
    return batch


async def job_seconds(table: gridbatch.Table, task_seconds: float, slowdown: int) -> float:
    work = partial(work_on, task_seconds=task_seconds, slowdown=slowdown)
    result, seconds = await timed(table.map(work, batch=True, schema=SCHEMA).collect())
    expect("Each id once", sorted(result["id"].to_pylist()) == list(range(NUM_RECORDS)), True)
    return seconds


async def run(has_backups: bool, task_seconds: float) -> list[Outcome]:
    options = {"workers": NUM_WORKERS - 1, "chunks": NUM_CHUNKS, "backup_tasks": has_backups}
    outcomes = []
    async with connected_cluster(**options) as (cluster, grid):
        await cluster.add_worker(environment={SLOW_WORKER_VARIABLE: "1"})
        indexed = grid.from_arrow(pa.table({"id": np.arange(NUM_RECORDS)})).distribute("id")
        for replicas in (3, 1):
            table = await indexed.save(f"ids {replicas}", replicas=replicas)
            await job_seconds(table, 0, 1)  # The executors load their code.
            healthy = await job_seconds(table, task_seconds, 1)
            slow = await job_seconds(table, task_seconds, SLOWDOWN)
            name = f"replicas {replicas}, backup tasks {'on' if has_backups else 'off'}"
            outcomes.append(Outcome(name, has_backups, healthy, slow, grid.last_job))
    return outcomes


def main(quick: Quick = False) -> None:
    task_seconds = 0.01 if quick else 0.4
    outcomes = [each for on in (True, False) for each in asyncio.run(run(on, task_seconds))]
    ratios = [
        Ratio(o.name, o.slow_seconds, o.healthy_seconds, "s", at_most=MOST_DELAY)
        if o.has_backups
        else Ratio(o.name, o.slow_seconds, o.healthy_seconds, "s")
        for o in outcomes
    ]
    title = f"One of {NUM_WORKERS} workers {SLOWDOWN} times slower"
    print_ratios(title, ratios, reference="healthy")
    rows = [
        (
            o.name,
            str(o.report.tasks),
            str(o.report.backup_tasks),
            f"{o.report.backup_tasks / o.report.tasks:.1%}",
            f"{o.report.bytes_read_remote:,}",
        )
        for o in outcomes
    ]
    headings = ("case", "tasks", "backup tasks", "extra work", "bytes fetched")
    print_table("What the slow runs cost", headings, rows)
    plot_ratios("stragglers", title, ratios, "time / healthy time")


if __name__ == "__main__":
    typer.run(main)
