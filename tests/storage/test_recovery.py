"""The workers' copies of the catalog, and rebuilding the name node from them."""

import asyncio
import contextlib
import shutil
from pathlib import Path

import pytest

from gridbatch.model.errors import StorageError, UnreachableError
from gridbatch.storage import messages
from gridbatch.storage.datanode.catalog_copy import COPY_FILE_NAME, CatalogCopy
from gridbatch.storage.namenode import handlers, recovery
from gridbatch.storage.namenode.catalog_file import CatalogFile
from tests.storage.rig import eventually


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(recovery, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(handlers, "_REPORT_WAIT_SECONDS", 0.3)


def keepers(rig):
    return sorted(int(path.parent.name[-1]) for path in rig.folder.glob(f"*/{COPY_FILE_NAME}"))


def files_with(rig, text):
    paths = [*rig.folder.glob("*/catalog*")]
    return [path for path in paths if text in path.read_bytes()]


async def test_a_recovery_with_a_worker_missing_keeps_every_commit_and_shuts_the_old_one_out(rig):
    await rig.start(3)
    await rig.save({"t": [1], "gone": [0]})
    await rig.stop_worker(2)
    await rig.save({"t": [2]})
    await rig.dfs.drop("gone")
    await rig.stop_worker(1)
    await rig.stop_namenode()
    await rig.recover("new")
    await rig.save({"t": []})
    assert (await rig.dfs.tables(), await rig.read("t")) == (["t"], [1, 2])
    await rig.start_worker(1)
    await rig.start_worker(2)

    await rig.stop()
    await rig.start(3, "namenode")
    with pytest.raises(StorageError, match="another has taken its place"):
        await rig.dfs.drop("t")
    await rig.stop()
    await rig.start(3, "new")
    await rig.save({"t": [3]})
    assert await rig.read("t") == [1, 2, 3]
    assert (await rig.dfs.fsck()).is_healthy


async def test_a_name_node_that_was_replaced_while_it_ran_cannot_commit(rig):
    await rig.start(2)
    await rig.save({"t": [1]})
    worker = rig.workers[0]
    await rig.dfs.endpoint.call(worker._endpoint.address, messages.TakeOver(worker.node_id, 1))
    for _ in range(2):
        with pytest.raises(StorageError, match="another has taken its place"):
            await rig.save({"t": [2]})


async def test_a_recovery_refuses_an_old_copy_until_the_worker_with_the_rest_is_back(rig, caplog):
    caplog.set_level("INFO")
    await rig.start(2)
    await rig.save({"t": [1]})
    await rig.stop_worker(0)
    await rig.save({"t": [2]})
    await rig.stop()
    starting = asyncio.gather(rig.recover("new"), rig.start_worker(0))
    await eventually(lambda: "may have gone on to later commits" in caplog.text)
    await rig.start_worker(1)
    await starting
    assert await rig.read("t") == [1, 2]


async def test_a_recovery_in_doubt_gives_up_unless_the_loss_is_accepted(rig, monkeypatch):
    await rig.start(2)
    await rig.save({"t": [1]})
    await rig.stop_worker(0)
    await rig.save({"t": [2]})
    await rig.stop()
    with pytest.raises(StorageError, match="needs an empty directory"):
        await rig.recover("namenode")
    starting = asyncio.create_task(rig.start_worker(0))
    monkeypatch.setattr(recovery, "MIN_PATIENCE_SECONDS", 0.5)
    with pytest.raises(StorageError, match="not recovered"):
        await rig.recover("new", dead_after_seconds=0.1)
    monkeypatch.setattr(recovery, "MIN_PATIENCE_SECONDS", 600)
    await rig.recover("new", dead_after_seconds=0.1, accepts_loss=True)
    await starting
    assert await rig.read("t") == [1]
    await rig.start_worker(1)
    assert "older than the data" in (await rig.dfs.info()).problem


async def test_copies_are_on_three_workers_follow_them_and_get_only_what_changed(rig, monkeypatch):
    await rig.start(4)
    await rig.save({"t": [1]})
    first = keepers(rig)
    assert len(first) == 3
    with monkeypatch.context() as patch:
        patch.setattr(CatalogFile, "copy_with", None)
        await rig.save({"t": [2]})
    await rig.stop_worker(first[0])
    await rig.save({"only after": [3]})
    for number in rig.workers:
        path = rig.folder / f"worker-{number}" / COPY_FILE_NAME
        with contextlib.closing(CatalogFile(path)) as copy:
            assert "only after" in [getattr(row, "name", None) for row in copy.load().put]
    await rig.start_worker(first[0])
    assert keepers(rig) == sorted({0, 1, 2, 3} - {first[0]})


async def test_a_purge_reaches_every_copy_even_that_of_a_worker_that_was_away(rig):
    await rig.start(3)
    await rig.save({"t": [1]})
    await rig.dfs.rename("t", "a secret")
    await rig.stop_worker(2)
    await rig.dfs.drop("a secret")
    await rig.dfs.purge()
    assert files_with(rig, b"a secret") == [rig.folder / "worker-2" / COPY_FILE_NAME]
    await rig.start_worker(2)
    assert files_with(rig, b"a secret") == []


async def test_an_embedded_cluster_keeps_no_copy_and_a_real_one_gains_them(rig):
    await rig.start(2, inherit_leases=False)
    await rig.save({"t": [1]})
    assert keepers(rig) == []
    await rig.stop()
    await rig.start(2)
    await rig.stop_namenode()
    shutil.rmtree(rig.folder / "namenode")
    await rig.recover("namenode")
    assert await rig.read("t") == [1]
    await rig.stop()
    await rig.start(2, inherit_leases=False)
    assert keepers(rig) == []


async def test_workers_without_room_for_a_copy_stop_every_commit_but_a_drop(rig, monkeypatch):
    def refuse(*_):
        raise StorageError("No space left on device.")

    await rig.start(1)
    await rig.save({"t": [1], "u": [2]})
    with monkeypatch.context() as patch:
        patch.setattr(CatalogCopy, "_update", refuse)
        patch.setattr(CatalogCopy, "_replace", refuse)
        await rig.dfs.drop("u")
        with pytest.raises(StorageError, match=r"No worker can keep a copy.*No space"):
            await rig.dfs.rename("t", "v")
    await rig.dfs.rename("t", "w")
    assert await rig.dfs.tables() == ["w"]


async def test_a_damaged_copy_is_passed_over_and_replaced(rig):
    await rig.start(2)
    await rig.save({"t": [1]})
    await rig.stop()
    (rig.folder / "worker-0" / COPY_FILE_NAME).write_bytes(b"not a database" * 100)
    await asyncio.gather(rig.recover("new"), rig.start_worker(0), rig.start_worker(1))
    assert await rig.read("t") == [1]
    assert files_with(rig, b"not a database") == []


async def test_a_cluster_of_the_first_release_gains_a_copy_without_a_commit(rig):
    shutil.copytree(Path(__file__).parent / "releases/0.1.0", rig.folder, dirs_exist_ok=True)
    await rig.start(1)
    tables = await rig.dfs.tables()
    await rig.stop()
    await asyncio.gather(rig.recover("new"), rig.start_worker(0))
    assert await rig.dfs.tables() == tables != []
    assert (await rig.dfs.fsck()).is_healthy


async def test_a_restarted_majority_is_enough_once_the_missing_worker_is_overdue(rig, caplog):
    await rig.start(3)
    await rig.save({"t": [1]})
    missing = rig.workers[2].node_id
    await rig.stop()
    await asyncio.gather(rig.recover("new", 0.2), rig.start_worker(0), rig.start_worker(1))
    assert await rig.read("t") == [1]
    assert f"Not heard from: worker {missing}" in caplog.text


async def test_a_delayed_message_cannot_set_a_copy_back(rig):
    await rig.start(1)
    await rig.save({"t": [1]})
    copy = rig.workers[0]._copy
    for sender in (messages.Sender(0, copy._ticket, 1), messages.Sender(0, "an old ticket", 99)):
        with pytest.raises(UnreachableError, match="too late"):
            await copy.on_replace(messages.ReplaceCopy(sender, None))
    assert keepers(rig) == [0]
