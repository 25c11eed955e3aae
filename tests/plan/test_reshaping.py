import math
from datetime import date
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import pyarrow as pa
import pytest

from gridbatch import SchemaError, UsageError, field
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.lengthen import explode
from tests.plan.support import stored_in_pieces

POOLS = {
    "k": (pa.int64(), [None, *range(6)]),
    "s": (pa.string(), [None, "Z", "é", "a b", "語"]),
    "n": (pa.int32(), [None, -1, 2, 10]),
    "x": (pa.float64(), [None, math.nan, 0.5, 1.0, 4.0]),
    "l": (pa.list_(pa.string()), [None, [], [None], ["é", None, "b"], list("abcdefghij")]),
}


def random_table(bench, seed):
    """The table, and a way to ask DuckDB about its records, which have their position in `i`."""
    random = Random(seed)
    count = (0, 7, 80, 80)[seed % 4]
    columns = {n: pa.array(random.choices(pool, k=count), t) for n, (t, pool) in POOLS.items()}
    table = stored_in_pieces(bench, pa.table(columns), random)
    if index := random.choice([None, "k", "s"]):
        table = table.distribute(index).cache()
    records = pa.Table.from_pylist(table.rows(), pa.table(columns).schema)
    oracle = duckdb.connect(config={"threads": 1})
    oracle.register("t", records.append_column("i", pa.array(range(count), pa.int64())))
    bench.batch_bytes = random.choice([None, 100])
    return table, lambda query: list(map(repr, oracle.sql(query).to_arrow_table().to_pylist()))


def texts(table):
    return list(map(repr, table.rows()))


@pytest.mark.parametrize("seed", range(8))
def test_explode_and_unpivot_agree_with_duckdb(bench, seed):
    table, ask = random_table(bench, seed)
    assert texts(table.explode("l")) == ask("select k, s, n, x, unnest(l) l from t")
    padded = "select k, s, n, x, unnest(if(len(l) > 0, l, [null])) l from t"
    assert texts(table.explode("l", keep_empty=True)) == ask(padded)
    assert table.explode("l").count() == len(ask("select unnest(l) from t"))
    assert texts(table.unpivot(["x", "n"], name="f").drop("l")) == ask(
        "select k, s, f, value from t unpivot include nulls (value for f in (x, n))"
        " order by i, f desc"
    )


@pytest.mark.parametrize("seed", range(1, 12))
def test_pivot_agrees_with_duckdb(bench, seed):
    table, ask = random_table(bench, seed)
    by = (["k"], ["n", "k"], [])[seed % 3]
    function = Random(seed).choice(["sum", "count", "max", "median"])
    query = (
        f"pivot (select {', '.join([*by, 's', 'x'])} from t) on s %s using {function}(x)"
        + f" group by {', '.join(by)}" * bool(by)
    )
    named = table.pivot("s", "x", by=by, aggregate=function, names=["é", "none", "Z"])
    assert sorted(texts(named)) == sorted(ask(query % "in ('é', 'none', 'Z')"))
    assert named.count(num_slots=1) == len(named.rows())
    if table.count():
        assert sorted(texts(table.pivot("s", "x", by=by, aggregate=function))) == sorted(
            ask(query % "")
        )


@pytest.mark.parametrize(
    ("values", "fields", "names", "expected"),
    [
        ([10, 9, None, 9], ["9", "10"], [9.0, "10", None], {"9.0": 2, "10": 1, "null": 1}),
        ([math.nan, -0.0, 0.0, 2.0], ["0.0", "2.0", "nan"], [0, 2], {"0": 2, "2": 1}),
        ([Decimal("1.10"), Decimal(2)], ["1.10", "2.00"], [1.1, 1.111], {"1.1": 1, "1.111": None}),
        ([date(2025, 1, 2)], ["2025-01-02"], [date(2025, 1, 2)], {"2025-01-02": 1}),
        ([True, False], ["false", "true"], [True], {"true": 1}),
    ],
)
def test_pivot_names_fields_as_values_print(bench, values, fields, names, expected):
    table = bench.table("t", {"on": values, "v": [1] * len(values)})
    (found,) = table.pivot("on", "v").rows()
    assert list(found) == fields
    assert table.pivot("on", "v", names=names).rows() == [expected]


