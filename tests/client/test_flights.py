"""Real data, with DuckDB as the judge."""

import duckdb
import pytest

from gridbatch import field
from tests.client.support import bag, rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tables(embedded_grid, flights_dir):
    return {
        name: embedded_grid.read(flights_dir / f"{name}.csv").distribute(index).cache()
        for name, index in {"flights": "tailnum", "planes": "tailnum", "airports": "faa"}.items()
    }


@pytest.fixture(scope="module")
def ask(flights_dir):
    with duckdb.connect() as database:
        for name in ("flights", "planes", "airports"):
            path = str(flights_dir / f"{name}.csv")
            database.execute(f"create table {name} as from read_csv(?, nullstr='NA')", [path])
        # In a text column, gridbatch keeps NA as it was written.
        database.execute("update flights set tailnum = 'NA' where tailnum is null")
        yield lambda query: database.sql(query).to_arrow_table().to_pylist()


def test_stored_tables_join_in_place(embedded_grid, tables):
    assert tables["flights"].join(tables["planes"]).count() == 284_170
    assert embedded_grid.last_job.bytes_shuffled == 0


def test_duplicates_straight_from_the_file(embedded_grid, flights_dir):
    flights = embedded_grid.read(flights_dir / "flights.csv")
    assert flights.duplicates(["year", "month", "day", "carrier", "flight"]).count() == 48


@pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
@pytest.mark.parametrize(
    ("other", "on", "right_on", "number"),
    [("planes", "tailnum", "tailnum", "seats"), ("airports", "dest", "faa", "alt")],
)
def test_joins_agree_with_duckdb(tables, ask, how, other, on, right_on, number):
    joined = tables["flights"].join(tables[other], on=on, right_on=right_on, how=how)
    totals = {"n": "count", "miles": ("distance", "sum"), "other": (number, "sum")}
    assert bag(rows(joined.aggregate(totals, by=on))) == bag(
        ask(
            f"select coalesce(f.{on}, o.{right_on}) as {on}, count(*) as n, sum(distance) as miles,"
            f" sum({number}) as other from flights f {how} join {other} o on f.{on} = o.{right_on}"
            " group by all"
        )
    )


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_filtering_joins_agree_with_duckdb(tables, ask, how):
    count = tables["flights"].join(tables["planes"], how=how).count()
    assert [{"n": count}] == ask(
        f"select count(*) as n from flights {how} join planes using (tailnum)"
    )


@pytest.mark.parametrize(
    "by", [["tailnum"], ["origin", "month"], ["month", "tailnum"], ["dep_delay"]]
)
def test_aggregates_agree_with_duckdb(tables, ask, by):
    late = (
        tables["flights"]
        .filter(field("month") < 3)
        .derive(gain=field("dep_delay") - field("arr_delay"))
    )
    wanted = {
        "n": "count",
        "known": ("gain", "count"),
        "places": ("dest", "count_distinct"),
        "least": ("gain", "min"),
        "most": ("dest", "max"),
        "total": ("gain", "sum"),
    }
    assert bag(rows(late.aggregate(wanted, by=by))) == bag(
        ask(
            f"select {', '.join(by)}, count(*) as n, count(gain) as known,"
            " count(distinct dest) as places, min(gain) as least, max(dest) as most,"
            " sum(gain) as total from (select *, dep_delay - arr_delay as gain from flights)"
            " where month < 3 group by all"
        )
    )
