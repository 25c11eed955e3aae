"""alter, history, revert and changes."""

import datetime
import gc
import weakref
from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch import SchemaError, TableNotFoundError, Upsert, UsageError, field
from tests.changes.support import of, values
from tests.cli.support import eventually
from tests.client.support import bag, column, rows
from tests.storage.release_sample import PLAIN


def segment_ids(grid, name):
    return [s.id for chunk in grid.snapshot(name)._node.table.chunks for s in chunk.segments]


def test_alter_rewrites_nothing_and_conditions_follow_the_fields(grid):
    of(grid, id=[1, 2], a=[10, 20], b=[1, 2], c=[5, 6]).distribute("id", chunks=2).save("t")
    before = segment_ids(grid, "t")
    grid.alter("t", rename={"a": "b", "b": "a", "id": "key"}, drop="c", add={"c": "string"})
    assert segment_ids(grid, "t") == before
    table = of(grid, key=[3], c=["x"]).save("t", mode="append")
    assert table.describe().index == ["key"]
    assert values(table.filter(field("b") == 20)) == [(2, 20, 2, None)]
    assert column(table.filter(field("a") == 1), "key") == [1]
    assert sorted(column(table.filter(field("c").is_null()), "key")) == [1, 2]
    assert column(table.filter(field("c") == "x"), "key") == [3]
    assert table.select("c").collect().num_rows == 3


def test_widened_fields_keep_their_values_before_and_after_compaction(grid):
    grid.from_arrow(PLAIN).distribute("id", chunks=2).save("t")
    expected = rows(grid.table("t"))
    wider = {
        "id": pa.float64(),
        "name": pa.large_string(),
        "price": pa.decimal128(30, 4),
        "seen": pa.timestamp("ns"),
        "tags": pa.large_list(pa.large_string()),
    }
    grid.alter("t", types=wider)
    for _ in range(2):
        table = grid.table("t")
        assert table.schema().types[:5] == list(wider.values()) and rows(table) == expected
        assert column(table.filter(field("price") == Decimal("1.5")), "id") == [3]
        assert column(table.filter(field("id") == 2), "tags") == [None]
        table.save("t", mode="upsert")
        grid.compact("t")


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ({"drop": "id"}, SchemaError, "indexed or ordered"),
        ({"drop": "nn"}, SchemaError, "Did you mean 'n'"),
        ({"add": {"n": "int64"}}, SchemaError, "two fields named 'n'"),
        ({"rename": {"n": "id"}}, SchemaError, "two fields named 'id'"),
        ({"types": {"n": "int32"}}, SchemaError, "only widens"),
        ({"types": {"n": "float64"}}, SchemaError, "only widens"),
        ({"types": {"n": "uint64"}}, SchemaError, "only widens"),
        ({"types": {"n": "string"}}, SchemaError, "only widens"),
        ({"types": {"at": "timestamp[ns]"}}, SchemaError, "only widens"),
        ({"add": ["x"]}, UsageError, "dict"),
        ({"keep": 7}, UsageError, "'7d'"),
    ],
)
def test_alter_refuses(grid, arguments, error, complaint):
    of(grid, id=[1], n=[1], at=[datetime.datetime.max]).distribute("id", chunks=1).save("t")
    with pytest.raises(error, match=complaint):
        grid.alter("t", **arguments)
    assert grid.table("t").describe().version == 1


def test_only_the_latest_version_is_kept_until_keep_says_otherwise(grid):
    of(grid, id=[1]).save("t")
    of(grid, id=[2]).save("t", mode="append")
    with pytest.raises(TableNotFoundError, match=r"Only version 2 is kept.*keep="):
        grid.table("t", version=1).count()
    grid.alter("t", keep=datetime.timedelta(hours=1))
    of(grid, other=["x"]).save("t", mode="replace", commit_id="swap")
    job_id = grid.last_job.id
    grid.rename("t", "u")
    second, third = grid.history("u")
    assert (second.operation, third.operation) == ("append", "replace")
    assert (third.commit_id, third.job_id) == ("swap", job_id)
    assert (third.records_added, third.records_removed, third.num_records) == (1, 2, 1)
    moment = datetime.timedelta(microseconds=1)
    assert column(grid.table("u", at=third.committed_at - moment), "id") == [1, 2]
    assert grid.table("u", at=third.committed_at).describe().version == 3
    with pytest.raises(TableNotFoundError, match="Versions 2 to 3 are kept"):
        grid.table("u", at=second.committed_at - moment).count()
    with pytest.raises(UsageError, match="time zone"):
        grid.table("u", at=datetime.datetime(2020, 1, 1))
    grid.alter("u", keep="0s")
    assert grid.history("u") == [third]


