import math
from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gridbatch import UsageError
from gridbatch.columns.kernels.distinct_count import DistinctCount
from gridbatch.columns.keys.hashing import scramble


def bag(records):
    return Counter(map(repr, records))


@pytest.fixture
def numbers(bench):
    return bench.table("t", {"n": range(100)}, {"n": range(100, 2000)})


@pytest.mark.parametrize("seed", [None, 1])
def test_a_sample_keeps_the_order_and_takes_no_record_twice(numbers, seed):
    for size, asked in (
        (0, {"n": 0}),
        (50, {"n": 50}),
        (2000, {"n": 3000}),
        (2000, {"fraction": 1}),
    ):
        drawn = numbers.sample(**asked, seed=seed)
        found = [row["n"] for row in drawn.rows()]
        assert found == sorted(set(found)) and len(found) == size
        assert [row["n"] for row in drawn.rows(num_slots=1)] == found
    assert numbers.sample(fraction=0, seed=seed).count() == 0
    some = numbers.distribute("n").cache().sample(fraction=0.5, seed=seed)
    assert 800 < some.count() == len(some.rows()) < 1200  # Nine standard deviations.
    assert some.cache().version.layout.index == ("n",)


@pytest.mark.parametrize("asked", [{"n": 40}, {"fraction": 0.2}], ids=str)
def test_a_seed_draws_the_same_records_however_they_lie(bench, asked):
    table = bench.table(
        "t", {"k": [n % 50 for n in range(200)], "l": [[n % 2] for n in range(200)]}
    )
    expected = table.sample(**asked, seed=7).rows()
    assert bag(table.sample(**asked, seed=8).rows()) != bag(expected)
    assert table.sample(**asked, seed=7).select("k").rows() == [{"k": r["k"]} for r in expected]
    bench.default_chunks, bench.batch_bytes = 5, 50
    for moved in (table.distribute("k"), table.sort("k", descending=True).rechunk(2).cache()):
        assert bag(moved.sample(**asked, seed=7).rows()) == bag(expected)


def test_equal_records_and_small_chunks_have_the_same_chance_as_any(bench, numbers):
    twins = bench.table("t", {"n": [0] * 1000 + [1] * 1000})
    assert 420 < Counter(row["n"] for row in twins.sample(1000, seed=1).rows())[0] < 580
    tenths = Counter(row["n"] // 200 for row in numbers.sample(1000, seed=2).rows())
    assert all(70 < tenths[n] < 130 for n in range(10))
    assert numbers.sample(20).rows() != numbers.sample(20).rows()


@pytest.mark.parametrize(
    "asked", [{}, {"n": 1, "fraction": 1}, {"n": 0.5}, {"fraction": 2}, {"n": 1, "seed": "a"}]
)
def test_a_bad_sample(numbers, asked):
    with pytest.raises(UsageError, match="sample: "):
        numbers.sample(**asked)


def test_profile(bench):
    records = pa.record_batch(
        {
            "n": [2**63 - 1, 2**63 - 1, None, 2**63 - 1],
            "x": [0.0, -0.0, math.inf, -1.5],
            "d": [Decimal("1.10"), Decimal(2), None, None],
            "s": ["é", "", None, "é"],
            "day": [date(2025, 1, 2), None, None, date(2024, 1, 2)],
            "l": [[1], [], [1], None],
            "none": pa.nulls(4),
        }
    )
    table = bench.table("t", records[:1], records[:0], records[1:])
    assert [tuple(row.values()) for row in table.profile().rows()] == [
        ("n", "int64", 1, 1, str(2**63 - 1), str(2**63 - 1), 2.0**63),
        ("x", "double", 0, 3, "-1.5", "inf", math.inf),
        ("d", "decimal128(3, 2)", 2, 2, "1.10", "2.00", 1.55),
        ("s", "string", 1, 2, "", "é", None),
        ("day", "date32[day]", 2, 2, "2024-01-02", "2025-01-02", None),
        ("l", "list<item: int64>", 1, 2, None, None, None),
        ("none", "null", 4, 0, None, None, None),
    ]
    empty = table.limit(0).profile().select("nulls", "distinct", "min").rows()
    assert empty == [{"nulls": 0, "distinct": 0, "min": None}] * 7
    assert table.map(lambda x: None).profile().rows() == []


def test_profile_merges_the_chunks_distinct_values(bench):
    chunks = (range(10), range(30_000), range(20_000, 50_000), range(60_000, 61_000))
    table = bench.table("t", *({"n": c, "s": [f"é{n % 300}" for n in c]} for c in chunks))
    many, few = (row["distinct"] for row in table.profile().rows())
    assert many == pytest.approx(51_000, rel=0.02) and few == 300


@pytest.mark.parametrize("count", [0, 4096, 4097, 70_000, 170_000, 330_000, 2_000_000])
def test_a_distinct_count_is_within_two_percent(count):
    counter = DistinctCount()
    for part in np.array_split(np.arange(count, dtype=np.uint64), 7):
        counter.add(scramble(part))
    assert counter.estimate() == pytest.approx(count, rel=0.02 * (count > 4096))
