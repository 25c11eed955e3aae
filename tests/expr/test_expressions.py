"""Expressions against what Python computes, value by value."""

import datetime as dt
import functools
import itertools
import math
import operator
import pickle
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gridbatch.columns.stream import Stream
from gridbatch.expr.expression import as_expression, field
from gridbatch.model.errors import SchemaError, UsageError
from tests.expr.support import derive, filter_by

a, b, c = field("a"), field("b"), field("c")
D = Decimal
UTC = dt.UTC
COMPARE = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.floordiv,
    operator.mod,
]
NUMBERS = {
    pa.int8(): [-128, -7, -1, 0, 2, 127],
    pa.uint32(): [0, 3, 2**32 - 1],
    pa.int64(): [-(2**63), -7, -1, 0, 2, 2**53 + 1, 2**63 - 1],
    pa.uint64(): [0, 2, 2**63, 2**64 - 1],
    pa.float16(): [-7.0, 0.5],
    pa.float32(): [-7.5, -0.0, 2.0, 2.0**63],
    pa.float64(): [-7.0, 0.0, 0.1, 2.0**53, 2.0**64, 1e308, math.inf, math.nan],
    pa.decimal32(5, 1): [D("-7.0"), D("0.1"), D("9999.9")],
    pa.decimal128(15, 2): [D("-7.00"), D("0.00"), D("0.10"), D("0.03"), D("1234567.89")],
    pa.decimal128(38, 0): [D(-7), D(2**53 + 1), D(10**38 - 1)],
    pa.decimal128(38, 30): [D("0.5"), D("-0.000000000000000000000000000007")],
    pa.decimal256(45, 3): [D("2.000"), D("-" + "9" * 20 + ".125")],
}
TYPE_PAIRS = list(itertools.product(NUMBERS, repeat=2))


def stream_of(columns, rows_per_batch=None):
    table = pa.table(columns)
    return Stream(table.schema, iter(table.to_batches(rows_per_batch)))


def computed(expression, rows_per_batch=None, **columns):
    stream = derive(stream_of(columns, rows_per_batch), {"result": expression})
    return pa.Table.from_batches(stream.batches, stream.schema)["result"]


def values(expression, **columns):
    return computed(expression, **columns).to_pylist()


def column(data_type, items):
    if pa.types.is_floating(data_type):
        return pa.array(items, pa.float64()).cast(data_type)
    return pa.array(items, data_type)


def columns_of(pairs, left_type, right_type):
    return {
        "a": column(left_type, [x for x, _ in pairs]),
        "b": column(right_type, [y for _, y in pairs]),
    }


def python_result(apply, x, y, result_type):
    """Raises ArithmeticError where the expression must fail."""
    if pa.types.is_floating(result_type):
        result = apply(float(x), float(y))
        if math.isfinite(x) and math.isfinite(y) and not math.isfinite(result):
            raise OverflowError
        return result
    exact = Fraction(apply(Fraction(x), Fraction(y)))
    if result_type == pa.int64():
        if not -(2**63) <= exact < 2**63:
            raise OverflowError
        return exact
    unscaled = exact * 10**result_type.scale
    if apply is operator.truediv:
        unscaled = math.floor(abs(unscaled) + Fraction(1, 2)) * (1 if exact > 0 else -1)
    if abs(unscaled) >= 10**result_type.precision:
        raise OverflowError
    return Fraction(unscaled, 10**result_type.scale)


def is_same(x, y):
    return x == y or (x != x and y != y)


@pytest.mark.sampled(one_in=5)
@pytest.mark.parametrize("apply", ARITHMETIC)
def test_promise_2_arithmetic_is_pythons_or_an_error_at_any_batch_size(apply):
    for types in TYPE_PAIRS:
        result_type = computed(apply(a, b), **columns_of([], *types)).type
        good, expected = [(None, NUMBERS[types[1]][0]), (NUMBERS[types[0]][0], None)], [None, None]
        for pair in itertools.product(*map(NUMBERS.get, types)):
            try:
                expected.append(python_result(apply, *pair, result_type))
                good.append(pair)
            except ArithmeticError:
                with pytest.raises(SchemaError, match=r"cannot compute a \S+ b"):
                    computed(apply(a, b), **columns_of([pair], *types))
        for rows_per_batch in (None, 3):
            result = computed(apply(a, b), rows_per_batch, **columns_of(good, *types))
            assert result.type == result_type
            for pair, got, wanted in zip(good, result.to_pylist(), expected, strict=True):
                assert is_same(got, wanted), (types, pair)


