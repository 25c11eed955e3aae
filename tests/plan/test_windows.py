"""How window, top, join_asof and join(where=) are planned, and what they refuse."""

import itertools
import random
from dataclasses import replace
from datetime import date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from gridbatch import SchemaError, UsageError, field, literal
from gridbatch.ops.window import pieces
from gridbatch.ops.window.across_chunks import can_split
from gridbatch.plan.logical.windows import Window
from gridbatch.plan.rules import RULES
from gridbatch.plan.rules.push_filters import push_filters
from gridbatch.plan.rules.split_filters import split_filters
from tests.ops.test_window import assert_as_in_duckdb, random_table, random_windowing
from tests.plan.model import bag

RUNNING = {"order_by": "t", "rows": (None, 0)}


@pytest.fixture
def sales(bench):
    return bench.table(
        "sales",
        {"k": ["a", "b", "a"], "t": [5, 1, 2], "n": [10, 20, 30]},
        {"k": ["b", "a", None], "t": [4, 9, 3], "n": [None, 10, 60]},
    )


@pytest.fixture
def prices(bench):
    return bench.table(
        "prices",
        {"k": ["a", "a"], "t": [1, 5], "p": [1, 2]},
        {"k": ["b", "a"], "t": [2, 5], "p": [3, 4]},
    )


def by_time(table, name):
    return [row[name] for row in sorted(table.rows(), key=lambda row: row["t"])]


def operators(table):
    return [name for stage in table.stages() for name in stage.name.split(", ")]


def test_a_window_adds_fields_and_may_replace_one(sales):
    fields = {"n": (field("n") * 2, "sum"), "before": ("n", "lag"), "place": "row_number"}
    rows = [row for row in sales.window(fields, by="k", **RUNNING).rows() if row["k"] == "a"]
    assert [list(row.items())[1:] for row in rows] == [
        [("t", 2), ("n", 60), ("before", None), ("place", 1)],
        [("t", 5), ("n", 80), ("before", 30), ("place", 2)],
        [("t", 9), ("n", 100), ("before", 10), ("place", 3)],
    ]


def test_top_breaks_ties_by_table_order_and_puts_nulls_last(sales):
    assert by_time(sales.top(2, "n", by="k"), "t") == [1, 2, 3, 4, 5]
    assert by_time(sales.top(1, "n", by="k", descending=False), "t") == [1, 3, 5]
    assert [row["t"] for row in sales.top(4, "n").rows()] == [3, 2, 1, 5]
    assert sales.top(0, "n", by="k").rows() == []


def test_join_asof_takes_the_last_of_a_tie(sales, prices):
    assert by_time(sales.join_asof(prices, "t", on="k"), "p") == [None, 1, None, 3, 4, 4]
    assert by_time(sales.join_asof(prices, "t"), "p") == [1, 3, 3, 3, 4, 4]
    ahead = sales.join_asof(prices, "t", on="k", direction="forward", tolerance=1, how="inner")
    assert by_time(ahead, "p") == [3, 2]


def test_promise_1_on_the_index_nothing_moves_or_is_sorted_again(sales, prices):
    left, right = (table.distribute("k", order_by="t").cache() for table in (sales, prices))
    for build in (
        lambda left, _: left.window({"sum": ("n", "sum")}, by="k", **RUNNING),
        lambda left, _: left.window({"rank": "rank"}, by="k", order_by="n", descending=True),
        lambda left, _: left.top(1, "t", by="k"),
        lambda left, right: left.join_asof(right, "t", on="k"),
    ):
        table = build(left, right)
        assert len(table.stages()) == 1
        assert "sort chunk" not in operators(table)
        assert table.cache().version.layout.index == ("k",)
        assert bag(table.rows()) == bag(build(sales, prices).rows())
    assert left.join_asof(right, "t").rows() == left.join_asof(right, "t", on="k").rows()


@pytest.mark.parametrize(
    ("how", "count"),
    [("inner", 3), ("left", 7), ("right", 5), ("full", 9), ("semi", 2), ("anti", 4)],
)
def test_where_decides_what_is_a_match(sales, prices, how, count):
    where = field("t").between(field("t_right"), field("t_right") + 1) & (field("p") % 2 == 1)
    joined = sales.join(prices, on=[], where=where & (field("t") < 3), how=how)
    assert len(joined.rows()) == joined.count() == count


def test_where_works_with_a_function(sales, prices):
    joined = sales.join(
        prices,
        lambda x, y: {"n": x.n, "p": y.p},
        on="k",
        where=field("t") == field("t_right"),
        schema={"n": "int64", "p": "int64"},
    )
    assert joined.rows() == [{"n": 10, "p": 2}, {"n": 10, "p": 4}]


