from inspect import cleandoc

from gridbatch import field
from gridbatch.client.jobs.preparing import COUNT
from gridbatch.plan.rules import RULES
from gridbatch.plan.rules.distinct_by_hashing import distinct_by_hashing
from gridbatch.plan.rules.drop_unobserved import drop_unobserved
from gridbatch.plan.rules.mark_observed import mark_observed
from gridbatch.plan.rules.merge_projections import merge_projections
from gridbatch.plan.rules.merge_repeats import merge_repeats
from gridbatch.plan.rules.prune_fields import prune_fields
from gridbatch.plan.rules.push_limits import push_limits

n = field("n")


def names(stages):
    return [stage.name for stage in stages]


def test_unused_fields_results_and_expressions_are_pruned(sales, shops):
    joined = sales.derive(unused=n * 2).join(shops, on="shop")
    table = joined.aggregate({"total": ("n", "sum"), "top": ("id", "max")}, by="town").select(
        "total"
    )
    assert table.planned(prune_fields) == cleandoc("""
        Project total
          Aggregate total by town
            Join inner on shop
              Project shop, n
                Scan sales: shop, n
              Scan shops: shop, town""")


def test_a_function_gets_the_fields_that_it_reads(sales):
    table = sales.map(lambda x: {"n": x.n}, schema={"n": "int64"})
    assert table.planned(prune_fields) == "MapCall map\n  Scan sales: n"


def test_a_limit_passes_derive_and_union_and_stops_the_scan(sales):
    table = sales.union(sales.sort("n")).derive(m=n + 1).limit(4).limit(2)
    assert table.planned(push_limits) == cleandoc("""
        Project id, shop, n, m = n + 1
          Limit 2
            Union
              Limit 2
                Scan sales: id, shop, n
              Sort by n, the first 2
                Scan sales: id, shop, n""")
    assert [stage.num_tasks for stage in sales.limit(3).stages()] == [1]


def test_a_sort_and_a_limit_take_two_stages(sales):
    table = sales.sort("n", descending=True).limit(3)
    assert len(table.stages(rules=())) == 5
    assert names(table.stages()) == ["scan sales, top", "top"]
    assert [row["n"] for row in table.rows()] == [5, 4, 2]


def test_a_subplan_that_is_written_twice_runs_once_but_a_function_runs_for_each_call(sales):
    def count(make, word):
        return sum(word in name for name in names(make().union(make()).stages([merge_repeats])))

    assert count(lambda: sales.distribute("shop"), "shuffle") == 1
    assert count(lambda: sales.filter(bool).distribute("shop"), "shuffle") == 2


def test_projections_merge_without_making_an_index_of_a_derived_field(sales):
    indexed = sales.distribute("shop").cache()
    table = indexed.derive(copy=field("shop")).select("copy", "n").rename({"n": "m"})
    assert table.planned(merge_projections) == (
        "Project copy = shop, m = n\n  Scan cached: id, shop, n"
    )
    assert table.cache().version.layout is None
    assert indexed.rename({"shop": "store"}).cache().version.layout.index == ("store",)


def test_sorts_and_shuffles_go_only_where_nothing_observes_them(sales):
    moved = sales.distribute("shop").rechunk(2).sort("n")

    def kept(table):
        plan = table.planned(mark_observed, drop_unobserved)
        return [word for word in ("Distribute", "Rechunk", "Sort") if word in plan]

    assert kept(moved.aggregate({"total": ("n", "sum")})) == []
    assert kept(moved.aggregate({"total": ("n", "sum")}, by="id")) == []
    for observing in (moved, moved.aggregate({"n": ("n", "first")}), moved.limit(1)):
        assert kept(observing) == ["Distribute", "Rechunk", "Sort"]
    assert kept(moved.filter(bool).aggregate({"n": "count"})) == ["Distribute", "Rechunk", "Sort"]


def test_a_shuffle_that_makes_copies_is_never_dropped(sales):
    assert sales.distribute("id", chunks=2, partition=lambda _: [0, 1]).count() == 10


def test_an_aggregate_keeps_its_documented_order_when_its_input_moves_otherwise(sales):
    table = sales.distribute("shop", chunks=2).aggregate({"c": "count"}, by=["id", "shop"])
    assert "Distribute" not in table.planned(*RULES)
    assert table.rows() == table.rows(rules=())
    assert table.cache().version.layout == table.cache(rules=()).version.layout


def test_a_join_whose_order_is_not_observed_sorts_nothing(sales, shops):
    table = sales.join(shops, on="shop", how="full")
    assert any("sort" in name for name in names(table.stages()))
    assert not any("sort" in name for name in names(table.stages(ending=COUNT)))


def test_distinct_keys_in_any_order_are_grouped(sales):
    table = sales.select("shop").distinct()
    rules = (mark_observed, distinct_by_hashing)
    assert table.planned(*rules).startswith("Distinct")
    assert table.planned(*rules, ending=COUNT).startswith("Aggregate by shop")


def test_a_bare_count_reads_no_table(sales):
    (stage,) = sales.derive(m=n + 1).sort("m").stages(ending=COUNT)
    assert stage.table_inputs == ()
    assert sales.count() == 5


def test_small_chunks_share_a_task_but_not_where_a_function_runs(bench):
    table = bench.table("t", {"n": list(range(50))}).distribute("n", chunks=8).cache()
    assert [stage.num_tasks for stage in table.stages(num_slots=2)] == [1]
    assert table.rows(num_slots=2) == table.rows()
    assert [stage.num_tasks for stage in table.filter(bool).stages(num_slots=2)] == [8]


def test_keys_after_a_descending_sort_come_as_if_they_were_distributed(sales):
    assert sales.sort("id", descending=True).distinct("id").rows() == sales.distinct("id").rows()