@pytest.mark.parametrize("apply", [operator.eq, operator.lt, operator.ge])
def test_numbers_of_any_two_types_compare_exactly(apply):
    def reference(x, y):
        return x == x and y == y and apply(x, y)

    for types in TYPE_PAIRS:
        pairs = list(itertools.product(*map(NUMBERS.get, types)))
        result = values(apply(a, b), **columns_of([*pairs, (None, None)], *types))
        assert result == [*itertools.starmap(reference, pairs), None], types


@pytest.mark.parametrize("data_type", NUMBERS, ids=str)
def test_constants_compare_exactly_and_as_typed_against_decimals(data_type):
    items = [x for x in NUMBERS[data_type] if x == x]
    data = column(data_type, [*items, None])
    constants = [-7, 0, 0.1, 0.5, 2.0, 300, 2**53 + 1, 2**64 - 1, 1e308, math.inf, D("0.10")]
    meant = [D(str(k)) if pa.types.is_decimal(data_type) else k for k in constants]
    for (constant, number), apply in itertools.product(zip(constants, meant, strict=True), COMPARE):
        assert values(apply(a, constant), a=data) == [*(apply(x, number) for x in items), None]
        assert values(apply(constant, a), a=data) == [*(apply(number, x) for x in items), None]
    assert values(a.isin(constants), a=data) == [*(x in meant for x in items), None]


