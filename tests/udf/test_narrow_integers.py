"""An integer field's type follows from what the function does, not from the values."""

import copy
import json
import pickle

import pyarrow as pa
import pytest

from tests.ops.function_helpers import mapped
from tests.ops.test_group import grouped
from tests.ops.test_recurse import recursed

VALUES = [[0, 0], [1, 1], [0, None, 5], [-7, 300]]


def table_of(values):
    numbers = pa.array(values, pa.int16())
    return pa.table({"k": pa.array(range(len(values)), pa.int8()), "n": numbers, "y": numbers})


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("name", ["n", "y", "new"])
@pytest.mark.parametrize("compute", [lambda n: n * 2, lambda n: n + 0, abs, int, lambda n: 0])
def test_a_computed_integer_is_int64(compute, name, values):
    result = mapped(lambda x: {name: None if x.n is None else compute(x.n)}, table_of(values))
    assert result[name].type == pa.int64()


@pytest.mark.parametrize("values", VALUES)
def test_an_integer_keeps_its_type_under_its_own_name(values):
    result = mapped(lambda x: {**copy.deepcopy(dict(x)), "y": x.n}, table_of(values))
    assert result.schema.types == [pa.int8(), pa.int16(), pa.int64()]
    assert result["n"].to_pylist() == values


@pytest.mark.parametrize("values", VALUES)
def test_a_sum_of_one_term_is_int64(values):
    def total(key, records):
        return {"k": key, "n": sum(x.n or 0 for x in records)}

    assert grouped(total, table_of(values)).schema.types == [pa.int8(), pa.int64()]


def test_a_fold_of_zeros_is_int64():
    result = recursed(lambda a, b: {"n": a.n + b.n, "y": a.y}, table_of([0, 0]))
    assert result.schema.types == [pa.int64(), pa.int16()]


def test_they_pass_for_plain_integers():
    handlers = {int: "int"}

    def use(x):
        text = json.dumps([x.n]) + handlers[type(x.n)] + type(x.n).__name__
        return {"n": x.n, "text": text, "pickled": pickle.dumps(x.n)}

    result = mapped(use, table_of([3]))
    (row,) = result.to_pylist()
    assert result["n"].type == pa.int16()
    assert row["text"] == "[3]intint" and b"gridbatch" not in row["pickled"]


def test_code_that_tests_for_the_very_class_gets_it():
    def is_integer(value):
        return type(value) is int

    assert mapped(lambda x: {"is": is_integer(x.n)}, table_of([3]))["is"].to_pylist() == [True]
