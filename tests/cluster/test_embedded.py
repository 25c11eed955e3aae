import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest

from gridbatch.cluster.launch.embedded import EmbeddedCluster
from gridbatch.cluster.launch.local import LocalCluster
from gridbatch.model.errors import StorageError
from tests.cluster.startup import CREDENTIALS, intact_tables, live_workers, store_table, visit

NEVER_CLOSES = """
import asyncio
from gridbatch.cluster.launch.embedded import EmbeddedCluster
from gridbatch.net.credentials import Credentials

asyncio.run(EmbeddedCluster("data", Credentials("t")).__aenter__())
"""


def cluster_threads():
    return {thread for thread in threading.enumerate() if thread.name == "gridbatch-cluster"}


async def test_a_program_that_stores_nothing_leaves_no_folder(tmp_path, caplog):
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    async with EmbeddedCluster(tmp_path / "a" / "b", CREDENTIALS, slots=3) as cluster:
        assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers
        async with visit(cluster.address) as (master, dfs):
            assert [worker.slots for worker in (await master.status()).workers] == [3]
            assert (await dfs.info()).default_chunks == 16
    assert list(tmp_path.iterdir()) == []
    assert not caplog.records


async def test_what_was_there_before_stays(tmp_path):
    async with EmbeddedCluster(tmp_path, CREDENTIALS):
        pass
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "master").mkdir()
    for path in (tmp_path / "notes.txt", tmp_path / "master" / "thesis.txt"):
        path.write_text("mine")
    async with EmbeddedCluster(tmp_path, CREDENTIALS):
        pass
    assert [path.read_text() for path in tmp_path.rglob("*.txt")] == ["mine", "mine"]


async def test_tables_outlive_the_program_and_a_second_is_told_where_to_connect(tmp_path):
    async with EmbeddedCluster(tmp_path / "data", CREDENTIALS) as cluster:
        with pytest.raises(StorageError, match=rf"process {os.getpid()}\..*{cluster.address}"):
            await EmbeddedCluster(tmp_path / "data", CREDENTIALS).__aenter__()
        await store_table(cluster.address, "kept")

    async def next_program():
        async with EmbeddedCluster(tmp_path / "data", CREDENTIALS) as cluster:
            return await intact_tables(cluster.address)

    assert await asyncio.to_thread(asyncio.run, next_program()) == ["kept"]


async def test_it_opens_the_folder_of_a_local_cluster(tmp_path):
    async with LocalCluster(2, data_dir=tmp_path, token=CREDENTIALS.token) as local:
        await store_table(local.address, "spread")
    async with EmbeddedCluster(tmp_path, CREDENTIALS, slots=4) as cluster:
        assert [worker.slots for worker in await live_workers(cluster.address, 2)] == [2, 2]
        assert await intact_tables(cluster.address) == ["spread"]


@pytest.mark.parametrize("delay_seconds", [0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08])
async def test_a_cancelled_start_leaves_nothing(tmp_path, delay_seconds):
    async def program():
        async with EmbeddedCluster(tmp_path / "data", CREDENTIALS):
            await asyncio.Future()

    of_other_tests = cluster_threads()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.create_task(program()), delay_seconds)
    for thread in cluster_threads() - of_other_tests:
        thread.join()
    assert list(tmp_path.iterdir()) == []


def test_promise_10_a_program_that_never_closes_it_still_exits_cleanly(tmp_path):
    done = subprocess.run([sys.executable, "-c", NEVER_CLOSES], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert list(tmp_path.iterdir()) == []
