import copy
import gc
import pickle
import weakref
from collections.abc import Mapping
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

import gridbatch
from gridbatch.columns.values import to_python
from gridbatch.model.errors import SchemaError
from gridbatch.udf.records import RecordReader, to_records


def lazy(values):
    return to_records(pa.RecordBatch.from_pylist([values]))[0]


def in_slots(values):
    batch = pa.RecordBatch.from_pylist([values])
    reader = RecordReader(batch.schema)
    for name in values:
        getattr(reader.read(batch)[1][0], name)
    return reader.read(batch)[1][0]


def pickled(values):
    return pickle.loads(pickle.dumps(in_slots(values)))


each_kind = pytest.mark.parametrize("make", [lazy, in_slots, pickled])


@each_kind
def test_a_record_is_a_mapping(make):
    values = {"a": 1, "two words": None}
    x = make(values)
    assert isinstance(x, Mapping)
    assert (x.a, x["a"], x.get("a"), x.get("b", 5), len(x)) == (1, 1, 1, 5, 2)
    assert "a" in x and "b" not in x
    assert dict(x) == {**x} == dict(x.items()) == values == x == copy.deepcopy(x)
    assert list(x.values()) == [1, None]
    assert x | {"a": 2} == {"a": 2, "two words": None}
    assert x != lazy({"a": 2, "two words": None})
    assert len({x, lazy(values)}) == 1
    assert repr(x) == "Record(a=1, two words=None)"


@each_kind
@pytest.mark.parametrize("name", ["count", "index", "values", "items", "get", "keys", "_row"])
def test_a_field_named_like_a_method_is_a_field(make, name):
    x = make({name: 7, "other": 8})
    assert getattr(x, name) == x[name] == 7
    assert {**x} == dict(x) == {name: 7, "other": 8}


@each_kind
def test_a_record_cannot_be_changed(make):
    x = make({"a": 1})
    with pytest.raises(TypeError, match="cannot be changed"):
        x.a = 2
    with pytest.raises(TypeError, match="cannot be changed"):
        x["a"] = 2


@pytest.mark.parametrize("make", [lazy, pickled])
def test_an_unknown_field_says_which_exist(make):
    x = make({"barcode": 1, "site": 2})
    with pytest.raises(AttributeError, match=r"Did you mean 'barcode'.*'barcode', 'site'"):
        _ = x.barcod
    with pytest.raises(KeyError, match="'barcode', 'site'"):
        x["nothing"]


def test_only_fields_that_are_read_are_converted():
    batch = pa.record_batch({"a": [1], "far": pa.array([2**62], pa.timestamp("s"))})
    (x,) = to_records(batch)
    assert x.a == 1
    with pytest.raises(SchemaError, match="outside the range"):
        _ = x.far


def test_a_batch_is_freed_with_its_last_record_and_no_collector():
    reader = RecordReader(pa.schema({"a": pa.int64()}))
    first, second = pa.record_batch({"a": [1]}), pa.record_batch({"a": [2]})
    first_is_alive = weakref.ref(first)
    gc.disable()
    try:
        assert reader.read(first)[1][0].a == 1
        (kept,) = reader.read(second)[1]
        del first
        assert first_is_alive() is None
        assert kept.a == 2
    finally:
        gc.enable()


def test_nanoseconds_count_in_comparisons_and_sums():
    whole, a, b = to_python(pa.array([1000, 1001, 1002], pa.timestamp("ns")))
    assert type(whole) is datetime and isinstance(a, datetime)
    assert whole < a < b and whole != a != b and b > whole
    assert a == pickle.loads(pickle.dumps(a)) and len({whole, a, b}) == 3
    assert (b - a).nanosecond == 1 and b - a > timedelta(0) > whole - a
    assert a + (b - a) == b and (b - whole) + whole == b
    assert a + timedelta(1) - timedelta(1) == a
    assert a.replace(microsecond=0) == datetime(1970, 1, 1)
    assert a != "text" and a != None  # noqa: E711


def test_a_record_made_by_hand():
    values = {"kilos": 4, "keys": ["a"]}
    record = gridbatch.Record(values)
    values["kilos"] = 5
    assert isinstance(record, gridbatch.Record)
    assert (record.kilos, record["keys"], {**record}) == (4, ["a"], {"kilos": 4, "keys": ["a"]})
    assert gridbatch.Record(record) == record == pickle.loads(pickle.dumps(record))
    with pytest.raises(AttributeError, match="Did you mean 'kilos'"):
        _ = record.kilo
    with pytest.raises(TypeError, match="cannot be changed"):
        record.kilos = 1
    with pytest.raises(gridbatch.UsageError, match="takes a dict"):
        gridbatch.Record([1])
