"""How quickly does a table take changes, and what do they leave behind?

    python -m bench.changes [--quick]

Five million TPC-H line items take upserts of 1% of their keys, chosen at random, from a Parquet
file. Each engine has two cores and its own stored copy, and a time includes the commit. gridbatch's
table then takes 100 such upserts with default compaction, and is set against a fresh copy.
"""

import functools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import typer

import gridbatch
from bench.appends import REST_SECONDS
from bench.engine_process import keep_to_cores
from bench.general.datasets import TPCH
from bench.harness import MB, Quick, expect
from bench.report import Ratio, plot_ratios, print_ratios
from gridbatch import Upsert, field
from gridbatch.columns.types.schemas import normalize_schema
from gridbatch.sync import Grid, Table

KEY = ["l_orderkey", "l_linenumber"]
SAME_KEY = " AND ".join(f"a.{name} = b.{name}" for name in KEY)
CHANGED_SHARE = 0.01
ROUNDS = 5


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object]) -> float:
    return statistics.median(seconds_of(work) for _ in range(ROUNDS))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*/segments/*"))


class Items:
    """The line items, and files of changes to them. Change n sets `l_suppkey` to -n."""

    def __init__(self, folder: Path, scale: float) -> None:
        TPCH.generate(folder, scale)
        self.path, self.orders = folder / "lineitem.parquet", folder / "orders.parquet"
        records = pq.read_table(self.path)
        self.records = records.cast(normalize_schema(records.schema))
        self._folder = folder

    def change(self, number: int) -> Path:
        count = len(self.records)
        rows = np.random.default_rng(number).choice(count, int(count * CHANGED_SHARE), False)
        chosen = self.records.take(rows)
        position = chosen.schema.get_field_index("l_suppkey")
        changed = chosen.set_column(position, "l_suppkey", pa.repeat(-number, len(chosen)))
        pq.write_table(changed, path := self._folder / f"change-{number}.parquet")
        return path


def indexed(table: Table) -> Table:
    return table.distribute(KEY[0], order_by=KEY[1])


def upsert(grid: Grid, name: str, path: Path) -> None:
    grid.read(path).save(name, mode=Upsert(KEY))


def against_peers(grid: Grid, items: Items, folder: Path) -> list[Ratio]:
    paths = [items.change(number) for number in range(1, ROUNDS + 1)]
    duck = duckdb.connect(folder / "items.duckdb", config={"threads": 2})
    for name in ("items", "original"):
        duck.execute(f"CREATE TABLE {name} AS FROM read_parquet(?)", [str(items.path)])
        indexed(grid.read(items.path)).save(name)
    deltalake.write_deltalake(folder / "delta", items.records)

    def on_duckdb(path: Path) -> None:
        duck.execute(
            f"MERGE INTO items a USING (FROM read_parquet(?)) b ON {SAME_KEY}"
            " WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT",
            [str(path)],
        )

    def on_delta(path: Path) -> None:
        merge = deltalake.DeltaTable(folder / "delta").merge(
            pq.read_table(path), SAME_KEY, source_alias="b", target_alias="a"
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    before_bytes = folder_bytes(folder / "grid")
    ours = [seconds_of(functools.partial(upsert, grid, "items", paths[0]))]
    written_bytes = folder_bytes(folder / "grid") - before_bytes
    ours += [seconds_of(functools.partial(upsert, grid, "items", path)) for path in paths[1:]]
    batch_bytes = indexed(grid.read(paths[0])).cache().describe().num_bytes
    wait_for_compaction(grid)
    upserts = {
        name: statistics.median(seconds_of(functools.partial(merge, path)) for path in paths)
        for name, merge in (("DuckDB", on_duckdb), ("delta-rs", on_delta))
    }

    others = [name for name in items.records.schema.names if name not in KEY]
    differs = " OR ".join(f"a.{name} IS DISTINCT FROM b.{name}" for name in others)
    query = f"SELECT * FROM original a FULL JOIN items b ON {SAME_KEY} WHERE {differs}"
    diff = grid.table("original").diff(grid.table("items"), on=KEY)
    in_delta = deltalake.DeltaTable(folder / "delta").to_pyarrow_dataset().to_table(["l_suppkey"])
    num_changed = len(duck.sql(query).to_arrow_table())
    expect("Changed records", diff.count(), num_changed)
    expect("Those in Delta", pc.sum(pc.less(in_delta["l_suppkey"], 0)).as_py(), num_changed)
    duck_diff = median_seconds(lambda: duck.sql(query).to_arrow_table())
    duck.close()
    unmerged_diff = median_seconds(diff.collect)
    grid.compact("items")
    shutil.rmtree(folder / "delta")
    upsert_seconds = statistics.median(ours)
    return [
        Ratio("upsert / DuckDB", upsert_seconds, upserts["DuckDB"], "s", at_most=1 / 2),
        Ratio("upsert / delta-rs", upsert_seconds, upserts["delta-rs"], "s", at_most=1 / 6),
        Ratio("written / the batch", written_bytes / MB, batch_bytes / MB, "MB", at_most=3),
        Ratio("diff, uncompacted / DuckDB", unmerged_diff, duck_diff, "s", at_most=1 / 2),
        Ratio("diff / DuckDB", median_seconds(diff.collect), duck_diff, "s", at_most=1 / 2),
    ]


def wait_for_compaction(grid: Grid) -> None:
    """A compaction that runs by itself is in no list of jobs, so this watches the disk."""
    sizes, still_since = None, 0.0
    while sizes is None or time.monotonic() < still_since + REST_SECONDS:
        now = [grid.table(name).describe().num_bytes for name in grid.tables()]
        if now != sizes or any(worker.tasks_running for worker in grid.status().workers):
            sizes, still_since = now, time.monotonic()
        time.sleep(0.2)


def after_many(grid: Grid, items: Items, folder: Path, num_upserts: int) -> list[Ratio]:
    grid.drop("original")
    for number in range(ROUNDS + 1, num_upserts + 1):
        upsert(grid, "items", items.change(number))
    wait_for_compaction(grid)
    changed_bytes = folder_bytes(folder / "grid")
    fresh_bytes = grid.table("items").save("fresh").describe().num_bytes
    orders = grid.read(items.orders).distribute("o_orderkey").save("orders")
    totals = {name: (name, "sum") for name in ("l_quantity", "l_extendedprice", "l_suppkey")}
    jobs: dict[str, Callable[[Table], Table]] = {
        "scan": lambda table: table.aggregate(totals, by="l_shipmode"),
        "join": lambda table: table.join(orders).aggregate(totals, by="o_orderpriority"),
    }
    ratios = [Ratio("disk / fresh", changed_bytes / MB, fresh_bytes / MB, "MB", at_most=1.5)]
    for name, job in jobs.items():
        changed, fresh = job(grid.table("items")), job(grid.table("fresh"))
        expect(f"The {name}", changed.collect(), fresh.collect())
        seconds = median_seconds(changed.collect), median_seconds(fresh.collect)
        ratios.append(Ratio(f"{name} / fresh", *seconds, "s", at_most=1.3))
    return ratios


def by_table_size(grid: Grid, items: Items) -> list[Ratio]:
    """The same change, to adjacent keys, in the whole table and in a tenth of it."""
    tenth = items.records.slice(0, len(items.records) // 10)
    least_key = tenth["l_orderkey"][len(tenth) // 100].as_py()

    def times(name: str, records: pa.Table) -> dict[str, float]:
        indexed(grid.from_arrow(records)).save(name, keep="1h")
        count = grid.update(name, {"l_suppkey": -1}, where=field("l_orderkey") < least_key)
        changes = grid.changes(name, 1, 2)
        expect("Changes", changes.count(), 2 * count)
        added = (f"new_{number}" for number in range(ROUNDS))
        return {
            "changes": median_seconds(changes.collect),
            "alter": median_seconds(lambda: grid.alter(name, add={next(added): "int64"})),
            "revert": median_seconds(lambda: grid.revert({name: 1})),
        }

    large, small = times("large", items.records), times("small", tenth)
    return [
        Ratio(f"{name} / on a tenth", 1000 * large[name], 1000 * small[name], "ms", at_most=3)
        for name in large
    ]


def main(quick: Quick = False) -> None:
    scale, num_upserts = (0.002, ROUNDS + 1) if quick else (5 / 6, 100)
    with tempfile.TemporaryDirectory(prefix="gridbatch-changes-") as scratch:
        folder = Path(scratch)
        items = Items(folder, scale)
        with gridbatch.sync.connect(data_dir=folder / "grid", slots=2, progress=False) as grid:
            ratios = against_peers(grid, items, folder)
            ratios += after_many(grid, items, folder, num_upserts)
            ratios += by_table_size(grid, items)
    title = f"Changes to {len(items.records):,} line items"
    print_ratios(title, ratios)
    plot_ratios("changes", title, ratios, "ratio")


if __name__ == "__main__":
    keep_to_cores()
    typer.run(main)
