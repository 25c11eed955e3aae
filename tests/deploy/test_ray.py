"""RayCluster on three Ray nodes. Each test leaves three, so they can share them."""

import contextlib
import json
import logging
import os
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import gridbatch
from gridbatch.model.units import GIB
from gridbatch.net.credentials import TLS_VARIABLES
from tests.deploy.ray_rig import add_ray_node, node_processes, processes_on, three_ray_nodes, until
from tests.isolation import isolated

CHECKOUT = Path(__file__).parents[2]
AUDIT = [sys.executable, CHECKOUT / "examples/audit.py", "2000"]
KILLED_PROGRAM = """
import asyncio, signal, gridbatch

async def main():
    async with gridbatch.RayCluster(data_dir="tables"):
        signal.raise_signal(signal.SIGKILL)

asyncio.run(main())
"""

# These tests block their event loop throughout, as a program that uses gridbatch.sync does.


@pytest.fixture(scope="class")
def ray_nodes():
    with three_ray_nodes() as cluster:
        yield cluster


@contextlib.contextmanager
def running_audit(address, folder):
    environment = os.environ | {"GRIDBATCH_ADDRESS": address}
    with subprocess.Popen(AUDIT, env=environment, cwd=folder, stdout=subprocess.PIPE) as audit:
        try:
            yield audit
        finally:
            audit.kill()


def findings(audit):
    printed, _ = audit.communicate()
    assert audit.returncode == 0
    return json.loads(printed)


def live_workers(grid):
    return {worker.id: worker for worker in grid.status().workers}


def reserved(resource):
    import ray

    return ray.cluster_resources()[resource] - ray.available_resources().get(resource, 0)


