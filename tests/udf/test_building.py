import enum
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gridbatch.columns.values import to_python
from gridbatch.model.errors import InputError, SchemaError
from gridbatch.udf.results.arrays import to_array
from gridbatch.udf.results.building import batches_from_dicts
from tests.ops.function_helpers import rows_of, settle
from tests.ops.typed_table import TYPED

PARIS = ZoneInfo("Europe/Paris")
NOON = datetime(2020, 1, 1, 12)
FAMILIES = [
    [1, -7, 2.5, 2**40, np.float32(0.5), np.int8(3)],
    [0, 2**63, 2**64 - 1],
    [Decimal("1.50"), Decimal("-0.001"), Decimal("1E+3"), Decimal(0), 7, 10**30],
    ["", "é", "text"],
    [NOON.replace(tzinfo=zone) for zone in (UTC, PARIS, timezone(timedelta(hours=2)))],
    [[], [None], [1], [1.5, 2]],
    [{"a": 1, "b": None}, {"a": 2.5, "b": ["x"]}],
]


def built(dicts, batch_bytes=1 << 20):
    return settle(batches_from_dicts(dicts, batch_bytes))


@pytest.mark.parametrize("seed", range(30))
def test_promise_2_values_and_schema_do_not_depend_on_batching(seed):
    rng = random.Random(seed)
    pools = [[None, *rng.sample(family, 2)] for family in FAMILIES]
    dicts = [
        {f"f{n}": rng.choice(pools[n]) for n in rng.sample(range(len(pools)), rng.randint(1, 4))}
        for _ in range(20)
    ]
    table = built(dicts)
    assert table.equals(built(dicts, batch_bytes=1))
    assert table.schema.names == list(dict.fromkeys(name for one in dicts for name in one))
    assert rows_of(table) == [dict.fromkeys(table.schema.names) | one for one in dicts]


def test_case_late_field():
    assert built([{"a": 1}, {"a": 2, "c": "x"}]).to_pydict() == {"a": [1, 2], "c": [None, "x"]}


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "values",
    [
        [1.5, True],
        [1, True],
        [date(2020, 1, 1), NOON],
        [NOON, NOON.replace(tzinfo=UTC)],
        [0.5, 2**53 + 1],
        [Decimal("0.1"), 0.1],
        ["a", b"a"],
        [-1, 2**63],
        [[1, "a"]],
        [10**80],
        [Decimal("NaN")],
        [time(1, tzinfo=UTC)],
        [timedelta.max],
        ["fine", "\ud800"],
        [{1, 2}],
        [object()],
        [1j],
    ],
)
def test_what_would_change_is_refused(values, batch_bytes):
    with pytest.raises(SchemaError, match="'v"):
        built([{"v": value} for value in [None] * 5 + values], batch_bytes)


def test_values_of_other_libraries():
    colour = enum.IntEnum("Colour", "red")
    row = {
        "vector": np.array([1, 2], np.float32),
        "matrix": np.eye(2, dtype=np.int8),
        "flag": np.True_,
        "word": np.str_("a"),
        "stamp": pd.Timestamp(1_000_000_001, unit="ns"),
        "wait": pd.Timedelta(-1, "ns"),
        "scalar": pa.scalar(1, pa.int16()),
        "colour": colour.red,
    }
    table = built([row, dict.fromkeys(row, pd.NaT), dict.fromkeys(row, pd.NA)])
    assert table.schema.types == [
        *(pa.list_(pa.float32()), pa.list_(pa.list_(pa.int8())), pa.bool_(), pa.string()),
        *(pa.timestamp("ns"), pa.duration("ns"), pa.int16(), pa.int64()),
    ]
    assert table["stamp"].cast(pa.int64()).to_pylist() == [1_000_000_001, None, None]
    assert table["wait"].cast(pa.int64()).to_pylist() == [-1, None, None]


@pytest.mark.parametrize("name", TYPED.schema.names)
def test_every_type_goes_to_python_and_back(name):
    column = TYPED[name].combine_chunks()
    for part in (column, column[1:], column[:0]):
        assert to_array(to_python(part), name, column.type).equals(part)


def test_the_repeated_hour_of_autumn_stays_two_instants():
    column = pa.array([1603585800, 1603589400], pa.timestamp("s", "Europe/Paris"))
    assert [value.hour for value in to_python(column)] == [2, 2]
    assert to_array(to_python(column), "at", column.type).equals(column)


def test_a_dict_filled_again_and_again():
    def refill():
        row = {}
        for row["n"] in range(50):
            yield row

    assert built(refill())["n"].to_pylist() == list(range(50))


def test_batches_are_bounded_in_bytes():
    dicts = [{"s": ""}] * 3000 + [{"s": "x" * 5000}] * 100
    batches = list(batches_from_dicts(dicts, 20_000))
    assert sum(map(len, batches)) == 3100
    assert max(batch.nbytes for batch in batches) <= 30_000


def test_what_is_not_a_record():
    with pytest.raises(InputError, match="Record 2 is the tuple"):
        built([{"a": 1}, (1, 2)])
    with pytest.raises(SchemaError, match="name must be text, not 1"):
        built([{1: 1}])
