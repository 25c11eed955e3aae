"""Clusters whose workers differ: one joins late, one is slow, each hashes text in its own way."""

import asyncio
import logging
import os
import re
import sys

import pyarrow as pa
import pytest

import gridbatch
from tests.cluster.holds import eventually
from tests.cluster.lab import ALL_IDS, IDS, sorted_ids

pytestmark = pytest.mark.slow

PROGRAM = """
import os, pathlib, sys, gridbatch
address, folder = sys.argv[1:]

def double(x):
    import beside_the_script
    return {"id": beside_the_script.double(x.id, folder), "worker": os.getppid()}

with gridbatch.sync.connect(address) as grid:
    ids = grid.from_records({"id": n} for n in range(8)).rechunk(8).save("ids")
    grid.submit({"doubled": ids.map(double)})
"""
MODULE = """
import os, pathlib, time

def double(number, folder):
    pathlib.Path(folder, f"{os.getpid()}-{os.getppid()}").touch()
    while not pathlib.Path(folder, "open").exists():
        time.sleep(0.01)
    return 2 * number
"""


async def test_a_worker_that_joins_late_gets_work_and_the_module_beside_the_script(tmp_path, gate):
    script, module = tmp_path / "script.py", tmp_path / "beside_the_script.py"
    script.write_text(PROGRAM)
    module.write_text(MODULE)
    async with gridbatch.LocalCluster(workers=1) as cluster:
        program = await asyncio.create_subprocess_exec(
            sys.executable, script, cluster.address, gate.folder
        )
        assert await program.wait() == 0
        module.unlink()
        await gate.reached()
        await cluster.add_worker()
        await eventually(lambda: len(gate.arrivals()) == 2)
        gate.open()
        async with gridbatch.connect(cluster.address) as grid:
            job = await grid.job((await grid.jobs())[-1].id)
            doubled = await (await job.wait())["doubled"].collect()
        assert doubled["id"].to_pylist() == list(range(0, 16, 2))
        assert set(doubled["worker"].to_pylist()) == {worker.pid for worker in cluster.workers}


async def test_promise_2_workers_with_different_hash_seeds_agree_on_groups():
    async with gridbatch.LocalCluster(workers=0, replicas=1, chunks=8) as cluster:
        for seed in "12":
            await cluster.add_worker(environment={"PYTHONHASHSEED": seed})
        async with gridbatch.connect(cluster.address) as grid:
            ids = await grid.from_arrow(pa.table({"id": ALL_IDS})).distribute("id").cache()
            words = ids.map(lambda x: {"word": f"word {x.id % 20}", "hash": hash("word")})
            groups = words.group(
                "word", lambda word, records: {"word": word, "hashes": [r.hash for r in records]}
            )
            found = (await groups.collect()).to_pylist()
            counted = words.mapreduce(lambda x: [(x.word, 1)], lambda _, ones: sum(ones))
            counts = (await counted.collect())["value"].to_pylist()
    assert len({value for group in found for value in group["hashes"]}) == 2
    assert [len(group["hashes"]) for group in found] == counts == [len(ALL_IDS) // 20] * 20


async def test_a_backup_task_finishes_for_a_worker_that_never_would(gate):
    def stall(batch):
        if os.environ.get("IS_STRAGGLER"):
            gate.wait()
        return batch

    async with gridbatch.LocalCluster(workers=2, replicas=2, chunks=12) as cluster:
        await cluster.add_worker(environment={"IS_STRAGGLER": "yes"})
        async with gridbatch.connect(cluster.address) as grid:
            ids = await grid.from_arrow(pa.table({"id": ALL_IDS})).distribute("id").cache()
            saved = await ids.map(stall, batch=True, schema=IDS).save("saved")
            assert grid.last_job.backup_tasks >= 1 and grid.last_job.retries == 0
            assert await sorted_ids(saved) == ALL_IDS


async def test_log_lines_name_the_job_and_the_task(capfd, caplog):
    def fail(_):
        raise ValueError("\x1b[2J")

    caplog.set_level(logging.DEBUG, "gridbatch")
    async with (
        gridbatch.LocalCluster(workers=1) as cluster,
        gridbatch.connect(cluster.address) as grid,
    ):
        with pytest.raises(gridbatch.JobError):
            await grid.from_records([{"id": 1}]).map(fail).count()
        job = grid.last_job.id
    logs, attempt = capfd.readouterr().err, rf"Job {job} stage 0 task 0 attempt \d+"
    for line in (
        rf"master .*Job {job} submitted",
        rf"worker-0 .*{attempt} started",
        rf"worker-0 .*{attempt} failed: .*ValueError",
        rf"master .*{attempt} failed on worker",
        rf"master .*Job {job} failed after",
    ):
        assert re.search(line, logs), line
    assert "\x1b" not in logs
