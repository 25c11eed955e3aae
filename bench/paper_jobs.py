"""The ways to find repeated barcodes that the paper compares, and one real run of them all."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import gridbatch
from bench.harness import connected_cluster, expect, timed
from bench.scans import count_repeats, scans_at

INDEXING = "Indexing"
NEIGHBOR = "Neighbor"
SELF_JOIN = "Self-Join"
MAPREDUCE = "MapReduce"
INDEXED_QUERIES = (NEIGHBOR, SELF_JOIN)
SCHEMA = scans_at(np.arange(1), 1).schema
NUM_CHUNKS = 16
LINK_MBIT = 10
"""So slow that a shuffle costs about as much as the computing, on a machine with few cores."""
NUM_RECORDS = 240_000
FEW_RECORDS = 4000


@dataclass(frozen=True)
class Cost:
    seconds: float
    report: gridbatch.JobReport

    @property
    def bytes_moved(self) -> int:
        return self.report.bytes_read_remote + self.report.bytes_summaries_remote


@dataclass(frozen=True)
class Run:
    num_records: int
    stored_bytes: int
    costs: dict[str, Cost]
    """Of the indexing, and of each query."""


def next_if_repeated(previous: Any, scan: Any) -> Any:
    if previous.barcode == scan.barcode:
        return scan


def later_of(first: Any, second: Any) -> Any:
    if (first.scanned_at, first.device) < (second.scanned_at, second.device):
        return second


def by_barcode(scan: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    yield scan.barcode, {**scan}


def second_scan(barcode: str, scans: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
    next(scans)
    return next(scans, None)


def neighbor(indexed: gridbatch.Table) -> gridbatch.Table:
    return indexed.neighbor(2, next_if_repeated)


def self_join(indexed: gridbatch.Table) -> gridbatch.Table:
    return indexed.join(indexed, later_of)


def mapreduce(plain: gridbatch.Table) -> gridbatch.Table:
    pairs = plain.mapreduce(by_barcode, second_scan)
    return pairs.filter(~gridbatch.field("value").is_null()).rename({"key": "barcode"})


def indexing(plain: gridbatch.Table) -> gridbatch.Table:
    return plain.distribute("barcode")


JOBS: dict[str, Callable[[gridbatch.Table], gridbatch.Table]] = {
    INDEXING: indexing,
    NEIGHBOR: neighbor,
    SELF_JOIN: self_join,
    MAPREDUCE: mapreduce,
}


def scans_of_chunks(chunks: pa.RecordBatch, num_records: int) -> pa.Table:
    parts = np.array_split(np.arange(num_records), NUM_CHUNKS)
    batches = (scans_at(parts[number], num_records) for number in chunks["number"].to_pylist())
    return pa.Table.from_batches(batches, SCHEMA)


async def make_plain_table(grid: gridbatch.Grid, num_records: int) -> gridbatch.Table:
    """Each worker makes the scans that it will hold, so that none crosses a slow link."""
    numbers = grid.from_records({"number": number} for number in range(NUM_CHUNKS))
    spread = await numbers.distribute("number", partition=int).cache()
    scans = spread.map(partial(scans_of_chunks, num_records=num_records), batch=True, schema=SCHEMA)
    return await scans.save("plain", mode="replace")


async def run_jobs(grid: gridbatch.Grid, num_records: int) -> Run:
    plain = await make_plain_table(grid, num_records)
    indexed, seconds = await timed(indexing(plain).save("indexed", mode="replace"))
    costs, answers = {INDEXING: Cost(seconds, grid.last_job)}, {}
    for name in (*INDEXED_QUERIES, MAPREDUCE):
        query = JOBS[name](indexed if name in INDEXED_QUERIES else plain)
        found, seconds = await timed(query.collect())
        costs[name] = Cost(seconds, grid.last_job)
        answers[name] = sorted(found["barcode"].to_pylist())
        expect(f"Repeats by {name}", len(found), count_repeats(num_records))
        expect(f"Barcodes by {name}", answers[name], answers[NEIGHBOR])
    for name in INDEXED_QUERIES:
        expect(f"Bytes that {name} fetched", costs[name].report.bytes_read_remote, 0)
    return Run(num_records, (await plain.describe()).num_bytes, costs)


async def measure(workers: int, link_mbit: int | None, *record_counts: int) -> list[Run]:
    """Run the jobs at each size, on a new cluster with one slot a worker and one replica."""
    async with connected_cluster(
        workers=workers,
        link_rate=link_mbit and f"{link_mbit}Mbit",
        memory="512MiB",
        chunks=NUM_CHUNKS,
        replicas=1,
        backup_tasks=False,  # Workers that share cores would take one another for stragglers.
    ) as (_, grid):
        await run_jobs(grid, FEW_RECORDS)  # The executors load their code.
        return [await run_jobs(grid, num_records) for num_records in record_counts]


def queries_to_pay_off(indexing_cost: float, query_cost: float, mapreduce_cost: float) -> str:
    """After how many queries the index has saved what it cost, in seconds or in bytes."""
    saving = mapreduce_cost - query_cost
    return str(max(math.ceil(indexing_cost / saving), 1)) if saving > 0 else "never"
