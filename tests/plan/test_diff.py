import math
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

import duckdb
import pyarrow as pa
import pytest

from gridbatch import GridBatchWarning, SchemaError, UsageError
from gridbatch.model.tables import Chunk
from gridbatch.plan.steps import Stored
from tests.plan.model import bag
from tests.plan.support import Table, stored_in_pieces

POOLS = {
    "k": (pa.int64(), [None, *range(12)]),
    "s": (pa.string(), [None, "", "é", "e\u0301", "語"]),
    "x": (pa.float64(), [None, math.nan, 0.0, -0.0, 1.5, math.inf]),
    "d": (pa.decimal128(9, 2), [None, Decimal("1.10"), Decimal("-3.00")]),
    "b": (pa.bool_(), [None, True, False]),
    "l": (pa.list_(pa.int64()), [None, [], [1, None], [1, 2]]),
}
SHORT = pa.decimal128(9, 2)
SCHEMA = pa.schema({name: kind for name, (kind, _) in POOLS.items()})


def random_sides(random):
    def record():
        return {name: random.choice(pool) for name, (_, pool) in POOLS.items()}

    def edited(old):
        return {n: new if random.random() < 0.1 else old[n] for n, new in record().items()}

    a = [record() for _ in range(random.choice([0, 3, 12, 40]))]
    b = [edited(old) for old in a if random.random() < 0.9] + [record() for _ in range(3)]
    return [pa.Table.from_pylist(side, SCHEMA) for side in random.sample([a, b], 2)]


def duckdb_diff(a, b, keys):
    others = [name for name in POOLS if name not in keys]
    tables = duckdb.connect(config={"threads": 1})
    for name, side in (("a0", a), ("b0", b)):
        tables.register(name, side.append_column("i", pa.array(range(len(side)), pa.int64())))
    by = f"partition by {', '.join(keys)}"
    firsts = f"select *, count(*) over ({by}) n from %s qualify i = min(i) over ({by})"
    differing = ", ".join(f"if(a.{n} is distinct from b.{n}, '{n}', null)" for n in others)
    query = f"""
        select {", ".join(f"if(a.n is null, b.{k}, a.{k}) {k}" for k in keys)},
            case when a.n > 1 or b.n > 1 then 'repeated' when b.n is null then 'removed'
                when a.n is null then 'added' else 'changed' end _change,
            if(_change = 'changed', [f for f in [{differing}] if f is not null], []) _fields,
            {", ".join(f"a.{n} {n}, b.{n} {n}_right" for n in others)}
        from ({firsts % "a0"}) a full join ({firsts % "b0"}) b
            on {" and ".join(f"a.{k} is not distinct from b.{k}" for k in keys)}"""
    found = tables.sql(query).to_arrow_table().to_pylist()
    return [row for row in found if row["_change"] != "changed" or row["_fields"]]


@pytest.mark.parametrize("seed", range(16))
def test_diff_agrees_with_duckdb(bench, seed):
    random = Random(seed)
    sides, keys = random_sides(random), random.choice([["k"], ["k", "s"], ["s", "k", "d", "b"]])
    tables = [stored_in_pieces(bench, side, random) for side in sides]
    indexes = [random.choice([None, keys, keys[-1:]]) for _ in tables]
    a, b = (t.distribute(by).cache() if by else t for t, by in zip(tables, indexes, strict=True))
    bench.batch_bytes = random.choice([None, 200])
    found, expected = a.diff(b, keys).rows(), duckdb_diff(*sides, keys)
    assert sorted(map(repr, found)) == sorted(map(repr, expected))
    assert a.diff(b, keys).count(num_slots=1) == len(expected)


def test_tables_with_one_index_are_compared_where_they_lie(bench, sales):
    a = sales.distribute("id").cache()
    b = sales.derive(n=2).distribute("id").cache()
    (stage,) = a.diff(b).stages()
    assert stage.name == "scan cached, scan cached, diff"
    assert a.diff(b).cache().version.layout.index == ("id",)
    assert sorted(row["id"] for row in a.diff(b).rows()) == [1, 2, 4, 5]


def test_a_chunk_is_in_key_order_and_a_long_run_is_one_record(bench):
    bench.default_chunks, bench.batch_bytes = 1, 64
    a = bench.table("a", {"k": [None, 5, *[3] * 100, 1], "v": range(103)})
    b = bench.table("b", {"k": [4, 3, 0, 5], "v": [0, 0, 0, 0]})
    found = [(row["k"], row["_change"], row["v"]) for row in a.diff(b, "k").rows()]
    assert found == [
        (0, "added", None),
        (1, "removed", 102),
        (3, "repeated", 2),
        (4, "added", None),
        (5, "changed", 1),
        (None, "removed", 0),
    ]


def decimals(*texts):
    return pa.array(map(Decimal, texts))


NOON = datetime(2025, 1, 1, 12)


