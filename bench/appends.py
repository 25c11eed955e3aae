"""Is a table that grew by a year of small appends as quick to join as one loaded at once?

    python -m bench.appends [--quick]

A table of scans, indexed by barcode on two workers, takes 365 appends through `grid.writer()`, one
straight after another. A second table gets the same scans in one load. Each is joined with the
manifest to count the misplaced scans, in turns, and the median times are compared: first straight
after the last append, and again once automatic compaction has come to rest. Nothing calls
`compact`, and no join may shuffle a byte.
"""

import asyncio
import statistics
import time

import pyarrow as pa
import typer

import gridbatch
from bench.harness import Quick, append, connected_cluster, expect, timed
from bench.report import Ratio, plot_ratios, print_ratios, print_table
from bench.scans import count_misplaced, manifest_batches, scan_batches
from gridbatch.cluster.master.compactor import CHECK_SECONDS
from gridbatch.storage.namenode.compaction import QUIET_SECONDS

NUM_CHUNKS = 16
ROUNDS = 5
MOST_SLOWDOWN = 1.3
REST_SECONDS = QUIET_SECONDS + 2 * CHECK_SECONDS
"""A compaction that has not begun within this time is not going to."""


async def join_seconds(grid: gridbatch.Grid, name: str, num_misplaced: int) -> float:
    pairs = grid.table(name).join(grid.table("manifest"))
    wrong = pairs.filter(gridbatch.field("container") != gridbatch.field("expected_container"))
    found, seconds = await timed(wrong.count())
    expect(f"Misplaced scans in {name!r}", found, num_misplaced)
    expect(f"Bytes shuffled to join {name!r}", grid.last_job.bytes_shuffled, 0)
    expect(f"Bytes fetched to join {name!r}", grid.last_job.bytes_read_remote, 0)
    return seconds


async def compare_joins(grid: gridbatch.Grid, moment: str, num_misplaced: int) -> Ratio:
    segments = (await grid.table("appended").describe()).num_segments
    rounds = [
        [await join_seconds(grid, name, num_misplaced) for name in ("appended", "loaded")]
        for _ in range(ROUNDS)
    ]
    appended, loaded = map(statistics.median, zip(*rounds, strict=True))
    name = f"{moment}, {segments} segments in {NUM_CHUNKS} chunks"
    return Ratio(name, 1000 * appended, 1000 * loaded, "ms", at_most=MOST_SLOWDOWN)


async def wait_for_compaction(grid: gridbatch.Grid) -> None:
    busy_at = time.monotonic()
    while time.monotonic() < busy_at + REST_SECONDS:
        await asyncio.sleep(0.1)
        if any(job.state == "running" for job in await grid.jobs()):
            busy_at = time.monotonic()


async def run(num_appends: int, records_per_append: int) -> tuple[list[Ratio], list[float]]:
    """Return the joins' ratios, and the seconds that each append took."""
    num_records = num_appends * records_per_append
    scans = pa.Table.from_batches(scan_batches(num_records))
    num_misplaced = count_misplaced(num_records)
    async with connected_cluster(workers=2, chunks=NUM_CHUNKS) as (_, grid):
        for name, records in {
            "manifest": pa.Table.from_batches(manifest_batches(num_records)),
            "loaded": scans,
            "appended": scans.slice(0, 0),
        }.items():
            await grid.from_arrow(records).distribute("barcode").save(name)
        await join_seconds(grid, "loaded", num_misplaced)  # The executors load their code.
        append_seconds = []
        for start in range(0, num_records, records_per_append):
            day = scans.slice(start, records_per_append).to_batches()
            append_seconds.append((await timed(append(grid, "appended", day)))[1])
        ratios = [await compare_joins(grid, "at once", num_misplaced)]
        await wait_for_compaction(grid)
        ratios.append(await compare_joins(grid, "at rest", num_misplaced))
        expect("Scans after the appends", await grid.table("appended").count(), num_records)
    return ratios, append_seconds


def main(quick: Quick = False) -> None:
    num_appends, records_per_append = (10, 500) if quick else (365, 5000)
    ratios, seconds = asyncio.run(run(num_appends, records_per_append))
    title = f"A join after {num_appends} appends of {records_per_append:,} scans"
    print_ratios(title, ratios, reference="loaded at once")
    tenth = num_appends // 10
    parts = {"first tenth": seconds[:tenth], "last tenth": seconds[-tenth:]}
    rows = [
        (name, f"{statistics.median(part):.2f} s", f"{max(part):.2f} s")
        for name, part in parts.items()
    ]
    print_table("Time of one append", ("appends", "median", "worst"), rows)
    plot_ratios("appends", title, ratios, "time / time on the table loaded at once")


if __name__ == "__main__":
    typer.run(main)
