import gc
import itertools
import random
import sys
import threading
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gridbatch.columns.stream import Aligned, AlignedStream
from gridbatch.model.errors import JobError, SchemaError, UsageError
from gridbatch.ops.calls import call_each, filter_with
from gridbatch.udf.function import UserFunction, guarded
from tests.ops.function_helpers import emitted_by, in_batches, mapped, room, settled
from tests.ops.typed_table import TYPED

NUMBERS = pa.table({"n": pa.array(range(10), pa.int32())})


def each_way(x):
    yield x
    yield None
    yield dict(x)


@pytest.mark.parametrize("fn", [lambda x: x, lambda x: {**x}, dict, lambda x: [x]])
def test_fields_passed_through_keep_their_types(fn):
    assert mapped(fn, TYPED).equals(TYPED)


def test_records_and_dicts_mixed_keep_order_and_types():
    assert mapped(each_way, TYPED).equals(TYPED.take([0, 0, 1, 1, 2, 2, 3, 3]))


def test_a_record_as_a_value_keeps_its_types():
    table = mapped(lambda x: {"whole": x}, TYPED)
    assert pa.Table.from_struct_array(table["whole"]).equals(TYPED)


def test_renamed_fields_keep_their_types():
    names = ["ratio", "price", "paris", "second", "tags", "point", "counts"]
    table = mapped(lambda x: {name.upper(): x[name] for name in names}, TYPED)
    assert table.rename_columns(names).equals(TYPED.select(names))


def test_computed_values_are_not_squeezed_into_the_old_type():
    table = pa.table(
        {
            "n": pa.array([0, 1, 100], pa.int8()),
            "f": pa.array([0, 1, 2], pa.float32()),
            "d": pa.array(map(Decimal, "123"), pa.decimal128(3, 2)),
        }
    )
    result = mapped(lambda x: {"n": x.n * 2, "f": x.f * 1, "d": x.d / 8}, table)
    assert result.schema.types[:2] == [pa.int64(), pa.float64()]
    assert result.to_pylist()[2] == {"n": 200, "f": 2.0, "d": Decimal("0.375")}


def test_a_null_takes_the_type_that_its_field_is_given():
    result = mapped(lambda x: {"tiny": x.tiny if x.tiny is None else str(x.tiny)}, TYPED)
    assert result["tiny"].to_pylist() == ["0", None, "-128", "7"]


def test_a_list_changed_in_place_is_not_lost():
    def tag(x):
        if x.tags is not None:
            x.tags.append(x.id)
        return x

    assert mapped(tag, TYPED)["tags"].to_pylist() == [[1, None, 1], [2], None, [3, 100_000]]


def test_records_kept_beyond_their_call():
    class Delay:
        previous = None

        def __call__(self, x):
            previous, self.previous = self.previous, x
            return previous

    assert mapped(Delay, TYPED).equals(TYPED[:3])


@pytest.mark.parametrize("seed", range(8))
def test_promise_2_against_plain_python(seed):
    rng = random.Random(seed)
    left, right = (
        pa.table({"n": pa.array(rng.choices([None, 1, 2, 999], k=30), kind), name: ["a", "b"] * 15})
        for kind, name in ((pa.int16(), "l"), (pa.float32(), "r"))
    )

    def fn(x, y):
        choices = [[], [x], [y, x], [{**y, "z": [x["n"]]}], [{"z": [], "n": 0.1}, {"l": y["r"]}]]
        return choices[(int(y["n"] or 3) + (x["n"] or 0) + seed) % 5]

    expected = list(itertools.chain.from_iterable(map(fn, left.to_pylist(), right.to_pylist())))
    result = mapped(fn, left, right)
    assert result.schema.names == list(dict.fromkeys(itertools.chain.from_iterable(expected)))
    assert result.to_pylist() == [dict.fromkeys(result.schema.names) | row for row in expected]


def test_more_records_than_one_slice():
    table = pa.table({"n": pa.array(range(20_000), pa.int32())})
    assert settled(emitted_by(lambda x: x if x.n % 2 else {"n": x.n}, table)).equals(table)


def test_no_records_no_batch():
    assert list(emitted_by(lambda x: None, NUMBERS)) == []
    assert list(emitted_by(lambda b: b[:0], NUMBERS, batch=True)) == []


