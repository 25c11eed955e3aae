from inspect import cleandoc

import pytest

from gridbatch import field, literal
from gridbatch.plan.rules.carry_join_keys import carry_join_keys
from gridbatch.plan.rules.filter_shared import filter_shared
from gridbatch.plan.rules.fold_constants import fold_constants
from gridbatch.plan.rules.push_filters import push_filters
from gridbatch.plan.rules.separate_scans import separate_scans
from gridbatch.plan.rules.split_filters import split_filters

n, shop, town = field("n"), field("shop"), field("town")


def scans(table, *rules):
    return [line.strip() for line in table.planned(*rules).splitlines() if "Scan" in line]


def test_constants_are_folded_and_a_true_filter_goes(sales):
    table = sales.filter(literal(1) < 2).derive(m=n + (literal(2) * 3))
    assert table.planned(fold_constants) == cleandoc("""
        Project id, shop, n, m = n + 6
          Scan sales: id, shop, n""")


def test_a_filter_is_split_and_a_term_of_every_branch_comes_first(sales):
    table = sales.filter((n > 0) & (((shop == 10) & (n > 1)) | ((shop == 10) & (field("id") == 3))))
    assert table.planned(split_filters).splitlines()[0] == (
        "Filter n > 0 and shop == 10 and (n > 1) | (id == 3)"
    )


def test_a_filter_passes_derive_rename_sort_and_distribute(sales):
    table = sales.distribute("shop").sort("id").derive(big=n > 2).rename({"big": "large"})
    table = table.filter(field("large"))
    assert table.planned().startswith("Filter large\n")
    assert table.planned(push_filters) == cleandoc("""
        Project id, shop, n, large = big
          Project id, shop, n, big = n > 2
            Sort by id
              Distribute by shop
                Scan sales: id, shop, n where n > 2""")


def test_only_a_condition_on_keys_passes_an_aggregate(sales):
    table = sales.aggregate({"n": ("n", "sum")}, by="shop").filter(n > 1).filter(shop > 10)
    assert table.planned(push_filters) == cleandoc("""
        Filter n > 1
          Aggregate n by shop
            Scan sales: id, shop, n where shop > 10""")


def test_a_filter_enters_each_table_of_a_union_that_has_the_field_in_that_type(sales, shops):
    assert sales.union(shops).filter(shop > 10).filter(n > 1).planned(push_filters) == cleandoc("""
        Union
          Conform
            Scan sales: id, shop, n where shop > 10 and n > 1
          Filter n > 1
            Conform
              Scan shops: shop, town where shop > 10""")


@pytest.mark.parametrize(
    ("how", "in_sales", "in_shops"),
    [
        ("inner", " where n > 1", " where town == 'Oslo'"),
        ("left", " where n > 1", ""),
        ("right", "", " where town == 'Oslo'"),
        ("full", "", ""),
    ],
)
def test_a_filter_enters_only_a_side_that_is_never_missing(sales, shops, how, in_sales, in_shops):
    table = sales.join(shops, on="shop", how=how).filter(n > 1).filter(town == "Oslo")
    assert scans(table, push_filters) == [
        f"Scan sales: id, shop, n{in_sales}",
        f"Scan shops: shop, town{in_shops}",
    ]


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_a_condition_on_the_key_reaches_both_sides_of_every_join(sales, shops, how):
    table = sales.join(shops, on="shop", how=how).filter(shop == 10)
    assert scans(table, push_filters, carry_join_keys, push_filters) == [
        "Scan sales: id, shop, n where shop == 10",
        "Scan shops: shop, town where shop == 10",
    ]


@pytest.mark.parametrize(("how", "is_carried"), [("inner", True), ("left", False), ("anti", False)])
def test_a_condition_is_not_carried_to_a_side_whose_unmatched_records_stay(
    sales, shops, how, is_carried
):
    table = sales.join(shops.filter(shop > 10), on="shop", how=how)
    assert ("where" in scans(table, carry_join_keys, push_filters)[0]) == is_carried


def test_each_side_of_a_join_gets_what_every_branch_asks_of_it(sales, shops):
    either = ((n == 5) & (town == "Oslo")) | ((n == 1) & (town == "Lima"))
    table = sales.join(shops, on="shop").filter(either)
    assert table.planned(push_filters).startswith("Filter")
    assert scans(table, push_filters) == [
        "Scan sales: id, shop, n where (n == 5) | (n == 1)",
        "Scan shops: shop, town where (town == 'Oslo') | (town == 'Lima')",
    ]


def test_a_division_stays_above_the_join_that_removed_its_zeros(sales, shops):
    table = sales.join(shops, on="shop").filter(10 // n > 2)
    assert table.planned(push_filters).startswith("Filter (10 // n) > 2\n  Join")
    assert table.count() == 2


def test_a_division_stays_behind_a_guard_that_cannot_move(sales):
    table = sales.aggregate({"total": ("id", "sum")}, by="n")
    table = table.filter(field("total") != 2).filter(10 // n > 2)
    assert table.planned(push_filters).startswith("Filter total != 2 and (10 // n) > 2\n")
    assert table.count() == 2


def test_a_null_guard_shields_the_next_filter(sales):
    assert sales.filter(shop > 0).filter(10 // (n - 4) != 0).count() == 4


def test_no_filter_passes_a_limit_or_a_function(sales):
    for table in (sales.limit(2), sales.filter(lambda x: True), sales.rechunk(2)):
        assert table.filter(n > 1).planned(push_filters).startswith("Filter n > 1\n")


def test_readers_of_one_table_get_their_own_conditions_but_a_shared_step_gets_none(sales):
    both = sales.filter(n > 1).union(sales.filter(n < 1))
    assert scans(both, separate_scans, push_filters) == [
        "Scan sales: id, shop, n where n > 1",
        "Scan sales: id, shop, n where n < 1",
    ]
    shared = sales.sort("n")
    assert "where" not in shared.filter(n > 1).union(shared).planned(separate_scans, push_filters)


def test_a_shared_subplan_leaves_out_what_no_reader_wants(sales):
    totals = sales.aggregate({"n": ("n", "sum")}, by="shop")
    first, second = totals.filter((shop == 10) & (n > 0)), totals.filter(shop == 20)
    rules = (split_filters, push_filters, filter_shared, push_filters)
    both = first.union(second)
    assert set(scans(both, *rules)) == {"Scan sales: id, shop, n where (shop == 10) | (shop == 20)"}
    assert both.rows() == both.rows(rules=())
    for other in (totals, totals.filter(n > 0).select("n"), totals.filter(100 // shop > 1)):
        assert set(scans(totals.filter(shop == 10).union(other), *rules)) == {
            "Scan sales: id, shop, n"
        }
