"""Data directories that must be refused, and disks that refuse."""

import contextlib
import errno
import json
import os
import sqlite3

import pytest

from gridbatch.model.errors import StorageError, VersionError
from gridbatch.storage import durable, transfer
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.namenode.catalog_file import CATALOG_FILE_NAME, CatalogFile
from tests.storage.rig import eventually
from tests.storage.support import contents


@pytest.fixture
def full_disks(monkeypatch):
    """Directories under which no file can be synced."""
    directories, sync = [], durable.sync

    def refusing(path):
        if any(map(path.is_relative_to, directories)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(path)

    monkeypatch.setattr(durable, "sync", refusing)
    return directories


def test_a_directory_has_one_holder_and_one_role(tmp_path):
    with DataDirectory(tmp_path, "worker"), pytest.raises(StorageError, match=str(os.getpid())):
        DataDirectory(tmp_path, "worker")
    with pytest.raises(StorageError, match="of a worker, not of a namenode"):
        DataDirectory(tmp_path, "namenode")


def test_another_clusters_directory_is_refused(tmp_path):
    with DataDirectory(tmp_path, "worker") as directory:
        directory.join_cluster("first")
    with DataDirectory(tmp_path, "worker") as directory:
        with pytest.raises(StorageError, match=r"belongs to cluster first.*second"):
            directory.join_cluster("second")
        assert directory.cluster_id == "first"


def test_a_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"Cannot use the data directory .*file/data"):
        DataDirectory(tmp_path / "file" / "data", "worker")


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format_version": "one"}'])
def test_a_garbled_identity_is_named(tmp_path, content):
    (tmp_path / "identity.json").write_text(content)
    with pytest.raises(StorageError, match=r"identity\.json is damaged"):
        DataDirectory(tmp_path, "worker")


def test_a_directory_of_a_newer_format_is_left_alone(tmp_path):
    identity = json.dumps({"format_version": 2})
    (tmp_path / "identity.json").write_text(identity)
    with pytest.raises(VersionError, match=r"format version 2.*Upgrade"):
        DataDirectory(tmp_path, "worker")
    assert (tmp_path / "identity.json").read_text() == identity


def test_a_catalog_of_a_newer_format_is_left_alone(tmp_path):
    path = tmp_path / CATALOG_FILE_NAME
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 3")
    before = contents(tmp_path.iterdir())
    with pytest.raises(VersionError, match=r"format version 3.*Upgrade"):
        CatalogFile(path)
    assert contents(tmp_path.iterdir()) == before


async def test_a_write_goes_around_a_full_worker_which_catches_up_later(rig, full_disks):
    await rig.start(3)
    full_disks.append(rig.folder / "worker-1")
    for number in range(3):
        await rig.save({"t": [number]})
    assert not rig.files(1) and len(rig.files(0)) == len(rig.files(2)) == 6
    full_disks.clear()
    await eventually(rig.is_settled)
    assert len(rig.files(1)) == 6


async def test_with_every_disk_full_a_write_fails_with_the_cause_and_a_drop_frees_space(
    rig, full_disks
):
    await rig.start(2)
    await rig.save({"kept": [1], "dropped": [2]})
    full_disks += [rig.folder / "worker-0", rig.folder / "worker-1"]
    with pytest.raises(StorageError, match=r"worker-\d.*No space left"):
        await rig.save({"kept": [3]})
    assert await rig.read("kept") == [1]
    await rig.dfs.drop("dropped")
    await eventually(lambda: len(rig.files()) == 4 and not rig.files(folder="incoming"))


async def test_a_commit_that_the_catalog_cannot_store_changes_nothing(rig, monkeypatch):
    await rig.start(1)
    await rig.save({"t": [1]})
    write = CatalogFile.write

    def write_without_growing(self, change):
        self._database.execute("PRAGMA max_page_count = 1")
        write(self, change)

    with monkeypatch.context() as patch:
        patch.setattr(CatalogFile, "write", write_without_growing)
        with pytest.raises(StorageError, match=r"Cannot write the catalog.*full"):
            await rig.save({"t": [2]} | {f"{number:0255}": [3] for number in range(20)})
    assert await rig.dfs.tables() == ["t"] and await rig.read("t") == [1]
    await rig.stop_namenode()
    await rig.start_namenode()
    await eventually(lambda: len(rig.files()) == 2)
    assert await rig.dfs.tables() == ["t"] and await rig.read("t") == [1]


async def test_promise_5_a_sync_that_fails_once_is_not_acknowledged(rig, monkeypatch):
    await rig.start(1)
    sync, errors = durable.sync, [OSError(errno.EIO, os.strerror(errno.EIO))]

    def failing_once(path):
        if errors and path.parent.name == "incoming":
            raise errors.pop()
        sync(path)

    monkeypatch.setattr(durable, "sync", failing_once)
    monkeypatch.setattr(transfer, "_EARLY_SYNC_BYTES", 1)
    with pytest.raises(StorageError, match="Input/output error"):
        await rig.save({"t": [1]})
    assert await rig.dfs.tables() == []
