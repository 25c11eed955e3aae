"""Random plans, each with the records that plain Python says it must give.

A division is written only where no zero reaches it, which often holds only because of an earlier
filter or join. So every plan must succeed, and a rule that moves a division too far fails it.
"""

import math
import operator
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from gridbatch import field

TYPES = {"k": pa.int64(), "n": pa.int64(), "x": pa.float64(), "s": pa.string()}
VALUES = {
    "k": [0, 1, 2, 3, 4, None],
    "n": [0, 0, 1, 2, 7, -3, None],
    "x": [0.0, 0.5, 2.0, -1.0, math.nan, None],
    "s": ["", "a", "ab", "b", None],
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
MAX_RECORDS = 200


@dataclass
class Planned:
    table: object
    records: list
    text: str
    is_ordered: bool = True
    """Whether `records` are in the table's own order."""

    def in_order(self):
        """Where the order follows from hashes, take it from the engine with no rules."""
        if not self.is_ordered:
            found = self.table.rows(rules=())
            assert bag(found) == bag(self.records), self.text
            self.records, self.is_ordered = found, True
        return self.records

    def then(self, text, table, records, is_ordered=None):
        is_ordered = self.is_ordered if is_ordered is None else is_ordered
        return Planned(table, records, f"{self.text}.{text}", is_ordered)


def comparable(records):
    return [key_of(record, sorted(record)) for record in records]


def bag(records):
    return Counter(comparable(records))


def key_of(record, names):
    return tuple("nan" if record[name] != record[name] else record[name] for name in names)


def groups(records, names):
    found = {}
    for record in records:
        found.setdefault(key_of(record, names), []).append(record)
    return list(found.values())


def source(random, bench):
    chunks = []
    for _ in range(random.choice([1, 2, 4])):
        size = random.choice([0, 0, 2, 6, 12])
        chunks.append({n: pa.array(random.choices(VALUES[n], k=size), TYPES[n]) for n in TYPES})
    records = [record for chunk in chunks for record in pa.table(chunk).to_pylist()]
    plain = Planned(bench.table("t", *chunks), records, f"table({len(records)})")
    return cache(random, distribute(random, plain, None), None) if random.random() < 0.4 else plain


def random_plan(random, bench, num_steps):
    made = [source(random, bench)]

    def other():
        if random.random() < 0.4:
            return random.choice(made)
        return random_plan(random, bench, random.randrange(min(3, num_steps)))

    while len(made) <= num_steps and len(made[-1].records) <= MAX_RECORDS:
        made.append(random.choice(STEPS)(random, made[-1], other))
    return made[-1]


def condition(random, records, names=None, depth=2):
    """An expression, and the same as a function that gives True, False or None."""
    names = names or {name: name for name in TYPES}
    kind = random.random()
    if depth and kind < 0.3:
        (a, of_a), (b, of_b) = (condition(random, records, names, depth - 1) for _ in "ab")
        decisive = random.random() < 0.5

        def connected(record):
            both = (of_a(record), of_b(record))
            return decisive if decisive in both else None if None in both else not decisive

        return (a | b if decisive else a & b), connected
    name = random.choice(list(names))
    if kind < 0.4:
        return field(name).is_null(), lambda record: record[name] is None
    if kind < 0.6 and names[name] in "kn":
        quotient = strict(name, lambda value: 12 // value > 3 if value else False)
        if all(record[name] != 0 for record in records):
            return 12 // field(name) > 3, quotient
        return (field(name) != 0) & (12 // field(name) > 3), quotient
    compare = random.choice(COMPARISONS)
    constant = random.choice([v for v in VALUES[names[name]] if v is not None and v == v])
    return compare(field(name), constant), strict(name, lambda value: compare(value, constant))


def strict(name, function):
    return lambda record: None if record[name] is None else function(record[name])


def filtered(random, plan, other, names=None):
    expression, holds = condition(random, plan.records, names)
    kept = [record for record in plan.records if holds(record)]
    return plan.then(f"filter({expression})", plan.table.filter(expression), kept)


def without_zeros(random, plan, other):
    name = random.choice("kn")
    kept = [record for record in plan.records if record[name]]
    return plan.then(f"filter({name} != 0)", plan.table.filter(field(name) != 0), kept)


def derive(random, plan, other):
    target, used = random.choice("kn"), random.choice("kn")
    choices = [
        (field(used), lambda value: value),
        (field(used) % 3 + (1 + 1), lambda value: value % 3 + 2),
    ]
    if all(record[used] != 0 for record in plan.records):
        choices += [(12 // field(used), lambda value: 12 // value)] * 3
    expression, function = random.choice(choices)
    records = [{**record, target: strict(used, function)(record)} for record in plan.records]
    table = plan.table.derive(**{target: expression})
    return plan.then(f"derive({target}={expression})", table, records)


def swap(random, plan, other):
    records = [{**record, "k": record["n"], "n": record["k"]} for record in plan.records]
    return plan.then("swap()", plan.table.rename({"k": "n", "n": "k"}), records)


def some_keys(random):
    return random.choice([["k"], ["k"], ["k"], ["n"], ["x"], ["k", "s"], ["s", "k"]])


def distribute(random, plan, other):
    keys, chunks = some_keys(random), random.choice([None, None, 2, 4])
    table = plan.table.distribute(keys, chunks=chunks, order_by=random.choice([None, "n"]))
    return plan.then(f"distribute({keys}, {chunks})", table, plan.records, False)


def cache(random, plan, other):
    stored, without_rules = plan.table.cache(), plan.table.cache(rules=())
    assert stored.version.layout == without_rules.version.layout, plan.text
    assert len(stored.version.chunks) == len(without_rules.version.chunks), plan.text
    return plan.then("cache()", stored, plan.records)


def rechunk(random, plan, other):
    return plan.then("rechunk(2)", plan.table.rechunk(2), plan.records)


def sort(random, plan, other):
    keys, descending = some_keys(random), random.random() < 0.4
    records = plan.in_order()
    for name in reversed(keys):
        present = [record for record in records if record[name] is not None]
        present.sort(key=lambda r: math.inf if r[name] != r[name] else r[name], reverse=descending)
        records = present + [record for record in records if record[name] is None]
    table = plan.table.sort(keys, descending=descending)
    return plan.then(f"sort({keys}, {descending})", table, records, True)


def limit(random, plan, other):
    count = random.choice([0, 1, 5, 20])
    return plan.then(f"limit({count})", plan.table.limit(count), plan.in_order()[:count], True)


def union(random, plan, other):
    second = other()
    table, records = second.table, second.records
    if random.random() < 0.3:
        table, records = table.drop("s"), [{**record, "s": None} for record in records]
    is_ordered = plan.is_ordered and second.is_ordered
    return plan.then(
        f"union({second.text})", plan.table.union(table), plan.records + records, is_ordered
    )


def aggregate(random, plan, other):
    keys, takes_last = (
        random.choice([[], some_keys(random), some_keys(random)]),
        random.random() < 0.3,
    )
    requests = {"k": "count", "n": ("n", "last" if takes_last else "sum"), "s": ("s", "max")}
    requests = {name: request for name, request in requests.items() if name not in keys}
    found = groups(plan.in_order() if takes_last else plan.records, keys) or ([] if keys else [[]])
    records = []
    for group in found:
        numbers = [record["n"] for record in group if record["n"] is not None]
        total = (numbers[-1] if takes_last else sum(numbers)) if numbers else None
        texts = [record["s"] for record in group if record["s"] is not None]
        results = {"k": len(group), "n": total, "s": max(texts, default=None), "x": 0.5}
        records.append(results | {name: group[0][name] for name in keys})
    table = plan.table.aggregate(requests, by=keys)
    table = table if "x" in keys else table.derive(x=0.5)
    return plan.then(f"aggregate({requests}, {keys})", table, records, False)


def distinct(random, plan, other):
    keys = random.choice([None, some_keys(random)])
    records = [group[0] for group in groups(plan.in_order(), keys or list(TYPES))]
    return plan.then(f"distinct({keys})", plan.table.distinct(keys), records, False)


def duplicates(random, plan, other):
    keys = some_keys(random)
    repeated = [g for g in groups(plan.records, keys) if g[1:] and None not in key_of(g[0], keys)]
    records = [record for group in repeated for record in group]
    return plan.then(f"duplicates({keys})", plan.table.duplicates(keys), records, False)


def mapped(random, plan, other):
    schema = random.choice([None, pa.schema(TYPES)]) if plan.records else pa.schema(TYPES)
    table = plan.table.map(lambda batch: batch, batch=True, schema=schema)
    table = table if schema else table.derive(**{n: field(n).cast(t) for n, t in TYPES.items()})
    return plan.then(f"map({bool(schema)})", table, plan.records)


def join(random, plan, other):
    right, keys = other(), some_keys(random)
    how = random.choice(["inner", "inner", "left", "right", "full", "semi", "anti"])
    text, table = (
        f"join({right.text}, {keys}, {how})",
        plan.table.join(right.table, on=keys, how=how),
    )

    def matches(x, y):
        return key_of(x, keys) == key_of(y, keys) and None not in key_of(x, keys)

    if how in ("semi", "anti"):
        kept = [
            x for x in plan.records if any(matches(x, y) for y in right.records) == (how == "semi")
        ]
        return plan.then(text, table, kept, False)
    pairs = [(x, y) for x in plan.records for y in right.records if matches(x, y)]
    missing = dict.fromkeys(TYPES)
    if how in ("left", "full"):
        pairs += [
            (x, missing) for x in plan.records if not any(matches(x, y) for y in right.records)
        ]
    if how in ("right", "full"):
        lonely = [y for y in right.records if not any(matches(x, y) for x in plan.records)]
        pairs += [(missing | {name: y[name] for name in keys}, y) for y in lonely]
    suffixed = {f"{name}_right": name for name in TYPES if name not in keys}
    joined = plan.then(
        text, table, [x | {new: y[old] for new, old in suffixed.items()} for x, y in pairs], False
    )
    for _ in range(random.randrange(3)):
        joined = filtered(random, joined, other, {name: name for name in TYPES} | suffixed)
    chosen = {random.choice([new, old]): old for new, old in suffixed.items()}
    chosen |= {name: name for name in keys}
    records = [{name: record[old] for old, name in chosen.items()} for record in joined.records]
    return joined.then(
        f"take({list(chosen)})", joined.table.select(list(chosen)).rename(chosen), records
    )


STEPS = [
    *[filtered] * 5,
    *[join] * 4,
    *[without_zeros, derive, aggregate, sort, distribute] * 2,
    *[swap, cache, rechunk, limit, union, distinct, duplicates, mapped],
]
