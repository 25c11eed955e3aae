"""An empty, old or foreign catalog never costs data; backup and restore."""

import shutil

import pytest

from gridbatch.model.errors import AuthenticationError, StorageError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Commit
from gridbatch.storage.namenode.catalog_file import CATALOG_FILE_NAME
from tests.storage.rig import eventually
from tests.storage.support import contents


async def back_up(rig):
    """Make a name node's directory, `restored`, as the manual says to."""
    (rig.folder / "restored").mkdir()
    await rig.dfs.backup(rig.folder / "restored" / CATALOG_FILE_NAME)


async def test_a_name_node_on_an_empty_directory_is_refused_and_deletes_nothing(rig, caplog):
    await rig.start(2)
    await rig.save({"t": [1, 2]})
    before = contents(rig.files())
    await rig.stop_worker(1)
    await rig.stop_namenode()
    await rig.start_namenode("empty")
    with pytest.raises(AuthenticationError, match=r"another cluster.*data directory"):
        await rig.start_worker(1)
    await eventually(lambda: "cannot report to the name node" in caplog.text)
    await eventually(lambda: "another cluster" in caplog.text)
    await rig.stop()
    assert contents(rig.files()) == before
    await rig.start(2, "namenode")
    assert await rig.read("t") == [1, 2]


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
async def test_a_name_node_whose_catalog_is_gone_or_garbled_does_not_start(rig, content):
    await rig.start(1)
    await rig.stop()
    path = rig.folder / "namenode" / CATALOG_FILE_NAME
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(StorageError, match=CATALOG_FILE_NAME):
        await rig.start_namenode()


async def test_an_old_catalog_is_read_only_says_why_and_deletes_nothing(rig):
    await rig.start(2)
    await rig.save({"early": [1]})
    await rig.stop_namenode()
    shutil.copytree(rig.folder / "namenode", rig.folder / "old")
    await rig.start_namenode()
    await eventually(rig.is_settled)
    await rig.save({"early": [2], "late": [3]})
    await rig.stop()
    before = contents(rig.files())

    await rig.start(2, "old")
    assert "older than the data" in (await rig.dfs.info()).problem
    assert "older than the data" in (await rig.dfs.fsck()).problems[0]
    for change in (rig.save({"new": [4]}), rig.dfs.drop("early"), rig.dfs.rename("early", "x")):
        with pytest.raises(StorageError, match="read-only"):
            await change
    assert await rig.read("early") == [1]
    await rig.stop()
    assert contents(rig.files()) == before

    await rig.start(2, "namenode")
    assert (await rig.read("early"), await rig.read("late")) == ([1, 2], [3])


async def test_an_old_catalog_does_not_collect_a_write_that_went_on_to_commit(rig):
    await rig.start(2)
    lease = await rig.dfs.open_lease()
    change = await rig.write(lease.id, "t", [1])
    shutil.copytree(rig.folder / "namenode", rig.folder / "old")
    await rig.dfs.commit(Commit(new_id(), lease.id, (change,)))
    await lease.close()
    await eventually(lambda: rig.workers[0].directory.recall("last_commit"))
    await rig.stop()
    before = contents(rig.files())
    await rig.start(2, "old", inherit_leases=False)
    assert not (await rig.dfs.fsck()).is_healthy
    await rig.stop()
    assert contents(rig.files()) == before


async def test_a_backup_restores_the_cluster(rig):
    await rig.start(2)
    await rig.save({"a": [1], "b": [2]})
    await back_up(rig)
    await rig.stop()
    await rig.start(2, "restored")
    assert (await rig.dfs.fsck()).is_healthy
    await rig.save({"a": [3]})
    assert (await rig.read("a"), await rig.read("b")) == ([1, 3], [2])


async def test_accepting_an_old_backup_sets_later_files_aside(rig):
    await rig.start(2)
    await rig.save({"t": [1]})
    early = set(rig.files())
    lease = await rig.dfs.open_lease()
    under_way = await rig.write(lease.id, "t", [2])
    await back_up(rig)
    await rig.dfs.commit(Commit(new_id(), lease.id, (under_way,)))
    await lease.close()
    await rig.save({"t": [3]})
    later = sorted(path.name for path in set(rig.files()) - early)
    await rig.stop()

    await rig.start(2, "restored")
    assert (await rig.dfs.info()).problem
    await rig.dfs.accept_catalog()
    await eventually(lambda: set(rig.files()) == early)
    assert sorted(path.name for path in rig.files(folder="set-aside")) == later
    await rig.save({"t": [4]})
    await rig.stop()
    await rig.start(2, "restored")
    assert (await rig.dfs.fsck()).is_healthy
    assert await rig.read("t") == [1, 4]


async def test_a_backup_put_over_the_catalog_of_a_killed_name_node_ignores_its_log(rig):
    await rig.start(2)
    await rig.save({f"table {number}": [number] for number in range(3)})
    await rig.stop_namenode()
    await rig.start_namenode()
    await eventually(rig.is_settled)
    await rig.save({"before the kill": [7]})
    shutil.copytree(rig.folder / "namenode", rig.folder / "killed")
    await rig.save({"in the backup": [8]})
    await rig.dfs.backup(rig.folder / "killed" / CATALOG_FILE_NAME)
    await rig.stop()
    assert (rig.folder / "killed" / f"{CATALOG_FILE_NAME}-wal").stat().st_size
    await rig.start(2, "killed")
    assert (await rig.dfs.fsck()).is_healthy
    assert await rig.read("in the backup") == [8]


async def test_a_backup_to_a_missing_folder_names_it(rig):
    await rig.start(0)
    with pytest.raises(StorageError, match=r"Cannot write the backup .*nowhere"):
        await rig.dfs.backup(rig.folder / "nowhere" / "backup")
