"""The edges of the operators: nulls, empty chunks, names, and wrong use."""

import pyarrow as pa
import pytest

import gridbatch
from gridbatch import field
from tests.client.support import bag, column, in_chunks, numbers, rows


@pytest.mark.parametrize(
    ("how", "count"),
    [("inner", 2), ("left", 3), ("right", 3), ("full", 4), ("semi", 2), ("anti", 1)],
)
def test_null_keys_match_nothing(grid, how, count):
    table = grid.from_arrow(pa.table({"id": [1, 2, None]}))
    assert table.join(table, on="id", how=how).count() == count


def test_a_join_names_its_fields(grid):
    left = grid.from_records([{"x": 1, "id": 5, "x_right": 2}])
    right = grid.from_records([{"ref": 5, "x": 3, "y": 4}])
    for side in (left, left.map(dict)):
        joined = side.join(right, on="id", right_on="ref")
        assert list(rows(joined)[0].items()) == [
            ("id", 5),
            ("x", 1),
            ("x_right", 2),
            ("x_right_right", 3),
            ("y", 4),
        ]


def test_text_against_a_number_names_both_fields(grid):
    with pytest.raises(gridbatch.SchemaError, match=r"(?s)'id'.*'code'"):
        numbers(grid, 3).join(grid.from_records([{"code": "1"}]), on="id", right_on="code").count()


def test_windows_span_short_and_empty_chunks(grid):
    table = in_chunks(grid, [[1], [], [2], [3], [4]])
    windows = table.neighbor(3, lambda a, b, c: {"ids": [a.id, b.id, c.id]})
    assert column(windows, "ids") == [[1, 2, 3], [2, 3, 4]]
    assert table.neighbor(5, lambda *window: window[0]).count() == 0


def test_empty_chunks_keep_the_schema(grid):
    table = numbers(grid, 3).distribute("id", chunks=20)
    counted = table.group("id", lambda key, records: {"id": key, "n": len(list(records))})
    assert bag(rows(counted.join(table, on="id"))) == bag({"id": n, "n": 1} for n in range(3))
    nothing = table.filter(field("id") < 0).recurse(lambda a, b: a).collect()
    assert (nothing.num_rows, nothing.schema) == (0, table.collect().schema)


def test_recurse_keeps_the_order_through_its_tree(grid):
    letters = grid.from_records({"text": letter} for letter in "abcdefghijk").rechunk(7)
    assert rows(letters.recurse(lambda a, b: {"text": a.text + b.text})) == [
        {"text": "abcdefghijk"}
    ]
    assert [stage.tasks for stage in grid.last_job.stages if "recurse" in stage.name] == [
        7,
        4,
        2,
        1,
    ]


def test_empty_output_of_unknown_schema_accepts_any_field(grid):
    nothing = numbers(grid, 5).map(lambda x: None)
    assert nothing.filter(field("x") > 1).distribute("y").select("z").count() == 0
    assert nothing.sort("x").drop("y").distinct().first() is None
    assert rows(nothing.aggregate({"n": "count", "top": ("x", "max")})) == [{"n": 0, "top": None}]
    assert sorted(column(numbers(grid, 2).join(nothing, on="id", how="left"), "id")) == [0, 1]
    assert rows(nothing.filter(field("x") > 1).union(numbers(grid, 1))) == [{"id": 0}]
    assert nothing.save("t").group("k", lambda key, records: key).count() == 0
    assert nothing.recurse(lambda a, b: a, by="k").select("z").count() == 0
    assert nothing.sort("x").recurse(lambda a, b: a).select("z").count() == 0
    assert grid.from_records([]).duplicates("k").count() == 0


def test_a_union_keeps_the_named_fields_of_an_empty_table_of_unknown_schema(grid):
    named = numbers(grid, 5).map(lambda x: None).select("x", "id")
    assert named.union(named).select("x").collect().schema.names == ["x"]
    assert rows(numbers(grid, 1).union(named)) == [{"id": 0, "x": None}]


def test_a_join_with_an_unknown_left_side_never_gives_nulls_for_a_clashing_field(grid):
    ledger = grid.from_records([{"id": 1, "amount": 5}])
    nothing = ledger.map(lambda x: None)
    ledger.join(ledger, on="id").save("both")
    joined = nothing.join(ledger, on="id", how="full")
    for action in (
        joined.select("amount_right").collect,
        joined.distribute("amount").filter(field("amount_right") > 0).count,
        lambda: joined.save("both", mode="append"),
    ):
        with pytest.raises(gridbatch.SchemaError, match=r"'amount_right'.*select\(\) or schema="):
            action()
    named = nothing.select("id", "amount").join(ledger, on="id", how="full")
    assert rows(named) == [{"id": 1, "amount": None, "amount_right": 5}]
    assert rows(joined.select("amount", "note")) == [{"amount": 5, "note": None}]
    assert nothing.join(ledger, on="id").select("amount_right").count() == 0
    unmatched = ledger.join(nothing, on="id", how="left")
    assert rows(unmatched.select("amount_right")) == [{"amount_right": None}]


