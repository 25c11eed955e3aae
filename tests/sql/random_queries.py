"""Random queries with one right answer, compared with DuckDB's.

For a long run: python -m tests.sql.random_queries FIRST_SEED COUNT
"""

import itertools
import random
import sys
import tempfile
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa

from tests.plan.support import Bench
from tests.sql.support import lines, query, stored

QUERIES_PER_DATA_SET = 100
FIELDS = {"a": "int", "b": "int", "d": "dec", "f": "float", "s": "text", "e": "date", "p": "bool"}
KINDS = ("int", "int", "int", "dec", "float", "text", "date", "bool")
TEXTS = ("", "a", "ab", "Ab", "b%", "åb c", " b ")
COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")
# {kind} stands for a value of that kind. Sums of these floats are exact, in any order.
FORMS = {
    "int": (
        *("({int} + {int})", "({int} - {int})", "({int} * {int} % 11)", "(- {int})", "abs({int})"),
        *("({int} // nullif({int}, 0))", "({int} % 3)", "length({text})", "strpos({text}, 'b')"),
        *("extract(month from {date})", "dayofweek({date})", "({date} - {date})"),
        *("cast({dec} as bigint)", "cast({bool} as bigint)", "date_diff('month', {date}, {date})"),
    ),
    "dec": (
        "({dec} + {dec})",
        "({dec} - {int})",
        "round({dec} * 1.5, 2)",
        "floor({dec})::dec(9, 2)",
    ),
    "float": ("({float} + {float})", "({float} * 2)", "({int} / 4)", "({float} - {int})"),
    "text": (
        *("({text} || {text})", "upper({text})", "trim({text})", "concat({text}, {int})"),
        *("substring({text}, 2, 2)", "right({text}, {int} % 3)", "cast({date} as varchar)"),
        *("replace({text}, 'b', 'x')", "lpad({text}, 3, '*')", "cast({int} as varchar)"),
    ),
    "date": (
        *("({date} + cast({int} % 40 as int))", "cast({date} + interval 1 month as date)"),
        *("cast(date_trunc('week', {date}) as date)", "last_day({date})"),
    ),
    "bool": (
        *("({bool} and {bool})", "({bool} or {bool})", "(not {bool})", "({bool} is not true)"),
        *("({int} in (1, 2, 5))", "({int} not in (0, null))", "({int} between {int} and 4)"),
        *("({text} like 'a%')", "({text} not ilike '%B_')", "({dec} < {int})", "({float} > {dec})"),
        *("({date} < date '2024-02-01' + interval 3 day)", "({date} >= '2024-02-10')"),
    ),
}
AGGREGATES = {
    "int": ("count(*)", "count({text})", "count(distinct {int})", "sum({int})", "min({int})"),
    "dec": ("sum({dec})", "max({dec})"),
    "float": ("sum({float})", "min({float})", "median({int})"),
    "text": ("min({text})", "max({text})"),
    "date": ("min({date})", "max({date})"),
    "bool": ("bool_and({bool})", "bool_or({bool})"),
}


def random_table(rng, count):
    def values(make, kind):
        return pa.array([None if rng.random() < 0.15 else make() for _ in range(count)], kind)

    return pa.table(
        {
            "a": values(lambda: rng.randint(0, 5), pa.int64()),
            "b": values(lambda: rng.randint(-3, 6), pa.int32()),
            "d": values(lambda: Decimal(rng.randint(-8, 12)) / 4, pa.decimal128(9, 2)),
            "f": values(lambda: rng.randint(-4, 8) / 2, pa.float64()),
            "s": values(lambda: rng.choice(TEXTS), pa.string()),
            "e": values(lambda: date(2024, 1, 28) + timedelta(rng.randint(0, 5) * 7), pa.date32()),
            "p": values(lambda: rng.random() < 0.5, pa.bool_()),
        }
    )


