"""What RayCluster decides without Ray."""

import subprocess
import sys

import pytest

from gridbatch.cluster.launch.ray.shares import RayNode
from gridbatch.model.units import GIB

WITHOUT_RAY = """
import sys
sys.modules["ray"] = None
from gridbatch import *
try:
    RayCluster()
except GridBatchError as error:
    print(error)
"""


def test_without_ray_every_name_loads_and_the_error_names_the_extra():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_RAY], text=True)
    assert "gridbatch[ray]" in printed


@pytest.mark.parametrize("is_head", [False, True])
@pytest.mark.parametrize("cores", [1, 2, 3, 64])
@pytest.mark.parametrize("memory_bytes", [GIB // 2, 16 * GIB])
@pytest.mark.parametrize("wanted_slots", [None, 1, 4])
def test_what_is_reserved_fits_on_the_ray_node(is_head, cores, memory_bytes, wanted_slots):
    node = RayNode("id", "host", is_head, cores, memory_bytes)
    slots, task_bytes, worker = node.size_worker(wanted_slots, None)
    shares = [worker, *[node.head_role_share] * 2 * is_head]
    assert 1 <= slots == worker.cores <= (wanted_slots or cores)
    assert 0 < task_bytes < worker.memory_bytes
    assert sum(share.memory_bytes for share in shares) <= memory_bytes
    reserved_cores = sum(share.cores for share in shares)
    assert reserved_cores <= cores if wanted_slots else reserved_cores == cores
