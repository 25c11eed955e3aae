"""Joins by ranges give what trying every pair gives, in the same order, with few pairs tried."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from gridbatch import field
from gridbatch.columns.stream import Workspace
from gridbatch.expr.binding import bind_condition
from gridbatch.ops.join import range_index, streams
from gridbatch.plan.logical.joins import JOIN_KINDS
from tests.ops.keyed import as_stream, plain_sort

a, b, x, y = map(field, "abxy")
FIELDS = [(0, "a", "a"), (0, "b", "b"), (1, "a", "x"), (1, "b", "y")]
CONDITIONS = [
    a.between(x, y),
    (x > a) & (x < b),
    (a < y) & (x <= b),
    (a > x) & (b > y),
    a >= x,
    (a == x) & (b != y),
    (a != y) & (x < a) & (b <= y) & (b > x),
]
DISTANCES = [abs(a - x) <= 2, (a - x).between(-1, 3), (x - b > 1.5) & (y - 4 < a)]
NUMBERS = [
    (pa.int64(), range(-5, 25)),
    (pa.uint8(), range(20)),
    (pa.float64(), [n / 10 for n in range(-9, 60)] + [math.nan, math.inf, -math.inf, -0.0]),
    (pa.decimal128(9, 1), [Decimal(n) / 2 for n in range(30)]),
]
TIMES = [
    (pa.date32(), [date(2025, 3, n) for n in range(25, 32)]),
    (
        pa.timestamp("s", "Europe/Oslo"),
        [datetime(2025, 3, 29, tzinfo=UTC) + timedelta(hours=n) for n in range(50)],
    ),
]
TEXTS = [(pa.string(), ["", "a", "ab", "b", "é", "z"])]


def joined(left, right, keys, how, where, ws, rng=None, small_side=None):
    schema = pa.schema(
        {new: (left, right)[side].schema.field(old).type for side, old, new in FIELDS}
    )
    outputs = [(0, "id", "left")] + [(1, "id", "right")] * (how not in ("semi", "anti"))
    sides = as_stream(left, rng), as_stream(right, rng)
    where = bind_condition(where, schema, "join")
    result = streams.join_records(*sides, keys, keys, how, ws, outputs, small_side, where, FIELDS)
    return pa.Table.from_batches(result.batches, result.schema)


def random_side(rng, family):
    count, (kind, values) = rng.randint(0, 40), rng.choice(family)
    columns = {name: pa.array(rng.choices([*values, None], k=count), kind) for name in "ab"}
    keys = pa.array(rng.choices([1, 2, 2, 3, None], k=count), pa.int64())
    return plain_sort(pa.record_batch(columns | {"k": keys}), ["k"]).append_column(
        "id", pa.array(range(count), pa.int64())
    )


@pytest.mark.parametrize("seed", range(36))
def test_promise_2_the_index_changes_nothing(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    family = rng.choice([NUMBERS, NUMBERS, NUMBERS, TIMES, TEXTS])
    where = rng.choice(CONDITIONS + DISTANCES * 2 * (family is NUMBERS))
    asked = random_side(rng, family), random_side(rng, family), rng.choice([[], ["k"]])
    asked += JOIN_KINDS[seed % 6], where
    small_side = rng.choice([None, 0, 1])
    with monkeypatch.context() as patch:
        patch.setattr(streams, "inequalities_in", lambda *_: ())
        expected = joined(*asked, Workspace(2**28, 2**20, tmp_path), None, small_side)
    monkeypatch.setattr(range_index, "_FEW_CANDIDATES", 0)
    monkeypatch.setattr(range_index, "CACHED_ROWS", 32)
    for ws in (Workspace(2**28, 2**20, tmp_path), Workspace(1, 1000, tmp_path)):
        assert joined(*asked, ws, rng, small_side) == expected


@pytest.mark.parametrize("keys", [[], ["k"]])
@pytest.mark.parametrize("small_side", [None, 0, 1])
def test_few_pairs_are_tried_even_beside_long_intervals(keys, small_side, tmp_path, monkeypatch):
    rng, count, tried = np.random.default_rng(0), 4000, []
    starts, points = rng.integers(0, 100_000, (2, count))
    lengths = np.where(np.arange(count) % 2000 == 0, 100_000, 50)
    shared = {"k": np.arange(count) * 2 // count, "id": np.arange(count)}
    left = pa.record_batch({"a": points, "b": points, **shared})
    right = pa.record_batch({"a": starts - lengths, "b": starts + lengths, **shared})
    evaluate = streams.evaluate
    monkeypatch.setattr(
        streams, "evaluate", lambda *args: tried.append(len(args[1])) or evaluate(*args)
    )
    ws = Workspace(2**28, 2**20, tmp_path)
    result = joined(left, right, keys, "inner", a.between(x, y), ws, None, small_side)
    with duckdb.connect() as database:
        database.register("l", pa.table(left)).register("r", pa.table(right))
        condition = " and ".join(["l.a between r.a and r.b", *(f"l.{k} = r.{k}" for k in keys)])
        expected = database.sql(f"select l.id, r.id from l join r on {condition}").fetchall()
    assert sorted(zip(*result.to_pydict().values(), strict=True)) == sorted(expected)
    assert sum(tried) == len(expected)


def test_a_guard_still_protects_what_follows_it(tmp_path):
    side = pa.record_batch({"a": range(100), "b": range(100), "id": range(100)})
    where = (x != 0) & (a > 1000 // x)
    result = joined(side, side, [], "inner", where, Workspace(2**28, 2**20, tmp_path))
    assert len(result) == sum(n > 1000 // m for n in range(100) for m in range(1, 100))
