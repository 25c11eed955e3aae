"""Windows, tops and as-of joins against DuckDB, at any batch size and memory (promises 2 and 8)."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from gridbatch.columns.stream import Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.window.functions import RANKINGS, Frame, WindowFunction, Windowing
from gridbatch.ops.window.streams import window
from gridbatch.ops.window.top import Ranking, contenders, first_of_each_key
from tests.ops.keyed import (
    as_stream,
    checked_ids,
    plain_order,
    plain_sort,
    random_case,
    random_workspace,
)

CLOCKS_CHANGE = datetime(2025, 3, 30, 1, tzinfo=UTC)
FIELDS = {
    "whole": (pa.int64(), [*range(-5, 12), 2**53 + 1]),
    "real": (pa.float64(), [0.0, -0.0, 0.5, 1.25, -2.0, 3.0, 7.75, math.inf, math.nan]),
    "tame": (pa.float64(), [0.1, 0.7, -2.5, 1e6 + 0.3, 3.0]),
    "money": (pa.decimal128(9, 2), [Decimal(n) / 4 for n in range(-6, 14)]),
    "wide": (pa.decimal128(30, 2), [10**22 + Decimal(n) / 4 for n in range(-6, 14)]),
    "text": (pa.string(), ["", "a", "A", "é", "ab", "\U0001f600"]),
    "day": (pa.date32(), [date(2024, 2, 24) + timedelta(n) for n in range(12)]),
    "time": (
        pa.timestamp("us", "Europe/Oslo"),
        [CLOCKS_CHANGE + timedelta(minutes=30 * n) for n in range(-6, 6)],
    ),
    "flag": (pa.bool_(), [True, False]),
}
STEPS = {"whole": 1, "real": 0.75, "money": Decimal("0.25"), "wide": Decimal("0.5"), "day": 1}
STEPS["time"] = timedelta(minutes=45)
AGGREGATES = {
    "count": ("count({x})", list(FIELDS)),
    "sum": ("sum({x})", ["whole", "real", "tame", "money", "wide"]),
    "mean": ("avg({x})", ["whole", "real", "tame", "money"]),
    "min": ("min({x})", list(FIELDS)),
    "max": ("max({x})", list(FIELDS)),
    "first": ("first_value({x} ignore nulls)", list(FIELDS)),
    "last": ("last_value({x} ignore nulls)", list(FIELDS)),
    "count_distinct": ("count(distinct {x})", list(FIELDS)),
    "median": ("median({x})", ["tame"]),
    "quantile": ("quantile_cont({x}, 0.25)", ["tame"]),
    "variance": ("var_samp({x})", ["tame", "money"]),
    "any": ("bool_or({x})", ["flag"]),
    "list": ("list({x})", ["whole", "text"]),
    "arg_max": ("arg_max_null({x}, unique_number)", ["text"]),
    "first_value": ("first_value({x})", list(FIELDS)),
    "last_value": ("last_value({x})", list(FIELDS)),
    "nth_value": ("nth_value({x}, {n})", list(FIELDS)),
    "lag": ("lag({x}, {n})", list(FIELDS)),
    "lead": ("lead({x}, {n}, id)", ["whole"]),
}
SEES_TIES = ("first", "last", "list", "first_value", "last_value", "nth_value")


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("set disabled_optimizers = 'statistics_propagation'")
        yield connection


def random_table(rng, count):
    columns = {"key": pa.array(rng.choices(["x", "y", None, "z"][: rng.randint(1, 4)], k=count))}
    columns["key"] = columns["key"].cast(pa.string())
    for name, (kind, values) in FIELDS.items():
        some = rng.sample(values, rng.randint(1, len(values))) + [None] * rng.choice([0, 1, 4])
        columns[name] = pa.array(rng.choices(some, k=count), kind)
    columns["unique_number"] = pa.array(rng.sample(range(count), count), pa.int64())
    return pa.record_batch(columns | {"id": pa.array(range(count), pa.int64())})


def random_frame(rng, order_by):
    by_value = rng.random() < 0.5
    step = STEPS.get(order_by[0], 0) if len(order_by) == 1 else 0
    start, end = sorted(rng.choices([-30, -3, -2, -1, 0, 0, 0, 1, 2, 5], k=2))
    ends = [n * (step if by_value else 1) for n in (start, end)]
    return Frame(*(rng.choice([each, each, None]) for each in ends), by_value)


def random_windowing(rng, by):
    order_by = tuple(rng.sample(list(rng.choice([FIELDS, STEPS])), rng.choice([0, 1, 1, 1, 2])))
    functions = [WindowFunction(name, name, n=rng.randint(1, 9)) for name in RANKINGS]
    functions.append(WindowFunction("records", "count", frame=random_frame(rng, order_by)))
    for name, (_, fields) in AGGREGATES.items():
        frame = random_frame(rng, order_by)
        while frame.by_value and name in SEES_TIES:
            frame = random_frame(rng, order_by)
        other = {"arg_max": "unique_number", "lead": "id"}.get(name)
        fraction = 0.25 if name == "quantile" else None
        field, n = rng.choice(fields), rng.choice([1, 2, 7])
        functions.append(WindowFunction(name, name, field, other, fraction, n, frame))
    descending = tuple(rng.random() < 0.4 for _ in order_by)
    return Windowing(tuple(rng.sample(functions, 9)), by, order_by, descending)


def sql_of(function, windowing):
    def end(offset, unbounded):
        if offset is None or not offset:
            return f"unbounded {unbounded}" if offset is None else "current row"
        size = abs(offset)
        size = (
            f"interval {size.seconds + size.days * 86400} seconds"
            if type(size) is timedelta
            else size
        )
        return f"{size} {'following' if abs(offset) == offset else 'preceding'}"

    frame, name = function.frame, function.function
    if name in RANKINGS:
        call = f"{name}({function.n if name == 'ntile' else ''})"
    else:
        call = AGGREGATES[name][0].format(x=function.field or "*", n=function.n)
    has_frame = name not in (*RANKINGS, "lag", "lead")
    fields = zip(windowing.order_by, windowing.descending, strict=True)
    order = [f"{field} {'desc' if is_down else 'asc'} nulls last" for field, is_down in fields]
    if not frame.by_value if has_frame else name in ("row_number", "ntile", "lag", "lead"):
        order.append("id")
    over = ["partition by key"] * len(windowing.by) + [f"order by {', '.join(order)}"] * bool(order)
    if has_frame:
        unit = "range" if frame.by_value else "rows"
        over.append(
            f"{unit} between {end(frame.start, 'preceding')} and {end(frame.end, 'following')}"
        )
    return f"{call} over ({' '.join(over)})"


def assert_as_in_duckdb(database, result, records, windowing):
    database.register("records", pa.table(records))
    calls = ", ".join(f'{sql_of(f, windowing)} as "{f.name}"' for f in windowing.functions)
    expected = database.sql(f"select {calls} from records order by id").to_arrow_table()
    for function in windowing.functions:
        ours, theirs = (table[function.name] for table in (result.sort_by("id"), expected))
        if pa.types.is_floating(theirs.type):
            assert ours.is_null() == theirs.is_null(), sql_of(function, windowing)
            theirs = pytest.approx(theirs.drop_null().to_pylist(), nan_ok=True, rel=1e-9, abs=1e-9)
            assert list(map(float, ours.drop_null().to_pylist())) == theirs, sql_of(
                function, windowing
            )
        else:
            assert ours.to_pylist() == theirs.cast(ours.type).to_pylist(), sql_of(
                function, windowing
            )


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(40))
def test_promise_2_windows_are_as_in_duckdb(seed, database, tmp_path):
    rng = random.Random(seed)
    records = random_table(rng, rng.choice([0, 1, *[rng.randint(2, 50)] * 8]))
    windowing = random_windowing(rng, rng.choice([(), ("key",)]))
    for ws in (Workspace(2**28, 2**20, tmp_path), Workspace(1, rng.choice([300, 900]), tmp_path)):
        stream = as_stream(plain_sort(records, windowing.by) if windowing.by else records, rng)
        stream = window(stream, windowing, ws, is_sorted=False)
        result = pa.Table.from_batches(stream.batches, stream.schema)
        result.validate(full=True)
        assert_as_in_duckdb(database, result, records, windowing)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(60))
def test_promise_2_top_gives_the_first_of_each_key(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("gridbatch.ops.window.top._STRETCH_ROWS", 3)
    rng, records, order_by = random_case(seed, max_records=200)
    keys = rng.choices([None, "a", "b"], k=len(records))
    records = records.append_column("key", pa.array(keys, pa.string()))
    descending = tuple(rng.random() < 0.5 for _ in order_by)
    ranking = Ranking(rng.choice([1, 1, 2, 5]), ("key",), tuple(order_by), descending)
    order = plain_order(records, ["key", *order_by], [False, *descending])
    expected = [
        row for key in ("a", "b", None) for row in [r for r in order if keys[r] == key][: ranking.n]
    ]
    ws = random_workspace(rng, tmp_path)
    for has_runs in (False, True):
        given = plain_sort(records, ["key"]) if has_runs else records
        kept = contenders(
            as_stream(given, rng), ranking, Workspace(1, 2**20, tmp_path), has_runs=has_runs
        )
        runs = plain_sort(pa.concat_batches([records[:0], *kept.batches]), ["key"])
        result = first_of_each_key(as_stream(runs, rng), ranking, ws, is_sorted=False)
        assert checked_ids(result, records) == expected


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(8))
def test_frames_much_wider_than_a_block(seed, database, tmp_path):
    rng = random.Random(seed)
    records = random_table(rng, 120).select(["whole", "tame", "unique_number", "id"])
    frames = [Frame(None, 0), Frame(-60, 3), Frame(-3, 4, True), Frame(1, None, True)]
    functions = [
        WindowFunction(name, name, field, frame=frames[seed % 4])
        for name, field in [
            ("median", "unique_number"),
            ("count_distinct", "tame"),
            ("sum", "tame"),
        ]
    ]
    windowing = Windowing(tuple(functions), (), ("whole",), (seed > 3,))
    stream = window(as_stream(records), windowing, Workspace(8000, 200, tmp_path), is_sorted=False)
    assert_as_in_duckdb(database, pa.Table.from_batches(stream.batches), records, windowing)


def test_a_value_that_has_left_the_frame_leaves_no_trace(tmp_path):
    records = pa.record_batch({"x": [1e300, math.nan, 1e18, 0.1, 0.2, 1e-20, 3e-20]})
    functions = (WindowFunction("sum", "sum", "x", frame=Frame(-1, 0)),)
    ws = Workspace(2**28, 2**20, tmp_path)
    (batch,) = window(as_stream(records), Windowing(functions), ws, is_sorted=True).batches
    assert batch["sum"].to_pylist()[4:] == pytest.approx([0.3, 0.2, 4e-20], rel=1e-15, abs=0)


def test_a_sum_that_does_not_fit_is_an_error(tmp_path):
    def sums(start):
        functions = (WindowFunction("sum", "sum", "x", frame=Frame(start, 0)),)
        stream = as_stream(pa.record_batch({"x": [2**62, 2**62 - 1, 1]}))
        result = window(
            stream, Windowing(functions), Workspace(2**28, 99, tmp_path), is_sorted=True
        )
        return [total for batch in result.batches for total in batch["sum"].to_pylist()]

    assert sums(-1) == [2**62, 2**63 - 1, 2**62]
    with pytest.raises(SchemaError, match="overflow"):
        sums(None)
