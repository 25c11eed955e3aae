import itertools
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gridbatch.columns.types.schemas import as_schema, conform, normalize_batch, parse_type, unify
from gridbatch.columns.types.widening import widen
from gridbatch.model.errors import SchemaError, UsageError
from tests.ops.typed_table import TYPED

TYPES = [
    *map(pa.type_for_alias, ["null", "bool", "int8", "uint8", "int32", "uint32", "int64"]),
    *map(pa.type_for_alias, ["uint64", "float16", "float32", "float64", "string", "large_string"]),
    *map(pa.type_for_alias, ["binary", "large_binary", "date32", "date64", "time32[s]"]),
    *(pa.time64("ns"), pa.binary(2), pa.binary(3), pa.duration("s"), pa.duration("ns")),
    *(pa.decimal32(5, 2), pa.decimal128(38, 0), pa.decimal128(30, 28), pa.decimal256(70, 60)),
    *(pa.timestamp("s"), pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns", "+01:00")),
    *(pa.list_(pa.null()), pa.list_(pa.int8(), 2), pa.large_list(pa.float32())),
    *(pa.struct({"a": pa.int8()}), pa.struct({"b": pa.string(), "a": pa.float32()})),
]


def widen_or_none(a, b):
    try:
        return None if a is None or b is None else widen("x", a, b)
    except SchemaError:
        return None


def test_widening_is_associative_for_promise_2():
    for a, b, c in itertools.product(TYPES, repeat=3):
        left = widen_or_none(widen_or_none(a, b), c)
        assert left == widen_or_none(a, widen_or_none(b, c)), (a, b, c)


def test_unify_keeps_the_order_first_seen_and_takes_later_types():
    schemas = [pa.schema({"b": pa.null(), "a": pa.int8()}), pa.schema({"c": "bool", "b": "string"})]
    assert unify(schemas) == pa.schema({"b": "string", "a": "int8", "c": "bool"})
    assert unify([]) == pa.schema([])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (pa.decimal128(9, 2), pa.float64()),
        (pa.bool_(), pa.int64()),
        (pa.string(), pa.int64()),
        (pa.date32(), pa.timestamp("us")),
        (pa.timestamp("us"), pa.timestamp("us", "UTC")),
    ],
)
def test_a_conflict_names_the_field(a, b):
    with pytest.raises(SchemaError, match="'price'"):
        unify([pa.schema({"price": a}), pa.schema({"price": b})])


def conformed(array, target):
    return conform(pa.record_batch({"x": array}), pa.schema({"x": target})).column(0)


@pytest.mark.parametrize(
    ("values", "target", "shown"),
    [
        ([1.0, 1.7], pa.int64(), "1.7"),
        ([float("nan")], pa.int64(), "nan"),
        ([1, None, 300], pa.int8(), "300"),
        ([-1], pa.uint64(), "-1"),
        ([2**53 + 1], pa.float64(), "9007199254740993"),
        ([2**63 - 1], pa.float64(), "9223372036854775807"),
        ([0.1], pa.float32(), "0.1"),
        ([1.005], pa.decimal128(9, 2), "1.005"),
        ([Decimal("1.005")], pa.decimal128(9, 2), "1.005"),
        ([Decimal("1.5")], pa.int64(), "1.5"),
        ([1000], pa.decimal128(5, 2), "1000"),
        (["7"], pa.int64(), "'7'"),
        ([7], pa.string(), "7"),
        ([True], pa.int64(), "True"),
        ([datetime(2020, 1, 1, 12)], pa.date32(), "12"),
        ([datetime(2020, 1, 1, microsecond=5)], pa.timestamp("s"), "5"),
        ([datetime(9999, 1, 1)], pa.timestamp("ns"), "9999"),
        ([datetime(2020, 1, 1)], pa.timestamp("us", "UTC"), "2020"),
        ([[1], [2, 300]], pa.list_(pa.int8()), "300"),
        ([[1], [2, 3]], pa.list_(pa.int8(), 1), r"\[2, 3\]"),
        ([{"a": 1, "b": 22}], pa.struct({"a": pa.int8()}), "22"),
    ],
)
def test_conform_refuses_to_change_a_value(values, target, shown):
    with pytest.raises(SchemaError, match=f"Field 'x.*{shown}"):
        conformed(pa.array(values), target)


