"""What the functions refuse, and the values on which DuckDB is no guide."""

import datetime as dt
import math
import pickle
import random
import re
import zoneinfo
from decimal import Decimal as D
from fractions import Fraction

import pyarrow as pa
import pytest

from gridbatch import SchemaError, UsageError, coalesce, field, greatest, least, literal, when
from gridbatch.expr.binding import bind
from gridbatch.expr.evaluate import evaluate
from gridbatch.expr.expression import apply
from gridbatch.expr.folding import fold_constants

a, b = field("a"), field("b")
DAY, MOMENT = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 9, 5, 1, 500)
UUIDS = pa.array([bytes(16), None], pa.uuid())


def computed(expression, **columns):
    batch = pa.record_batch(columns)
    bound = pickle.loads(pickle.dumps(bind(expression, batch.schema, "derive")))
    result = evaluate(bound, batch)
    assert result.type == bound.type
    assert str(evaluate(fold_constants(bound), batch)) == str(result)
    return result


def values(expression, **columns):
    return computed(expression, **columns).to_pylist()


@pytest.mark.parametrize(
    ("expression", "data", "expected", "result_type"),
    [
        (a.round(1), [D("9.95")], D("10.0"), pa.decimal128(3, 1)),
        (a.round(-50), [D("9.95")], 0, pa.decimal128(2, 0)),
        (a.round(-1), pa.array([125], pa.int8()), 130, pa.int64()),
        (a.round(-literal(1)), [-15], -20, pa.int64()),
        (round(a), [0.49999999999999994], 0, pa.float64()),
        (a.round(400), [0.1], 0.1, pa.float64()),
        (a.floor(), [D("-0.1")], -1, pa.decimal128(1, 0)),
        (a.ceil(), pa.array([3], pa.int8()), 3, pa.int8()),
        (apply("remainder", a, -1), [-(2**63)], 0, pa.int64()),
        (apply("remainder", a, 1e20), [-1.0], -1, pa.float64()),
        (apply("quotient", a, 2), [D("-3.5")], -1, pa.decimal128(2, 0)),
        (a.str.pad_left(2), ["abc"], "abc", pa.string()),
        (a.str.strip(), ["\u00a0a\t"], "a", pa.string()),
        (a.str.edit_distance("e"), ["é"], 1, pa.int64()),
        (a.str.edit_distance(a + "x"), ["ab" * 200], 1, pa.int64()),
        (a.str.extract(r"(?P<k>\w)=(\d)", 2), ["a=1"], "1", pa.string()),
        (a.str.contains(literal(None, "string")), ["a"], None, pa.bool_()),
        (literal("ab").str.starts_with(a), ["a"], True, pa.bool_()),
        (a.str.to_date("%d/%m/%Y"), [" 31/1/2024 "], DAY, pa.date32()),
        (a.str.to_timestamp(), ["2024-01-31T09:05:01.0005"], MOMENT, pa.timestamp("us")),
        (a.dt.format("%H:%M"), [MOMENT.time()], "09:05", pa.string()),
        (a.dt.format("%Y"), [dt.datetime(1969, 12, 31, 23)], "1969", pa.string()),
        (a.dt.second(), pa.array([61], pa.time32("s")), 1, pa.int64()),
        (a.dt.add_months(1), pa.array([DAY], pa.date64()), dt.date(2024, 2, 29), pa.date64()),
        (a.dt.truncate("year"), [DAY], dt.date(2024, 1, 1), pa.date32()),
        (a.dt.in_zone("+02:00").dt.format("%H%z"), [MOMENT], "09+0200", pa.string()),
        (a.dt.in_zone(zoneinfo.ZoneInfo("Asia/Tokyo")).dt.date(), [DAY], DAY, pa.date32()),
        (a.get(2**40), [[1]], None, pa.int64()),
        (literal([5, 6]).get(a), [1], 6, pa.int64()),
        (a.get("p").get(0), [{"p": ["x"]}], "x", pa.string()),
        (a.cast("int8"), [" +7.0 "], 7, pa.int8()),
        (a.same_as([[math.nan], None]), [[[math.nan], None]], True, pa.bool_()),
        (literal(1, "int8"), [0], 1, pa.int8()),
        (literal(None, "date"), [0], None, pa.date32()),
        (coalesce(None, a, "x"), pa.nulls(1), "x", pa.string()),
        (when(True, [1]).otherwise([]), [0], [1], pa.list_(pa.int64())),
        (when(a > 1, 1).when(a > 0, 0.5), [1], 0.5, pa.float64()),
        (when(a > 1, None), [2], None, pa.null()),
    ],
    ids=str,
)
def test_value_and_type(expression, data, expected, result_type):
    result = computed(expression, a=data)
    assert (result.to_pylist(), result.type) == ([expected], result_type)


