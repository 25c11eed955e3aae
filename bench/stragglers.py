"""How much does one slow worker hold up a job, with backup tasks and without?

    python -m bench.stragglers [--quick]

Four workers run a Map over an indexed table, with three replicas and with one. The function
sleeps for a fixed time a record in place of computing, so that each worker acts as a machine of
its own, and in the slow runs ten times as long on one worker, which the scheduler is not told.
Cut into 12 tasks, the job is otherwise done while the slow worker is still on its first, and only
a backup can help; cut into 64, the scheduler has time to notice and give that worker less. Each
slow run is compared with a healthy run on the same cluster, and must put out every record once.
Three workers alone would take 1.33 times as long as four.
"""

import asyncio
import itertools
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
CHUNK_COUNTS = (12, 64)
REPLICA_COUNTS = (3, 1)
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


def work_on(batch: pa.RecordBatch, work_seconds: float, slowdown: int) -> pa.RecordBatch:
    """All the records together take `work_seconds` on a healthy worker."""
    factor = slowdown if SLOW_WORKER_VARIABLE in os.environ else 1
    time.sleep(factor * work_seconds * len(batch) / NUM_RECORDS)
    return batch


async def job_seconds(table: gridbatch.Table, work_seconds: float, slowdown: int) -> float:
    work = partial(work_on, work_seconds=work_seconds, slowdown=slowdown)
    result, seconds = await timed(table.map(work, batch=True, schema=SCHEMA).collect())
    expect("Each id once", sorted(result["id"].to_pylist()) == list(range(NUM_RECORDS)), True)
    return seconds


async def run(has_backups: bool, work_seconds: float) -> list[Outcome]:
    outcomes = []
    async with connected_cluster(workers=NUM_WORKERS - 1, backup_tasks=has_backups) as (
        cluster,
        grid,
    ):
        await cluster.add_worker(environment={SLOW_WORKER_VARIABLE: "1"})
        ids = grid.from_arrow(pa.table({"id": np.arange(NUM_RECORDS)}))
        for chunks, replicas in itertools.product(CHUNK_COUNTS, REPLICA_COUNTS):
            name = f"{chunks} tasks, replicas {replicas}, backups {'on' if has_backups else 'off'}"
            table = await ids.distribute("id", chunks=chunks).save(name, replicas=replicas)
            await job_seconds(table, 0, 1)  # The executors load their code.
            healthy = await job_seconds(table, work_seconds, 1)
            slow = await job_seconds(table, work_seconds, SLOWDOWN)
            outcomes.append(Outcome(name, has_backups, healthy, slow, grid.last_job))
    return outcomes


def main(quick: Quick = False) -> None:
    work_seconds = 0.2 if quick else 20
    outcomes = [each for on in (True, False) for each in asyncio.run(run(on, work_seconds))]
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
