"""Promise 10: what no table and no lease needs is collected, and nothing else is."""

import glob

import pytest

import gridbatch
from gridbatch.model.errors import TableNotFoundError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Commit, SaveMode
from gridbatch.storage.errors import LeaseExpiredError
from tests.storage.rig import eventually


async def collection_has_run(rig):
    """Whatever was garbage before this call is gone after it."""
    before = set(rig.files())
    await rig.save({"decoy": [0]})
    decoy = set(rig.files()) - before
    await rig.dfs.drop("decoy")
    await eventually(lambda: decoy.isdisjoint(rig.files()))


async def test_promise_10_the_files_of_dropped_and_replaced_tables_are_collected(rig):
    await rig.start(2)
    await rig.save({"dropped": [1], "replaced": [2]})
    old = set(rig.files())
    await rig.save({"replaced": [3]}, SaveMode.REPLACE)
    await rig.dfs.drop("dropped")
    await eventually(lambda: old.isdisjoint(rig.files()))
    assert len(rig.files()) == 4 and await rig.read("replaced") == [3]


async def test_promise_10_a_worker_that_missed_a_drop_collects_on_its_return(rig):
    await rig.start(2)
    await rig.save({"t": [1]})
    await rig.stop_worker(1)
    await rig.dfs.drop("t")
    await eventually(lambda: not rig.files(0))
    await rig.stop_namenode()
    await rig.start_namenode()
    await rig.start_worker(1)
    await eventually(lambda: not rig.files())
    assert not rig.files(folder="set-aside")


async def test_promise_4_a_reader_keeps_its_version_through_a_drop_and_a_restart(rig):
    await rig.start(1)
    await rig.save({"t": [1]})
    lease = await rig.dfs.open_lease()
    pinned = await rig.dfs.pin("t", lease.id)
    await lease.detach()
    await rig.save({"t": [2]})
    await rig.dfs.drop("t")
    await rig.stop_namenode()
    await rig.start_namenode()
    await collection_has_run(rig)
    assert len(rig.files()) == 2 and await rig.read(pinned) == [1]
    await rig.dfs.close_lease(lease.id)
    await eventually(lambda: not rig.files())
    with pytest.raises(TableNotFoundError, match="no longer stored"):
        await rig.dfs.hold(pinned, new_id())


async def test_promise_10_an_abandoned_write_is_collected_and_cannot_commit(rig):
    await rig.start(1, lease_seconds=0.2)
    kept = await rig.dfs.open_lease(seconds=600)
    slow = await rig.write(kept.id, "slow", [1])
    slow_files = rig.files()
    while True:  # On a loaded machine so short a lease can end before its write has begun.
        abandoned = await rig.dfs.open_lease()
        try:
            change = await rig.write(abandoned.id, "abandoned", [2])
            break
        except LeaseExpiredError:
            continue
        finally:
            await abandoned.detach()
    await eventually(lambda: rig.files() == slow_files)
    with pytest.raises(LeaseExpiredError, match="Nothing was changed"):
        await rig.dfs.commit(Commit(new_id(), abandoned.id, (change,)))
    await rig.dfs.commit(Commit(new_id(), kept.id, (slow,)))
    await kept.close()
    assert await rig.dfs.tables() == ["slow"] and await rig.read("slow") == [1]


async def test_a_write_outlives_a_restart_of_the_name_node_and_commits_once(rig):
    await rig.start(2)
    lease = await rig.dfs.open_lease()
    commit = Commit(new_id(), lease.id, (await rig.write(lease.id, "t", [1]),))
    await lease.detach()
    for _ in range(2):
        await rig.stop_namenode()
        await rig.start_namenode()
        await collection_has_run(rig)
        (table,) = await rig.dfs.commit(commit)
        assert table.version == 1 and await rig.read("t") == [1]


async def test_files_that_are_no_segments_are_left_alone(rig):
    await rig.start(1)
    await rig.stop_worker(0)
    stranger = rig.folder / "worker-0" / "segments" / "notes.parquet"
    stranger.write_text("mine")
    await rig.start_worker(0)
    await collection_has_run(rig)
    assert stranger.read_text() == "mine"


async def test_promise_10_a_writer_that_stays_connected_holds_no_old_version(tmp_path):
    async with gridbatch.connect(data_dir=tmp_path, slots=1) as grid:
        await grid.from_records([{"id": 0}]).distribute("id", chunks=1).save("t")
    async with gridbatch.connect(data_dir=tmp_path, slots=1) as grid:
        for number in (1, 2):
            async with grid.writer("t") as writer:
                await writer.write([{"id": number}])
        await grid.compact("t")
        await eventually(lambda: len(glob.glob(f"{tmp_path}/**/*.parquet", recursive=True)) == 1)
        assert await grid.table("t").count() == 3