@pytest.mark.parametrize(
    ("left", "right", "tolerance", "differing"),
    [
        (decimals("0.10", "19.99", "3.00"), [0.1, 19.99, 3.0000000000000004], None, [2]),
        (decimals("0.1", "0.10000000000000000001"), [0.1, 0.1], None, [1]),
        (decimals("100000000000000000000.0", "1.0"), [1e20, math.nan], None, [1]),
        (decimals("0.1", "0.2"), pa.array([0.1, 0.3], pa.float32()), None, [1]),
        (pa.array([0.1, 0.1], pa.float32()), [0.1, 0.2], None, [1]),
        ([2**53 + 1, 2], [2.0**53, 2.0], None, [0]),
        ([date(2025, 1, 1)] * 2, [datetime(2025, 1, 1), NOON], None, [1]),
        ([None, None], ["a", None], None, [0]),
        ([1.0, 1.0, None, math.nan, 1e16], [1.01, 1.011, 0.0, 0.0, 1e16 + 2], 0.01, [1, 2, 3, 4]),
        ([math.inf, math.inf], [math.inf, 1.0], 1, [1]),
        (decimals("1.00", "1.00"), decimals("0.990", "0.989"), 0.01, [1]),
        (decimals("1.00", "1.00"), [1.01, 1.02], Decimal("0.01"), [1]),
        ([2**62, -(2**63), 2**62, None], [2**62 + 1, 2**63 - 1, 2**62 + 2, 0], 1.5, [1, 2, 3]),
        ([NOON, NOON], [NOON + timedelta(seconds=n) for n in (-2, 3)], timedelta(seconds=2), [1]),
        ([date(2025, 1, 1), date(2025, 1, 3)], [NOON, NOON], timedelta(days=1), [1]),
    ],
)
def test_which_values_are_equal(bench, left, right, tolerance, differing):
    a, b = (bench.table("t", {"k": range(len(v)), "v": v}) for v in (left, right))
    for first, second in ((a, b), (b, a)):
        found = first.diff(second, "k", tolerance=tolerance and {"v": tolerance})
        assert sorted(row["k"] for row in found.rows()) == differing


@pytest.mark.parametrize("digits", [9, 30])
def test_a_float_key_meets_the_decimal_that_it_prints_as(bench, digits):
    a = bench.table("a", {"k": decimals("0.10", "2.50").cast(pa.decimal128(digits, 2))})
    b = bench.table("b", {"k": [0.1, 2.6]})
    assert sorted(float(row["k"]) for row in a.diff(b, "k").rows()) == [2.5, 2.6]


def test_a_field_that_one_side_lacks_is_carried_with_a_warning(bench):
    a = bench.table("a", {"k": [1, 2], "v": [1, 1], "v_right": [7, 8]})
    b = bench.table("b", {"new": ["x", "y"], "v": [1, 2], "k": pa.array([1, 2], pa.int8())})
    with pytest.warns(GridBatchWarning, match="first table has 'v_right'.*second table has 'new'"):
        found = a.diff(b, "k").rows()
    changed = {"k": 2, "_change": "changed", "_fields": ["v"]}
    assert found == [changed | {"v": 1, "v_right_right": 2, "v_right": 8, "new_right": "y"}]


def test_types_that_only_a_job_shows(sales):
    doubled = sales.map(lambda x: {**x, "n": x["n"] * 2})
    assert bag(doubled.diff(sales, "id").select("id", "n", "n_right").rows()) == bag(
        {"id": i, "n": 2 * n, "n_right": n} for i, n in ((1, 5), (3, 2), (4, 1), (5, 4))
    )
    nothing = sales.map(lambda x: None)
    assert {row["_change"] for row in nothing.diff(sales, "id").rows()} == {"added"}


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda t: t.diff(t), UsageError, "name the key with on="),
        (lambda t: t.diff(t, "idd"), SchemaError, "diff: there is no field 'idd'"),
        (lambda t: t.diff(t.derive(n="a"), "id"), SchemaError, "'n' is int64 in the first"),
        (lambda t: t.diff(t.derive(id="a"), "id"), SchemaError, "'id' is int64 in the first"),
        (lambda t: t.diff(t.derive(_change=1), "id"), SchemaError, "'_change' of its own"),
        (lambda t: t.diff(t, "id", tolerance=0.1), UsageError, "takes a dict"),
        (lambda t: t.diff(t, "id", tolerance={"n": -1}), UsageError, "of 0 or more"),
        (lambda t: t.diff(t, "id", tolerance={"m": 1}), SchemaError, "no field 'm'"),
        (lambda t: t.diff(t, "id", tolerance={"id": 1}), UsageError, "part of the key"),
        (lambda t: t.diff(t, "id", tolerance={"n": timedelta(1)}), SchemaError, "take a number"),
    ],
)
def test_bad_requests(sales, build, error, message):
    with pytest.raises(error, match=message):
        build(sales).rows()


def test_segments_that_store_a_field_in_different_forms_are_merged(bench):
    def indexed(keys):
        texts = ["even" if k % 2 == 0 else None if k % 9 == 0 else f"odd {k}" for k in keys]
        records = {"k": keys, "s": texts, "d": pa.array(keys).cast(pa.decimal128(19)).cast(SHORT)}
        return bench.table("t", records).distribute("k", chunks=1).cache()

    whole, *halves = (indexed(range(*span)) for span in ((2000,), (0, 2000, 2), (1, 1998, 2)))
    for parts in (halves, halves[::-1]):
        chunk = Chunk(tuple(part.version.chunks[0].segments[0] for part in parts))
        appended = Table(bench, Stored(replace(whole.version, chunks=(chunk,))))
        assert [(row["k"], row["s"]) for row in whole.diff(appended).rows()] == [(1999, "odd 1999")]
