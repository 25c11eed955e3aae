"""Group-bys, joins, sorts and text filters in the shapes of db-benchmark, on tables with no index.

Where an answer would be as large as the facts, it is summed up, except for the sorts.
"""

from bench.general.datasets import SHAPES
from bench.general.suite import Suite
from gridbatch import field
from gridbatch.sync import Grid, Table

SUITE = Suite(SHAPES)
_V1 = {"v1": ("v1", "sum")}
_JOINED = "select count(*) as n, sum(v3) as v3, sum(weight) as weight from facts"
_MATCHING = "select count(*) as n, sum(v1) as v1 from facts where"


def _joined(grid: Grid, other: str, on: str, **options: str) -> Table:
    pairs = grid.table("facts").join(grid.table(other), on=on, **options)
    return pairs.aggregate({"n": "count", "v3": ("v3", "sum"), "weight": ("weight", "sum")})


def _matching(grid: Grid, condition: object) -> Table:
    return grid.table("facts").filter(condition).aggregate({"n": "count", **_V1})


@SUITE.job("select id1, sum(v1) as v1 from facts group by id1")
def group_100_texts(grid: Grid) -> Table:
    return grid.table("facts").aggregate(_V1, by="id1")


@SUITE.job("select id1, id2, sum(v1) as v1 from facts group by id1, id2")
def group_10k_text_pairs(grid: Grid) -> Table:
    return grid.table("facts").aggregate(_V1, by=["id1", "id2"])


@SUITE.job("select id3, sum(v1) as v1, avg(v3) as v3 from facts group by id3")
def group_100k_texts(grid: Grid) -> Table:
    return grid.table("facts").aggregate({**_V1, "v3": ("v3", "mean")}, by="id3")


@SUITE.job("select id4, avg(v1) as v1, avg(v2) as v2, avg(v3) as v3 from facts group by id4")
def group_100_integers(grid: Grid) -> Table:
    return grid.table("facts").aggregate({v: (v, "mean") for v in ("v1", "v2", "v3")}, by="id4")


@SUITE.job("select id6, max(v1) as v1, min(v2) as v2, sum(v3) as v3 from facts group by id6")
def group_100k_integers(grid: Grid) -> Table:
    totals = {"v1": ("v1", "max"), "v2": ("v2", "min"), "v3": ("v3", "sum")}
    return grid.table("facts").aggregate(totals, by="id6")


@SUITE.job(
    """select count(*) as num_groups, max(n) as n, max(v3) as v3 from
    (select count(*) as n, sum(v3) as v3 from facts group by id1, id2, id3, id4, id5, id6) sums"""
)
def group_by_six_keys(grid: Grid) -> Table:
    keys = [f"id{number}" for number in range(1, 7)]
    sums = grid.table("facts").aggregate({"n": "count", "v3": ("v3", "sum")}, by=keys)
    return sums.aggregate({"num_groups": "count", "n": ("n", "max"), "v3": ("v3", "max")})


@SUITE.job("select id4, count(distinct id6) as n from facts group by id4")
def distinct_in_groups(grid: Grid) -> Table:
    return grid.table("facts").aggregate({"n": ("id6", "count_distinct")}, by="id4")


@SUITE.job("select count(distinct id3) as n from facts")
def distinct_texts(grid: Grid) -> Table:
    return grid.table("facts").aggregate({"n": ("id3", "count_distinct")})


@SUITE.job(f"{_JOINED} join small using (id4)")
def join_small(grid: Grid) -> Table:
    return _joined(grid, "small", "id4")


@SUITE.job(f"{_JOINED} left join medium using (id6)")
def join_medium_left(grid: Grid) -> Table:
    return _joined(grid, "medium", "id6", how="left")


@SUITE.job(f"{_JOINED} join medium on id3 = label")
def join_medium_on_text(grid: Grid) -> Table:
    return _joined(grid, "medium", "id3", right_on="label")


@SUITE.job(f"{_JOINED} join big using (id)")
def join_big(grid: Grid) -> Table:
    return _joined(grid, "big", "id")


@SUITE.job("select id, id3, v1, v3 from facts order by v3 desc, id limit 100", is_ordered=True)
def top_100(grid: Grid) -> Table:
    facts = grid.table("facts").select("id", "id3", "v1", "v3")
    return facts.sort(["v3", "id"], descending=[True, False]).limit(100)


@SUITE.job("select id, v3 from facts order by id", is_ordered=True)
def sort_by_integer(grid: Grid) -> Table:
    return grid.table("facts").select("id", "v3").sort("id")


@SUITE.job("select id3, id from facts order by id3, id", is_ordered=True)
def sort_by_text_and_integer(grid: Grid) -> Table:
    return grid.table("facts").select("id3", "id").sort(["id3", "id"])


@SUITE.job(f"{_MATCHING} id1 = 'id042'")
def text_equals(grid: Grid) -> Table:
    return _matching(grid, field("id1") == "id042")


@SUITE.job(f"{_MATCHING} note like '%xyz%'")
def text_contains(grid: Grid) -> Table:
    return _matching(grid, field("note").str.contains("xyz"))


@SUITE.job(f"{_MATCHING} note like '%ab%cd%'")
def text_like(grid: Grid) -> Table:
    return _matching(grid, field("note").str.like("%ab%cd%"))
