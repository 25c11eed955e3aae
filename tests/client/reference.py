"""Random steps, each with what it must give in plain Python.

A step's reference starts from the records that the engine gave for its input, in their order. So
it checks the step, and the planner's claims about all of the steps before it.
"""

import itertools
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa

from gridbatch import field

KEY_TYPES = {
    "int32": (pa.int32(), int),
    "int64": (pa.int64(), int),
    "float": (pa.float64(), float),
    "decimal": (pa.decimal128(10, 2), Decimal),
    "text": (pa.string(), lambda n: "a long common prefix é" + "x" * (n % 3) + str(n)),
    "date": (pa.date32(), lambda n: date(2026, 1, 1) + timedelta(n)),
}
NUMBERS = ["int32", "int64", "float", "decimal"]
FIELDS = ["a", "b", "n"]


@dataclass
class Step:
    name: str
    table: object
    expected: list
    is_ordered: bool = False


def random_records(random, key_type):
    arrow_type, make = KEY_TYPES[key_type]
    size, spread = random.choice([0, 3, 25, 60]), random.choice([2, 8, 40])

    def sometimes_null(value):
        return None if random.random() < 0.1 else value

    return pa.table(
        {
            "a": pa.array(
                [sometimes_null(make(random.randrange(spread))) for _ in range(size)], arrow_type
            ),
            "b": pa.array([sometimes_null(random.randrange(3)) for _ in range(size)], pa.int64()),
            "n": pa.array([random.randrange(1000) for _ in range(size)], pa.int64()),
        }
    )


def key_of(record, keys):
    return tuple(record[name] for name in keys)


def ordered(records, keys, descending=False):
    for name in reversed(keys):
        present = [record for record in records if record[name] is not None]
        present.sort(key=lambda record: record[name], reverse=descending)
        records = present + [record for record in records if record[name] is None]
    return records


def groups(records, keys, order_by=()):
    found = {}
    for record in ordered(records, order_by):
        found.setdefault(key_of(record, keys), []).append(record)
    return list(found.values())


def some_keys(random):
    return random.choice([["a"], ["a"], ["b"], ["a", "b"], ["b", "a"]])


def function_options(random, table):
    schema = table.collect().schema  # An empty table's may be unknown, or known in part.
    return {"schema": schema} if random.random() < 0.5 and set(schema.names) == {*FIELDS} else {}


def mix(first, second):
    """Associative, but not commutative: it keeps the first's key and the last's number."""
    return {"a": first["a"], "b": first["b"], "n": second["n"]}


def distribute(random, table, records, other):
    keys, order_by = some_keys(random), random.choice([None, "n"])
    chunks = random.choice([None, 1, 3, 3])
    return Step(
        f"distribute {keys} {order_by} {chunks}",
        table.distribute(keys, order_by=order_by, chunks=chunks),
        records,
    )


def copies(random, table, records, other):
    step = table.distribute("b", chunks=3, partition=lambda b: [0, 2] if b == 1 else (b or 0) % 3)
    return Step("copies", step, records + [record for record in records if record["b"] == 1])


def cache(random, table, records, other):
    return Step("cache", table.cache(), records, True)


def filter_expression(random, table, records, other):
    wanted = random.choice([r["a"] for r in records if r["a"] is not None] or [None])
    if wanted is None or random.random() < 0.5:
        return Step(
            "filter", table.filter(field("n") > 200), [r for r in records if r["n"] > 200], True
        )
    return Step(
        "look up",
        table.filter(field("a") == wanted),
        [r for r in records if r["a"] == wanted],
        True,
    )


def filter_function(random, table, records, other):
    return Step(
        "filter function", table.filter(lambda x: x.n % 4), [r for r in records if r["n"] % 4], True
    )


def derive(random, table, records, other):
    expected = [{**record, "b": record["n"] % 3} for record in records]
    return Step("derive", table.derive(b=field("n") % 3), expected, True)


def swap_names(random, table, records, other):
    step = table.rename({"b": "n", "n": "b"}).derive(n=field("n").fill_null(7)).select(*FIELDS)
    expected = [{"a": r["a"], "b": r["n"], "n": 7 if r["b"] is None else r["b"]} for r in records]
    return Step("rename", step, expected, True)


