"""Promise 4: saves, appends and exports are whole or absent."""

import pyarrow as pa
import pytest

import gridbatch
from gridbatch import field
from tests.client.support import column, numbers, rows


def fail(x):
    raise ValueError("no")


@pytest.fixture(params=["grid", "remote_grid"])
def any_grid(request):
    return request.getfixturevalue(request.param)


def test_create_refuses_a_name_that_replace_swaps(any_grid):
    first = numbers(any_grid, 2).save("t")
    with pytest.raises(gridbatch.TableExistsError, match="'t' already exists"):
        numbers(any_grid, 3).save("t")
    numbers(any_grid, 3).save("t", mode="replace")
    assert (first.count(), any_grid.table("t").count()) == (2, 3)


def test_replace_fails_if_what_it_read_has_changed(grid):
    old = numbers(grid, 2).save("t")
    numbers(grid, 1).save("t", mode="append")
    with pytest.raises(gridbatch.ConflictError):
        old.limit(1).save("t", mode="replace")
    assert grid.table("t").limit(2).save("t", mode="replace").count() == 2


def test_an_append_matches_fields_by_name(grid):
    grid.from_records([{"a": 1, "b": "x"}]).save("t")
    grid.from_records([{"b": "y", "a": 2.0}, {"a": 3}]).save("t", mode="append")
    for misfit in ({"a": 4, "c": 0}, {"a": 4.5}, {"a": "4"}):
        for table in (grid.from_records([misfit]), grid.from_records([misfit]).map(dict)):
            with pytest.raises(gridbatch.SchemaError, match="Cannot append to 't'"):
                table.save("t", mode="append")
    assert rows(grid.table("t")) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}, {"a": 3, "b": None}]
    assert grid.table("t").describe().num_chunks == 1


def test_an_append_reads_a_file_with_the_tables_types(any_grid, tmp_path):
    (tmp_path / "first.csv").write_text("code,n\n007,1\n")
    (tmp_path / "second.csv").write_text("code,n\n123,2\n")
    (tmp_path / "third.csv").write_text("code,n\n124,3\n125,many\n")
    any_grid.read(tmp_path / "first.csv").distribute("code").save("t")
    any_grid.read(tmp_path / "second.csv").filter(field("n") > 0).save("t", mode="append")
    with pytest.raises(gridbatch.GridBatchError, match=r"(?s)third\.csv.*line 3.*many"):
        any_grid.read(tmp_path / "third.csv").save("t", mode="append")
    assert sorted(column(any_grid.table("t"), "code")) == ["007", "123"]


def test_an_empty_first_night_does_not_fix_the_schema(grid):
    for count in (0, 3, 2):
        night = numbers(grid, 5).map(lambda x, count=count: x if x.id < count else None)
        table = night.distribute("id").save("t", mode="append", commit_id=f"night of {count}")
    assert (table.count(), table.describe().index) == (5, ["id"])


def test_a_commit_id_makes_a_rerun_do_nothing(any_grid):
    for mode in ("append", "append", "create", "replace"):
        assert numbers(any_grid, 2).save("t", mode=mode, commit_id="monday").count() == 2
    assert any_grid.read("gone.csv").save("t", mode="append", commit_id="monday").count() == 2
    assert numbers(any_grid, 2).save("t", mode="append", commit_id="tuesday").count() == 4


def test_several_tables_commit_together_or_not_at_all(grid):
    numbers(grid, 1).save("log")
    with pytest.raises(gridbatch.JobError):
        grid.save(
            {"log": numbers(grid, 1), "new": numbers(grid, 1).map(fail)}, mode={"log": "append"}
        )
    assert (grid.tables(), grid.table("log").count()) == (["log"], 1)
    saved = grid.save({"log": numbers(grid, 1), "new": numbers(grid, 3)}, mode={"log": "append"})
    assert {name: table.count() for name, table in saved.items()} == {"log": 2, "new": 3}


def test_a_snapshot_outlives_appends_compaction_renaming_and_dropping(grid):
    for _ in range(3):
        numbers(grid, 20).distribute("id", chunks=2).save("t", mode="append")
    snapshot, before = grid.snapshot("t"), rows(grid.table("t"))
    grid.compact("t")
    assert (rows(grid.table("t")), grid.table("t").describe().num_segments) == (before, 2)
    grid.rename("t", "u")
    grid.drop("u")
    assert rows(snapshot) == before
    with pytest.raises(gridbatch.TableNotFoundError, match="'t'"):
        grid.table("t").count()


def test_a_failed_export_leaves_the_old_file(grid, tmp_path):
    numbers(grid, 2).write(tmp_path / "out.csv")
    for name in ("out.csv", "folder"):
        with pytest.raises(gridbatch.JobError):
            numbers(grid, 2).map(fail).write(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
    assert (tmp_path / "out.csv").read_text().split() == ["id", "0", "1"]


def test_a_folder_export_has_a_file_for_each_chunk(any_grid, tmp_path):
    numbers(any_grid, 30).rechunk(12).write(tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 12
    assert column(any_grid.read(tmp_path / "out"), "id") == list(range(30))


def test_types_are_settled_over_all_files(any_grid, tmp_path):
    (tmp_path / "a.csv").write_text("n,code\n42,1\n")
    (tmp_path / "b.csv").write_text("code,n\n02,42\n3,\n")
    table = any_grid.read(tmp_path)
    counts = table.aggregate({"count": "count"}, by="n").sort("n")
    assert rows(counts) == [{"n": 42, "count": 2}, {"n": None, "count": 1}]
    assert column(table, "code") == ["1", "02", "3"]


def test_bad_rows_go_to_a_rejects_table(any_grid, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    assert any_grid.read(tmp_path / "in.csv", rejects="bad").count() == 2
    assert [(r["line"], r["text"]) for r in rows(any_grid.table("bad"))] == [(3, "3,4,5")]
    numbers(any_grid, 1).save("precious")
    with pytest.raises(gridbatch.TableExistsError, match="precious"):
        any_grid.read(tmp_path / "in.csv", rejects="precious").count()


def test_a_missing_file_is_named(any_grid, tmp_path):
    with pytest.raises(gridbatch.InputError, match=r"nowhere\.csv"):
        any_grid.read(tmp_path / "nowhere.csv").save("t")
    assert any_grid.tables() == []


@pytest.mark.parametrize("index", [None, "id"])
def test_a_writer_appends_when_its_block_ends_well(any_grid, index):
    if index:
        numbers(any_grid, 1).limit(0).distribute(index).save("t")
    for _ in range(2):
        with any_grid.writer("t", commit_id="once") as writer:
            writer.write(pa.record_batch({"id": [1, 2]}))
            writer.write([{"id": 3}])
    with pytest.raises(gridbatch.SchemaError, match="'other'"), any_grid.writer("t") as writer:
        writer.write([{"id": 4}])
        writer.write([{"other": 5}])
    assert sorted(column(any_grid.table("t"), "id")) == [1, 2, 3]
    assert any_grid.table("t").describe().index == ([index] if index else [])
