import asyncio
import os

import pytest

from gridbatch.cluster.launch.folders import ClusterFolder, claim_node_dir
from gridbatch.cluster.launch.node_options import Role
from gridbatch.model.errors import StorageError


def test_workers_take_separate_directories_and_find_them_again(tmp_path):
    with claim_node_dir(tmp_path, Role.WORKER) as first:
        with claim_node_dir(tmp_path, Role.WORKER) as second:
            assert (first.name, second.name) == ("worker-0", "worker-1")
        with claim_node_dir(tmp_path, Role.WORKER) as restarted:
            assert restarted == second


async def test_a_later_comer_waits_to_learn_the_holders_address(tmp_path):
    async with ClusterFolder(tmp_path) as folder:
        later = asyncio.create_task(ClusterFolder(tmp_path).__aenter__())
        await asyncio.sleep(0)
        folder.publish("127.0.0.1:1234")
        with pytest.raises(StorageError, match=rf"process {os.getpid()}\..*127.0.0.1:1234"):
            await later


async def test_a_file_is_not_a_data_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StorageError, match=r"Cannot use .*file as a data folder"):
        await ClusterFolder(tmp_path / "file").__aenter__()
    assert (tmp_path / "file").read_text() == "mine"