class Writer:
    """A scope is a list of (text, kind) for the columns that can be named."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.tables = dict.fromkeys("tuv", FIELDS)

    def chance(self, share):
        return self.rng.random() < share

    def statement(self):
        prefix = ""
        if self.chance(0.15):
            kinds = self.some_kinds()
            prefix = f"with w as ({self.query(kinds, [], 1)}) "
            self.tables["w"] = {f"c{n}": kind for n, kind in enumerate(kinds)}
        text, is_ordered = self.query(self.some_kinds(), [], 2), self.chance(0.3)
        if is_ordered:
            text = f"select * from ({text}) order by all {self.direction()}"
        return prefix + text, is_ordered

    def some_kinds(self):
        return ["int", *self.rng.choices(KINDS, k=self.rng.randint(0, 2))]

    def direction(self):
        return self.rng.choice(("", "", "desc", "nulls first", "desc nulls first"))

    def query(self, kinds, outer, depth):
        if depth and self.chance(0.12):
            operation = self.rng.choice(("union", "intersect", "except"))
            sides = [f"({self.query(kinds, outer, depth - 1)})" for _ in "ab"]
            return f" {operation} {self.rng.choice(('', 'all'))} ".join(sides)
        source, own = self.source(outer, depth)
        scope, tail = own + outer, ""
        terms = [self.link(own, outer)] if outer and self.chance(0.8) else []
        terms += [self.value("bool", scope, 2, depth) for _ in range(self.rng.choice((0, 0, 1, 2)))]
        if terms:
            tail += f" where {' and '.join(terms)}"
        if self.chance(0.35):
            items, clauses = self.grouped(kinds, own, outer, depth)
            tail += clauses
        elif self.chance(0.2):
            items = [self.window(kind, own) for kind in kinds]
            tail += f" qualify {self.window('int', own, is_ranking=True)} < 3" * self.chance(0.3)
        else:
            items = [self.value(kind, scope, 2, depth) for kind in kinds]
        if self.chance(0.12):
            order = ", ".join(f"{n + 1} {self.direction()}" for n in range(len(kinds)))
            limit, offset = self.rng.randint(0, 4), self.rng.choice((0, 0, 2))
            tail += f" order by {order} limit {limit} offset {offset}"
        listed = ", ".join(f"{item} as c{n}" for n, item in enumerate(items))
        return f"select {'distinct ' * self.chance(0.12)}{listed} from {source}{tail}"

    def table(self, outer, depth):
        alias = f"x{next(self.numbers)}"
        if depth and self.chance(0.2):
            kinds = self.some_kinds()
            text = f"({self.query(kinds, outer, depth - 1)})"
            fields = {f"c{n}": kind for n, kind in enumerate(kinds)}
        else:
            text, fields = self.rng.choice(list(self.tables.items()))
        return f"{text} {alias}", [(f"{alias}.{name}", kind) for name, kind in fields.items()]

    def source(self, outer, depth):
        num_joins = self.rng.choice((0, 0, 0, 1, 1, 2, 3) if depth == 2 else (0, 0, 0, 1))
        text, scope = self.table([] if num_joins else outer, depth)
        for _ in range(num_joins):
            kind = self.rng.choice(("", "", "", "left", "left", "right", "full", "semi", "anti"))
            is_lateral = not kind and self.chance(0.3)
            other, theirs = self.table(scope if is_lateral else [], depth)
            test = self.link(theirs, scope)
            if self.chance(0.3):
                test += f" and {self.value('bool', scope + theirs, 1, 0)}"
            text += f" {kind} join {other} on {test}"
            scope = scope if kind in ("semi", "anti") else scope + theirs
        return text, scope

    def link(self, own, other):
        kinds = {kind for _, kind in own} & {kind for _, kind in other}
        kind = self.rng.choice([each for each in KINDS if each in kinds] or ["int"])
        symbol = self.rng.choice(("=",) * 7 + ("<", "<>", "is not distinct from"))
        depth = int(self.chance(0.2))
        return f"({self.value(kind, own, depth, 0)} {symbol} {self.value(kind, other, 0, 0)})"

    def grouped(self, kinds, own, outer, depth):
        keys = self.rng.sample(own, min(len(own), self.rng.choice((0, 1, 1, 2))))
        listed = ", ".join(text for text, _ in keys)
        totals = [(self.aggregate(kind, own), kind) for kind in ("int", *kinds)]
        if keys and not outer and self.chance(0.25):
            totals.append((f"grouping({listed})", "int"))
            listed = f"{self.rng.choice(('rollup', 'cube'))} ({listed})"
        items = [self.value(kind, keys + totals, 1, 0) for kind in kinds]
        clauses = f" group by {listed}" if keys else ""
        if self.chance(0.25):
            clauses += f" having {self.value('bool', keys or totals, 1, depth if keys else 0)}"
        return items, clauses

    def aggregate(self, kind, scope, *, is_window=False):
        forms = AGGREGATES[kind] + ("sum(distinct {int})",) * (kind == "int" and not is_window)
        text = self.filled(self.rng.choice(forms), scope, 1, 0)
        if not any(name in text for name, _ in scope):
            text = f"count({scope[0][0]})" if kind == "int" else text
        return text + f" filter (where {self.value('bool', scope, 1, 0)})" * self.chance(0.15)

    def window(self, kind, scope, *, is_ranking=False):
        by = f"partition by {self.rng.choice(scope)[0]}" * self.chance(0.6)
        order = f"order by {self.rng.choice(scope)[0]} {self.direction()}"
        if kind == "int" and (is_ranking or self.chance(0.3)):
            return f"{self.rng.choice(('rank', 'dense_rank'))}() over ({by} {order})"
        total = self.aggregate(kind, scope, is_window=True)
        if self.chance(0.7):
            return f"{total} over ({by} {order * self.chance(0.7)})"
        return self.value(kind, scope, 1, 0)

    def value(self, kind, scope, size, depth):
        rng = self.rng
        if depth and size and self.chance(0.3 if kind == "bool" else 0.08):
            return self.subquery(kind, scope, depth - 1)
        if not size or self.chance(0.1 if kind == "bool" else 0.45):
            named = [text for text, own in scope if own == kind]
            return rng.choice(named) if named and self.chance(0.9) else self.constant(kind)
        any_kind = "{" + rng.choice(KINDS) + "}"
        own = "{" + kind + "}"
        forms = (
            f"coalesce({own}, {own})",
            f"case when {{bool}} then {own} else {own} end",
            rng.choice((f"nullif({own}, {own})", f"greatest({own}, {own})")),
        )
        if kind == "bool" and self.chance(0.6):
            forms = (f"({any_kind} {rng.choice(COMPARISONS)} {any_kind})",) * 4
            forms += (f"({any_kind} is null)", f"({any_kind} is distinct from {any_kind})")
        elif self.chance(0.7):
            forms = FORMS[kind]
        return self.filled(rng.choice(forms), scope, size - 1, depth)

    def filled(self, form, scope, size, depth):
        head, *parts = form.split("{")
        for kind, _, rest in (part.partition("}") for part in parts):
            head += self.value(kind, scope, size, depth) + rest
        return head

    def constant(self, kind):
        choices = {
            "int": ("0", "1", "2", "3", "-1"),
            "dec": ("0.50", "1.25", "2.00"),
            "float": ("0.5e0", "2e0"),
            "text": [f"'{text}'" for text in TEXTS],
            "date": ("date '2024-02-04'", "date '2024-02-29'"),
            "bool": ("true", "false"),
        }
        return self.rng.choice(choices[kind])

    def subquery(self, kind, scope, depth):
        outer = scope if self.chance(0.7) else []
        if kind == "bool" and self.chance(0.9):
            if self.chance(0.4):
                return f"({'not ' * self.chance(0.4)}exists ({self.query(['int'], outer, depth)}))"
            own = self.rng.choice(KINDS)
            test = self.rng.choice(("in", "in", "not in", "not in", "< any", ">= all", "<> any"))
            return f"({self.value(own, scope, 1, 0)} {test} ({self.query([own], outer, depth)}))"
        if self.chance(0.3):
            return f"(select c0 from ({self.query([kind], outer, depth)}) order by 1 limit 1)"
        source, own = self.source(outer, depth)
        where = f" where {self.link(own, outer)}" if outer else ""
        return f"(select {self.aggregate(kind, own)} from {source}{where})"


def differences(seeds, folder):
    """For each seed, the query and how the answers differ: None, or "skipped" if DuckDB refuses."""
    for data_seed, own_seeds in itertools.groupby(seeds, lambda seed: seed // QUERIES_PER_DATA_SET):
        with tempfile.TemporaryDirectory(dir=folder) as scratch, duckdb.connect() as peer:
            peer.execute("set threads = 1")
            bench, tables, rng = Bench(scratch), {}, random.Random(data_seed)
            for name, count in zip("tuv", (14, 9, rng.choice((0, 1, 5))), strict=True):
                records = random_table(rng, count)
                peer.from_arrow(records).create(name)
                tables[name] = stored(bench, name, records)
                if count and rng.random() < 0.5:
                    tables[name] = tables[name].distribute("a", chunks=2).cache()
            for seed in own_seeds:
                text, is_ordered = Writer(seed).statement()
                yield seed, text, _difference(peer, query(bench, tables, text), text, is_ordered)


def _difference(peer, ours, text, is_ordered):
    try:
        wanted = lines(peer.execute(text).fetchall(), is_ordered)
    except duckdb.Error:
        return "skipped"
    try:
        found = lines((row.values() for row in ours.rows()), is_ordered)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return (
        None
        if found == wanted
        else f"{found[:12]} ({len(found)}), not {wanted[:12]} ({len(wanted)})"
    )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = {"same": 0, "skipped": 0, "different": 0}
    for seed, text, difference in differences(range(first, first + count), None):
        outcome = {None: "same", "skipped": "skipped"}.get(difference, "different")
        outcomes[outcome] += 1
        if outcome == "different":
            print(f"Seed {seed}: {text}\n  {difference}", flush=True)
        if (seed + 1 - first) % 500 == 0 or seed + 1 == first + count:
            print(outcomes, flush=True)