def test_steps_go_on_from_the_fields_that_a_pivot_finds(sales):
    wide = sales.map(dict).pivot("shop", field("n") * 2, by="id")
    assert wide.filter(field("10") > 4).select("id", "20").rows() == [{"id": 1, "20": None}]
    assert wide.unpivot(["10", "20", "30"]).aggregate({"n": ("value", "sum")}).rows() == [{"n": 16}]
    assert sales.limit(0).pivot("shop", "n", by="id").rows() == []
    best = sales.pivot("shop", "id", aggregate=("arg_max", "n"))
    assert best.rows() == [{"10": 1, "20": 2, "30": 4}]


def test_on_the_index_nothing_moves(sales):
    indexed = sales.distribute("id").cache()
    wide = indexed.pivot("shop", "n", by="id", names=[10, 20])
    assert len(wide.stages()) == 1
    assert wide.unpivot(["10", "20"]).cache().version.layout.index == ("id",)
    assert indexed.unpivot("id", value="id").cache().version.layout is None


def test_a_pivot_has_at_most_ten_thousand_fields(bench):
    table = bench.table("t", {"on": range(10_001), "v": range(10_001)})
    with pytest.raises(SchemaError, match="more than 10,000 values"):
        table.pivot("on", "v").rows()
    assert table.pivot("on", "v", names=[7]).rows() == [{"7": 7}]


def test_explode_takes_maps_and_lists_of_every_kind(bench):
    table = bench.table(
        "t",
        {
            "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
            "pair": pa.array([None, [1, 2]], pa.list_(pa.int64(), 2)),
            "unknown": pa.nulls(2),
        },
    )
    assert table.explode("map").select("map").rows() == [{"map": {"key": "a", "value": 1}}]
    assert table.explode("pair").select("pair").rows() == [{"pair": 1}, {"pair": 2}]
    assert table.explode("unknown").count() == 0
    assert table.explode("unknown", keep_empty=True).count() == 2


def test_explode_never_builds_more_than_a_batch():
    records = pa.record_batch({"text": ["a", "b" * 50_000, "c"], "l": [[1], [0] * 2000, [2]]})
    schema = pa.schema({"text": pa.string(), "l": pa.int64()})
    stream, ws = Stream(records.schema, iter([records])), Workspace(2**20, 2**18, Path())
    before, count = pa.total_allocated_bytes(), 0
    for batch in explode(stream, "l", False, schema, ws).batches:
        assert pa.total_allocated_bytes() - before < 2**21
        count += len(batch)
    assert count == 2002


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda t: t.explode("n"), SchemaError, "'n' is int64, not a list"),
        (lambda t: t.explode(["n", "id"]), UsageError, "one field name"),
        (lambda t: t.unpivot("n", name="id"), SchemaError, "Give another name="),
        (lambda t: t.unpivot("n", name="value"), UsageError, "cannot both be"),
        (lambda t: t.derive(s="a").unpivot(["n", "s"]), SchemaError, "int64 and string"),
        (lambda t: t.pivot("shop", "m"), SchemaError, "pivot: there is no field 'm'"),
        (lambda t: t.pivot("shop", "n", by="shop"), UsageError, "both on and part of by"),
        (lambda t: t.pivot("shop", "n", aggregate="summ"), UsageError, "Did you mean 'sum'"),
        (lambda t: t.pivot("shop", "n", names="10"), UsageError, "takes a list"),
        (lambda t: t.pivot("shop", "n", names=[10, 10.0]), SchemaError, "'10' twice"),
        (lambda t: t.pivot("shop", "n", names=[date.min]), SchemaError, "'shop' is int64"),
        (lambda t: t.derive(s="id").pivot("s", "n", by="id"), SchemaError, "'id' is both"),
    ],
)
def test_bad_requests(sales, build, error, message):
    with pytest.raises(error, match=message):
        build(sales).rows()