@pytest.mark.parametrize(
    ("expression", "data", "cause"),
    [
        (a.str.lower(), [1], r"a.str.lower\(\): it needs text where a is int64"),
        (a.dt.year(), ["2024-01-01"], "a date or a timestamp where a is string"),
        (a.str.slice("1"), ["a"], "an integer where '1' is string"),
        (a.str.matches("("), pa.array([], pa.string()), "Invalid regular expression"),
        (a.str.extract("a"), ["a"], "no group 1"),
        (a.str.replace_regex("a", r"\1"), ["a"], "replacement"),
        (a.str.like("a!", "!"), ["a"], "ends with its escape"),
        (a.str.split(""), ["a"], "empty"),
        (a.str.pad_left(3, "ab"), ["a"], "one character"),
        (a.str.to_date("%d/%m/%Y"), ["30/02/2024"], "'30/02/2024' is not a time of the form"),
        (a.str.to_date(), ["soon"], "'soon'"),
        (a.str.to_timestamp("%T.%f"), ["01:02:03.1234567"], "not a time"),
        (a.dt.format("yyyy-MM"), [DAY], "no directive"),
        (a.dt.format("%Q"), [DAY], "'%Q'"),
        (a.dt.add_months(2**62), [DAY], "overflow"),
        (a.dt.add_months(12_000), pa.array([0], pa.timestamp("ns")), "overflow"),
        (a.round(-1), [2**63 - 1], "out of bounds"),
        (a.round(a), [1], "must be a constant"),
        (a.get("nmae"), [{"name": 1}], "Did you mean 'name'"),
        (a.get("x"), [[1]], "numbered from 0"),
        (a.get(0), ["text"], "a struct, a map or a list"),
        (a.try_cast("int8"), [[1]], "Unsupported cast"),
        (a.same_as("1"), [1], "cannot be compared"),
        (when(a, 1), [1], "a is int64, where a condition is needed"),
        (when(a > 0, 1).otherwise("x"), [1], "int64 and string"),
        (least(a, a), [[1]], "cannot be compared"),
        (apply("ln", a), [0], "zero"),
        (apply("exp", a), [1000], "overflow"),
        (apply("remainder", 1, a), [0], "divide by zero"),
    ],
    ids=str,
)
def test_a_fault_names_its_cause(expression, data, cause):
    with pytest.raises(SchemaError, match=cause):
        computed(expression, a=data)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: coalesce("a", "b"), r"coalesce\(field\('a'\), field\('b'\)\)"),
        (lambda: greatest("a"), "not a field's name"),
        (lambda: least(), "one by one"),
        (lambda: least([a, b]), "one by one"),
        (lambda: when("a", 1), "condition"),
        (lambda: literal(300, "int8"), "300 does not fit int8"),
        (lambda: a.dt.truncate("months"), "Did you mean 'month'"),
        (lambda: a.dt.in_zone("Europe/Olso"), "not a time zone"),
        (lambda: a.between(None, 1), "is_null"),
    ],
)
def test_a_misuse_is_refused_as_it_is_written(build, cause):
    with pytest.raises(UsageError, match=cause):
        build()


def test_functions_are_shown_as_written():
    text = (
        "when(a.str.like('x%'), coalesce(a.get(0), 1)).when(b.dt.year() > 1, (a + 1).round(2))"
        ".otherwise(least(a.try_cast('int8'), 2))"
    )
    assert str(eval(text)) == text


