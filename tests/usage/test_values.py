"""Values of many types, from many sources, come through unchanged."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gridbatch import field
from tests.client.support import column, rows

NAN = float("nan")
AWKWARD = pa.table(
    {
        "small": pa.array([-128, None], pa.int8()),
        "huge": pa.array([2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "money": pa.array([Decimal("1.50"), None], pa.decimal128(18, 2)),
        "instant": pa.array([1001, None], pa.timestamp("ns", "Europe/Paris")),
        "second": pa.array([1, None], pa.timestamp("s")),
        "list": pa.array([[1, None], None], pa.list_(pa.int8())),
        "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        "struct": [{"a": None, "b": [b"\xff"]}, None],
        "no value": pa.array([None, None], pa.string()),
    }
)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda t: t.map(lambda x: {**x}), id="map"),
        pytest.param(lambda t: t.map(lambda b: b, batch=True), id="batch"),
        pytest.param(lambda t: t.group("small", lambda _, records: records), id="group"),
        pytest.param(lambda t: t.recurse(lambda a, b: a, by="small"), id="recurse"),
        pytest.param(lambda t: t.neighbor(1, lambda x: dict(x)), id="neighbor"),
        pytest.param(lambda t: t.cartesian(t.limit(1), lambda x, y: x), id="cartesian"),
        pytest.param(lambda t: t.join(t, lambda x, y: {**x}, on="huge", how="left"), id="join"),
        pytest.param(lambda t: t.distribute("money").cache(), id="stored"),
    ],
)
def test_fields_passed_through_keep_their_types_and_values(grid, build):
    assert build(grid.from_arrow(AWKWARD)).sort("small").collect() == AWKWARD


@pytest.mark.parametrize(
    ("given", "change", "expected"),
    [
        (pa.array([100], pa.int8()), lambda a: a * 1000, 100_000),
        (pa.array([0.5], pa.float32()), lambda a: a + 0.1, 0.6),
        (pa.array([1]), lambda a: a / 2, 0.5),
        (pa.array([Decimal("1.50")]), lambda a: a / 7, Decimal("1.50") / 7),
        (
            pa.array([0], pa.timestamp("s")),
            lambda a: a + timedelta(microseconds=5),
            datetime(1970, 1, 1, microsecond=5),
        ),
    ],
)
def test_a_changed_value_is_not_squeezed_into_its_old_type(grid, given, change, expected):
    table = grid.from_arrow(pa.table({"a": given}))
    assert column(table.map(lambda x: {"a": change(x.a)}), "a") == [expected]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], [1.0]),
        (pa.array([1], pa.int8()), [Decimal("1.00")]),
        ([0.0], [-0.0]),
        ([NAN], [-NAN]),
        (pa.array(["a"], pa.string_view()), pa.array(["a"]).dictionary_encode()),
        (pa.array([1], pa.timestamp("s")), pa.array([10**9], pa.timestamp("ns"))),
        (pa.array([1], pa.timestamp("s", "UTC")), pa.array([1], pa.timestamp("s", "Asia/Tokyo"))),
    ],
)
def test_equal_keys_of_two_types_meet_in_place(grid, first, second):
    a, b = (
        grid.from_arrow(pa.table({"k": keys})).distribute("k", chunks=5).cache()
        for keys in (first, second)
    )
    assert (a.join(b).count(), grid.last_job.bytes_shuffled) == (1, 0)


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [(1, 1.0), (1, Decimal("1.0")), (-0.0, 0), (datetime(2026, 3, 2), date(2026, 3, 2))],
)
def test_a_lookup_by_a_constant_of_another_type_reads_the_right_chunk(grid, stored, wanted):
    table = grid.from_records([{"k": stored}]).distribute("k", chunks=5).cache()
    assert column(table.filter(field("k") == wanted), "k") == [stored]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (lambda: pd.DataFrame({"a": [1, 2, 3, 4]}).iloc[[0, 1, 3]], {"a": [1, 2, 4]}),
        (lambda: pd.DataFrame({"a": [1], "k": ["x"]}).set_index("k"), {"a": [1], "k": ["x"]}),
        (lambda: pd.DataFrame({"a": [0.5, NAN]}), {"a": [0.5, None]}),
        (lambda: pd.DataFrame({"a": pd.Categorical(["p", None])}), {"a": ["p", None]}),
        (lambda: duckdb.sql("select 1.50 a, [1, 2] b"), {"a": [Decimal("1.50")], "b": [[1, 2]]}),
    ],
)
def test_frames_of_other_libraries_are_taken(grid, data, expected):
    assert grid.from_arrow(data()).collect().to_pydict() == expected


def test_a_batch_function_may_work_in_pandas(left):
    def without_c(batch):
        frame = batch.select(["v"]).to_pandas()
        return frame[frame.v != "c"]

    assert rows(left.map(without_c, batch=True)) == [{"v": v} for v in "abd"]


def test_numpy_and_pandas_scalars_are_values(grid):
    record = {"a": np.int32(1), "b": np.datetime64("2026-03-02"), "c": pd.NA, "d": pd.NaT}
    expected = {"a": 1, "b": date(2026, 3, 2), "c": None, "d": None}
    assert rows(grid.from_records([record])) == [expected]


def test_fields_may_have_any_name(grid):
    names = ["count", "index", "values", "keys", "get", "a b", "a.b", "class", ""]
    table = grid.from_records([dict.fromkeys(names, 1)]).distribute("a.b", chunks=2).cache()
    summed = table.map(lambda x: {**x, "sum": x.count + x.index + x.values + x.keys + x["a b"]})
    assert rows(summed) == [{**dict.fromkeys(names, 1), "sum": 5}]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Decimal("1.5"), Decimal("1234.5")),
        (1, 2**62),
        (datetime(2026, 3, 2, tzinfo=UTC), datetime.fromisoformat("2026-03-03T00:00:00.5+02:00")),
    ],
)
def test_the_first_nights_values_do_not_make_a_table_too_narrow(grid, first, second):
    for value in (first, second):
        table = grid.from_records([{"a": value}]).save("t", mode="append")
    assert column(table, "a") == [first, second]
