"""Aggregates against plain Python and DuckDB, by each of their routes."""

import datetime as dt
import itertools
import math
import random
from decimal import Decimal
from fractions import Fraction

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gridbatch.columns.blocks import decode_block, encode_block
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.expr.expression import field
from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.model.units import KIB, MIB
from gridbatch.ops.aggregate.streams import (
    aggregate_sorted,
    aggregate_unordered,
    finish_aggregate,
    parse_aggregations,
    partial_aggregate,
)
from gridbatch.ops.sort.external import sort
from tests.expr.support import derive, filter_by

D = Decimal
OTHER_NAN = np.array([0xFFF8000000000001], np.uint64).view(np.float64).item()
SUMMABLE = {
    pa.int8(): [-128, 0, 127],
    pa.int64(): [-(2**55), -1, 5, 2**55 + 1],
    pa.uint64(): [0, 7, 2**56],
    pa.bool_(): [False, True],
    pa.float32(): [-1.5, 0.25, 2.0**30],
    pa.float64(): [0.0, -0.0, 1.5, -4.0, math.inf, math.nan, OTHER_NAN],
    pa.decimal32(5, 1): [D("-0.1"), D("9999.9")],
    pa.decimal128(18, 3): [D("-0.001"), D(10**15 - 1), D(7)],
    pa.decimal128(38, 2): [D("0.01"), D("-7.50"), D(10**33), D(-(10**32))],
    pa.decimal256(50, 0): [D(10**49), D(-3)],
    pa.null(): [None],
}
ORDERED = SUMMABLE | {
    pa.string(): ["", "a", "B", "é", "a" * 40, "a\0"],
    pa.large_string(): ["b" * 50, "b" * 51, "c"],
    pa.large_binary(): [b"", b"\xff", b"\x00"],
    pa.binary(2): [b"ab", b"\xff\x00"],
    pa.date32(): [dt.date.min, dt.date(2024, 1, 1)],
    pa.timestamp("us", "UTC"): [dt.datetime(y, 1, 1, tzinfo=dt.UTC) for y in (1960, 2024)],
    pa.duration("us"): [dt.timedelta(-1), dt.timedelta(3)],
}
ANY = ORDERED | {
    pa.list_(pa.int64()): [[], [1, None]],
    pa.struct({"x": pa.string()}): [{"x": None}, {"x": "y"}],
}


@pytest.fixture
def ws(tmp_path):
    return Workspace(64 * MIB, MIB, tmp_path)


def stream_of(table, rows_per_batch=None):
    return Stream(table.schema, iter(table.to_batches(rows_per_batch)))


def collected(stream):
    table = pa.Table.from_batches(stream.batches, stream.schema)
    table.validate(full=True)
    return table


def in_key_order(stream, by, ws):
    return sort(stream, by, ws) if by else stream


def through_partials(table, fields, by, ws, rows_per_batch=None, cuts=()):
    aggregations = parse_aggregations(fields)
    edges = [0, *cuts, len(table)]
    chunks = [stream_of(table[i:j], rows_per_batch) for i, j in itertools.pairwise(edges)]
    streams = [partial_aggregate(chunk, by, aggregations, ws) for chunk in chunks]
    moved = (decode_block(encode_block(x, compress=False)) for s in streams for x in s.batches)
    partials = in_key_order(Stream(streams[0].schema, moved), by, ws)
    return collected(finish_aggregate(partials, by, aggregations, ws))


def through_sorting(table, fields, by, ws, rows_per_batch=None):
    records = in_key_order(stream_of(table, rows_per_batch), by, ws)
    return collected(aggregate_sorted(records, by, parse_aggregations(fields), ws))


