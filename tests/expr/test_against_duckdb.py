"""Each function beside DuckDB's, on seeded random values and the awkward ones."""

import datetime as dt
import math
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from gridbatch import coalesce, field, greatest, least, literal, when
from gridbatch.columns.encodings import cheaper_type
from gridbatch.expr.binding import bind
from gridbatch.expr.evaluate import evaluate
from gridbatch.expr.expression import apply

ROWS = 400
ZONE = "Europe/Oslo"
PIECES = ["a", "b", "ab", "A", "é", "É", "ß", "🙂", " ", "%", "_", "\\", "\n", ".", "1", "23"]
i, k, x, y, d, e, s, u, w, day, t, z, items, entries, pair = map(
    field,
    ["i", "k", "x", "y", "d", "e", "s", "u", "w", "day", "t", "z", "items", "entries", "pair"],
)


def random_batch(seed):
    rng = random.Random(seed)

    def column(make, data_type, *awkward):
        choices = [None, *awkward]
        values = [rng.choice(choices) if rng.random() < 0.25 else make() for _ in range(ROWS)]
        return pa.array(values, data_type)

    def text(pieces):
        return lambda: "".join(rng.choices(pieces, k=rng.randrange(7)))

    def decimal(digits, scale):
        return lambda: Decimal(rng.randint(-(10**digits), 10**digits)).scaleb(-scale)

    def moment():
        """Mostly near the end of a month in which the clocks or the year change."""
        year, month = rng.choice([1969, 2000, 2023, 2024, 2051, 2100]), rng.choice([1, 2, 3, 4, 11])
        hours = rng.choice([rng.uniform(-200, 30), rng.randint(-8, 0) * 24 + rng.uniform(0, 3)])
        return dt.datetime(year, month, 1) + dt.timedelta(hours=hours)

    floats = (math.nan, math.inf, -0.0, 0.5, -2.5, 2.675, 1e300)
    return pa.record_batch(
        {
            "i": column(lambda: rng.randint(-999, 999), pa.int64(), 0, 15, -25),
            "k": column(lambda: rng.choice([-13, -3, -1, 1, 2, 7]), pa.int32()),
            "x": column(lambda: rng.uniform(-99, 99), pa.float64(), *floats),
            "y": column(lambda: rng.randint(1, 99) / 4, pa.float64()),
            "d": column(decimal(5, 3), pa.decimal128(9, 3), Decimal("-0.5"), Decimal("999999.995")),
            "e": column(decimal(rng.choice([4, 22]), 2), pa.decimal128(25, 2), Decimal("-0.5")),
            "s": column(text(PIECES), pa.string(), "ab", "aab", "abab"),
            "u": column(text("ab%_"), pa.string()),
            "w": column(text("abc"), pa.large_string()),
            "day": column(lambda: moment().date(), pa.date32(), dt.date(2024, 2, 29)),
            "t": column(moment, pa.timestamp("us")),
            "z": column(moment, pa.timestamp("us")).cast(pa.timestamp("us", ZONE)),
            "items": column(
                lambda: rng.choices([1, None], k=rng.randrange(4)), pa.list_(pa.int8())
            ),
            "entries": column(
                lambda: [(key, rng.random()) for key in rng.sample("abc", rng.randrange(4))],
                pa.map_(pa.string(), pa.float64()),
            ),
            "pair": column(lambda: {"p": rng.choice([1, None])}, pa.struct({"p": pa.int64()})),
        }
    )[3:]