def map_function(random, table, records, other):
    def change(x):
        yield {"a": x["a"], "b": x["n"] % 2, "n": x["n"]}
        if x["n"] % 5 == 0:
            yield x

    expected = [dict(output) for record in records for output in change(record)]
    return Step("map", table.map(change, **function_options(random, table)), expected, True)


def sort(random, table, records, other):
    keys, descending = some_keys(random), random.random() < 0.4
    return Step(
        f"sort {keys}",
        table.sort(keys, descending=descending),
        ordered(records, keys, descending),
        True,
    )


def limit(random, table, records, other):
    count = random.choice([0, 10, 30])
    return Step("limit", table.limit(count), records[:count], True)


def rechunk(random, table, records, other):
    return Step("rechunk", table.rechunk(random.choice([1, 3, 7])), records, True)


def union(random, table, records, other):
    return Step(
        "union",
        table.union(table.filter(field("n") > 500)),
        records + [r for r in records if r["n"] > 500],
        True,
    )


def duplicates(random, table, records, other):
    keys = some_keys(random)
    counts = Counter(key_of(record, keys) for record in records)
    expected = [r for r in records if counts[key_of(r, keys)] > 1 and None not in key_of(r, keys)]
    return Step(f"duplicates {keys}", table.duplicates(keys), expected)


def distinct(random, table, records, other):
    keys = random.choice([None, some_keys(random)])
    return Step(
        f"distinct {keys}",
        table.distinct(keys),
        [group[0] for group in groups(records, keys or FIELDS)],
    )


def aggregate(random, table, records, other):
    keys = random.choice([["a"], ["a", "b"], ["b", "a"]])
    wanted = {"n": ("n", "last")} | ({} if "b" in keys else {"b": "count"})
    expected = [
        {"a": g[0]["a"], "b": g[0]["b"] if "b" in keys else len(g), "n": g[-1]["n"]}
        for g in groups(records, keys)
    ]
    return Step(f"aggregate {keys}", table.aggregate(wanted, by=keys).select(*FIELDS), expected)


def group(random, table, records, other):
    keys, order_by = some_keys(random), random.choice([[], ["n"]])

    def ends(key, members):
        members = list(members)
        assert (key if len(keys) > 1 else (key,)) == key_of(members[0], keys)
        return mix(members[0], members[-1])

    step = table.group(keys, ends, order_by=order_by, **function_options(random, table))
    return Step(
        f"group {keys} {order_by}",
        step,
        [mix(g[0], g[-1]) for g in groups(records, keys, order_by)],
    )


def recurse(random, table, records, other):
    keys, order_by = random.choice([[], some_keys(random)]), random.choice([[], ["n"]])
    expected = [mix(g[0], g[-1]) for g in groups(records, keys, order_by)]
    return Step(
        f"recurse {keys} {order_by}", table.recurse(mix, by=keys, order_by=order_by), expected
    )


def neighbor(random, table, records, other):
    keys, order_by = random.choice([[], some_keys(random)]), random.choice([[], ["n"]])
    k, is_batch = random.choice([1, 2, 4]), random.random() < 0.5
    step = table.neighbor(
        k, lambda *w: mix(w[0], w[-1]), by=keys, order_by=order_by, batch=is_batch
    )
    expected = [
        mix(g[i], g[i + k - 1])
        for g in groups(records, keys, order_by)
        for i in range(len(g) - k + 1)
    ]
    return Step(f"neighbor {k} {keys} {order_by}", step, expected, not keys)


