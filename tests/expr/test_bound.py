"""Bound expressions as the planner and the executors use them."""

import datetime as dt
import functools
import math
import operator
import pickle
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch.columns.constants import scalar
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.stream import Stream
from gridbatch.expr import bound
from gridbatch.expr.binding import bind, bind_condition
from gridbatch.expr.evaluate import evaluate, filter_stream, project
from gridbatch.expr.expression import as_expression, field
from gridbatch.expr.folding import fold_constants
from gridbatch.expr.key_values import required_values
from gridbatch.model.errors import SchemaError, UsageError

n, x, d, s, day, unknown = map(field, ("n", "x", "d", "s", "day", "unknown"))
BATCH = pa.record_batch(
    {
        "n": [0, 2, None],
        "x": [0.5, -0.0, math.nan],
        "d": pa.array([Decimal("1.50"), None, Decimal("-2.25")], pa.decimal128(15, 2)),
        "s": ["7", None, "7"],
        "day": [dt.date(2024, 1, 1)] * 3,
        "unknown": pa.nulls(3),
    }
)
ZERO = as_expression(0)


def typed(expression):
    return bind(as_expression(expression), BATCH.schema, "derive")


def test_trees_compare_by_structure_and_survive_pickling():
    def build():
        return ((d * 2 > 5) & s.isin(["b", "a"])) | s.call("starts_with", pattern="x")

    one = typed(build())
    assert len({one, typed(build()), pickle.loads(pickle.dumps(one))}) == 1
    assert str(one) == str(build())
    assert (one.fields, one.size, one.type) == ({"d", "s"}, 11, pa.bool_())
    different = [x + 0.0, x + -0.0, x + 0, s.isin(["a"]), s.isin(["b"]), n.cast("int8"), n + 0]
    assert len(set(map(typed, different))) == len(different)
    assert typed(x + math.nan) == typed(x + math.nan)


def test_a_constant_takes_the_type_of_the_field_that_it_is_compared_with():
    left, right = typed(d > 5).operands
    assert (left.field_name, right.constant.type, str(right)) == ("d", pa.decimal128(15, 2), "5")


def test_can_fail():
    safe = [n > 1, s.isin(["a"]), d * d, n % 2, n / 2, s + s, n.fill_null(0), d.cast("float64")]
    risky = [n + 1, 1 / n, n // -1, x * x, d * d * d, s.cast("int8"), -n, n.fill_null(0.5)]
    assert [e for e in safe if typed(e).can_fail] == []
    assert [e for e in risky if not typed(e.is_null()).can_fail] == []


def test_a_substituted_constant_means_what_its_field_meant():
    tenth = bound.substitute(typed(d * x), {"x": bound.constant(scalar(0.1))})
    assert evaluate(tenth, BATCH).to_pylist() == [1.5 * 0.1, None, -2.25 * 0.1]


def test_only_what_no_test_guards_is_unguarded():
    found = bound.unguarded(typed((n != 0) & (4 / n > 1)))
    assert list(map(str, found)) == ["n", "0", "n != 0", "(n != 0) & ((4 / n) > 1)"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (n + (ZERO + 2) * 3, "n + 6"),
        ((ZERO < 1) & (n > 1) & True, "n > 1"),
        ((n > 1) & (ZERO > 1), "False"),
        ((n > 1) | (ZERO < 1), "True"),
        ((n > 9) & (1 / ZERO > 1), "(n > 9) & ((1 / 0) > 1)"),
        (unknown & True, "unknown & True"),
    ],
    ids=str,
)
def test_folding(expression, expected):
    assert str(fold_constants(typed(expression))) == expected


def test_a_constant_that_fails_is_guarded_too():
    condition = typed((n.fill_null(0) > 9) & (1 / ZERO > 1))
    assert evaluate(condition, BATCH).to_pylist() == [False] * 3
    branch = typed((n > 9).call("if_else", 1 / ZERO, 2.0))
    assert evaluate(branch, BATCH).to_pylist() == [2.0, 2.0, None]


def test_required_values_are_only_those_that_pin_a_key():
    def pinned(expression):
        return {k: v.to_pylist() for k, v in required_values(typed(expression)).items()}

    assert pinned((n == 7.0) & (x > 1) & s.isin(["b", "a"])) == {"n": [7], "s": ["a", "b"]}
    assert pinned((n == 1) | ((n == 2) & (s == "a"))) == {"n": [1, 2]}
    assert pinned(d == 0.1) == {"d": [Decimal("0.1")]}
    assert pinned(unknown == 7) == {"unknown": [7]}
    assert pinned(x == math.nan) == {"x": []}
    for loose in (unknown == 7.0, unknown == dt.date.min, ~(n == 1), n + 1 == 2, n == x):
        assert pinned(loose) == {}