@pytest.mark.parametrize(
    ("expression", "data", "expected", "result_type"),
    [
        (a + a, pa.array([127], pa.int8()), 254, pa.int64()),
        (-a, pa.array([200], pa.uint8()), -200, pa.int64()),
        (abs(a), pa.array([-128], pa.int8()), 128, pa.int64()),
        (-a, pa.array([2**64 - 1], pa.uint64()), 1 - 2**64, pa.decimal128(20, 0)),
        (a * 1.5, [16_777_217], 25_165_825.5, pa.float64()),
        (a / 2, [7], 3.5, pa.float64()),
        (7 // a, [-2], -4, pa.int64()),
        (7 % a, [-2], -1, pa.int64()),
        (2**a, [62], 2**62, pa.int64()),
        (a**-1, [4], 0.25, pa.float64()),
        (a**0.5, [9], 3.0, pa.float64()),
        (np.int64(1) - a, [3], -2, pa.int64()),
        (a + 2**70, [1], 2**70 + 1, pa.decimal128(23, 0)),
        (a**3, [D("1.1")], D("1.331"), pa.decimal128(6, 3)),
        (a**0, [D("1.1")], 1, pa.decimal128(1, 0)),
        (a * 0.1, [D("0.3")], D("0.03"), pa.decimal128(2, 2)),
        (a / 3, [D("2.0")], D("0.666666666666666667"), pa.decimal128(19, 18)),
        (a + "!", ["hi"], "hi!", pa.string()),
        (a + dt.timedelta(2), [dt.date(2024, 2, 28)], dt.date(2024, 3, 1), pa.date32()),
        (a - dt.date(2024, 1, 1), [dt.date(2024, 1, 3)], dt.timedelta(2), pa.duration("s")),
        (a / dt.timedelta(hours=1), [dt.timedelta(minutes=90)], 1.5, pa.float64()),
        (a.fill_null(0), pa.array([None], pa.int8()), 0, pa.int8()),
        (a.fill_null(300), pa.array([None], pa.int8()), 300, pa.int64()),
        (a.fill_null(0.5), pa.array([None], pa.int8()), 0.5, pa.float64()),
        (a.fill_null(0.1), pa.array([None], pa.decimal128(3, 2)), D("0.1"), pa.decimal128(3, 2)),
        (a.fill_null(10), pa.array([None], pa.decimal128(3, 2)), 10, pa.decimal128(4, 2)),
        (a.fill_null([]), pa.array([None], pa.list_(pa.int8())), [], pa.list_(pa.int8())),
        (dt.timedelta(1) + a, [dt.date(2024, 2, 28)], dt.date(2024, 2, 29), pa.date32()),
        (a.fill_null("x"), pa.nulls(1), "x", pa.string()),
        (a.cast("decimal(10,2)"), [7], 7, pa.decimal128(10, 2)),
        (a.cast("decimal(10,2)"), [0.1], D("0.1"), pa.decimal128(10, 2)),
        (a.cast("decimal(10,2)"), ["1.5"], D("1.5"), pa.decimal128(10, 2)),
        (a.cast("float64"), [D("1234567.89")], 1234567.89, pa.float64()),
        (a.cast("date32"), [dt.datetime(2024, 1, 1, 9)], dt.date(2024, 1, 1), pa.date32()),
        (a.cast(pa.dictionary(pa.int8(), pa.string())), [1], "1", pa.string()),
        (a.call("utf8_upper"), ["é"], "É", pa.string()),
        (a.call("starts_with", "ab"), ["abc"], True, pa.bool_()),
        (a.call("round", ndigits=1), [1.26], 1.3, pa.float64()),
        (a.call("list_element", 1), [[4, 5]], 5, pa.int64()),
        (a.call("binary_join_element_wise", "y", "-"), ["x"], "x-y", pa.string()),
        ((a > 1).call("if_else", a, 0.25), [D("0.5")], D("0.25"), pa.decimal128(2, 2)),
        (as_expression("constant"), [1], "constant", pa.string()),
        (a.isin([]), [1], False, pa.bool_()),
        (a.isin(pa.array([1, 2])), [1], True, pa.bool_()),
        (a.isin(["x", "y"]), pa.array(["x"], pa.large_string()), True, pa.bool_()),
        (a.isin([b"x", b"xy"]), pa.array([b"xy"], pa.binary(2)), True, pa.bool_()),
        (a == pa.scalar(bytes(16)), pa.array([bytes(16)], pa.uuid()), True, pa.bool_()),
        (a.isin([True]), [True], True, pa.bool_()),
    ],
    ids=str,
)
def test_value_and_type(expression, data, expected, result_type):
    result = computed(pickle.loads(pickle.dumps(expression)), a=data)
    assert (result.to_pylist(), result.type) == ([expected], result_type)


@pytest.mark.parametrize(
    ("expression", "data", "cause"),
    [
        (a + 1, [2**63 - 1], r"a \+ 1: overflow"),
        (-a, [-(2**63)], "overflow"),
        (abs(a), [-(2**63)], "overflow"),
        (2**a, [63], "overflow"),
        (2**a, [-1], "negative"),
        (a**400, [10.0], "overflow"),
        (a**-1, [0], "zero"),
        (a**0.5, [-1.0], "not a real number"),
        (a**0.5, [D(4)], "float64"),
        (1 / a, [0.0], "1 / a: divide by zero"),
        (a == 1, ["1"], "text cannot be compared with a number.*'a' is string"),
        (a.isin(["1"]), [1], "'a' is int64"),
        (a == 1, [True], "boolean"),
        (a == 1, [[1]], "list"),
        (a * 2, ["1"], "'a' is string"),
        (a / 2, [dt.timedelta(microseconds=1)], "does not apply"),
        (a & a, [1], "condition"),
        (a > dt.datetime(2024, 1, 1), [dt.datetime(2024, 1, 1, tzinfo=UTC)], "time zone"),
        (a.fill_null("none"), [1], "int64.*string"),
        (a.fill_null(0.5), [2**53 + 1], "9007199254740993"),
        (a.cast("int8"), [300], "300"),
        (a.cast("int64"), [1.5], "1.5"),
        (a.cast("int64"), ["x"], "'x'"),
        (a.cast("float32"), [1e300], "overflow"),
        (a.cast("decimal(10,2)"), [1.005], "1.005"),
        (a.cast("decimal(10,0)"), [str(2**128 + 1)], "does not fit"),
        (a.call("add", a), pa.array([100], pa.int8()), "overflow"),
        (a.call("sqrt"), [-1.0], "negative"),
        (a.call("utf8_upper"), [1], "'a' is int64"),
        (field("aa"), [1], "no field 'aa'. Did you mean 'a'"),
    ],
    ids=str,
)
def test_a_fault_names_its_cause(expression, data, cause):
    with pytest.raises(SchemaError, match=cause):
        computed(expression, a=data)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: a == None, "is_null"),  # noqa: E711
        (lambda: a != None, "is_not_null"),  # noqa: E711
        (lambda: a > 1 and b > 1, "truth value"),
        (lambda: 1 < a < 5, "parentheses"),
        (lambda: a.isin([1, None]), "is_null"),
        (lambda: a.isin("abc"), "list"),
        (lambda: a.isin([b]), "cannot be used"),
        (lambda: a + object(), "cannot be used"),
        (lambda: a + D("NaN"), "finite"),
        (lambda: a.call("cumulative_sum"), "row by row"),
        (lambda: a.call("sum"), "row by row"),
        (lambda: a.call("rank"), "row by row"),
        (lambda: a.call("random"), "row by row"),
        (lambda: a.call("utf8_uper"), "utf8_upper"),
        (lambda: a.call("round", digits=2), "digits"),
        (lambda: a.call("starts_with", b), "constant"),
        (lambda: field(1), "name"),
    ],
)
def test_a_misuse_is_refused_as_it_is_written(build, cause):
    with pytest.raises(UsageError, match=cause):
        build()


