"""Work is spread where one key has much of it, and gathered where there is little."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gridbatch import field
from gridbatch.plan.physical.joining import meeting
from gridbatch.plan.physical.staging import exchange
from gridbatch.plan.physical.staging.flow import Flow
from tests.plan.support import CACHE, Bench


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(exchange, "_BYTES_PER_TASK", 1)
    monkeypatch.setattr(meeting, "_MAX_HELD_BYTES", 1)


@pytest.fixture
def visits(bench):
    """Of 24,000 records, 18,000 have the page 7."""
    pages = np.where(np.arange(24_000) % 4, 7, np.arange(24_000))
    chunks = np.split(np.arange(24_000), 2)
    return bench.table("visits", *({"page": pages[rows], "n": rows} for rows in chunks))


@pytest.mark.parametrize(
    ("how", "count"), [("inner", 36_250), ("left", 42_000), ("semi", 18_250), ("anti", 5750)]
)
def test_a_hot_key_of_a_join_is_spread_over_the_tasks(how, count, bench, visits, all_is_large):
    pages = bench.table("pages", {"page": [7.0, 7.0]}, {"page": np.arange(0.0, 1000, 4)})
    counts = visits.join(pages, on="page", how=how).records_per_task()
    assert sum(counts) == count
    assert max(counts) < 0.4 * count


def test_a_hot_keys_partners_are_not_given_again_as_unmatched(bench, visits, all_is_large):
    pages = bench.table("pages", {"page": [7, -1]})
    assert visits.join(pages, on="page", how="full").count() == 24_001
    assert pages.join(visits, on="page", how="left").count() == 18_001
    assert pages.join(visits, on="page", how="semi").count() == 1


@pytest.mark.parametrize("by", [None, "kind"])
def test_the_distinct_values_of_few_keys_are_counted_by_several_tasks(by, bench, all_is_large):
    table = bench.table(
        "table",
        {"kind": [1, 1, 2, 1], "x": [5, None, None, 6], "y": ["a", "b", "c", "a"]},
        {"kind": [1, 1], "x": [5, 7], "y": ["d", None]},
    )
    fields = {name: (name, "count_distinct") for name in ("x", "y")}
    result = table.aggregate(
        fields | {"n": "count", "sum": ("x", "sum"), "z": ("y", "last")}, by=by
    )
    expected = [(1, 3, 3, 5, 23, "d"), (2, 0, 1, 1, None, "c")] if by else [(3, 4, 6, 23, "d")]
    assert sorted(tuple(row.values()) for row in result.rows()) == expected
    assert [stage.num_tasks for stage in result.stages()][:2] == [2, 3]


def test_one_task_gives_a_small_aggregate_in_the_order_of_all_its_chunks(bench):
    table = bench.table("table", {"k": list("abcdefgh")}, {"k": [*"hijklm", None]})
    totals = table.aggregate({"n": "count"}, by="k")
    assert totals.stages()[-1].num_tasks == 1
    assert totals.rows() == totals.cache().rows()


def test_a_small_table_of_many_chunks_is_gathered_before_it_is_shuffled(tmp_path):
    table = Bench(tmp_path, 40).table("table", *({"k": [n % 3], "n": [n]} for n in range(40)))
    moved = table.distribute("k")
    assert [stage.num_tasks for stage in moved.stages(ending=CACHE)] == [40, 1, 40]
    assert [row["n"] for row in moved.cache().rows() if row["k"] == 1] == list(range(1, 40, 3))


@pytest.mark.parametrize("num_slots", [None, 1])
def test_codes_and_short_decimals_keep_their_values_through_shuffles(
    num_slots, bench, all_is_large
):
    def chunk(start, count, towns):
        numbers = range(start, start + count)
        prices = pa.array([Decimal(n % 7) / 4 for n in numbers], pa.decimal128(9, 2))
        return {"n": numbers, "town": [towns[n % len(towns)] for n in numbers], "price": prices}

    chunks = chunk(0, 600, ["Oslo", None, "Lima"]), chunk(600, 2, ["Rome"]), chunk(602, 600, "ab")
    table = bench.table("table", *chunks).derive(cost=field("price") * field("price"))
    records = table.rows()
    by_price = table.sort("price").rows(num_slots=num_slots)
    assert by_price == sorted(records, key=lambda record: record["price"])
    moved = table.distribute("town").cache()
    assert moved.rows() == table.map(dict).distribute("town").rows()
    lists = table.aggregate({"costs": ("cost", "list")}, by="town").rows(num_slots=num_slots)
    assert {row["town"]: row["costs"] for row in lists} == {
        town: [record["cost"] for record in records if record["town"] == town]
        for town in ("Oslo", None, "Lima", "Rome", "a", "b")
    }


def test_what_would_outgrow_a_slot_is_hashed_in_more_chunks():
    flow = Flow(None, 4, 16, work_bytes=2**30, slot_memory_bytes=2**29)
    assert [exchange.chunks_to_hash(flow, size) for size in (1, 2**27, 2**30)] == [1, 16, 64]