def test_spans_of_time_may_be_text(bench):
    days = [date(2024, 2, 27), date(2024, 2, 29), date(2024, 3, 2)]
    times = [datetime(day.year, day.month, day.day) for day in days]
    table = bench.table("days", {"day": days, "t": times})
    for order_by, start in [("day", -2), ("day", "-2d"), ("t", "-48h"), ("t", timedelta(-2))]:
        counted = table.window({"n": "count"}, order_by=order_by, within=(start, "0s"))
        assert by_time(counted, "n") == [1, 2, 2]
    with pytest.raises(SchemaError, match="give a timedelta"):
        table.window({"n": "count"}, order_by="t", within=(-2, 0)).rows()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda t: t.window({"x": ("n", "sum")}, order_by="t"), UsageError, "needs a frame"),
        (lambda t: t.window({"x": "rank"}), UsageError, "needs order_by"),
        (lambda t: t.window({"x": "sum"}), UsageError, "cannot read 'x'"),
        (lambda t: t.window({"x": ("n", "lag", -1)}), UsageError, "0 or more"),
        (lambda t: t.window({"x": "count"}, rows=(6, 0)), UsageError, "ends before it starts"),
        (lambda t: t.window({"x": "count"}, rows=(-0.5, 0)), UsageError, "whole numbers"),
        (lambda t: t.window({"x": "count"}, within=(-1, 0)), UsageError, "one order_by field"),
        (lambda t: t.window({"x": "count"}, order_by="k", within=(-1, 0)), SchemaError, "distance"),
        (lambda t: t.window({"x": ("k", "sum")}), SchemaError, "window: .* the sum of 'k'"),
        (lambda t: t.window({"x": ("m", "lag")}), SchemaError, "window: .*'m'"),
        (lambda t: t.top(1, "m"), SchemaError, "top: .*'m'"),
        (lambda t: t.join_asof(t, "t", right_at="k"), SchemaError, "Cast one"),
        (lambda t: t.join_asof(t, "k", direction="nearest"), SchemaError, "distance"),
        (lambda t: t.join_asof(t, "t", tolerance=-1), UsageError, "negative"),
        (lambda t: t.join_asof(t, "t", how="full"), UsageError, "'left', 'inner'"),
        (lambda t: t.join(t, on="k", where=lambda x: True), UsageError, "an expression"),
        (lambda t: t.join(t, on="k", where=field("n") + 1), SchemaError, "join"),
    ],
)
def test_mistakes_are_named(sales, build, error, message):
    with pytest.raises(error, match=message):
        build(sales).rows()


@pytest.mark.parametrize("seed", range(24))
def test_a_window_over_many_chunks_is_as_in_duckdb(seed, bench, monkeypatch):
    rng = random.Random(seed)
    records = random_table(rng, rng.choice([0, 3, *[rng.randint(10, 60)] * 8]))
    cuts = [0, *sorted(rng.choices(range(len(records) + 1), k=4)), len(records)]
    table = bench.table("records", *(records[a:b] for a, b in itertools.pairwise(cuts)))
    windowing = random_windowing(rng, ())
    kept = tuple(f for f in windowing.functions if can_split(replace(windowing, functions=(f,))))
    windowing = replace(windowing, functions=kept[: rng.choice([1, 2, 6])])
    monkeypatch.setattr(pieces, "_PIECE_ROWS", 4)
    windowed = table._then(Window, windowing)
    assert windowed.stages(rules=())[-1].num_tasks == 5
    schema = windowing.result_schema(records.schema)
    result = pa.Table.from_pylist(windowed.rows(rules=()), schema)
    with duckdb.connect(config={"threads": 1}) as database:
        assert_as_in_duckdb(database, result, records, windowing)


def test_a_median_of_the_whole_table_keeps_its_order(sales):
    rows = sales.window({"middle": ("n", "median")}).rows()
    assert [(row["t"], row["middle"]) for row in rows] == [(t, 20) for t in (5, 1, 2, 4, 9, 3)]


def test_only_a_condition_on_the_key_goes_ahead(sales, prices):
    both = (field("k") == "a") & (field("t") > 2)
    for table in (sales.window({"place": "row_number"}, by="k"), sales.top(1, "n", by="k")):
        lines = table.filter(both).planned(split_filters, push_filters).splitlines()
        assert lines[0] == "Filter t > 2"
        assert lines[-1].endswith("where k == 'a'")
    table = sales.join_asof(prices, "t", on="k").filter((field("n") > 10) & (field("p") > 1))
    lines = table.planned(split_filters, push_filters).splitlines()
    assert (lines[0], "n > 10" in lines[2]) == ("Filter p > 1", True)


@pytest.mark.parametrize("by", ["k", None])
@pytest.mark.parametrize(
    "kept", [field("place") < 3, field("place") == 2, literal(1) >= field("place")]
)
def test_a_limit_on_the_row_number_becomes_a_top(sales, by, kept):
    for fields, has_top in [({"x": ("n", "lag")}, True), ({"x": ("n", "lead")}, False)]:
        table = sales.window(
            {"place": "row_number", **fields}, by=by, order_by="n", descending=True
        )
        table = table.filter(kept).select("t", "x")
        assert ("top" in operators(table)) == has_top
        assert table.rows() == table.rows(rules=())


def test_a_field_of_the_null_type_serves_anywhere(bench):
    table = bench.table("nulls", *[{"x": pa.nulls(2)}] * 2)
    names = ["sum", "mean", "max", "first", "median", "stddev", "any", "lag", "count_distinct"]
    for by in ("x", None):
        windowed = table.window({n: ("x", n) for n in names}, by=by, order_by="x", within=(-1, 1))
        assert windowed.rows() == [dict.fromkeys(["x", *names]) | {"count_distinct": 0}] * 4
    assert len(table.top(3, "x", by="x").rows()) == 3
    paired = table.join_asof(table, "x", direction="nearest", tolerance=1)
    assert paired.rows() == [{"x": None, "x_right": None}] * 4


def test_a_filter_by_a_range_becomes_the_condition_of_a_join(sales, prices):
    # The division fails for the record whose n is null, unless the filter before it guards it.
    pairs = sales.cartesian(prices).filter(field("n") > field("p"))
    table = pairs.filter(field("t_right") < 12 // (field("t") - 4))
    assert table.planned(*RULES).startswith("Join inner where (n > p) &")
    assert table.rows() == table.rows(rules=()) != []


def test_an_offset_may_reach_far_beyond_the_table(sales):
    far = sales.window({"all": "count", "none": ("n", "lag", 10**30)}, rows=(-(10**30), 10**30))
    assert {(row["all"], row["none"]) for row in far.rows()} == {(6, None)}
