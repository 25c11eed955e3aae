"""Does a worker keep to its memory limit, whatever the size of a chunk or a key?

    python -m bench.memory [--quick]

One worker with one slot and `--memory 256MiB` runs Distribute, Join and Neighbor on a single
chunk of scans, first 100 MB of them as CSV and then 1 GB, with functions that take whole records.
It then joins a key that has 10,000 records a side, and groups and joins a key of twice its memory.
Memory is read from outside, in Linux's /proc: the resident high-water marks of the worker and its
executor are reset before each job and summed after it, which can only overstate their joint peak.
The limit is `--memory` plus 150 MiB a process, and the time may grow twelvefold. Join and
Neighbor are short, so they run three times, and give their best time and their worst peak.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import typer

import gridbatch
from bench.harness import MB, Quick, append, connected_cluster, expect, misplaced, timed
from bench.report import Ratio, plot_ratios, print_ratios
from bench.scans import (
    CSV_LINE_BYTES,
    count_misplaced,
    count_repeats,
    manifest_batches,
    scan_batches,
)
from gridbatch.model.units import KIB, MIB

MEMORY_BYTES = 256 * MIB
ALLOWANCE_PER_PROCESS_BYTES = 150 * MIB
SIZE_FACTOR = 10
MOST_TIME_FACTOR = 12
PAYLOAD_BYTES = KIB
SAMPLE_SECONDS = 0.02
QUERY_RUNS = 3


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    limit_bytes: int


class Gauge:
    """Runs jobs, checks their answers, and keeps what each cost a worker and its children."""

    def __init__(self, worker_pid: int) -> None:
        self._worker = psutil.Process(worker_pid)
        self.usages: dict[str, Usage] = {}

    async def measure(self, name: str, job: Awaitable[object], wanted: object) -> None:
        for pid in self._pids():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the high-water mark.
        peaks: Counter[int] = Counter()
        running = asyncio.ensure_future(timed(job))
        # An executor resets its own mark between tasks, so it is read all along.
        while not running.done():
            await asyncio.wait([running], timeout=SAMPLE_SECONDS)
            peaks |= {pid: high_water_bytes(pid) for pid in self._pids()}
        answer, seconds = running.result()
        expect(name, answer, wanted)
        limit_bytes = MEMORY_BYTES + ALLOWANCE_PER_PROCESS_BYTES * len(peaks)
        earlier = self.usages.get(name, Usage(seconds, 0, limit_bytes))
        self.usages[name] = Usage(
            min(seconds, earlier.seconds), max(peaks.total(), earlier.peak_bytes), limit_bytes
        )

    def _pids(self) -> list[int]:
        return [self._worker.pid, *(child.pid for child in self._worker.children(recursive=True))]


def high_water_bytes(pid: int) -> int:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * KIB if found else 0


def repeated(previous: pa.RecordBatch, scans: pa.RecordBatch) -> pa.RecordBatch:
    return scans.filter(pc.equal(previous["barcode"], scans["barcode"]))


async def index_in_one_chunk(table: gridbatch.Table, by: str, name: str) -> int:
    saved = await table.distribute(by, chunks=1).save(name, mode="replace")
    (num_records,) = (await saved.describe()).chunk_records
    return num_records


async def count_collected(table: gridbatch.Table) -> int:
    """Unlike `count`, this needs every field."""
    return len(await table.collect())


async def total(table: gridbatch.Table) -> int:
    return (await table.aggregate({"total": ("amount", "sum")}).first()).total


async def run_operators(grid: gridbatch.Grid, gauge: Gauge, num_bytes: int) -> list[str]:
    """Return the names under which the gauge has the jobs."""
    num_records = num_bytes // CSV_LINE_BYTES
    plain = await append(grid, "plain", scan_batches(num_records))
    entries = await append(grid, "entries", manifest_batches(num_records))
    await index_in_one_chunk(entries, "barcode", "manifest")
    scans, manifest = grid.table("scans"), grid.table("manifest")
    size = f"{num_bytes // MB:,} MB"
    for operator, table, key, name in (
        ("Distribute to one chunk", plain, "barcode", "scans"),
        ("Distribute from one chunk", scans, "order_id", "orders"),
    ):
        await gauge.measure(
            f"{operator}, {size}", index_in_one_chunk(table, key, name), num_records
        )
    for operator, table, wanted in QUERY_RUNS * (
        ("Join", scans.join(manifest, misplaced, batch=True), count_misplaced(num_records)),
        ("Neighbor", scans.neighbor(2, repeated, batch=True), count_repeats(num_records)),
    ):
        await gauge.measure(f"{operator}, {size}", count_collected(table), wanted)
    for table in await grid.tables():
        await grid.drop(table)
    return [name for name in gauge.usages if name.endswith(f", {size}")]


async def run_hot_key(grid: gridbatch.Grid, gauge: Gauge, per_side: int) -> None:
    def sum_of_products(left: pa.RecordBatch, right: pa.RecordBatch) -> dict[str, list[int]]:
        return {"amount": [pc.sum(pc.multiply(left["number"], right["number"])).as_py()]}

    records = pa.table({"key": np.zeros(per_side, np.int64), "number": np.arange(per_side)})
    side = await grid.from_arrow(records).distribute("key").cache()
    pairs = total(side.join(side, sum_of_products, batch=True))
    await gauge.measure(f"Hot key, {per_side**2:,} pairs", pairs, sum(range(per_side)) ** 2)


def batches_of_one_key(num_bytes: int) -> Iterator[pa.RecordBatch]:
    random, per_batch = np.random.default_rng(0), MIB // PAYLOAD_BYTES
    for _ in range(num_bytes // MIB):
        payloads = [random.bytes(PAYLOAD_BYTES) for _ in range(per_batch)]
        yield pa.record_batch({"key": np.zeros(per_batch, np.int64), "payload": payloads})


async def run_big_key(grid: gridbatch.Grid, gauge: Gauge, num_bytes: int) -> None:
    def group_size(key: int, records: Iterator) -> dict[str, int]:
        return {"amount": sum(len(record.payload) for record in records)}

    def pair_sizes(left: pa.RecordBatch, right: pa.RecordBatch) -> dict[str, pa.Array]:
        return {"amount": pc.add(*(pc.binary_length(side["payload"]) for side in (left, right)))}

    plain, size = await append(grid, "one key", batches_of_one_key(num_bytes)), num_bytes // MIB
    await gauge.measure(f"Big group, {size} MiB", total(plain.group("key", group_size)), num_bytes)
    big = await plain.distribute("key").cache()
    few = await plain.limit(2).distribute("key").cache()
    for side, (left, right) in {"left": (big, few), "right": (few, big)}.items():
        pairs = total(left.join(right, pair_sizes, batch=True))
        await gauge.measure(f"Big key on a join's {side}, {size} MiB", pairs, 4 * num_bytes)


async def run(quick: bool) -> tuple[dict[str, Usage], list[tuple[str, str]]]:
    """Return each job's usage, and the names of each operator's small and large job."""
    small_bytes, per_side, key_bytes = (
        (MB, 300, 4 * MIB) if quick else (100 * MB, 10_000, 2 * MEMORY_BYTES)
    )
    async with connected_cluster(workers=1, slots=1, memory=MEMORY_BYTES) as (cluster, grid):
        pid = cluster.workers[0].pid
        await run_operators(grid, Gauge(pid), MB // 2)  # The executor loads its code.
        gauge = Gauge(pid)
        small = await run_operators(grid, gauge, small_bytes)
        large = await run_operators(grid, gauge, SIZE_FACTOR * small_bytes)
        await run_hot_key(grid, gauge, per_side)
        await run_big_key(grid, gauge, key_bytes)
    return gauge.usages, list(zip(small, large, strict=True))


def main(quick: Quick = False) -> None:
    usages, size_pairs = asyncio.run(run(quick))
    peaks = [
        Ratio(name, usage.peak_bytes / MIB, usage.limit_bytes / MIB, "MiB", at_most=1)
        for name, usage in usages.items()
    ]
    growth = [
        Ratio(large, usages[large].seconds, usages[small].seconds, "s", at_most=MOST_TIME_FACTOR)
        for small, large in size_pairs
    ]
    title = "Peak resident memory of a worker and its executor"
    print_ratios(title, peaks, reference="limit")
    print_ratios("Time on ten times the data", growth, reference="on a tenth")
    plot_ratios("memory", title, peaks, "peak / limit")


if __name__ == "__main__":
    typer.run(main)