def test_rechunk_splits_evenly(grid):
    table = numbers(grid, 10).rechunk(4).save("t")
    assert table.describe().chunk_records == [3, 3, 2, 2]
    assert column(table, "id") == list(range(10))


def test_union_matches_fields_by_name_and_widens(grid):
    both = grid.from_records([{"a": 1, "b": "x"}]).union(grid.from_records([{"c": True, "a": 2.5}]))
    assert rows(both) == [{"a": 1.0, "b": "x", "c": None}, {"a": 2.5, "b": None, "c": True}]
    assert column(both.select("c"), "c") == [None, True]
    with pytest.raises(gridbatch.SchemaError, match="'a'"):
        both.union(grid.from_records([{"a": "text"}])).collect()


def test_sort_takes_a_direction_for_each_field(grid):
    records = [{"a": n % 3, "b": n} for n in range(30)]
    table = grid.from_records(records).rechunk(4).sort(["a", "b"], descending=[False, True])
    assert rows(table) == sorted(records, key=lambda r: (r["a"], -r["b"]))


def test_mapreduce_follows_a_partition_function(grid):
    counts = grid.from_records({"line": line} for line in ["b a", "c a"]).mapreduce(
        lambda x: ((word, 1) for word in x.line.split()),
        lambda word, ones: sum(ones),
        partition=lambda word: int(word == "a"),
        chunks=2,
    )
    assert [(r["key"], r["value"]) for r in rows(counts)] == [("b", 1), ("c", 1), ("a", 2)]


@pytest.mark.parametrize(
    "step",
    [
        lambda t: t.select("barcod"),
        lambda t: t.drop("barcod"),
        lambda t: t.rename({"barcod": "x"}),
        lambda t: t.filter(field("barcod") > 1),
        lambda t: t.derive(x=field("barcod")),
        lambda t: t.distribute("barcod"),
        lambda t: t.sort("barcod"),
        lambda t: t.duplicates("barcod"),
        lambda t: t.aggregate({"n": ("barcod", "sum")}),
        lambda t: t.join(t, on="barcod"),
        lambda t: t.neighbor(2, max, order_by="barcod"),
    ],
)
def test_an_unknown_field_is_named_with_the_likely_one(grid, step):
    table = grid.from_records([{"n": 1, "barcode": 2}])
    for source in (table, table.map(dict)):
        with pytest.raises(
            gridbatch.SchemaError, match=r"no field 'barcod'\. Did you mean 'barcode'"
        ):
            step(source).save("t")
    assert grid.tables() == []


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda t: t.distribute([]), "by takes a field name"),
        (lambda t: t.distribute("id", chunks=0), "chunks must be"),
        (lambda t: t.distribute("id", chunks=2, like=t), "give it alone"),
        (lambda t: t.distribute("id", like=t).count(), "needs an indexed table"),
        (lambda t: t.join(t).count(), "name the key with on="),
        (lambda t: t.join(t, on="id", how="outer"), "how must be one of"),
        (lambda t: t.join(t, on="id", batch=True), "there is none"),
        (lambda t: t.join("t"), "expected a gridbatch table"),
        (lambda t: t.map(dict, batched=True), "no option 'batched'"),
        (lambda t: t.neighbor(0, max), "k must be"),
        (lambda t: t.filter("id > 1"), "give a function"),
        (lambda t: t.sort("id", descending=[True, False]), "descending takes"),
        (lambda t: t.save("t", mode="overwrite"), "mode must be one of"),
        (lambda t: t.describe(), "not stored yet"),
    ],
)
def test_wrong_use_says_what_is_right(grid, step, message):
    with pytest.raises(gridbatch.UsageError, match=message):
        step(numbers(grid, 3))


def test_the_tuple_keys_of_mapreduce_sort_by_each_part_in_turn(grid):
    def pairs(x):
        yield ("ab"[x.id % 2], None if x.id == 6 else x.id % 3 * 5), 1

    def total(key, values):
        return sum(values)

    def keys(table):
        return [tuple(key.values()) for key in column(table, "key")]

    counts = numbers(grid, 7).mapreduce(pairs, total, chunks=3)
    ascending = [("a", 0), ("a", 5), ("a", 10), ("a", None), ("b", 0), ("b", 5), ("b", 10)]
    assert keys(counts.sort("key")) == ascending
    saved = counts.rename({"value": "key[0]"}).save("counts")
    last = saved.sort(["key[0]", "key"], descending=[False, True]).limit(4)
    assert keys(last) == [("b", 10), ("b", 5), ("b", 0), ("a", 10)]
    assert last.collect().column_names == ["key", "key[0]"]