CHOICES = [
    (when(i > 0, d).when(k > 0, 0.5).otherwise(e), "if(i > 0, d, if(k > 0, 0.5, e))"),
    (when(i != 0, 100 / i), "if(i != 0, 100 / i, null)"),
    (when(i > 900, s.str.upper()).otherwise("-"), "if(i > 900, upper(s), '-')"),
    (when(i > 5000, 1).when(k > 5000, 2), "null"),
    (when(i > 0, d).otherwise(y), "if(i > 0, d, y)"),
    (coalesce(i, k, 0), "coalesce(i, k, 0)"),
    (coalesce(s, w, "none"), "coalesce(s, w, 'none')"),
    (least(x, y, i), "least(x, y, i)"),
    (greatest(y, x), "greatest(y, x)"),
    (greatest(x, y), "greatest(x, y)"),
    (least(s, u, "b"), "least(s, u, 'b')"),
    (greatest(d, 0), "greatest(d, 0)"),
    (greatest(i > 0, k > 0), "greatest(i > 0, k > 0)"),
    (d.between(-1, 50.5), "d between -1 and 50.5"),
    (x.same_as(-x), "x is not distinct from -x"),
    (s.same_as(None), "s is null"),
    (d.same_as(e), "d is not distinct from e"),
    (items.same_as([1, None]), "items is not distinct from [1, null]"),
    (pair.same_as({"p": 1}), "pair is not distinct from {p: 1}"),
    (apply("nullif", k, 2), "nullif(k, 2)"),
    (items.get(1), "items[2]"),
    (items.get(k), "items[if(k < 0, k, k + 1)]"),
    (entries.get("b"), "entries['b']"),
    (entries.get(w), "entries[w]"),
    (pair.get("p"), "pair.p"),
    ((i > 800) & s.str.contains("a") & (k > 0), "i > 800 and contains(s, 'a') and k > 0"),
    ((i < 800) | s.str.contains("a"), "i < 800 or contains(s, 'a')"),
    (i.isin(range(-500, 500, 3)), "i between -500 and 499 and (i + 500) % 3 = 0"),
    (d.isin([-0.5, 7]), "d in (-0.5, 7)"),
]
NUMBERS = [
    *((n.round(p), f"round({n}, {p})") for n in (x, d, e, i) for p in (-2, 0, 1, 2, 5)),
    *((getattr(n, f)(), f"{f}({n})") for n in (x, d, e, i) for f in ("floor", "ceil")),
    *((apply(f, n), f"{f}({n})") for n in (d, x) for f in ("trunc", "sign")),
    *((apply(f, y), f"{f}(y)") for f in ("sqrt", "exp", "ln", "log2", "log10")),
    ((i / 1000).round(2), "round(i / 1000, 2)"),
    ((i / 1).round(-1), "round(i / 1, -1)"),
    (apply("log", 2, y), "log(2, y)"),
    *((apply("remainder", n, k), f"{n} % k") for n in (i, d, e, y)),
    (apply("quotient", i, k), "i // k"),
    (d * (1 - d) + e, "d * (1 - d) + e"),
    (d < e, "d < e"),
    (d.try_cast("int8"), "if(d = floor(d), try_cast(d as tinyint), null)"),
    (i.try_cast("uint8"), "try_cast(i as utinyint)"),
    (d.try_cast("decimal(3,2)"), "if(d = round(d, 2), try_cast(d as decimal(3, 2)), null)"),
    (s.try_cast("int8"), r"if(regexp_matches(s, '^\s*\d+\.?\s*$'), try_cast(s as tinyint), null)"),
]
LIKE = ["a%", "%b", "%ab%", "%a%b%", "a%a%b", "ab%ab", "_é%", "%", "", "ab", "%\\%", "%.%🙂%", "a_"]
TEXT = [
    *((getattr(s.str, f)(), f"{f}(s)") for f in ("lower", "upper", "length")),
    (w.str.upper().str.length(), "length(w)"),
    (s.str.strip(), "trim(s, ' \n')"),
    (s.str.strip("aé"), "trim(s, 'aé')"),
    *(
        (getattr(s.str, f)(other), f"{f}(s, {other!r})")
        for f in ("contains", "starts_with", "ends_with")
        for other in ("ab", "é", "", "a b", w)
    ),
    *((s.str.like(pattern), f"s like '{pattern}'") for pattern in LIKE),
    (w.str.like(u), "w like u"),
    (s.str.like("%a%%", "a"), "s like '%a%%' escape 'a'"),
    (apply("ilike", s, "%É_%"), "s ilike '%É_%'"),
    (apply("ilike", s, "A%"), "s ilike 'A%'"),
    (s.str.matches(r"^a.*\d"), r"regexp_matches(s, '^a.*\d')"),
    (
        s.str.extract(r"([(a]|\()(b|\d+)", 2),
        r"nullif(regexp_extract(s, '([(a]|\()(b|\d+)', 2), '')",
    ),
    (s.str.extract(r"(a)+.", 0), "nullif(regexp_extract(s, '(a)+.'), '')"),
    (s.str.replace(".", r"\1"), r"replace(s, '.', '\1')"),
    (s.str.replace(w, "-"), "replace(s, w, '-')"),
    (s.str.replace_regex("(a)(.)", r"\2\1"), r"regexp_replace(s, '(a)(.)', '\2\1', 'g')"),
    (s.str.slice(1, 3), "s[2:3]"),
    (s.str.slice(-2), "right(s, 2)"),
    (s.str.slice(0, k), "if(k is null, null, left(s, k))"),
    (s.str.split("a"), "string_split(s, 'a')"),
    (s.str.pad_left(14, "é"), "lpad(s, 14, 'é')"),
    (s.str.pad_right(14), "rpad(s, 14, ' ')"),
    (w.str.edit_distance(u), "levenshtein(w, u)"),
    (s.str.edit_distance("abé"), "levenshtein(s, 'abé')"),
    (apply("position", s, "b"), "instr(s, 'b')"),
    (apply("concat", s, i, None, day), "concat(s, i, null, day)"),
    (apply("join_text", s, d), "s || d"),
    (apply("ltrim", s, "a"), "ltrim(s, 'a')"),
]
PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
FORMAT = "%Y-%m-%d %H:%M:%S.%f %j %a %B %I%p %-d %%f %G-%V"
TIMES = [
    *((getattr(v.dt, part)(), f"{part}({v})") for v in (day, t, z) for part in PARTS),
    *((v.dt.weekday(), f"isodow({v})") for v in (day, t, z)),
    *((v.dt.date(), f"{v}::date") for v in (day, t, z)),
    *((v.dt.truncate(p), f"date_trunc('{p}', {v})") for v in (t, z) for p in PARTS[:5]),
    *((v.dt.truncate(p), f"time_bucket(interval 1 {p}, {v})") for v in (t, z) for p in PARTS[5:]),
    *((day.dt.truncate(p), f"date_trunc('{p}', day)::date") for p in PARTS),
    *((v.dt.add_months(k), f"{v} + to_months(k)") for v in (t, z)),
    (day.dt.add_months(1), "(day + interval 1 month)::date"),
    *((v.dt.format(FORMAT), f"strftime({v}, '{FORMAT}')") for v in (day, t, z)),
    (t.dt.in_zone(ZONE), f"t at time zone '{ZONE}'"),
    (z.dt.in_zone("America/New_York").dt.hour(), "hour(z at time zone 'America/New_York')"),
    (z.cast("date"), "z::date"),
    (z >= day, "z >= day"),
    (t.dt.format("%d.%m.%Y %T.%f").str.to_timestamp("%d.%m.%Y %T.%f"), "t"),
    (z.dt.format("%F %T.%f%z").str.to_timestamp("%F %T.%f%z"), "z"),
    (day.dt.format("%-d %b %Y").str.to_date("%-d %b %Y"), "day"),
    (t.cast("string").str.to_date(), "t::date"),
    (apply("add_days", day, k), "day + k"),
    (apply("add_days", z, k), "z + to_days(k)"),
    (apply("epoch", t), "epoch(t)"),
    (apply("epoch", day), "epoch(day)"),
    *((apply("date_diff", day, t, p), f"date_diff('{p}', day, t)") for p in PARTS),
    (literal("2024-02-29", "date") < day, "date '2024-02-29' < day"),
]