def test_type_errors_need_no_records():
    with pytest.raises(SchemaError, match="'a' is string"):
        filter_by(Stream(pa.schema({"a": pa.string()}), iter([])), a > 1)


def test_three_decimal_factors_stay_exact():
    rng = random.Random(1)
    rows = [[D(rng.randrange(n)).scaleb(-2) for n in (10**15, 11, 9)] for _ in range(200)]
    data = {k: pa.array([r[i] for r in rows], pa.decimal128(15, 2)) for i, k in enumerate("abc")}
    result = computed(a * (1 - b) * (1 + c), **data)
    assert result.type == pa.decimal128(38, 6)
    assert result.to_pylist() == [x * (1 - y) * (1 + z) for x, y, z in rows]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("apply", ARITHMETIC)
def test_random_decimals_agree_with_fractions(apply):
    rng = random.Random(2)

    def random_column():
        precision = rng.randint(1, 38)
        scale, digits = rng.randint(0, precision), rng.randint(1, precision)
        items = [rng.choice([1, -1]) * rng.randrange(1, 10**digits) for _ in range(8)]
        return pa.array([D(f"{n}E-{scale}") for n in items], pa.decimal128(precision, scale))

    for _ in range(300):
        left, right = random_column(), random_column()
        result_type = computed(apply(a, b), a=left[:0], b=right[:0]).type
        pairs = zip(left.to_pylist(), right.to_pylist(), strict=True)
        try:
            expected = [python_result(apply, x, y, result_type) for x, y in pairs]
        except OverflowError:
            with pytest.raises(SchemaError, match="overflow"):
                computed(apply(a, b), a=left, b=right)
        else:
            assert values(apply(a, b), a=left, b=right) == expected, (left.type, right.type)


@pytest.mark.parametrize("apply", [operator.truediv, operator.floordiv, operator.mod])
def test_decimals_on_which_arrows_long_division_goes_wrong(apply):
    wide = pa.decimal128(37, 0)
    for x, y in (
        (-79228162505040965560984141823, 9223372036789077882),
        (-79228162495259161738864492543, -18446744069414584318),
        (2**64 - 1, -1),
    ):
        result = computed(apply(a, b), **columns_of([(x, y)], wide, wide))
        assert result.to_pylist() == [python_result(apply, x, y, result.type)]
    padded = D(f"{2**64 - 1}.{'0' * 20}")
    assert values(a.isin([padded]), a=pa.array([2**64 - 1], pa.uint64())) == [True]


@pytest.mark.parametrize("rows_per_batch", [7, None])
@pytest.mark.parametrize("make", [int, float, D, str, dt.timedelta])
def test_isin_with_a_long_list(make, rows_per_batch):
    wanted, items = [make(n) for n in range(90, -90, -3)], [make(n) for n in range(-200, 200)]
    result = computed(a.isin(wanted), rows_per_batch, a=[None, *items])
    assert result.to_pylist() == [None, *(item in wanted for item in items)]


def test_promise_2_large_decimals_in_different_rows_do_not_overflow():
    large = pa.array([D(10**70), D(1), None], pa.decimal256(76, 0))
    assert values(a * b, a=large, b=large.take([1, 0, 0])) == [10**70, 10**70, None]


def test_logic_has_three_values_and_filter_keeps_only_true():
    data = {"a": [True, True, False, False, None, None], "b": [True, None, None, False, None, True]}
    assert values(a & b, **data) == [True, None, False, False, None, None]
    assert values(a | b, **data) == [True, True, None, False, None, True]
    assert values(True & ~a, **data) == [False, False, True, True, None, None]
    assert sum(map(len, filter_by(stream_of(data, 4), a | b).batches)) == 3