def test_an_empty_dict_is_a_record_of_nulls():
    assert mapped(lambda x: {"a": 1} if x.n == 9 else {}, NUMBERS)["a"].null_count == 9


def test_one_endless_call_streams_in_bounded_batches():
    def endless(x):
        row = {"text": "x" * 1000}
        for row["n"] in itertools.count():
            yield row

    emitted = itertools.islice(emitted_by(endless, NUMBERS, ws=room(10_000)), 20)
    batches = [batch for _, batch in emitted]
    assert max(batch.nbytes for batch in batches) <= 15_000
    numbers = pa.concat_batches(batches)["n"].to_pylist()
    assert numbers == list(range(len(numbers)))


def test_the_collector_is_left_as_it_was():
    gc.collect()
    before = gc.get_threshold()
    first, second = emitted_by(dict, NUMBERS), emitted_by(dict, NUMBERS)
    next(first), next(second)
    first.close()
    second.close()
    assert gc.get_threshold() == before


def test_a_given_schema():
    schema = pa.schema({"m": pa.map_(pa.int8(), pa.string()), "n": pa.float64(), "no": pa.bool_()})
    result = mapped(lambda x: {"n": x.n, "m": {x.n: "a"}} if x.n else x, NUMBERS, schema=schema)
    assert result.schema == schema
    assert result.to_pylist()[:2] == [
        {"m": None, "n": 0, "no": None},
        {"m": [(1, "a")], "n": 1, "no": None},
    ]


@pytest.mark.parametrize(
    ("row", "message"), [({"n": 1.7}, "map: Field 'n'.*1.7"), ({"odd": 5}, "map: Field 'odd'.*5")]
)
def test_a_misfit_names_field_and_value(row, message):
    with pytest.raises(SchemaError, match=message):
        mapped(lambda x: row, NUMBERS, schema={"n": "int64"})


def test_outputs():
    def split(x):
        if x.n < 2:
            return "bad", {"why": x.n}
        return [("good", x), ("bad", None)]

    emitted = list(
        emitted_by(split, NUMBERS, outputs=["good", "bad"], schema={"bad": {"why": "int8"}})
    )
    assert settled(emitted, 0).equals(NUMBERS[2:])
    assert settled(emitted, 1).equals(pa.table({"why": pa.array([0, 1], pa.int8())}))


@pytest.mark.parametrize(
    ("result", "options", "message"),
    [
        (5, {}, "the int 5, but it must return a dict"),
        ("text", {}, "the str 'text'"),
        (False, {}, "the bool False"),
        ((1, 2), {}, "the int 1"),
        ({"a": 1}, {"outputs": ["good"]}, r"pairs like \('good', record\)"),
        (("god", {}), {"outputs": ["good"]}, "Did you mean 'good'"),
        ({"a": 1}, {"batch": True}, "dict of arrays"),
        (pa.array([1]), {"batch": True}, "dict of arrays"),
    ],
)
def test_a_wrong_kind_of_result(result, options, message):
    with pytest.raises(JobError, match=f"(?s)map: .*{message}.*n=0"):
        mapped(lambda x: result, NUMBERS, **options)


def test_wrong_options():
    with pytest.raises(UsageError, match="needs a function"):
        UserFunction("n", "map")
    with pytest.raises(UsageError, match="__call__"):
        UserFunction(threading.Event, "map")
    with pytest.raises(UsageError, match="different names"):
        UserFunction(dict, "map", outputs="good")
    with pytest.raises(UsageError, match="no output 'b'"):
        UserFunction(dict, "map", outputs=["a"], schema={"b": {"n": int}})


