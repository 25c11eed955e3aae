from inspect import cleandoc

import pytest

from gridbatch import field
from gridbatch.client.jobs.preparing import COUNT
from gridbatch.plan.rules import RULES
from gridbatch.plan.rules.mark_observed import mark_observed
from gridbatch.plan.rules.order_joins import search
from gridbatch.plan.rules.simplify_outer_joins import simplify_outer_joins
from tests.sql.support import query


def shape(table, *rules, **options):
    """The joins, aggregates and tables of a plan, without their fields."""
    lines = table.planned(*rules or RULES, **options).splitlines()
    kept = [line.strip() for line in lines if line.split()[0] in ("Join", "Aggregate", "Scan")]
    return "\n".join(line.partition(":")[0] for line in kept)


@pytest.fixture
def star(bench):
    ids = range(60_000)
    return {
        "facts": bench.table(
            "facts", {"id": ids, "a": [n % 500 for n in ids], "b": [n % 40 for n in ids]}
        ),
        "aa": bench.table("aa", {"a": range(500), "x": range(500)}),
        "bb": bench.table("bb", {"b": range(40), "y": range(40)}),
    }


@pytest.mark.parametrize("tables", ["aa, bb, facts", "facts, bb, aa", "bb, aa, facts"])
def test_the_most_selective_join_is_first_however_it_is_written(bench, star, tables):
    text = f"select sum(y) s from {tables} where facts.a = aa.a and facts.b = bb.b and x = 7"
    table = query(bench, star, text)
    steps = [" ".join(line.split()[:2]) for line in shape(table).splitlines()[1:]]
    assert steps == ["Join inner", "Join inner", "Scan facts", "Scan aa", "Scan bb"]
    assert table.rows() == [{"s": sum(n % 40 for n in range(7, 60_000, 500))}]


@pytest.mark.parametrize(("alike", "other"), ["bc", "cb"])
def test_the_join_that_moves_nothing_is_first(bench, monkeypatch, alike, other):
    monkeypatch.setattr(search, "_MAX_BROADCAST_BYTES", 0)  # As if the tables were large.
    ids = range(3000)
    records = {"k": ids, "j": ids, "note": ["x"] * len(ids)}
    indexes = {"a": "k", alike: "k", other: "j"}
    tables = {
        name: bench.table(name, records).distribute(by).cache() for name, by in indexes.items()
    }
    text = f"""select max(a.note || b.note || c.note) from a, b, c
        where a.k = {alike}.k and a.j = {other}.j"""
    joins = [line for line in shape(query(bench, tables, text)).splitlines() if "Join" in line]
    assert [f"{other}.j" in joins[0], f"{alike}.k" in joins[1]] == [True, True]


def test_builders_gain_only_where_order_is_not_observed(sales, shops):
    pairs = sales.cartesian(shops).filter(field("shop") == field("shop_right"))
    assert shape(pairs).startswith("Join inner where")
    assert shape(pairs, ending=COUNT).startswith("Join inner on shop")
    assert pairs.count() == len(pairs.rows()) == 3


def test_a_division_stays_above_the_join_that_removes_its_zeros(bench, sales, shops):
    text = "select id from sales, shops where sales.shop = shops.shop and 10 / n = length(town) + 1"
    assert query(bench, {"sales": sales, "shops": shops}, text).rows() == [{"id": 3}]


def test_a_division_over_a_cartesian_stays_behind_a_guard_that_needs_both_sides(bench):
    left = bench.table("left", {"x": [0, 5]}, {"x": [2]})
    right = bench.table("right", {"y": [2, 5], "least": [1, 1]})
    pairs = left.cartesian(right).filter(field("x") >= field("least"))
    assert pairs.filter(10 // field("x") == field("y")).count() == 2


@pytest.mark.parametrize(
    ("condition", "how"),
    [
        (field("town") > "A", "inner"),
        ((field("town") > "A") | field("town").str.contains("x"), "inner"),
        ((field("town") > "A") | (field("n") > 1), "left"),
        (field("town").is_null(), "left"),
        (field("town").fill_null("B") > "A", "left"),
    ],
)
def test_an_outer_join_whose_nulls_are_dropped(sales, shops, condition, how):
    table = sales.join(shops, on="shop", how="left").filter(condition)
    assert shape(table, mark_observed, simplify_outer_joins, ending=COUNT).startswith(f"Join {how}")
    assert table.count() == len(table.rows(rules=()))


def test_only_the_groups_that_a_small_table_needs_are_made(bench, star):
    text = "select x, (select sum(b) from facts where id = aa.x) s from aa where a < 2"
    table = query(bench, star, text)
    assert shape(table) == cleandoc("""
        Join left on x = id#2
        Scan aa
        Aggregate sum(b) by id#2
        Join semi on id#2 = x
        Scan facts
        Scan aa""")
    assert sorted(row["s"] for row in table.rows()) == [0, 1]


@pytest.mark.parametrize(
    ("alternative", "num_joins"),
    [
        (field("n") == field("y"), 2),
        ((field("n") == field("y")) & (field("m") > 1), 2),
        (field("n") > field("y"), 1),
    ],
)
def test_a_join_on_alternatives_gives_each_pair_once(bench, alternative, num_joins):
    left = bench.table("left", {"m": [1, 2, None], "n": [1, None, 3]}, {"m": [2, 2], "n": [3, 3]})
    right = bench.table("right", {"x": [1, 2, None, 2], "y": [1, 3, 3, None]})
    pairs = left.cartesian(right).filter((field("m") == field("x")) | alternative)
    assert shape(pairs, ending=COUNT).count("Join inner") == num_joins
    assert pairs.count() == len(pairs.rows(rules=()))
    assert pairs.rows() == pairs.rows(rules=())
