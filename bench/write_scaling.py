"""How much of what the links allow do clients get, when they all append to one table?

    python -m bench.write_scaling [--quick] [--only few|paper|fast]

Clients that share this process start together and append random bytes through `grid.writer()` to
workers that are real processes, and each client and worker has a shaped link of its own.
Throughput is the committed table's size, in one replica, over the time until the last commit is
acknowledged, so it includes encoding, checksums, syncs and commits. The links allow the lesser of
the clients' total rate and the workers' total rate divided by the replicas. Segments are placed
whole, so where three replicas come to 1.5 segments a worker (4 clients on 8, and 50 on 100) no
placement gives more than 75% of that, and the use of the busiest link says more. On the fastest
links it is enough either to beat the paper's 1.7 Gbit/s, or to reach 80% of what the disk takes in
plain synced writes of the same size.
"""

import asyncio
import contextlib
import enum
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import typer

import gridbatch
from bench.harness import MBIT, Quick, append, connected_cluster, expect, timed
from bench.report import Ratio, plot_ratios, print_ratios, print_table
from gridbatch.model.units import KIB, MIB

RECORD_BYTES = KIB
BATCH_BYTES = MIB
PAPER_MBIT = 1700
LEAST_SHARE_OF_DISK = 0.8


class Part(enum.StrEnum):
    FEW = "few"
    PAPER = "paper"
    FAST = "fast"


@dataclass(frozen=True)
class Shape:
    workers: int
    link_mbit: int
    client_counts: tuple[int, ...]
    replica_counts: tuple[int, ...]
    seconds: float
    """How long a run would take if it had all that the links allow."""
    least_share: float | None

    def allowed_mbit(self, clients: int, replicas: int) -> float:
        return self.link_mbit * min(clients, self.workers / replicas)


@dataclass(frozen=True)
class Outcome:
    throughput: Ratio
    busiest_link_share: float
    """If this is high while the throughput is low, placement is the limit, and not a stall."""


SHAPES = {
    Part.FEW: Shape(8, 100, (1, 2, 4, 8), (1, 3), seconds=8, least_share=0.9),
    Part.PAPER: Shape(100, 5, (50,), (1, 3), seconds=20, least_share=0.85),
    Part.FAST: Shape(10, 250, (10,), (1,), seconds=5, least_share=None),
}
QUICK_SHAPES = {
    Part.FEW: replace(SHAPES[Part.FEW], workers=3, client_counts=(1, 2), seconds=0.3),
    Part.PAPER: replace(SHAPES[Part.PAPER], workers=6, client_counts=(3,), seconds=1),
    Part.FAST: replace(SHAPES[Part.FAST], workers=2, client_counts=(2,), seconds=0.2),
}


def random_batch() -> pa.RecordBatch:
    """Larger than a page of a segment, so that repeating it gives compression nothing."""
    random = np.random.default_rng(0)
    payloads = [random.bytes(RECORD_BYTES) for _ in range(BATCH_BYTES // RECORD_BYTES)]
    return pa.record_batch({"payload": payloads})


async def write_together(
    clients: Sequence[gridbatch.Grid], replicas: int, each: int
) -> tuple[float, float]:
    """Each client writes so many batches. Return the Mbit/s in all, and on the busiest link."""
    name, batch = f"{len(clients)} clients, {replicas} replicas", random_batch()
    writes = (append(grid, name, itertools.repeat(batch, each), replicas) for grid in clients)
    _, seconds = await timed(asyncio.gather(*writes))
    table = await clients[0]._background.wait(clients[0]._session.dfs.lookup(name))
    await clients[0].drop(name)  # Or its compaction would use the links during the next run.
    expect(f"Records of {name}", table.num_records, len(clients) * each * len(batch))
    received: Counter[str] = Counter()
    for segment in (segment for chunk in table.chunks for segment in chunk.segments):
        expect(f"Synced replicas of a segment of {name}", len(segment.nodes), replicas)
        received.update(dict.fromkeys(segment.nodes, segment.num_bytes))
    busiest_bytes = max(*received.values(), table.num_bytes / len(clients))
    return table.num_bytes / seconds / MBIT, busiest_bytes / seconds / MBIT


async def run(shape: Shape) -> list[Outcome]:
    link_rate, outcomes = f"{shape.link_mbit}Mbit", []
    options = {"workers": shape.workers, "link_rate": link_rate, "memory": "256MiB"}
    async with (
        connected_cluster(**options) as (cluster, grid),
        contextlib.AsyncExitStack() as stack,
    ):
        await append(grid, "warm-up", [random_batch().slice(0, 1)])  # This process loads its code.
        clients = [
            await stack.enter_async_context(gridbatch.connect(cluster.address, link_rate=link_rate))
            for _ in range(max(shape.client_counts))
        ]
        for replicas, count in itertools.product(shape.replica_counts, shape.client_counts):
            allowed_mbit = shape.allowed_mbit(count, replicas)
            each = max(round(allowed_mbit * MBIT * shape.seconds / count / BATCH_BYTES), 1)
            total, busiest = await write_together(clients[:count], replicas, each)
            name = f"{count} to {shape.workers} at {link_rate}, replicas {replicas}"
            ratio = Ratio(name, total, allowed_mbit, "Mbit/s", shape.least_share)
            outcomes.append(Outcome(ratio, busiest / shape.link_mbit))
    return outcomes


async def disk_mbit(shape: Shape) -> float:
    """What the clusters' disk takes from as many writers as there are workers."""
    block = os.urandom(BATCH_BYTES)
    each = round(shape.link_mbit * MBIT * shape.seconds / len(block))

    def write_synced(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(itertools.repeat(block, each))
            file.flush()
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(prefix="gridbatch-bench-") as folder:
        paths = [Path(folder, str(number)) for number in range(shape.workers)]
        _, seconds = await timed(
            asyncio.gather(*(asyncio.to_thread(write_synced, p) for p in paths))
        )
    return shape.workers * each * len(block) / seconds / MBIT


def main(quick: Quick = False, only: Part | None = None) -> None:
    shapes = QUICK_SHAPES if quick else SHAPES
    by_part = {part: asyncio.run(run(shapes[part])) for part in ([only] if only else Part)}
    outcomes = [outcome for part in by_part.values() for outcome in part]
    ratios = [outcome.throughput for outcome in outcomes]
    title = "Acknowledged writes from clients to workers"
    print_ratios(title, ratios, reference="links allow")
    rows = [(o.throughput.name, f"{o.busiest_link_share:.1%}") for o in outcomes]
    print_table("Use of the busiest link", ("case", "busy"), rows)
    if Part.FAST in by_part:
        measured, disk = ratios[-1].measured, asyncio.run(disk_mbit(shapes[Part.FAST]))
        either = [
            Ratio("the paper's total", measured, PAPER_MBIT, "Mbit/s", at_least=1),
            Ratio("or else this disk", measured, disk, "Mbit/s", at_least=LEAST_SHARE_OF_DISK),
        ]
        print_ratios("On the fastest links, one of these two", either)
    plot_ratios("write_scaling", title, ratios, "acknowledged / what the links allow")


if __name__ == "__main__":
    typer.run(main)