@pytest.mark.parametrize("rows_per_batch", [1, 2, None])
def test_promise_2_a_test_guards_what_follows_it(rows_per_batch):
    data = {"a": [0, 2, 8, None]}

    def result(expression):
        return computed(expression, rows_per_batch, **data).to_pylist()

    assert result((a != 0) & (4 / a > 1)) == [False, True, False, None]
    assert result((a == 0) | (4 / a > 1)) == [True, True, False, None]
    assert result((a != 0).call("if_else", 4 / a, -1)) == [-1, 2, 0.5, None]
    assert result(a.fill_null(4 // a)) == [0, 2, 8, None]
    with pytest.raises(SchemaError, match="zero"):
        result((a < 5) & (4 / a > 1))


@pytest.mark.parametrize(
    "expression",
    [
        *(a + 1, 1.5 / a, a**2, -a, abs(a), a * b, a == "x", a < b, ~a, a & a, a.isin([1])),
        *(a.cast("int32"), a.call("utf8_upper"), a.call("if_else", 1, 2), a.fill_null(a)),
        *(a.call("year"), a.call("sqrt"), a.call("add", b), a - dt.timedelta(1)),
    ],
    ids=str,
)
def test_a_field_of_only_nulls_gives_nulls(expression):
    assert values(expression, a=pa.nulls(2), b=[D("1.5"), D(2)]) == [None, None]


def test_dates_and_timestamps_compare_across_units():
    noon = dt.datetime(2024, 5, 1, 12)
    nanoseconds = pa.array([noon], pa.timestamp("ns"))
    assert values(a < dt.datetime.max, a=nanoseconds) == [True]
    assert values(a > dt.date.min, a=nanoseconds) == [True]
    assert values(a < b, a=nanoseconds, b=[dt.date.max]) == [True]
    assert values(a < pd.Timestamp(noon) + pd.Timedelta(1), a=nanoseconds) == [True]
    assert values(a > np.datetime64("2024-05-01"), a=nanoseconds) == [True]
    assert values(a < noon.replace(microsecond=1), a=nanoseconds.cast("timestamp[s]")) == [True]
    assert values(a < noon, a=[noon.date()]) == [True]
    assert values(a.isin([noon, dt.datetime(2024, 5, 2)]), a=[noon.date()]) == [False]
    assert values(a == dt.datetime(2024, 5, 1), a=[noon.date()]) == [True]
    assert values(a < dt.time(0, 0, 1, 1), a=pa.array([1], pa.time32("s"))) == [True]
    assert values(a > dt.timedelta(seconds=0.5), a=pa.array([1], pa.duration("s"))) == [True]


def test_a_date_is_midnight_in_the_zone_of_the_timestamp():
    instant = dt.datetime(2024, 4, 30, 15, tzinfo=UTC)
    tokyo = pa.array([instant], pa.timestamp("s", "Asia/Tokyo"))
    assert values(a == dt.date(2024, 5, 1), a=tokyo) == [True]
    assert values(a.isin([dt.date(2024, 5, 1)]), a=tokyo) == [True]
    assert values(a == instant, a=tokyo) == [True]
    assert values(b < instant, b=[dt.date(2024, 4, 30), dt.date(2024, 5, 1)]) == [True, False]


def test_derive_works_in_order_and_replaces_in_place():
    stream = derive(stream_of({"a": [1], "b": [2]}), {"c": a + b, "a": c / 2, "d": a * 4})
    (batch,) = stream.batches
    assert batch.schema == stream.schema
    assert list(batch.to_pydict().items()) == [("a", [1.5]), ("b", [2]), ("c", [3]), ("d", [6.0])]


def test_a_long_chain_of_conditions():
    chain = functools.reduce(operator.or_, (a == n for n in range(1500)))
    assert values(pickle.loads(pickle.dumps(chain)), a=[1499, 1500]) == [True, False]


def test_text_and_fields():
    expression = (a * (1 - field("b c")) > 0.5) & ~c.call("starts_with", pattern="x")
    assert expression.fields() == {"a", "b c", "c"}
    assert str(expression) == (
        "((a * (1 - field('b c'))) > 0.5) & (~c.call('starts_with', pattern='x'))"
    )
    assert str(a.isin(range(9)).cast("int8")) == "a.isin([0, 1, 2, 3, 4, ...]).cast('int8')"


def test_equalities_are_only_those_that_pin_a_key():
    def pinned(expression, **types):
        found = expression.equalities(pa.schema(types) if types else None)
        return {name: constant.as_py() for name, constant in found.items()}

    day = dt.date(2024, 1, 1)
    assert pinned((a == 1) & ((c > 2) & (as_expression("x") == b))) == {"a": 1, "b": "x"}
    assert pinned(a == 0.5) == {"a": 0.5}
    for loose in ((a == 1) | (a == 2), ~(a == 1), a + 1 == 2, a == b, a == math.nan):
        assert pinned(loose) == {}
    assert pinned(a == 0.1) == pinned(a == 0.1, a=pa.decimal128(5, 1)) == {}
    assert pinned(a == 0.1, a=pa.float64()) == {"a": 0.1}
    assert pinned(a == day) == pinned(a == day, a=pa.timestamp("s")) == {}
    assert pinned(a == day, a=pa.date32()) == {"a": day}