@isolated
@pytest.mark.slow
@pytest.mark.timeout(1500)
class TestOnThreeNodes:
    async def test_the_audit_gives_the_embedded_answers_while_nodes_come_and_go(
        self, ray_nodes, tmp_path
    ):
        with running_audit("", tmp_path) as audit:
            expected = findings(audit)
        # Without backup tasks, a job cannot end while one of its tasks is held up.
        options = {"data_dir": tmp_path, "chunks": 8, "backup_tasks": False, "dead_after": "15s"}
        async with gridbatch.RayCluster(ray_address=ray_nodes.address, **options) as cluster:
            with gridbatch.sync.connect(cluster.address) as grid:
                with running_audit(cluster.address, tmp_path) as audit:
                    assert findings(audit) == expected

                doomed = next(iter(ray_nodes.worker_nodes))
                (worker,) = processes_on(doomed, tmp_path, "worker")
                (executor,) = worker.children()
                identity = json.loads(Path(worker.cmdline()[-1], "identity.json").read_text())
                executor.suspend()
                with running_audit(cluster.address, tmp_path) as audit:
                    until(lambda: live_workers(grid)[identity["node_id"]].tasks_running)
                    ray_nodes.remove_node(doomed, allow_graceful=False)
                    assert findings(audit) == expected
                assert sum(job.retries for job in grid.jobs()) > 0
                assert len(live_workers(grid)) == 2
                until(lambda: not executor.is_running())

                newcomer = add_ray_node(ray_nodes, cores=2)
                until(lambda: len(live_workers(grid)) == 3)
                assert len(processes_on(newcomer, tmp_path, "worker")) == 1
                assert sorted(worker.slots for worker in live_workers(grid).values()) == [1, 1, 2]
        assert not node_processes(tmp_path)

    async def test_tables_outlive_every_actor_and_the_token_stays_secret(
        self, ray_nodes, caplog, capfd
    ):
        import ray

        caplog.set_level(logging.DEBUG, "gridbatch")
        token, folder = secrets.token_hex(16), ray_nodes.folder
        ray.init(ray_nodes.address)
        async with gridbatch.RayCluster(token=token, slots=1, memory="1GiB", chunks=4) as cluster:
            with gridbatch.sync.connect(cluster.address, token=token) as grid:
                grid.from_records({"n": n} for n in range(100)).distribute("n").save("numbers")
                for role in ("namenode", "master", "worker"):
                    assert len(processes_on(ray_nodes.head_node, folder, role)) == 1
                until(lambda: reserved("CPU") == 3 + 1)
                assert reserved("memory") > 3 * GIB

                nodes = node_processes(folder)
                assert len(nodes) == 5
                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        assert token not in str((process.cmdline(), process.environ()))
                crashed = node_processes(folder, "worker")[0]
                crashed.kill()
                for node in set(nodes) - {crashed}:
                    node.parent().kill()  # Its actor.
                until(lambda: len(set(node_processes(folder)) - set(nodes)) == 5)
            wait = ["status", "--wait-workers", "3", "--address", cluster.address]
            environment = os.environ | {"GRIDBATCH_TOKEN": token}
            subprocess.run([sys.executable, "-m", "gridbatch", *wait], env=environment, check=True)
        assert not node_processes(folder)
        until(lambda: reserved("CPU") == reserved("memory") == 0)

        async with (
            gridbatch.RayCluster(token=token) as cluster,
            gridbatch.connect(cluster.address, token=token) as grid,
        ):
            assert await grid.table("numbers").map(lambda x: {"m": x.n}).count() == 100
        ray.shutdown()

        files = [path for path in folder.rglob("*") if path.is_file()]
        written = b"".join(path.read_bytes() for path in files).decode("latin-1")
        assert "Joined the master" in written  # The nodes' logs are among them.
        assert token not in written + caplog.text + "".join(capfd.readouterr())

    async def test_a_ray_node_that_has_just_died_does_not_stop_a_start(self, ray_nodes, tmp_path):
        ray_nodes.remove_node(add_ray_node(ray_nodes), allow_graceful=False)
        async with (
            gridbatch.RayCluster(ray_address=ray_nodes.address, data_dir=tmp_path) as cluster,
            gridbatch.connect(cluster.address) as grid,
        ):
            assert len((await grid.status()).workers) == 3

    async def test_what_stops_a_start_is_named_and_nothing_is_left(self, ray_nodes, tmp_path):
        import ray

        async def start(**options):
            async with gridbatch.RayCluster(**{"data_dir": tmp_path} | options):
                pass

        ray.init(ray_nodes.address, ignore_reinit_error=True)
        with pytest.raises(gridbatch.UsageError, match=r"memory is .* Ray node .* has only"):
            await start(memory="1TiB")
        (tmp_path / "file").touch()
        with pytest.raises(gridbatch.StorageError, match=r"namenode on Ray node .*file"):
            await start(data_dir=tmp_path / "file")

        hog = ray.util.placement_group([{"CPU": 2, "node:__internal_head__": 0.01}])
        await hog.ready()
        with pytest.raises(gridbatch.GridBatchError, match=r"namenode .* needs 0\.5 CPU"):
            await start(start_timeout="2s")
        ray.util.remove_placement_group(hog)
        until(lambda: reserved("CPU") == reserved("memory") == 0)
        assert not node_processes(tmp_path)
        ray.shutdown()

    async def test_every_node_speaks_tls_if_the_program_does(
        self, ray_nodes, tmp_path, certify, monkeypatch
    ):
        hosts = {node.node_ip_address for node in ray_nodes.list_all_nodes()}
        tls = certify("ray", ",".join(f"IP:{host}" for host in hosts))
        with monkeypatch.context() as patch:  # Ray's nodes were started without these.
            for variable, path in zip(TLS_VARIABLES, (tls.cert, tls.key, tls.ca), strict=True):
                patch.setenv(variable, str(path))
            cluster = gridbatch.RayCluster(ray_address=ray_nodes.address, data_dir=tmp_path)
            async with cluster, gridbatch.connect(cluster.address) as grid:
                numbers = grid.from_records({"n": n} for n in range(100))
                saved = await numbers.distribute("n", chunks=6).save("numbers")
                ordered = await saved.sort("n").collect()
                assert ordered["n"].to_pylist() == list(range(100))

                status = await grid.status()
                addresses = [cluster.address, status.namenode_address]
                addresses += [worker.address for worker in status.workers]
                assert len(addresses) == 5
                patch.undo()
                for address in addresses:
                    with pytest.raises(gridbatch.AuthenticationError, match="uses TLS, and this"):
                        await gridbatch.connect(address)

    def test_the_program_in_the_manual_runs(self, ray_nodes, tmp_path):
        (program,) = re.findall(
            r"```python\n(.*?)```", (CHECKOUT / "docs/ray.md").read_text(), re.S
        )
        printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
        assert "2 scans share a barcode" in printed

    def test_promise_10_no_node_outlives_a_killed_program(self, ray_nodes, tmp_path):
        finished = subprocess.run([sys.executable, "-c", KILLED_PROGRAM], cwd=tmp_path)
        assert finished.returncode == -signal.SIGKILL
        assert len(list(tmp_path.glob("tables/*/identity.json"))) == 5
        until(lambda: not node_processes(tmp_path))