class AwkwardError(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


@pytest.mark.parametrize("yields", [False, True])
@pytest.mark.parametrize(
    "error", [AwkwardError(), SystemExit(3), StopIteration("early"), GeneratorExit("odd")]
)
def test_case_awkward_exception(error, yields):
    def fail(x):
        if x.n == 7:
            raise error

    def fail_midway(x):
        yield x
        fail(x)

    with pytest.raises(JobError) as caught:
        list(emitted_by(fail_midway if yields else fail, NUMBERS))
    text = str(caught.value)
    assert text.startswith(f"map: the function raised {type(error).__name__}: {error}")
    assert "    raise error" in text and "Record(n=7)" in text
    assert "emitting.py" not in text
    assert error in (caught.value.__cause__, caught.value.__cause__.__cause__)


def test_a_failure_names_the_fields_and_shortens_the_record():
    table = pa.table({"n": range(3), "text": ["x" * 100_000] * 3})
    with pytest.raises(JobError, match="Did you mean 'text'") as caught:
        list(emitted_by(lambda x: x.txt if x.n == 2 else None, table, rows=1))
    assert len(str(caught.value)) < 2000


def test_a_class_is_built_once_for_a_job():
    class Model:
        built = 0

        def __init__(self):
            Model.built += 1

        def __call__(self, x):
            return x

    ws = room()
    for _ in range(2):
        assert settled(emitted_by(Model, NUMBERS, ws=ws)).equals(NUMBERS)
    assert guarded(Model, "partition", ws)(5) == 5
    assert Model.built == 1


def test_failures_of_constructors_and_partition_functions():
    class Broken:
        def __init__(self):
            sys.exit("no model")

        def __call__(self, x): ...

    with pytest.raises(JobError, match=r"(?s)SystemExit: no model.*building Broken"):
        mapped(Broken, NUMBERS)
    with pytest.raises(JobError, match=r"(?s)partition: .*ZeroDivisionError.*the key 0"):
        guarded(lambda key: 1 // key, "partition", room())(0)


@pytest.mark.parametrize("batch", [False, True])
def test_the_missing_side_of_an_outer_join_is_none(batch):
    sides = pa.record_batch({"a": [1, None, 3]}), pa.record_batch({"b": [None, 2, 3]})
    present = pa.array([True, False, True]), pa.array([False, True, True])
    aligned = AlignedStream(tuple(side.schema for side in sides), iter([Aligned(sides, present)]))
    calls = []
    function = UserFunction(lambda x, y: calls.append((x is None, y is None)), "join", batch)
    assert list(call_each(function, aligned, room())) == []
    assert sorted(calls) == [(False, False), (False, True), (True, False)]


@pytest.mark.parametrize(
    "fn",
    [
        lambda b: b,
        lambda b: pa.table(b),
        lambda b: b.to_pandas(),
        lambda b: {"n": b["n"].dictionary_encode()},
        lambda b: {"n": b["n"].to_numpy()},
        lambda b: {"n": b.to_pandas()["n"]},
        lambda b: (b[:1], None, b[1:]),
    ],
)
def test_what_a_batch_function_may_return(fn):
    assert mapped(fn, NUMBERS, batch=True).equals(NUMBERS)


def test_lists_and_single_values_in_a_batch_result():
    result = mapped(lambda b: {"n": b["n"].to_pylist(), "site": "x"}, NUMBERS, batch=True)
    assert result.to_pydict() == {"n": list(range(10)), "site": ["x"] * 10}
    with pytest.raises(SchemaError, match="differ in length"):
        mapped(lambda b: {"a": [1], "b": [1, 2]}, NUMBERS, batch=True)


def filtered(fn, batch=False, rows=4):
    stream = filter_with(UserFunction(fn, "filter", batch), in_batches(NUMBERS, rows), room())
    return pa.Table.from_batches(stream.batches, stream.schema)["n"].to_pylist()


def test_filter():
    assert filtered(lambda x: x.n % 3 == 0) == [0, 3, 6, 9]
    assert filtered(lambda x: None) == []
    assert filtered(lambda b: pc.greater(b["n"], 7), batch=True) == [8, 9]
    assert filtered(lambda b: np.asarray(b["n"]) < 2, batch=True) == [0, 1]


def test_filter_refuses_what_is_no_verdict():
    for fn in (lambda b: b["n"], lambda b: [True], lambda b: True):
        with pytest.raises(JobError, match="one boolean for each record"):
            filtered(fn, batch=True)
    with pytest.raises(UsageError, match="cannot yield"):
        filtered(each_way)
    with pytest.raises(JobError, match=r"(?s)StopIteration.*n=0"):
        filtered(lambda x: next(iter(())))