def through_hashing(table, fields, by, ws, rows_per_batch=None, *, is_partial=False):
    """Every other batch comes in its cheaper form."""
    cheaper = pa.schema([(field.name, cheaper_type(field.type)) for field in table.schema])
    batches = table.to_batches(rows_per_batch)
    batches[::2] = [batch.cast(cheaper) for batch in batches[::2]]
    stream, aggregations = Stream(table.schema, iter(batches)), parse_aggregations(fields)
    if is_partial:
        stream = partial_aggregate(stream, by, aggregations, ws)
    results = aggregate_unordered(stream, by, aggregations, ws, is_partial=is_partial)
    return collected(in_key_order(results, by, ws))


def rank(value):
    return (2,) if value is None else (1,) if value != value else (0, value)


def reference(function, items):
    items = [item for item in items if item is not None]
    if function in ("count", "count_distinct"):
        return len(items if function == "count" else set(map(rank, items)))
    if not items:
        return None
    if function in ("sum", "mean"):
        total = sum(items) if isinstance(items[0], float) else sum(map(Fraction, items))
        return total if function == "sum" else total / len(items)
    if function in ("min", "max"):
        return (min if function == "min" else max)(items, key=rank)
    return items[0 if function == "first" else -1]


def agrees(function, got, wanted):
    if function not in ("sum", "mean") or wanted is None or wanted != wanted:
        return repr(got) == repr(wanted)
    if function == "mean" and isinstance(got, Decimal):
        return abs(Fraction(got) - wanted) <= Fraction(1, 2 * 10**18)
    return got == (pytest.approx(float(wanted), rel=1e-15) if function == "mean" else wanted)


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(3 * len(ANY)))
def test_promise_2_one_answer_at_any_chunking_batch_size_and_memory(seed, tmp_path):
    rng = random.Random(seed)
    num_rows = rng.choice([1, 20, 50, 50])
    value_type = list(ANY)[seed % len(ANY)]
    by = [f"key{i}" for i in range(seed // len(ANY))]
    types = {key: rng.choice(list(ORDERED)) for key in by} | {"v": value_type, "w": pa.string()}
    table = pa.table(
        {k: pa.array(rng.choices([*ANY[t], None], k=num_rows), t) for k, t in types.items()}
    )
    functions = ["count", "first", "last"]
    functions += ["min", "max", "count_distinct"] * (value_type in ORDERED)
    functions += ["sum", "mean"] * (value_type in SUMMABLE)
    functions = [f for f in functions if seed % 2 or f != "count_distinct"]
    fields = {"n": "count", "words": ("w", "count_distinct" if seed % 2 else "max")}
    fields |= {f: ("v", f) for f in functions}
    groups = {} if by else {(): []}
    for record in table.to_pylist():
        groups.setdefault(tuple(rank(record[key]) for key in by), []).append(record)

    schemas = set()
    for memory_bytes, batch_bytes in ((KIB, 700), (2 * MIB, 700), (64 * MIB, MIB)):
        ws = Workspace(memory_bytes, batch_bytes, tmp_path)
        cuts = sorted(rng.choices(range(num_rows + 1), k=2))
        for result in (
            through_partials(table, fields, by, ws, rng.choice([1, 7, None]), cuts),
            through_sorting(table, fields, by, ws, rng.choice([1, 7, None])),
            through_hashing(table, fields, by, ws, rng.choice([7, None]), is_partial=cuts[0] % 2),
        ):
            schemas.add(result.schema)
            assert result.column_names == [*by, *fields]
            for row, key in zip(result.to_pylist(), sorted(groups), strict=True):
                records = groups[key]
                assert [repr(row[k]) for k in by] == [repr(records[0][k]) for k in by]
                assert row["n"] == len(records)
                for name, (source, function) in list(fields.items())[1:]:
                    wanted = reference(function, [record[source] for record in records])
                    assert agrees(function, row[name], wanted), (name, row[name], wanted)
    assert schemas == {through_sorting(table[:0], fields, by, ws).schema}
    assert not list(tmp_path.iterdir())


def one_result(data, function, ws):
    table, fields = pa.table({"v": data}), {"result": ("v", function)}
    results = [
        through_partials(table, fields, [], ws, cuts=range(len(table))),
        through_partials(table, fields, [], ws),
        through_sorting(table, fields, [], ws),
    ]
    assert results[0] == results[1] == results[2]
    return results[0]["result"][0]


@pytest.mark.parametrize(
    ("largest", "data_type"),
    [
        (2**63 - 1, pa.int64()),
        (10**38 - 1, pa.decimal128(38, 0)),
        (10**76 - 1, pa.decimal256(76, 0)),
        (1.5e308, pa.float64()),
    ],
)
def test_promise_2_only_the_final_total_must_fit(largest, data_type, ws):
    data = pa.array([largest] * 8 + [-largest] * 7, data_type)
    assert one_result(data, "sum", ws).as_py() == pytest.approx(largest, rel=1e-15, abs=0)
    for overflowing in (data[:2], data[:4], data[:8], data[8:]):
        with pytest.raises(SchemaError, match="'result', the sum of 'v': overflow"):
            one_result(overflowing, "sum", ws)


def test_unsigned_totals_use_their_whole_range(ws):
    assert one_result(pa.array([2**63, 2**63 - 1], pa.uint64()), "sum", ws).as_py() == 2**64 - 1
    with pytest.raises(SchemaError, match="overflow"):
        one_result(pa.array([2**63, 2**63], pa.uint64()), "sum", ws)


@pytest.mark.parametrize(
    ("data", "function", "expected"),
    [
        ([2**63 - 1] * 3, "mean", pa.scalar(2.0**63)),
        (pa.array([2**64 - 1] * 2, pa.uint64()), "mean", pa.scalar(2.0**64)),
        ([1.5e308] * 2, "mean", pa.scalar(1.5e308)),
        ([D("0.01"), D("0.02")], "mean", pa.scalar(D("0.015"), pa.decimal128(18, 18))),
        ([D(10**38 - 1)] * 3, "mean", pa.scalar(10**38 - 1, pa.decimal256(56, 18))),
        ([D(10**70)] * 3, "mean", pa.scalar(10**70, pa.decimal256(76, 5))),
        ([D("0.01"), D("0.02")], "sum", pa.scalar(D("0.03"), pa.decimal128(38, 2))),
        ([dt.timedelta(1), dt.timedelta(2)], "sum", pa.scalar(dt.timedelta(3))),
        ([dt.timedelta(1), dt.timedelta(2)], "mean", pa.scalar(dt.timedelta(1.5))),
        ([D("0.01"), D("0.02")], "median", pa.scalar(D("0.015"), pa.decimal128(18, 18))),
        ([D(-2), D(0), D(0)], "mean", pa.scalar(D("-0." + "6" * 17 + "7"), pa.decimal128(19, 18))),
        ([1.0, math.inf, math.nan], "median", pa.scalar(math.inf)),
        ([-1.5e308, 1.5e308], "median", pa.scalar(0.0)),
        ([0.1] * 3, "variance", pa.scalar(0.0)),
        ([dt.timedelta(1), dt.timedelta(2)], "median", pa.scalar(dt.timedelta(1.5))),
        ([None], "median", pa.scalar(None, pa.float64())),
        ([None], "stddev", pa.scalar(None, pa.float64())),
        ([None], "all", pa.scalar(None, pa.bool_())),
        ([True, True, False, None], "sum", pa.scalar(2)),
        (pa.array([bytes(16), b"z" * 16], pa.uuid()), "max", pa.scalar(b"z" * 16, pa.uuid())),
    ],
    ids=str,
)
def test_value_and_type(data, function, expected, ws):
    assert one_result(data, function, ws) == expected


def test_a_key_is_shown_as_it_first_came_even_beside_a_null_value(ws):
    table = pa.table({"k": [-0.0, 0.0], "v": [None, 1]})
    result = through_partials(table, {"n": ("v", "count_distinct")}, ["k"], ws)
    assert repr(result.to_pylist()) == "[{'k': -0.0, 'n': 1}]"


@pytest.mark.parametrize(
    ("lowest", "data_type"), [(-128, pa.int8()), (2**63 - 128, pa.uint64()), (-(2**63), pa.int64())]
)
def test_dense_keys_at_the_ends_of_their_type(lowest, data_type, ws):
    keys = [lowest + n * 7 % 256 for n in range(512)]
    table = pa.table({"k": pa.array(keys, data_type), "row": range(512)})
    result = through_partials(table, {"n": "count", "row": ("row", "first")}, ["k"], ws)
    assert result.to_pylist() == [{"k": k, "n": 2, "row": keys.index(k)} for k in sorted({*keys})]


def test_few_keys_shrink_to_one_row_each(ws):
    table = pa.table({"k": np.arange(300_000) % 20_000})
    small = Workspace(ws.memory_bytes, 64 * KIB, ws.scratch_dir)
    partials = partial_aggregate(stream_of(table), ["k"], parse_aggregations({"n": "count"}), small)
    assert len(collected(partials)) == 20_000


def test_combining_resumes_when_keys_start_to_repeat(tmp_path):
    table = pa.table({"k": np.concatenate([np.arange(50_000), np.zeros(950_000, int)])})
    ws = Workspace(MIB, 16 * KIB, tmp_path)
    partials = partial_aggregate(stream_of(table), ["k"], parse_aggregations({"n": "count"}), ws)
    assert 50_000 <= len(collected(partials)) < 200_000


@pytest.mark.slow
@pytest.mark.parametrize("by", [[], ["id"], ["parity"]], ids=str)
def test_promise_8_many_groups_and_many_distinct_values(by, tmp_path):
    num_rows, ws = 150_000, Workspace(MIB, 64 * KIB, tmp_path)
    aggregations = parse_aggregations({"n": "count", "ids": ("id", "count_distinct")})
    before, held = pa.total_allocated_bytes(), []

    def watched(batches):
        for batch in batches:
            held.append(pa.total_allocated_bytes() - before)
            yield batch

    def records():
        for start in range(0, 2 * num_rows, 5000):
            ids = np.arange(start, start + 5000) % num_rows
            yield pa.record_batch({"id": pa.array(ids).cast(pa.string()), "parity": ids % 2})

    stream = Stream(next(records()).schema, watched(records()))
    partials = in_key_order(partial_aggregate(stream, by, aggregations, ws), by, ws)
    partials = Stream(partials.schema, watched(partials.batches))
    totals = np.zeros(2, int)
    for batch in watched(finish_aggregate(partials, by, aggregations, ws).batches):
        totals += [batch["n"].to_numpy().sum(), batch["ids"].to_numpy().sum()]
    assert totals.tolist() == [2 * num_rows, num_rows]
    assert ws.counters.bytes_spilled > 0
    assert max(held) < 2 * ws.memory_bytes  # The sort between the two steps has its own share.


def test_the_pricing_summary_of_tpc_h_agrees_with_duckdb(ws):
    rng = np.random.default_rng(3)
    num_rows = 20_000

    def cents(limit):
        whole = pa.array(rng.integers(limit, size=num_rows)).cast(pa.decimal128(19, 0))
        return whole.view(pa.decimal128(15, 2))

    items = pa.table(
        {
            "flag": rng.choice(["A", "N", "R"], num_rows),
            "status": rng.choice(["F", "O"], num_rows),
            "shipped": pa.array(rng.integers(9000, 11000, num_rows, np.int32)).view(pa.date32()),
            "part": pa.array(rng.integers(3000, size=num_rows), mask=rng.random(num_rows) < 0.1),
            "price": cents(10**7),
            "discount": cents(11),
            "tax": cents(9),
        }
    )
    charge = field("price") * (1 - field("discount")) * (1 + field("tax"))
    wanted = (field("shipped") <= dt.date(1998, 9, 2)) & (field("discount") != 0.07)
    charged = collected(derive(filter_by(stream_of(items, 999), wanted), {"charge": charge}))
    fields = {"n": "count", "charge": ("charge", "sum"), "parts": ("part", "count_distinct")}
    fields |= {"mean": ("part", "mean"), "low": ("price", "min"), "late": ("shipped", "max")}
    expected = duckdb.from_arrow(items).query(
        "items",
        """select flag, status, count(*), sum(price * (1 - discount) * (1 + tax)),
                  count(distinct part), avg(part), min(price), max(shipped)
           from items where shipped <= date '1998-09-02' and discount <> 0.07
           group by all order by all""",
    )
    result = through_partials(charged, fields, ["flag", "status"], ws, cuts=[5000, 9000])
    assert [tuple(row.values()) for row in result.to_pylist()] == expected.fetchall()


STATISTICS = {
    ("x", "median"): "median(x)",
    ("n", "quantile", 0.1): "quantile_cont(n, 0.1)",
    ("n", "quantile", 1): "quantile_cont(n, 1)",
    ("x", "quantile", 1 / 3): "quantile_cont(x, 0.3333333333333333)",
    ("x", "stddev"): "stddev_samp(x)",
    ("price", "variance"): "var_samp(price)",
    ("n", "variance"): "var_samp(n)",
    ("day", "median"): "median(day)",
    ("flag", "any"): "bool_or(flag)",
    ("flag", "all"): "bool_and(flag)",
    ("text", "list"): "list(text order by row)",
    ("text", "arg_min", "n"): "first(text order by n, row) filter (n is not null)",
    ("x", "arg_max", "text"): "first(x order by text desc, row) filter (text is not null)",
    ("row", "arg_max", "price"): "first(row order by price desc, row) filter (price is not null)",
    ("text", "count_distinct"): "count(distinct text)",
}


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(16))
def test_promise_2_statistics_agree_with_duckdb(seed, tmp_path):
    rng = random.Random(seed)
    values = {
        "k": (pa.int8(), [1] * 9 + [2] * 4 + [*range(3, 9)]),
        "x": (pa.float64(), [rng.gauss(1e6, 1) for _ in range(20)]),
        "n": (pa.int32(), range(-5, 5)),
        "price": (pa.decimal128(9, 2), [D("0.25"), D("-3.10"), D(800)]),
        "day": (pa.date32(), [dt.date(2024, 2, day) for day in (1, 2, 29)]),
        "flag": (pa.bool_(), [True, True, False]),
        "text": (pa.string(), ["", "a", "é", "abcdefghi"]),
    }
    count = [0, 1][seed // 2] if seed < 4 else 60
    columns = {n: pa.array(rng.choices([*v, None], k=count), t) for n, (t, v) in values.items()}
    table, by = pa.table(columns | {"row": np.arange(count)}), ["k"][: seed % 2]
    chosen = [r for r in STATISTICS if seed % 4 < 2 or r[1] not in ("median", "quantile", "list")]
    fields = {f"r{number}": request for number, request in enumerate(chosen)}
    query = f"select {', '.join([*by, *map(STATISTICS.get, chosen)])} from t"
    expected = (
        duckdb.from_arrow(table).query("t", query + " group by k order by k" * len(by)).fetchall()
    )
    ws = Workspace(*rng.choice([(KIB, 700), (64 * MIB, MIB)]), tmp_path)
    for result in (
        through_partials(table, fields, by, ws, 7, [count // 3]),
        through_sorting(table, fields, by, ws),
        through_hashing(table, fields, by, ws, 25),
    ):
        for row, wanted in zip(result.to_pylist(), expected, strict=True):
            close = [pytest.approx(v, rel=1e-8) if isinstance(v, float) else v for v in wanted]
            assert list(row.values()) == close
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("function", ["median", "count_distinct"])
def test_promise_8_one_key_with_more_values_than_fit_in_memory(function, tmp_path):
    ws, values = Workspace(MIB, 64 * KIB, tmp_path), np.arange(300_000) * 7 % 300_000
    result = through_hashing(pa.table({"v": values}), {"r": ("v", function)}, [], ws, 5000)
    assert result["r"].to_pylist() == [149_999.5 if function == "median" else 300_000]
    assert ws.counters.bytes_spilled > values.nbytes


@pytest.mark.parametrize("fraction", [0, 0.3, 0.5, 1])
def test_quantiles_of_large_groups_beside_a_lone_record(fraction, ws):
    rng = np.random.default_rng(0)
    keys, values = np.append(rng.integers(3, size=5000), 3), rng.normal(size=5001).round(2)
    fields = {"q": ("v", "quantile", fraction)}
    result = through_hashing(pa.table({"k": keys, "v": values}), fields, ["k"], ws)
    expected = [np.quantile(values[keys == key], fraction) for key in range(4)]
    assert result["q"].to_pylist() == pytest.approx(expected)


@pytest.mark.parametrize("num_keys", [5, 40_000, 10**7])
@pytest.mark.parametrize(("memory_bytes", "width"), [(4 * MIB, 0), (256 * MIB, 0), (256 * MIB, 50)])
def test_many_records_with_keys_of_several_kinds(num_keys, memory_bytes, width, tmp_path):
    numbers = np.random.default_rng(0).integers(num_keys, size=150_000)
    texts = pc.utf8_lpad(pa.array(numbers // 2 * 1234567).cast(pa.string()), width)
    table = pa.table({"text": texts, "odd": numbers % 2 << 62, "row": np.arange(len(numbers))})
    fields, ws = {"n": "count", "row": ("row", "first")}, Workspace(memory_bytes, MIB, tmp_path)
    _, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    expected = table.take(firsts).add_column(2, "n", [counts]).sort_by("row")
    for is_partial in (False, True):
        result = through_hashing(table, fields, ["text", "odd"], ws, 32_000, is_partial=is_partial)
        assert result.sort_by("row") == expected


@pytest.mark.parametrize(
    ("fields", "by", "cause"),
    [
        ({"x": ("text", "sum")}, [], "the sum of 'text'.*string"),
        ({"x": ("items", "max")}, [], "the max of 'items'.*list"),
        ({"x": ("items", "count_distinct")}, [], "'items'.*list"),
        ({"x": ("test", "min")}, [], "Did you mean 'text'"),
        ({"x": ("text", "median")}, [], "the median of 'text'.*string"),
        ({"x": ("text", "any")}, [], "the any of 'text'.*string"),
        ({"x": ("text", "arg_min", "items")}, [], "'items' is list.*no order"),
        ({"x": "count"}, ["items"], "cannot be a key"),
        ({"text": "count"}, ["text"], "both a key and a result"),
    ],
)
@pytest.mark.parametrize("route", [partial_aggregate, aggregate_sorted])
def test_type_errors_need_no_records(route, fields, by, cause, ws):
    schema = pa.schema({"text": pa.string(), "items": pa.list_(pa.int8())})
    with pytest.raises(SchemaError, match=cause):
        route(Stream(schema, iter([])), by, parse_aggregations(fields), ws)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "dict"),
        (["count"], "dict"),
        ({"x": "sum"}, r"\(field, function\)"),
        ({"x": ("sum", "price")}, "field comes first"),
        ({"x": ("price", "summ")}, "Did you mean 'sum'"),
        ({"x": ("price", "quantile", 50)}, "from 0 to 1"),
        ({"x": ("price", "arg_max")}, "field to choose by"),
        ({"x": ("price", "sum", 2)}, "cannot read"),
        ({1: "count"}, "cannot read"),
    ],
)
def test_a_malformed_request_is_refused(fields, cause):
    with pytest.raises(UsageError, match=cause):
        parse_aggregations(fields)