def test_a_saved_version_that_the_program_ignores_is_let_go_without_a_collection(grid):
    gc.disable()
    try:
        version = weakref.ref(of(grid, id=[1]).save("t", mode=Upsert("id"))._node.table)
        eventually(lambda: version() is None)
    finally:
        gc.enable()


def test_a_revert_restores_fields_layout_and_commit_ids_of_all_its_tables_or_none(grid):
    of(grid, id=[1, 2]).distribute("id", chunks=2).save("a", keep="1d", commit_id="mon")
    of(grid, id=[1]).save("b", keep="1d")
    first_segments = segment_ids(grid, "a")
    tables = {"a": of(grid, other=["x"]), "b": of(grid, id=[2])}
    grid.save(tables, mode={"a": "replace", "b": "append"}, commit_id="tue")
    with pytest.raises(TableNotFoundError):
        grid.revert({"a": 1, "b": 7})
    assert column(grid.table("a"), "other") == ["x"]

    grid.revert({"a": 1, "b": 1})
    assert grid.table("a").describe().index == ["id"] and segment_ids(grid, "a") == first_segments
    assert grid.has_commit("a", "mon") and not grid.has_commit("a", "tue")
    assert column(of(grid, id=[3]).save("b", mode="append", commit_id="tue"), "id") == [1, 3]
    grid.revert({"a": 2})
    assert grid.has_commit("a", "tue") and column(grid.table("a"), "other") == ["x"]


@pytest.mark.parametrize("index", ["id", None])
def test_changes_are_net_for_records_of_any_type(grid, index):
    first = grid.from_arrow(PLAIN).union(grid.from_arrow(PLAIN))
    (first.distribute(index, chunks=2) if index else first).save("t", keep="1d")
    grid.update("t", {"name": field("name")})
    assert rows(grid.changes("t", 1)) == rows(grid.changes("t", 2)) == []
    grid.compact("t")
    grid.update("t", {"tags": ["ab"]}, where=field("id") == 3)
    assert sorted(values(grid.changes("t", 1).select("_change", "tags"))) == (
        [("added", ["ab"])] * 2 + [("removed", ["a", "b"])] * 2
    )
    with pytest.raises(UsageError, match="later than"):
        grid.changes("t", 3, 2).count()


def test_changes_read_what_changed_however_the_table_was_compacted(grid):
    of(grid, id=range(1000)).distribute("id", chunks=4).save("t", keep="1d")
    for key in (1000, 1001):
        of(grid, id=[key]).save("t", mode="upsert")
        grid.compact("t")
    session = grid._session
    sides = session.background.block(session.dfs.pin_difference("t", session.lease_id, 1, None))
    assert (sides.before.num_records, sides.after.num_records) == (0, 2)


def test_changes_across_a_replace_match_fields_by_name(grid):
    of(grid, a=[1, 2], b=["x", "y"]).save("t", keep="1d")
    of(grid, c=[None, True], a=[1, 2]).distribute("a", chunks=2).save("t", mode="replace")
    assert bag(rows(grid.changes("t", 1))) == bag(
        [{"c": None, "a": 2, "_change": "removed"}, {"c": True, "a": 2, "_change": "added"}]
    )
    of(grid, a=["1"]).save("t", mode="replace")
    with pytest.raises(SchemaError, match="before a replace or a revert has it as int64"):
        grid.changes("t", 2).collect()
