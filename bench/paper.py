"""Duplicate detection as in the GridBatch paper: on an indexed table, and by MapReduce.

    python -m bench.paper [--quick]

Clusters of 1 to 16 workers, with one slot and a 10 Mbit/s link each, hold 240,000 scans in one
replica. Neighbor and a self-Join on the table indexed by barcode, and `mapreduce` on the plain
table, each find the second scan of every repeated barcode with Python record functions, and their
answers are compared. Indexing is timed apart, and has paid off once the queries have saved what it
cost. Bytes moved are what workers fetched from one another, after compression. The workers share
this machine's cores, so adding workers past that number adds links but no computing power.
"""

import asyncio

import typer

from bench.harness import MB, Quick
from bench.paper_jobs import (
    FEW_RECORDS,
    INDEXED_QUERIES,
    INDEXING,
    JOBS,
    LINK_MBIT,
    MAPREDUCE,
    NUM_RECORDS,
    Cost,
    measure,
    queries_to_pay_off,
)
from bench.report import Ratio, plot, print_ratios, print_table

WORKER_COUNTS = (1, 2, 4, 8, 16)


def pay_off_row(workers: int, query: str, costs: dict[str, Cost]) -> tuple[str, str, str]:
    compared = [costs[name] for name in (INDEXING, query, MAPREDUCE)]
    return (
        f"{query} on {workers}",
        queries_to_pay_off(*(cost.seconds for cost in compared)),
        queries_to_pay_off(*(cost.bytes_moved for cost in compared)) if workers > 1 else "",
    )


def main(quick: Quick = False) -> None:
    worker_counts, num_records = ((1, 2), FEW_RECORDS) if quick else (WORKER_COUNTS, NUM_RECORDS)
    runs = {n: asyncio.run(measure(n, LINK_MBIT, num_records))[0].costs for n in worker_counts}
    title = f"Repeats among {num_records:,} scans, on {LINK_MBIT} Mbit/s links"
    rows = [
        (str(n), *(f"{c.seconds:.2f} s, {c.bytes_moved / MB:.3f} MB" for c in costs.values()))
        for n, costs in runs.items()
    ]
    print_table(f"{title}: time and bytes moved", ("workers", *JOBS), rows)
    cases = [(n, query, costs) for query in INDEXED_QUERIES for n, costs in runs.items()]
    ratios = [
        Ratio(f"{query} on {n}", costs[query].seconds, costs[MAPREDUCE].seconds, "s", at_most=1)
        for n, query, costs in cases
    ]
    print_ratios("Time on the indexed table", ratios, reference=MAPREDUCE)
    rows = [pay_off_row(*case) for case in cases]
    print_table("Queries until the index has paid off", ("case", "in time", "in bytes"), rows)
    with plot("paper", title, "workers", "seconds") as axes:
        for name in JOBS:
            seconds = [costs[name].seconds for costs in runs.values()]
            axes.plot(worker_counts, seconds, "o:" if name == INDEXING else "o-", label=name)
        axes.set_xscale("log", base=2)
        axes.set_xticks(worker_counts, labels=map(str, worker_counts))
        axes.set_ylim(bottom=0)


if __name__ == "__main__":
    typer.run(main)
