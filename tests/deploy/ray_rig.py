"""A Ray cluster on this machine, and ways to see what gridbatch has put on it."""

import contextlib
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from gridbatch.model.units import GIB, MIB

WAIT_SECONDS = 180


def add_ray_node(cluster, cores=1, **options):
    return cluster.add_node(num_cpus=cores, memory=4 * GIB, object_store_memory=80 * MIB, **options)


@contextlib.contextmanager
def three_ray_nodes():
    """Ray keeps its files, and gridbatch its default data folder, in the cluster's `.folder`."""
    # Not pytest's folder, whose path is too long for the sockets that Ray puts in it.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        cluster.folder = Path(folder)
        try:
            add_ray_node(cluster, cores=2, include_dashboard=False)
            add_ray_node(cluster)
            add_ray_node(cluster)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def until(condition):
    """Return what `condition` gives, once that is true."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(0.1)
    return found


def node_processes(folder, role=None):
    """The processes of the gridbatch nodes whose data is in `folder`, orphans included."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])[-4:-3] == ["--role"]
        and words[-1].startswith(str(folder))
        and role in (None, words[-3])
    ]


def processes_on(ray_node, folder, role):
    raylet = psutil.Process(ray_node.all_processes["raylet"][0].process.pid)
    return set(raylet.children(recursive=True)) & set(node_processes(folder, role))