@pytest.fixture(scope="module", params=[1, pytest.param(2, marks=pytest.mark.slow)])
def peers(request):
    batch = random_batch(request.param)
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(f"set timezone = '{ZONE}'")
        database.from_arrow(pa.table(batch)).create("records")
        yield batch, database


def as_values(column):
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
    return ["NaN" if value != value else value for value in column.to_pylist()]


def agree(ours, theirs):
    return ours == theirs or (
        type(ours) is type(theirs) is float and math.isclose(ours, theirs, rel_tol=1e-15)
    )


@pytest.mark.parametrize("cases", ["CHOICES", "NUMBERS", "TEXT", "TIMES"])
def test_functions_agree_with_duckdb_in_any_form_and_batch(peers, cases):
    batch, database = peers
    cheap = pa.record_batch([c.cast(cheaper_type(c.type)) for c in batch], batch.schema.names)
    differences = []
    for expression, sql in globals()[cases]:
        bound = bind(expression, batch.schema, "derive")
        result = evaluate(bound, batch)
        result.validate(full=True)
        assert result.type == bound.type, sql
        expected = as_values(database.sql(f"select {sql} from records").to_arrow_table()[0])
        in_parts = [evaluate(bound, part) for part in (cheap[:1], cheap[1:1], cheap[1:])]
        for got in (result, pa.concat_arrays(in_parts)):
            pairs = enumerate(zip(as_values(got), expected, strict=True))
            differences += [
                (sql, batch.select(list(bound.fields))[row:][:1].to_pylist(), ours, theirs)
                for row, (ours, theirs) in pairs
                if not agree(ours, theirs)
            ][:1]
    assert not differences, "\n".join(map(str, differences))


def test_every_function_takes_fields_of_the_null_type():
    names = random_batch(1).schema.names
    nulls = pa.record_batch([pa.nulls(2)] * len(names), names)
    for expression, sql in CHOICES + NUMBERS + TEXT + TIMES:
        bound = bind(expression, nulls.schema, "derive")
        result = evaluate(bound, nulls)
        assert (len(result), result.type) == (2, bound.type), sql