def join(random, table, records, other):
    keys, how = some_keys(random), random.choice(["inner", "left", "right", "full", "semi", "anti"])
    others = other.collect().to_pylist()

    def matches(x, y):
        return key_of(x, keys) == key_of(y, keys) and None not in key_of(x, keys)

    if how in ("semi", "anti"):
        expected = [x for x in records if any(matches(x, y) for y in others) == (how == "semi")]
        return Step(f"join {keys} {how}", table.join(other, on=keys, how=how), expected)
    pairs = [(x, y) for x, y in itertools.product(records, others) if matches(x, y)]
    if how in ("left", "full"):
        pairs += [(x, None) for x in records if not any(matches(x, y) for y in others)]
    if how in ("right", "full"):
        pairs += [(None, y) for y in others if not any(matches(x, y) for x in records)]

    def combine(x, y):
        kept = {name: (x or (y if name in keys else {name: None}))[name] for name in "ab"}
        return {**kept, "n": (x["n"] if x else 0) + (y["n"] if y else 0)}

    if random.random() < 0.6:
        step = table.join(other, on=keys, how=how)
        step = step.derive(n=field("n").fill_null(0) + field("n_right").fill_null(0)).select(
            *FIELDS
        )
    else:
        step = table.join(other, combine, on=keys, how=how)
    return Step(f"join {keys} {how}", step, [combine(x, y) for x, y in pairs])


def cartesian(random, table, records, other):
    few = other.limit(2)
    expected = [mix(x, y) for x, y in itertools.product(records, few.collect().to_pylist())]
    if random.random() < 0.5:
        return Step("cartesian", table.cartesian(few, mix), expected, True)
    step = table.cartesian(few).select("a", "b", "n_right").rename({"n_right": "n"})
    return Step("cartesian", step, expected, True)


def window(random, table, records, other):
    keys, order_by = random.choice([[], some_keys(random)]), random.choice([[], ["n"], ["b", "n"]])
    descending, ahead = random.random() < 0.4, random.choice([0, 2])
    behind = random.choice([None, 0, 3])
    step = table.window(
        {"n": ("n", "sum"), "b": ("b", "lead")},
        by=keys,
        order_by=order_by,
        descending=descending,
        rows=(behind and -behind, ahead),
    )
    expected = [
        {
            "a": record["a"],
            "b": g[i + 1]["b"] if i + 1 < len(g) else None,
            "n": sum(
                r["n"] for r in g[0 if behind is None else max(0, i - behind) : i + ahead + 1]
            ),
        }
        for g in groups(ordered(records, order_by, descending), keys)
        for i, record in enumerate(g)
    ]
    return Step(f"window {keys} {order_by} {descending}", step, expected, not keys)


def top(random, table, records, other):
    keys, order_by = random.choice([[], some_keys(random)]), random.choice([["n"], ["b"]])
    n, descending = random.choice([1, 4]), random.random() < 0.5
    step = table.top(n, order_by, by=keys, descending=descending)
    expected = [r for g in groups(ordered(records, order_by, descending), keys) for r in g[:n]]
    return Step(f"top {keys} {order_by} {descending}", step, expected, not keys)


def join_asof(random, table, records, other):
    keys, how = random.choice([[], some_keys(random)]), random.choice(["left", "inner"])
    others, expected = ordered(other.collect().to_pylist(), ["n"]), []
    for x in records:
        same_key = [y for y in others if key_of(y, keys) == key_of(x, keys)]
        earlier = [y["n"] for y in same_key if y["n"] <= x["n"] and None not in key_of(x, keys)]
        expected += [{**x, "n": x["n"] + n} for n in earlier[-1:] or [0] * (how == "left")]
    step = table.join_asof(other, "n", on=keys, how=how)
    step = step.derive(n=field("n") + field("n_right").fill_null(0)).select(*FIELDS)
    return Step(f"join_asof {keys} {how}", step, expected)


def range_join(random, table, records, other):
    keys, how = random.choice([[], ["b"]]), random.choice(["inner", "left", "semi", "anti"])
    others, expected = other.collect().to_pylist(), []
    for x in records:
        same_key = [y for y in others if key_of(y, keys) == key_of(x, keys) != (None,)]
        count = sum(y["n"] <= x["n"] <= y["n"] + 40 for y in same_key)
        expected += [x] * {"inner": count, "left": count or 1, "semi": count > 0}.get(
            how, not count
        )
    near = field("n").between(field("n_right"), field("n_right") + 40)
    step = table.join(other, on=keys, how=how, where=near).select(*FIELDS)
    return Step(f"range join {keys} {how}", step, expected)


