"""The name node and the master on a disk that takes no more."""

import resource

import psutil
import pytest

import gridbatch
from tests.client.support import numbers

pytestmark = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Linux only")


def set_room(cluster, num_bytes):
    for node in (cluster.namenode, cluster.master):
        psutil.Process(node.pid).rlimit(resource.RLIMIT_FSIZE, (num_bytes, resource.RLIM_INFINITY))


async def test_reads_go_on_and_writes_work_again_once_there_is_room():
    async with gridbatch.LocalCluster(workers=1, chunks=2) as cluster:
        async with gridbatch.connect(cluster.address) as grid:
            await numbers(grid, 5).distribute("id").save("t")
        set_room(cluster, 0)
        async with gridbatch.connect(cluster.address) as grid:
            snapshot = await grid.snapshot("t")
            ordered = await grid.table("t").map(dict).sort("id").collect()
            assert ordered["id"].to_pylist() == [0, 1, 2, 3, 4]
            assert (await grid.jobs())[-1] == grid.last_job
            untyped = {"u": snapshot.map(dict)}  # Its first stages save nothing.
            for write in (numbers(grid, 1).save("u"), grid.submit(untyped), grid.drop("t")):
                with pytest.raises(gridbatch.StorageError, match=r"catalog|job store"):
                    await write

            set_room(cluster, resource.RLIM_INFINITY)
            await numbers(grid, 1).save("t", mode="replace")
            await cluster.namenode.restart()  # What had to wait was stored with that save.
            await snapshot.save("u")
            assert [await grid.table(name).map(dict).count() for name in "tu"] == [1, 5]
