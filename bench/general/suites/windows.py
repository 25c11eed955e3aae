"""Windows, tops by key, as-of joins and range joins, on the index and off it.

`trades` and `quotes` are logs in order of time. Their copies `trades_by_symbol` and
`quotes_by_symbol` are arranged by symbol and time. Large answers are summed up.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.general.suite import Dataset, Job, Program, Suite
from gridbatch import field
from gridbatch.sync import Grid, Table

_TRADES_AT_SCALE_ONE = 5_000_000
_TRADES_PER_SYMBOL = 500
_ARRANGED = "_by_symbol"
_TOTALS = {"n": ("x", "count"), "x": ("x", "sum")}
_SUMMED = "select count(x) as n, sum(x) as x from"


def _generate(folder: Path, scale: float) -> None:
    random = np.random.default_rng(0)
    count = round(_TRADES_AT_SCALE_ONE * scale)
    span = 100 * count

    def log(count: int, value: str) -> dict[str, np.ndarray]:
        return {
            "symbol": random.integers(0, max(1, span // 100 // _TRADES_PER_SYMBOL), count),
            "t": random.integers(1, 2 * span // count, count).cumsum(),
            value: random.uniform(0, 100, count).round(6),
        }

    starts = random.integers(0, span, max(1, count // 50))
    tables = {
        "trades": log(count, "price") | {"size": random.integers(1, 1000, count)},
        "quotes": log(count // 5, "bid"),
        "points": {"p": random.integers(0, span, count // 5)},
        "intervals": {
            "low": starts,
            "high": starts + random.exponential(2 * span / len(starts), len(starts)).astype(int),
            "weight": random.uniform(0, 100, len(starts)).round(6),
        },
    }
    tables |= {name + _ARRANGED: tables[name] for name in ("trades", "quotes")}
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")


SUITE = Suite(
    Dataset(
        "windows",
        _generate,
        dict.fromkeys(("trades", "quotes", "points", "intervals"))
        | {"trades" + _ARRANGED: "symbol", "quotes" + _ARRANGED: "symbol"},
        sized_table="trades",
        order_by={"trades" + _ARRANGED: "t", "quotes" + _ARRANGED: "t"},
    )
)


def _polars() -> Any:
    import polars

    return polars


def _summed(frame: Any, x: Any) -> Any:
    return frame.select(x=x).select(n=_polars().col("x").count(), x=_polars().col("x").sum())


def _add(name: str, sql: str, ours: Program, on_polars: Program, **others: None) -> None:
    SUITE.jobs.append(Job(name, sql, {"gridbatch": ours, "polars": on_polars, **others}))


def _add_jobs(place: str, suffix: str) -> None:
    """Polars is given what its user would know: that each symbol's records are in time order."""
    trades, quotes = "trades" + suffix, "quotes" + suffix

    def window(name: str, call: str, frame: str, on_polars: Any, x: Any, **options: Any) -> None:
        def ours(grid: Grid) -> Table:
            settings = {"by": "symbol", "order_by": "t", **options}
            return grid.table(trades).window({"x": x}, **settings).aggregate(_TOTALS)

        _add(
            f"{name}_{place}",
            f"{_SUMMED} (select {call} over (partition by symbol {frame}) as x from {trades}) w",
            ours,
            lambda frames: _summed(frames[trades], on_polars(_polars().col).over("symbol")),
        )

    window(
        "running_sum",
        "sum(size)",
        "order by t rows unbounded preceding",
        lambda column: column("size").cum_sum(),
        ("size", "sum"),
        rows=(None, 0),
    )
    window(
        "moving_mean",
        "avg(price)",
        "order by t rows 19 preceding",
        lambda column: column("price").rolling_mean(20, min_samples=1),
        ("price", "mean"),
        rows=(-19, 0),
    )
    window(
        "max_within",
        "max(price)",
        "order by t range 20000000 preceding",
        lambda column: column("price").rolling_max_by("t", "20000000i", closed="both"),
        ("price", "max"),
        within=(-20_000_000, 0),
    )
    window(
        "lag", "lag(price)", "order by t", lambda column: column("price").shift(), ("price", "lag")
    )
    window(
        "rank",
        "rank()",
        "order by price",
        lambda column: column("price").rank("min").cast(int),
        "rank",
        order_by="price",
    )
    _add(
        f"top_3_{place}",
        f"""select symbol, price from (select symbol, price, row_number() over
        (partition by symbol order by price desc) as place from {trades}) w where place <= 3""",
        lambda grid: grid.table(trades).top(3, "price", by="symbol").select("symbol", "price"),
        lambda frames: (
            frames[trades].group_by("symbol").agg(_polars().col("price").top_k(3)).explode("price")
        ),
    )

    def asof(grid: Grid) -> Table:
        pairs = grid.table(trades).join_asof(grid.table(quotes), "t", on="symbol")
        return pairs.rename({"bid": "x"}).aggregate(_TOTALS)

    _add(
        f"asof_{place}",
        f"{_SUMMED} (select bid as x from {trades} asof left join {quotes} using (symbol, t))",
        asof,
        lambda frames: _summed(
            frames[trades].join_asof(frames[quotes], on="t", by="symbol", check_sortedness=False),
            "bid",
        ),
        spark=None,
    )


_add_jobs("on_index", _ARRANGED)
_add_jobs("off_index", "")


@SUITE.job(
    f"{_SUMMED} (select sum(size) over (order by t rows unbounded preceding) as x from trades) w",
    polars=lambda frames: _summed(frames["trades"].sort("t"), _polars().col("size").cum_sum()),
)
def running_sum_of_all(grid: Grid) -> Table:
    running = grid.table("trades").window({"x": ("size", "sum")}, order_by="t", rows=(None, 0))
    return running.aggregate(_TOTALS)


@SUITE.job(
    f"{_SUMMED} (select weight as x from points join intervals on p between low and high) w",
    polars=None,
    spark=None,
)
def points_in_intervals(grid: Grid) -> Table:
    inside = field("p").between(field("low"), field("high"))
    pairs = grid.table("points").join(grid.table("intervals"), on=[], where=inside)
    return pairs.rename({"weight": "x"}).aggregate(_TOTALS)
