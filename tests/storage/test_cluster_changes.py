"""Real workers that join, leave, die or hold damage, under stored joins."""

import pytest

import gridbatch
from gridbatch.model.errors import GridBatchError, UsageError
from tests.storage.rig import eventually
from tests.storage.support import HARMS, are_settled, ask

pytestmark = pytest.mark.slow

RECORDS = 3000
CHUNKS = 10


async def save_pair(grid):
    left = grid.from_records({"id": n, "x": n * n} for n in range(RECORDS))
    right = grid.from_records({"id": n, "y": -n} for n in range(RECORDS))
    await grid.save({"left": left.distribute("id"), "right": right.distribute("id")})


async def check_join(grid):
    """Return the bytes that the join moved."""
    joined = await grid.table("left").join(grid.table("right")).collect()
    assert joined.sort_by("id").to_pylist() == [
        {"id": n, "x": n * n, "y": -n} for n in range(RECORDS)
    ]
    return grid.last_job.bytes_shuffled + grid.last_job.bytes_read_remote


def replicas_on(worker):
    return sorted((worker.data_dir / "segments").glob("*.parquet"))


async def settle(grid, workers, replicas):
    async def is_settled():
        on_disk = sum(len(replicas_on(worker)) for worker in workers)
        return on_disk == 2 * CHUNKS * replicas and are_settled(await ask(grid, "table_health"))

    await eventually(is_settled)


async def test_promise_1_a_cluster_grows_from_one_worker_to_five_and_shrinks_again():
    async with (
        gridbatch.LocalCluster(workers=1, chunks=CHUNKS, dead_after=8) as cluster,
        gridbatch.connect(cluster.address) as grid,
    ):
        await save_pair(grid)
        with pytest.raises(UsageError, match="no other could take its data"):
            await ask(grid, "drain", cluster.workers[0].address)
        for _ in range(4):
            await cluster.add_worker()
            await check_join(grid)
        await settle(grid, cluster.workers, replicas=3)
        assert [len(replicas_on(worker)) for worker in cluster.workers] == [2 * CHUNKS * 3 // 5] * 5
        assert await check_join(grid) == 0

        drained, killed, *rest = cluster.workers
        await ask(grid, "drain", drained.address)
        await eventually(lambda: not replicas_on(drained))
        await drained.stop()
        await settle(grid, [killed, *rest], replicas=3)
        assert (await ask(grid, "fsck")).is_healthy
        assert await check_join(grid) == 0

        await killed.kill()
        await check_join(grid)
        await settle(grid, rest, replicas=3)
        assert await check_join(grid) == 0


async def test_promise_6_a_job_reads_around_damage_and_says_when_it_cannot():
    async with (
        gridbatch.LocalCluster(workers=2, chunks=CHUNKS) as cluster,
        gridbatch.connect(cluster.address) as grid,
    ):
        await save_pair(grid)
        harms = list(HARMS.values())
        for number, pair in enumerate(zip(*map(replicas_on, cluster.workers), strict=True)):
            harms[number % len(harms)](pair[number % 2])
        await check_join(grid)
        await ask(grid, "fsck")
        await settle(grid, cluster.workers, replicas=2)
        assert (await ask(grid, "fsck")).is_healthy

        (segment,) = (await ask(grid, "lookup", "right")).chunks[7].segments
        for worker in cluster.workers:
            HARMS["bit in the data"](worker.data_dir / "segments" / f"{segment.id}.parquet")
        with pytest.raises(GridBatchError, match="chunk 7 of table 'right'"):
            await check_join(grid)
        assert (await grid.table("left").collect()).num_rows == RECORDS