def mapreduce(random, table, records, other):
    def last(key, values):
        return list(values)[-1]

    step = table.mapreduce(lambda x: [(x.a, x.n)], last, combiner=random.choice([None, last]))
    step = step.rename({"key": "a", "value": "n"}).derive(b=field("n") % 2).select(*FIELDS)
    expected = [
        {"a": g[0]["a"], "b": g[-1]["n"] % 2, "n": g[-1]["n"]} for g in groups(records, ["a"])
    ]
    return Step("mapreduce", step, expected)


def diff(random, table, records, other):
    keys = some_keys(random)
    mine, theirs = (
        {key_of(g[0], keys): g for g in groups(side, keys)}
        for side in (records, other.collect().to_pylist())
    )
    expected = []
    for key in mine.keys() | theirs.keys():
        x, y = mine.get(key, []), theirs.get(key, [])
        if x != y or len(x) > 1:
            b = (x or y)[0]["b"] if x or "b" in keys else None
            a = (x or y)[0]["a"] if x or "a" in keys else None
            expected.append({"a": a, "b": b, "n": sum(side[0]["n"] for side in (x, y) if side)})
    step = table.select(*FIELDS).diff(other, keys)
    step = step.derive(n=field("n").fill_null(0) + field("n_right").fill_null(0))
    return Step(f"diff {keys}", step.select(*FIELDS), expected)


def check(random, table, records, other):
    keys = some_keys(random)
    counts = Counter(key_of(record, keys) for record in records)
    is_bad = [
        r["n"] <= 200 or (counts[key_of(r, keys)] > 1 and None not in key_of(r, keys))
        for r in records
    ]
    good, bad = table.check({"large": field("n") > 200}, unique=keys, split=True)
    if random.random() < 0.5:
        expected = list(itertools.compress(records, is_bad))
        return Step(f"bad {keys}", bad.drop("_failed"), expected, True)
    expected = [record for record, fails in zip(records, is_bad, strict=True) if not fails]
    return Step(f"good {keys}", good.check(unique=keys), expected, True)


def explode(random, table, records, other):
    digits = table.derive(b=field("n").cast("string").str.split("1")).explode("b")
    expected = [{**r, "b": len(part)} for r in records for part in str(r["n"]).split("1")]
    return Step("explode", digits.derive(b=field("b").str.length()), expected, True)


def unpivot(random, table, records, other):
    step = table.derive(m=field("n") // 2).unpivot(["n", "m"], value="n").select(*FIELDS)
    return Step("unpivot", step, [{**r, "n": r["n"] // d} for r in records for d in (1, 2)], True)


def pivot(random, table, records, other):
    found = {record["b"] for record in records}
    names = random.choice([None, [1, 0]]) if {0, 1} <= found else [1, 0]
    step = table.pivot("b", "n", by="a", aggregate="last", names=names)
    step = step.derive(b=field("0"), n=field("1").fill_null(0)).select(*FIELDS)
    cells = [(g[0]["a"], {r["b"]: r["n"] for r in g}) for g in groups(records, ["a"])]
    return Step("pivot", step, [{"a": a, "b": c.get(0), "n": c.get(1, 0)} for a, c in cells])


def sample(random, table, records, other):
    """Which records are drawn is the engine's choice. It must not depend on their order."""
    n, seed = random.choice([5, 20]), random.randrange(9)
    expected = table.sort("n").cache().sample(n, seed=seed).collect().to_pylist()
    assert len(expected) == min(n, len(records)) and all(each in records for each in expected)
    return Step("sample", table.sample(n, seed=seed), expected)


LAYOUT_STEPS = [distribute, distribute, distribute, cache, copies, rechunk, sort]
STEPS = [
    *LAYOUT_STEPS,
    cache,
    filter_expression,
    filter_function,
    derive,
    swap_names,
    map_function,
    limit,
    union,
    duplicates,
    distinct,
    aggregate,
    group,
    recurse,
    neighbor,
    neighbor,
    join,
    join,
    join,
    join,
    cartesian,
    mapreduce,
    diff,
    check,
    explode,
    unpivot,
    pivot,
    sample,
    window,
    window,
    top,
    join_asof,
    range_join,
]
