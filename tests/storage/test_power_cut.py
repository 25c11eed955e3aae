"""Promises 4 and 5 under a power cut of every node, at every moment at which the disks differ."""

import contextlib
import shutil

import pytest

from gridbatch.model.errors import GridBatchError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Chunk, Commit, SaveMode, TableChange, Target
from gridbatch.storage import durable
from gridbatch.storage.namenode import catalog_file
from tests.storage.power_cut import Disk, unpack
from tests.storage.rig import Rig, eventually
from tests.storage.support import SCHEMA, segments_of, write_segment

pytestmark = pytest.mark.slow

WORKERS = 2
STATES = [
    {},
    {"a": [1], "b": [2]},
    {"a": [1, 3], "b": [2]},
    {"a": [1, 3], "b": [4]},
    {"b": [4]},
]


async def append_as_a_task_does(rig, name, ids):
    lease, target = await rig.dfs.open_lease(), Target(name, SaveMode.APPEND)
    file = write_segment(rig.workers[0].directory.path, ids)
    segment = await rig.workers[0].store(file, lease.id, target, 0)
    change = TableChange(target, SCHEMA.serialize().to_pybytes(), (Chunk((segment,)),))
    await rig.dfs.commit(Commit(new_id(), lease.id, (change,)))
    await lease.close()


async def record_images(rig):
    """Go through STATES. Each image comes with the number of changes acknowledged by then."""
    acknowledged = 0
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(Disk(rig.folder, patch, lambda: acknowledged)) as disk,
    ):
        await rig.start(WORKERS)
        for change in (
            lambda: rig.save({"a": [1], "b": [2]}),
            lambda: append_as_a_task_does(rig, "a", [3]),
            lambda: rig.save({"b": [4]}, SaveMode.REPLACE),
            lambda: rig.dfs.drop("a"),
        ):
            await change()
            acknowledged += 1
            disk.cut()
        await eventually(lambda: len(rig.files()) == 2 * WORKERS)
        await rig.stop()
    return disk.images


async def check_recovery(folder, acknowledged, image):
    unpack(image, folder)
    async with Rig(folder, dead_after_seconds=600, inherit_leases=False) as rig:
        await rig.start(WORKERS)
        assert (await rig.dfs.info()).problem is None
        tables = [await rig.dfs.lookup(name) for name in await rig.dfs.tables()]
        needed = {segment.id for table in tables for segment in segments_of(table)}
        for worker in rig.workers:
            # Each replica must have come through by itself, with no help from repair.
            for name in (f"{each}{end}" for each in needed for end in (".parquet", ".sums")):
                assert image.get(f"worker-{worker}/segments/{name}")
            state = {table.name: await rig.read(table, worker) for table in tables}
            assert state in STATES[acknowledged : acknowledged + 2]
        await eventually(lambda: {path.stem for path in rig.files(folder="*")} == needed)
    shutil.rmtree(folder)


async def test_promise_5_a_power_cut_at_any_moment_keeps_what_was_acknowledged(rig):
    images = await record_images(rig)
    assert len(images) > 30
    for acknowledged, image in images:
        await check_recovery(rig.folder / "image", acknowledged, image)


@pytest.mark.parametrize("unsynced", [".parquet", ".sums", "segments", "worker-0", "catalog"])
async def test_the_power_cut_exposes_a_missing_sync(rig, monkeypatch, unsynced):
    sync = durable.sync
    monkeypatch.setattr(durable, "sync", lambda path: path.name.endswith(unsynced) or sync(path))
    if unsynced == "catalog":
        monkeypatch.setattr(catalog_file, "_SYNCED", "PRAGMA synchronous = NORMAL")
    images = await record_images(rig)
    with pytest.raises((AssertionError, GridBatchError)):
        await check_recovery(rig.folder / "image", *images[-1])