@pytest.mark.parametrize(
    ("values", "target", "expected"),
    [
        ([2**60, None], pa.float64(), [2.0**60, None]),
        ([3.0], pa.int8(), [3]),
        ([0.1], pa.decimal128(9, 2), [Decimal("0.10")]),
        ([12], pa.decimal128(5, 2), [Decimal("12.00")]),
        ([Decimal("12.00")], pa.int8(), [12]),
        ([date(2020, 1, 2)], pa.timestamp("s"), [datetime(2020, 1, 2)]),
        ([None, [1, 2]], pa.list_(pa.int8(), 2), [None, [1, 2]]),
        ([{"b": 1}, None], pa.struct({"a": "string", "b": "int8"}), [{"a": None, "b": 1}, None]),
    ],
)
def test_conform_casts_what_fits(values, target, expected):
    column = conformed(pa.array([values[0], *values])[1:], target)
    assert (column.type, column.to_pylist()) == (target, expected)


def test_conform_matches_by_name():
    batch = pa.record_batch({"b": [1], "extra": ["surprise"]})
    schema = pa.schema({"a": pa.string(), "b": pa.int8()})
    assert conform(batch.select(["b"]), schema).to_pylist() == [{"a": None, "b": 1}]
    with pytest.raises(SchemaError, match=r"'extra'.*'surprise'"):
        conform(batch, schema)


def test_normalize_decodes_at_any_depth():
    words = pa.array(["a", None, "b", "a"])
    coded = words.dictionary_encode()
    columns = {
        "coded": coded,
        "view": words.cast(pa.string_view()),
        "coded_view": pa.DictionaryArray.from_arrays([0, 0, 0, 0], words.cast(pa.string_view())),
        "runs": pc.run_end_encode(words),
        "list": pa.ListArray.from_arrays([0, 1, 1, 3, 4], coded),
        "list_view": pa.array([["a"], None, ["b"], []], pa.list_view(pa.string_view())),
        "struct": pa.StructArray.from_arrays([coded], fields=[pa.field("c", coded.type, False)]),
        "map": pa.MapArray.from_arrays([0, 1, 2, 3, 4], list("wxyz"), coded),
    }
    batch = pa.record_batch(columns, metadata={"pandas": "{}"})[1:]
    normal = normalize_batch(batch)
    normal.validate(full=True)
    assert normal.to_pylist() == batch.to_pylist()
    assert normal.schema.metadata is None
    text = pa.string()
    assert normal.schema.types == [
        *[text] * 4,
        *[pa.list_(text)] * 2,
        pa.struct({"c": text}),
        pa.map_(text, text),
    ]


def test_normalize_keeps_ordinary_types():
    (batch,) = TYPED.to_batches()
    assert normalize_batch(batch.replace_schema_metadata({"a": "b"})).equals(batch)


def test_normalize_refuses_what_cannot_be_stored():
    with pytest.raises(SchemaError, match="2 fields named 'a'"):
        normalize_batch(pa.record_batch([[1], [2]], names=["a", "a"]))
    for kind in (pa.month_day_nano_interval(), pa.struct([]), pa.list_(pa.dense_union([]))):
        with pytest.raises(SchemaError, match=r"'odd.*cannot be stored"):
            as_schema({"odd": kind})


def test_types_by_name():
    given = {"a": "String", "b": "decimal(18, 2)", "c": "float", "d": int, "e": "list<date>"}
    expected = [pa.string(), pa.decimal128(18, 2), pa.float64(), pa.int64(), pa.list_(pa.date32())]
    assert as_schema(given).types == expected
    assert parse_type("timestamp[ms, tz=Asia/Tokyo]") == pa.timestamp("ms", "Asia/Tokyo")
    with pytest.raises(UsageError, match="Did you mean 'string'"):
        parse_type("strng")
    with pytest.raises(UsageError, match="digits"):
        parse_type("decimal(2,5)")
    with pytest.raises(UsageError, match="dict of field names"):
        as_schema(["a"])
