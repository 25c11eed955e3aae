import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from gridbatch.cluster.launch.local import LocalCluster
from gridbatch.model.errors import StorageError, UnreachableError, UsageError
from gridbatch.storage.messages import ListTables
from tests.cluster.startup import (
    CHECKOUT,
    CREDENTIALS,
    intact_tables,
    live_workers,
    store_table,
    until_gone,
    visit,
)

TOKEN = CREDENTIALS.token
UNGUARDED_SCRIPT = """
import asyncio, os, signal
from gridbatch.cluster.launch.local import LocalCluster

async def main():
    async with LocalCluster(1, data_dir=DATA_DIR, token="t") as cluster:
        print(*(node.pid for node in cluster.nodes), flush=True)
        cluster.workers[0].freeze()
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def test_promises_9_and_10_nodes_keep_to_loopback_and_leave_nothing(capfd):
    options = {"memory": "300MiB", "chunks": 5, "replicas": 2, "token": TOKEN}
    async with LocalCluster(2, 3, "80Mbit", **options) as cluster:
        async with visit(cluster.address) as (master, dfs):
            workers, info = (await master.status()).workers, await dfs.info()
        assert (info.default_chunks, info.default_replicas) == (5, 2)
        assert {
            (worker.address, worker.slots, worker.memory_bytes, worker.link_bytes_per_second)
            for worker in workers
        } == {(worker.address, 3, 300 * 2**20, 1e7) for worker in cluster.workers}
        for node in cluster.nodes:
            process = psutil.Process(node.pid)
            assert {each.laddr.ip for each in process.net_connections()} == {"127.0.0.1"}
            assert TOKEN not in str([process.cmdline(), process.environ()])
            assert not any("pyarrow" in each.path for each in process.memory_maps())
    assert [node.process.returncode for node in cluster.nodes] == [0] * 4
    assert not cluster.data_dir.exists()
    assert capfd.readouterr() == ("", "")


async def test_tables_survive_restarts_of_each_node_and_of_the_whole(tmp_path):
    async with LocalCluster(1, data_dir=tmp_path, token=TOKEN) as cluster:
        added = await cluster.add_worker(slots=2, rack="far")
        workers = {worker.address: worker for worker in await live_workers(cluster.address, 2)}
        assert (workers[added.address].rack, workers[added.address].slots) == ("far", 2)
        await store_table(cluster.address, "kept")
        with pytest.raises(StorageError, match=rf"{os.getpid()}.*{cluster.address}"):
            await LocalCluster(data_dir=tmp_path, token=TOKEN).__aenter__()

        before = [(node.address, node.pid) for node in cluster.nodes]
        await asyncio.gather(*(node.kill() for node in cluster.nodes))
        await asyncio.gather(*(node.restart() for node in cluster.nodes))
        for node, (address, pid) in zip(cluster.nodes, before, strict=True):
            assert node.address == address and node.pid != pid
        assert await intact_tables(cluster.address) == ["kept"]
    async with LocalCluster(2, data_dir=tmp_path, token=TOKEN) as cluster:
        assert await intact_tables(cluster.address) == ["kept"]


async def test_promise_10_a_node_that_cannot_start_stops_the_others(tmp_path):
    (tmp_path / "worker-1").write_text("in the way")
    cluster = LocalCluster(2, data_dir=tmp_path, token=TOKEN)
    with pytest.raises(StorageError, match="worker-1"):
        await cluster.__aenter__()
    assert not any(psutil.pid_exists(node.pid) for node in cluster.nodes)


async def test_promise_10_nodes_die_with_a_killed_parent_even_if_frozen(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT.replace("DATA_DIR", repr(str(tmp_path / "data"))))
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, cwd=CHECKOUT) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
    assert len(pids) == 3
    await until_gone(pids)


async def test_a_frozen_node_times_out_a_call_and_answers_once_thawed():
    async with LocalCluster(0, token=TOKEN) as cluster, visit(cluster.address) as (_, dfs):
        assert await dfs.tables() == []
        cluster.namenode.freeze()
        with pytest.raises(UnreachableError, match="stopped answering"):
            await dfs.endpoint.call(cluster.namenode.address, ListTables(), idle_seconds=0.2)
        cluster.namenode.thaw()
        assert await dfs.tables() == []
        cluster.master.freeze()
    assert cluster.master.process.returncode == 0


@pytest.mark.parametrize(
    "options",
    [{"workers": -1}, {"workers": "2"}, {"slots": 0}, {"chunks": 0}, {"link_rate": "fast"}],
)
def test_a_wrong_option_is_refused_before_anything_starts(options):
    with pytest.raises(UsageError):
        LocalCluster(token=TOKEN, **options)