def test_a_branch_that_is_not_taken_raises_nothing():
    data = {"a": [0, 2, None], "b": [2**53 + 1, 1, 1]}
    assert values(when(a == 0, -1).when(4 / a > 1, 4 // a).otherwise(9), **data) == [-1, 2, 9]
    assert values(when(a == 0, 0.5).otherwise(b), **data) == [0.5, 1, 1]
    assert values(coalesce(a, 1 // (b - 2**53 - 1)), **data) == [0, 2, -1]


def test_a_fault_under_many_guards_is_found_quickly():
    nested = 1 // a
    for level in range(60):
        nested = when(a != level + 1, nested)
    with pytest.raises(SchemaError, match="divide by zero"):
        computed(nested, a=range(1000))


def test_choices_take_extension_types():
    chosen = computed(when(b > 0, a).otherwise(a.fill_null(a)), a=UUIDS, b=[0, 1])
    assert chosen.equals(UUIDS)
    assert computed(least(a, a), a=UUIDS).equals(UUIDS)


@pytest.mark.parametrize(
    "target", ["int8", "uint64", "float32", "decimal(4,1)", "bool", "date", "timestamp"]
)
def test_try_cast_is_null_exactly_where_cast_fails(target):
    texts = ["1", " 2", "+3", "-4.0", "1.5", "1.55", "1e2", "0x1F", "300", "", "x", "nan", "TRUE"]
    texts += [str(2**64 - 1), "1e400", "999.9", "1000", "2024-02-29", "2023-02-29", ".5", "1."]
    numbers = [0.1, 1.5, 1.55, -1.0, 127.0, 128.0, 999.9, 1e19, 1e300, math.inf]
    sources = (
        [texts] if target in ("bool", "date", "timestamp") else [texts, numbers, [D("1.5"), D(300)]]
    )

    def cast_alone(item):
        try:
            return values(a.cast(target), a=[item])[0]
        except SchemaError:
            return None

    for items in sources:
        result = values(a.try_cast(target), a=[*items, None])
        assert str(result) == str([*map(cast_alone, items), None])


def test_like_agrees_with_a_regular_expression():
    rng = random.Random(3)
    texts = ["".join(rng.choices("aabé", k=rng.randrange(9))) for _ in range(200)]
    for _ in range(150):
        pattern = "".join(rng.choices("aabé%%%", k=rng.randrange(8)))
        expected = [bool(re.fullmatch(pattern.replace("%", ".*"), text)) for text in texts]
        assert values(a.str.like(pattern), a=texts) == expected, pattern


def test_a_search_covers_a_buffer_of_many_blocks():
    texts = [f"{n:07}" * 3 for n in range(40_000)]
    assert values(a.str.contains("1200"), a=texts) == ["1200" in text for text in texts]


@pytest.mark.parametrize("digits", [1, 8, 9, 10, 17, 18, 19])
def test_decimals_are_exact_on_both_sides_of_one_word(digits):
    units = [10**digits - 1, 1 - 10**digits, 10 ** (digits - 1), 7]
    pairs = [(D(x).scaleb(-1), D(y).scaleb(-1)) for x in units for y in units]
    left, right = (pa.array(side, pa.decimal128(digits, 1)) for side in zip(*pairs, strict=True))
    exact = [(Fraction(x), Fraction(y)) for x, y in pairs]
    assert values(a * b, a=left, b=right) == [x * y for x, y in exact]
    assert values(a + b + a > b, a=left, b=right) == [x > 0 for x, _ in exact]
    for quotient, (x, y) in zip(values(a / b, a=left, b=right), exact, strict=True):
        assert abs(Fraction(quotient) - x / y) <= Fraction(1, 2 * 10**18)


@pytest.mark.parametrize("name", ["America/Havana", "Australia/Lord_Howe", "America/Sao_Paulo"])
@pytest.mark.parametrize("year", [2017, 2077])
def test_zones_agree_with_python_through_a_year(name, year):
    zone, start = zoneinfo.ZoneInfo(name), dt.datetime(year, 1, 1, tzinfo=dt.UTC)
    moments = [(start + dt.timedelta(hours=n)).astimezone(zone) for n in range(0, 8760, 2)]
    times = pa.array([int(moment.timestamp()) for moment in moments], pa.timestamp("s", name))
    batch = pa.record_batch({"a": times})

    def result(expression):
        return evaluate(bind(expression, batch.schema, "derive"), batch).to_pylist()

    assert result(a.dt.hour()) == [moment.hour for moment in moments]
    day = a.dt.truncate("day")
    assert result(day.dt.day()) == [moment.day for moment in moments]
    assert all(result((day <= a) & ((day - dt.timedelta(seconds=1)).dt.day() != a.dt.day())))
