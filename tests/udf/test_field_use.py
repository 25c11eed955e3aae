import dataclasses
import functools
import json
import math
import re
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from gridbatch.udf.field_use import fields_read


class Model:
    def __call__(self, x):
        return {"a": x.a}


def rebinds(x):
    x = x.a
    return x.b


def keeps(x):
    def later():
        return x

    return later


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: {"s": x.a + x["b c"], "t": x.text.upper()}, {"a", "b c", "text"}),
        (lambda x: [x.a + n for n in x.b], {"a", "b"}),
        (lambda x: sum(x.a for _ in range(2)), {"a"}),
        (lambda x: 0 if x is None else x.a, {"a"}),
        (lambda x: {"missing": x is None}, set()),
        (lambda x: x.a if x else 0, {"a"}),
        (lambda x, extra=1: extra + x.count, {"count"}),
        (Model, {"a"}),
        (Model(), {"a"}),
        (Model().__call__, {"a"}),
    ],
)
def test_fields_that_are_certain(fn, expected):
    assert fields_read(fn, 1) == (expected,)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x,
        lambda x: x if x.a else None,
        lambda x: x.a and x,
        lambda x: x or None,
        lambda x: {**x},
        lambda x: x.get("a"),
        lambda x: list(x.items()),
        lambda x: "a" in x,
        lambda x, name="a": x[name],
        lambda x: x["a" if x.b else "c"],
        lambda x: print(x.a, x),
        lambda x: f"{x}",
        lambda x: [x for _ in range(2)],
        lambda x: locals(),
        lambda x: eval("x.a"),
        lambda *records: records[0].a,
        rebinds,
        keeps,
        dict,
        functools.partial(lambda n, x: x.a, 1),
    ],
)
def test_none_where_the_record_could_be_used_whole(fn):
    assert fields_read(fn, 1) == (None,)


def test_a_record_chosen_by_a_branch_loses_no_field():
    assert fields_read(lambda x: (x if x.a else {})["b"], 1) in ((None,), ({"a", "b"},))


def test_each_argument_by_itself():
    assert fields_read(lambda a, b: b if a.code == b.code else None, 2) == ({"code"}, None)


FRAME = pd.DataFrame({"n": [1, 2]})
RATES = {"a": Decimal(2)}
evaluate = eval


def callers_variable(name):
    return sys._getframe(1).f_locals[name]


@functools.cache
def rate(code):
    return math.sqrt(RATES[code])


def imports_pandas(x):
    import pandas

    return pandas.eval("x.k")


class Lookup:
    def __init__(self):
        self.frame = FRAME

    def __call__(self, x):
        return len(self.frame.query("n > @x.k"))


@dataclasses.dataclass
class Row:
    a: int


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: FRAME.query("n > @x.k"),
        lambda x, frames=(FRAME,): frames[0].query("n > @x.k"),
        lambda x, ask=FRAME.query: ask("n > @x.k"),
        lambda x: duckdb.sql("select k from x"),
        lambda x: callers_variable("x").k + x.a,
        lambda x: evaluate("x.k"),
        imports_pandas,
        Lookup,
        Lookup(),
    ],
)
def test_none_where_something_that_it_calls_could_read_its_frame(fn):
    assert fields_read(fn, 1) == (None,)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: rate(x.a),
        lambda x: Row(x.a),
        lambda x: re.findall("b", json.dumps(x.a)),
        lambda x: np.log(pc.sum(x["a"]).as_py()),
        lambda x: print(x.a, file=sys.stderr),
    ],
)
def test_helpers_and_known_libraries_hide_nothing(fn):
    assert fields_read(fn, 1) == ({"a"},)