def test_long_chains():
    total = functools.reduce(operator.add, [n] * 3000)
    copy = pickle.loads(pickle.dumps(typed(pickle.loads(pickle.dumps(total)))))
    assert copy == fold_constants(typed(total))
    assert str(copy) == str(total)
    assert evaluate(copy, BATCH).to_pylist() == [0, 6000, None]
    either = bound.any_of([typed(n == k) for k in range(1, 5001)])
    assert len(bound.disjuncts(either)) == 5000
    assert evaluate(either, BATCH).to_pylist() == [False, True, None]


def test_a_shared_operand_is_computed_once():
    doubled = functools.reduce(lambda e, _: e + e, range(60), n)
    assert evaluate(typed(doubled), BATCH).to_pylist() == [0, 2**61, None]


def test_guards_nest_up_to_a_stated_limit():
    def nested(depth):
        return functools.reduce(lambda e, _: n.fill_null(e), range(depth), as_expression(5))

    assert evaluate(typed(nested(100)), BATCH).to_pylist() == [0, 2, 5]
    with pytest.raises(UsageError, match="100 levels"):
        typed(nested(2000))


def test_cheaper_forms_are_read_and_passed_on_only_where_asked():
    coded = pa.DictionaryArray.from_arrays(pa.array([1, None, 1], pa.int32()), ["unused", "7"])
    batch = BATCH.set_column(3, "s", coded)
    batch = batch.set_column(2, "d", BATCH["d"].cast(cheaper_type(BATCH["d"].type)))
    for e in (s, d, s.cast("int8"), s == "7", s.is_null(), d * d, d > 0, d.isin([1.5]), s + s):
        assert evaluate(typed(e), batch).equals(evaluate(typed(e), BATCH))
    outputs = [("a", typed(s)), ("b", typed(s)), ("c", typed(d)), ("e", typed(s + "!"))]
    (result,) = project(Stream(BATCH.schema, iter([batch])), outputs, {"a", "c", "e"}).batches
    assert result.schema.types == [coded.type, pa.string(), pa.decimal64(15, 2), pa.string()]
    (kept,) = filter_stream(Stream(BATCH.schema, iter([batch])), typed(d > 0), {"s"}).batches
    assert (len(kept), kept["s"].type, kept["d"].type) == (1, coded.type, BATCH["d"].type)


def test_a_product_stays_short_only_in_the_batches_where_it_fits():
    large = pa.array([Decimal(10**12)], BATCH["d"].type)
    batches = [BATCH.select(["d"]), pa.record_batch({"d": large})]
    square = bind(d * d, batches[0].schema, "derive")
    stream = project(Stream(batches[0].schema, iter(batches)), [("p", square)], {"p"})
    batches = list(stream.batches)
    assert [batch["p"].type for batch in batches] == [pa.decimal64(18, 4), square.type]
    half = bind(field("p") * 0.5, stream.schema, "derive")
    halves = [value for batch in batches for value in evaluate(half, batch).to_pylist()]
    assert halves == [1.125, None, 2.53125, 5 * 10**23]


def test_a_condition_must_be_boolean():
    with pytest.raises(SchemaError, match="filter: n is int64, where a condition is needed"):
        bind_condition(n, BATCH.schema, "filter")


def test_binding_does_not_import_pandas():
    program = """
import datetime as dt, decimal, pickle, sys, pyarrow as pa
from gridbatch import field
from gridbatch.expr.binding import bind
from gridbatch.expr.evaluate import evaluate
schema = pa.schema({"d": pa.decimal128(15, 2), "t": pa.date32(), "s": pa.string(), "n": pa.int8()})
d, t, s, n = map(field, schema.names)
e = (d * (1 - d) / 3 > 0.5) & (t + dt.timedelta(1) < dt.datetime(2024, 1, 1)) & s.isin(["a"])
e = e | (n.fill_null(0) ** 2.0 == decimal.Decimal("1.5")) | (s + "x" == "y")
batch = pa.RecordBatch.from_arrays([pa.nulls(1, t) for t in schema.types], schema=schema)
evaluate(pickle.loads(pickle.dumps(bind(e, schema, "filter"))), batch)
sys.exit("pandas" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
