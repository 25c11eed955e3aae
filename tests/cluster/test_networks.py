"""Whole clusters on networks that cannot be trusted: one that is overheard, one that is cut."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

import gridbatch
from gridbatch.model.errors import AuthenticationError
from gridbatch.net.credentials import TLS_VARIABLES
from tests.cluster.holds import eventually
from tests.cluster.lab import ALL_IDS, DEAD_AFTER_SECONDS, sorted_ids
from tests.cluster.startup import CHECKOUT
from tests.namespaces import network

GRIDBATCH = [sys.executable, "-m", "gridbatch"]
PROGRAM = """
import json, os, pathlib, sys, time, gridbatch
address, folder = sys.argv[1:]

def total(key, records):
    if key == 0:
        pathlib.Path(folder, f"{os.getpid()}-{os.getppid()}").touch()
        while not pathlib.Path(folder, "open").exists():
            time.sleep(0.01)
    return {"key": key, "ids": [record.id for record in records]}

with gridbatch.sync.connect(address) as grid:
    ids = grid.from_records({"id": n} for n in range(1000)).distribute("id").save("ids")
    groups = ids.derive(key=gridbatch.field("id") % 10).group("key", total).save("groups")
    retries = grid.last_job.retries
    print(json.dumps([retries, {r.key: sorted(r.ids) for r in groups.records()}]))
"""


@pytest.fixture
def tls_environment(tmp_path):
    """Certificates made by the very commands that the manual gives."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make certificates")
    manual = (CHECKOUT / "docs/security.md").read_text()
    (commands,) = re.findall(r"```console\n(openssl .*?)```", manual, re.DOTALL)
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, check=True, capture_output=True)
    files = (str(tmp_path / name) for name in ("node.pem", "node.key", "ca.pem"))
    return dict(zip(TLS_VARIABLES, files, strict=True))


async def test_promise_9_a_cluster_with_tls_runs_jobs_and_admits_only_its_own(
    tls_environment, monkeypatch
):
    for variable, path in tls_environment.items():
        monkeypatch.setenv(variable, path)
    async with gridbatch.LocalCluster(workers=2, chunks=4) as cluster:
        async with gridbatch.connect(cluster.address) as grid:
            ids = await grid.from_arrow(pa.table({"id": ALL_IDS})).distribute("id").save("ids")
            assert await sorted_ids(ids.distribute("id", chunks=3)) == ALL_IDS
            assert grid.last_job.bytes_read_remote
        for node in cluster.nodes:
            with pytest.raises(AuthenticationError, match="different token"):
                async with gridbatch.connect(node.address, token="not the cluster's"):
                    pass
        for variable in tls_environment:
            monkeypatch.delenv(variable)
        for node in cluster.nodes:
            with pytest.raises(AuthenticationError, match="uses TLS, and this program does not"):
                async with gridbatch.connect(node.address):
                    pass


@pytest.mark.slow
@pytest.mark.parametrize("heals", ["during the job", "after the job"])
async def test_promise_7_a_worker_is_cut_off_and_comes_back(tmp_path, gate, heals):
    environment = os.environ | {"GRIDBATCH_TOKEN": "the token of the partition test"}
    with network("namenode", "master", "client", "one", "two", "three") as hosts:
        namenode, master = f"{hosts['namenode'].ip}:7401", f"{hosts['master'].ip}:7400"

        def start(name, role, port, *flags):
            addresses = ("--listen", f"0.0.0.0:{port}", "--advertise", f"{hosts[name].ip}:{port}")
            flags = ("--role", role, "--data-dir", tmp_path / name, *addresses, *flags)
            return hosts[name].start(*GRIDBATCH, "node", *flags, env=environment)

        def ask(*arguments, **options):
            command = (*GRIDBATCH, *arguments, "--address", master)
            return hosts["client"].run(*command, env=environment, **options)

        def num_workers():
            return len(json.loads(ask("status", "--json").stdout)["workers"])

        shape = ("--chunks", 6, "--replicas", 2, "--dead-after", f"{DEAD_AFTER_SECONDS}s")
        start("namenode", "namenode", 7401, *shape)
        start("master", "master", 7400, "--namenode", namenode)
        workers = {
            start(name, "worker", 7402, "--master", master, "--slots", 1).pid: hosts[name]
            for name in ("one", "two", "three")
        }
        ask("status", "--wait-workers", 3)
        program = hosts["client"].start(
            *(sys.executable, "-c", PROGRAM, master, gate.folder),
            env=environment,
            stdout=subprocess.PIPE,
        )
        victim = workers[(await gate.reached())[1]]
        victim.cut()
        await eventually(lambda: num_workers() == 2)
        gate.open()  # The worker that is cut off finishes its task too, and must not be heard.
        if heals == "during the job":
            victim.heal()
        output, _ = await asyncio.to_thread(program.communicate)
        retries, groups = json.loads(output)
        assert groups == {str(key): list(range(key, 1000, 10)) for key in range(10)}
        assert retries >= 1
        victim.heal()
        ask("status", "--wait-workers", 3)
        await eventually(lambda: not list(tmp_path.glob("*/jobs/*")))
        await eventually(lambda: ask("fsck", check=False).returncode == 0)
