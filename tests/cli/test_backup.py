"""`backup --full` and `restore`."""

import shutil

import pytest

import gridbatch
from gridbatch import Upsert, field
from gridbatch.storage.backup import places
from gridbatch.storage.backup.manifest import MANIFEST_NAME
from tests.formats.s3.servers import SEAWEED_PORT, own_credentials, seaweed
from tests.isolation import isolated
from tests.storage.support import contents, flip_bit

LATEST = Upsert("id", latest_by="seq", delete_when=field("op") == "D")


def numbers(grid, *ids):
    return grid.from_records({"id": id} for id in ids)


def log(grid, *entries):
    return grid.from_records(dict(zip(["id", "seq", "op"], e, strict=True)) for e in entries)


def ids(grid, name):
    return grid.table(name).collect()["id"].to_pylist()


def test_tables_come_back_whole_in_a_cluster_of_another_size_once_the_source_is_gone(
    run, grid, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delenv("GRIDBATCH_ADDRESS")
        with gridbatch.sync.connect(data_dir="source", slots=1) as source:
            wide = source.from_records({"id": n, "old": -n, "gone": n} for n in range(50))
            split = wide.distribute("id", chunks=2, partition=lambda id: int(id >= 10))
            split.save("split", commit_id="monday")
            source.delete("split", where=field("id") == 3)
            source.alter("split", drop=["gone"], rename={"old": "new"})
            changes = log(source, (1, 1, "I"), (2, 1, "I"), (2, 5, "D"))
            changes.distribute("id", chunks=3).save("log", mode=LATEST)
            numbers(source, 3, 1, 2).save("plain/..")
            numbers(source, 0).filter(field("id") > 0).save("empty")
            tables = {name: source.table(name).collect() for name in source.tables()}
        assert "4 tables" in run("backup --full safe --data-dir source").out
    shutil.rmtree(tmp_path / "source")

    assert "4 tables" in run("restore safe").out
    assert {name: grid.table(name).collect() for name in grid.tables()} == tables
    assert [(each.version, each.operation) for each in grid.history("split")] == [(3, "restore")]
    assert grid.has_commit("split", "monday")
    grid.from_records([{"id": 3, "new": 0}]).save("split", mode="append")
    grid.delete("split", where=field("id") == 4)
    assert ids(grid, "split") == [0, 1, 2, 3, *range(5, 50)]
    log(grid, (2, 4, "I"), (3, 1, "I")).save("log", mode=LATEST)
    assert sorted(ids(grid, "log")) == [1, 3]
    assert grid.erase("split", where=field("new") == -5) == 1
    run("fsck")
    assert "backup of another cluster" in run("backup --full safe", status=1).err


def test_a_later_backup_copies_what_is_new_and_an_interrupted_one_harms_nothing(
    run, grid, tmp_path, monkeypatch
):
    grid.save({"a": numbers(grid, 1), "b": numbers(grid, 2)}, commit_id="monday")
    run("backup --full safe")
    first = {path: path.stat().st_ino for path in tmp_path.glob("safe/segments/*")}
    assert "copying 0 B" in run("backup --full safe").out
    numbers(grid, 3).save("a", mode="append", commit_id="tuesday")
    grid.drop("b")

    def fail(_):
        raise OSError("the disk was pulled")

    with monkeypatch.context() as patch:
        patch.setattr(places._Folder, "flush", fail)
        assert "the disk was pulled" in run("backup --full safe", status=1).err
    assert "already a table 'a'" in run("restore safe", status=1).err
    assert "no table 'c'" in run("restore safe --table c", status=1).err
    run("restore safe --table b")
    assert (ids(grid, "a"), ids(grid, "b")) == ([1, 3], [2])

    grid.drop("b")
    assert "copying 0 B" in run("backup --full safe").out
    second = {path: path.stat().st_ino for path in tmp_path.glob("safe/segments/*")}
    assert (len(second), len(first.items() & second.items())) == (4, 2)

    numbers(grid, 4).save("a", mode="append", commit_id="wednesday", keep="1d")
    run("restore safe --replace")
    assert ids(grid, "a") == [1, 3]
    assert [grid.has_commit("a", day) for day in ("tuesday", "wednesday")] == [True, False]


def test_a_backup_is_of_one_moment_whatever_is_committed_while_it_runs(run, grid, monkeypatch):
    grid.save({"a": numbers(grid, 1), "b": numbers(grid, 2)})
    prepare = places._Folder.prepare

    def change_everything(place):
        grid.drop("a")
        numbers(grid, 5).save("b", mode="replace")
        return prepare(place)

    monkeypatch.setattr(places._Folder, "prepare", change_everything)
    run("backup --full safe")
    run("restore safe --replace")
    assert (ids(grid, "a"), ids(grid, "b")) == ([1], [2])


def test_damage_to_a_backup_is_named_and_restores_nothing(run, grid, tmp_path):
    assert "no complete backup" in run("restore safe", status=1).err
    numbers(grid, 1).save("a")
    run("backup --full safe")
    run("backup catalog.db")
    assert "is a file" in run("restore catalog.db", status=2).err
    grid.drop("a")
    for path, content in contents(tmp_path.glob("safe/**/*")).items():
        cause = "is damaged" if path.name == MANIFEST_NAME else "chunk 0 of table 'a'"
        flip_bit(path, len(content) // 2)
        assert cause in run("restore safe", status=1).err
        path.unlink()
        run("restore safe", status=1)
        path.write_bytes(content)
    assert grid.tables() == []


@isolated
@pytest.mark.slow
def test_a_backup_goes_to_s3_and_comes_back(run, tmp_path):
    with own_credentials(SEAWEED_PORT, tmp_path), seaweed(tmp_path) as s3:
        for values in ([1, 2], [3]):
            with gridbatch.sync.connect(data_dir="source", slots=1) as source:
                numbers(source, *values).save("a", mode="replace")
            run("backup --full s3://data/safe/ --data-dir source")
        assert "copying 0 B" in run("backup --full s3://data/safe --data-dir source").out
        assert s3.list_objects_v2(Bucket="data")["KeyCount"] == 3
        assert "no bucket" in run("backup --full s3://none/x --data-dir source", status=1).err
        run("restore s3://data/safe --data-dir other")
    assert run("cat a --data-dir other").rows == [["id"], ["3"]]
