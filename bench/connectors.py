"""Reading other systems, against their own libraries: `python -m bench.connectors`."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import typer
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import gridbatch
from bench.engine_process import keep_to_cores
from bench.harness import Quick, expect
from bench.peers.inputs import CORES
from bench.postgres_server import find_programs, postgres_server
from bench.report import Ratio, plot_ratios, print_ratios

_COMMITS = 5
_MEMORY_MIB = 512
_PROCESS_MIB = 150
_QUERY = "SELECT * FROM orders"
_TOTALS = {"id": ("id", "sum")} | {
    name: (name, "max") for name in ("customer", "status", "price", "weight", "placed_at")
}

Case = tuple[str, Callable[[], pa.Table], Any]
"""A system, its library's read, and our table."""


def _orders(first: int, count: int) -> pa.Table:
    random = np.random.default_rng(first)
    cents = pa.array(random.integers(0, 10**6, count)).cast(pa.decimal128(19, 0))
    return pa.table(
        {
            "id": np.arange(first, first + count),
            "customer": pa.array(random.integers(10**8, 10**9, count)).cast(pa.string()),
            "status": pa.array(["new", "paid", "sent"]).take(random.integers(0, 3, count)),
            "price": cents.view(pa.decimal128(12, 2)),
            "weight": random.random(count),
            "placed_at": pa.array(random.integers(0, 10**15, count), pa.timestamp("us", "UTC")),
        }
    )


@contextlib.contextmanager
def _cases(grid: gridbatch.sync.Grid, folder: str, num_records: int) -> Iterator[list[Case]]:
    share = num_records // _COMMITS
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder)
    catalog.create_namespace("shop")
    iceberg, delta = (
        catalog.create_table("shop.orders", _orders(0, 1).schema),
        Path(folder, "delta"),
    )
    programs = find_programs()
    if programs is None:
        raise SystemExit("This needs PostgreSQL's server, from Debian or conda-forge.")
    with postgres_server(programs) as uri, contextlib.closing(catalog):
        for first in range(0, num_records, share):
            orders = _orders(first, share)
            write_deltalake(delta, orders, mode="append")
            iceberg.append(orders)
            grid.from_arrow(orders).write_database(uri, "orders", mode="append")

        def from_postgres() -> pa.Table:
            with dbapi.connect(uri) as connection, connection.cursor() as cursor:
                return cursor.execute(_QUERY).fetch_arrow_table()

        yield [
            ("PostgreSQL", from_postgres, grid.read_database(uri, _QUERY)),
            ("Delta", lambda: pa.table(DeltaTable(delta).scan()), grid.read(delta)),
            ("Iceberg", lambda: iceberg.scan().to_arrow(), grid.read_iceberg(iceberg)),
        ]


def _by_library(read: Callable[[], pa.Table]) -> int:
    return pc.sum(read()["id"]).as_py()


def _streamed(table: Any) -> int:
    return sum(pc.sum(batch["id"]).as_py() for batch in table.batches())


def _totalled(table: Any) -> int:
    return table.aggregate(_TOTALS).first().id


def _peak_mib(work: Callable[[], object], others: Collection[psutil.Process]) -> float:
    """The executors' memory, and what this process gains. `others` are its earlier children."""
    own, is_done, peak = psutil.Process(), threading.Event(), 0
    children = set(own.children(recursive=True)).difference(others)
    executors = [child for child in children if "python" in child.name()]
    pa.default_memory_pool().release_unused()
    before = own.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, sum(each.memory_info().rss for each in (own, *executors)) - before)
            if is_done.wait(0.01):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        is_done.set()
        watcher.join()
    return peak / 2**20


def main(quick: Quick = False, records: int = 5_000_000) -> None:
    num_records, rounds = (10_000, 1) if quick else (records // _COMMITS * _COMMITS, 5)

    def seconds(work: Callable[[], int]) -> float:
        began = time.perf_counter()
        expect("The sum of the ids", work(), num_records * (num_records - 1) // 2)
        return time.perf_counter() - began

    options = {"slots": CORES, "memory": f"{_MEMORY_MIB}MiB", "progress": False}
    limit_mib, times, peaks = _MEMORY_MIB + (CORES + 1) * _PROCESS_MIB, [], []
    others = psutil.Process().children(recursive=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        gridbatch.sync.connect(data_dir=f"{folder}/data", **options) as grid,
        _cases(grid, folder, num_records) as cases,
    ):
        for name, read, table in cases:
            works = [
                partial(_by_library, read),
                partial(_streamed, table),
                partial(_totalled, table),
            ]
            peak_mib = _peak_mib(works[1], others)
            peaks.append(Ratio(f"{name}, memory", peak_mib, limit_mib, "MiB", at_most=1))
            runs = [list(map(seconds, works)) for _ in range(1 + rounds)]
            theirs, *ours = map(median, zip(*runs[1:], strict=True))
            for how, own in zip(("streamed to the client", "totalled"), ours, strict=True):
                times.append(Ratio(f"{name}, {how}", own, theirs, "s", at_most=1.3))
    title = f"Reading {num_records:,} records"
    print_ratios(title, times, reference="its library, into Arrow")
    print_ratios("The peak while streaming", peaks, reference="the limit")
    plot_ratios("connectors", title, times, "times as long as the system's own library")


if __name__ == "__main__":
    keep_to_cores()
    typer.run(main)
