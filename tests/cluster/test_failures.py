"""Workers that die, hang or cannot be reached at awkward moments, and jobs that cannot finish."""

import asyncio
import contextlib
import ctypes
import functools
import os
import secrets
import shutil

import pyarrow as pa
import pytest

import gridbatch
from gridbatch.client.jobs import running
from gridbatch.model.graph import JobGraph
from gridbatch.model.version import PYTHON_VERSION, VERSION
from tests.cluster.holds import eventually
from tests.cluster.lab import (
    ALL_IDS,
    DEAD_AFTER_SECONDS,
    IDS,
    NUM_CHUNKS,
    NUM_RECORDS,
    held_at,
    new_name,
    sorted_ids,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def has_done(job, num_tasks):
    return (await job.report()).tasks_done == num_tasks


async def test_promise_3_a_mapper_with_random_keys_is_lost_after_it_was_read(lab, gate, tmp_path):
    keyed, first = pa.schema({"key": pa.int64(), "id": pa.int64()}), tmp_path / "first"

    def let_one_chunk_pass(batch):
        key = str(batch["key"][0])
        with contextlib.suppress(FileExistsError):
            first.symlink_to(key)
        if os.readlink(first) != key:
            gate.wait()
        return batch

    table = (
        lab.source.map(lambda x: {"key": secrets.randbelow(12), "id": x.id}, schema=keyed)
        .distribute("key", chunks=12, partition=lambda key: key)
        .map(let_one_chunk_pass, batch=True, schema=keyed)
    )
    job = await lab.grid.submit({(name := new_name()): table})

    async def is_one_consumer_done():
        return (await job.report()).stages[-1].tasks_done

    await eventually(is_one_consumer_done)
    await lab.cluster.workers[0].kill()
    gate.open()
    assert await sorted_ids((await job.wait())[name]) == ALL_IDS
    consumers = [a.task for a in await lab.attempts(job.id, "succeeded") if a.stage == 1]
    assert consumers.count(int(os.readlink(first))) == 2


async def test_promise_3_a_worker_dies_between_writing_and_reporting(lab):
    worker, to_master = lab.cluster.workers[0], lab.relays[lab.cluster.master]
    await lab.restart(worker, master=to_master.address)
    before = lab.segment_files()
    to_master.hold(b"in_the_report", inward=True)
    saving = asyncio.create_task(lab.source.rename({"id": "in_the_report"}).save(new_name()))
    await eventually(lambda: to_master.is_holding)
    assert lab.segment_files() - before
    await worker.kill()
    to_master.release(deliver=False)
    saved = await saving
    assert lab.grid.last_job.retries >= 1
    assert await sorted_ids(saved.rename({"in_the_report": "id"})) == ALL_IDS


@pytest.mark.slow
async def test_promise_7_a_function_that_holds_the_gil_does_not_cost_its_worker(lab):
    seconds = 2 * DEAD_AFTER_SECONDS

    def hold_the_gil(x):
        if x.id == 0:
            ctypes.PyDLL(None).sleep(seconds)
        return x

    assert await lab.source.map(hold_the_gil).count() == NUM_RECORDS
    assert lab.grid.last_job.retries == 0


async def test_promise_7_only_a_lost_workers_task_is_redone_and_on_another_replica(lab, gate):
    job = await lab.grid.submit({(name := new_name()): held_at(lab.source, gate)})
    await eventually(lambda: has_done(job, NUM_CHUNKS - 1))
    await lab.worker_with_pid((await gate.reached())[1]).kill()
    gate.open()
    assert await sorted_ids((await job.wait())[name]) == ALL_IDS
    (lost,) = await lab.attempts(job.id, "failed")
    redone = (await lab.attempts(job.id, "succeeded"))[-1]
    assert (redone.task, redone.worker != lost.worker) == (lost.task, True)
    assert (await job.report()).retries == 1


@pytest.mark.slow
@pytest.mark.parametrize("action", ["collect", "save"])
async def test_promise_7_a_worker_that_only_the_master_can_reach_is_worked_around(lab, action):
    lab.relays[lab.cluster.workers[0]].refuse()
    table = lab.source.derive(key=gridbatch.field("id") % 7).distribute("key", chunks=12)
    if action == "save":
        table = await table.save(new_name())
    assert await sorted_ids(table) == ALL_IDS


async def test_promise_7_a_function_that_keeps_killing_its_executor_is_named(lab):
    def crash(x):
        if x.id == 0:
            os.write(2, b"last words\n")
            os._exit(3)
        return x

    with pytest.raises(gridbatch.JobError) as raised:
        await lab.source.map(crash).count()
    assert raised.match(r"Task \d of stage 0 \(.*\) failed 4 times.*status 3.*\nlast words")
    assert await lab.source.count() == NUM_RECORDS


@pytest.mark.slow
async def test_promise_7_a_job_whose_input_is_gone_names_the_table_and_the_chunk(lab):
    before = lab.segment_files()
    fragile = await lab.source.save("fragile", replicas=1)
    file = min(lab.segment_files() - before)
    await next(w for w in lab.cluster.workers if (w.data_dir / "segments" / file).exists()).kill()
    with pytest.raises(gridbatch.GridBatchError, match=r"Chunk \d of table 'fragile'"):
        await fragile.collect()


async def test_promise_10_a_failed_job_leaves_no_file(lab, gate):
    def fail_last(x):
        if x.id == 0:
            gate.wait()
            raise ValueError("not this one")
        return x

    before, name = lab.segment_files(), new_name()
    table = lab.source.distribute("id", chunks=4).map(fail_last, schema=IDS)
    job = await lab.grid.submit({name: table})
    await eventually(lambda: lab.segment_files() - before)
    gate.open()
    with pytest.raises(gridbatch.JobError, match="not this one"):
        await job.wait()
    await lab.until_clean()
    await eventually(lambda: not lab.segment_files() - before)
    assert name not in await lab.grid.tables()


@pytest.mark.parametrize(
    ("field", "theirs", "ours"),
    [
        ("python_version", "Python 3.7", f"Python {PYTHON_VERSION}"),
        ("gridbatch_version", "gridbatch 0.0.1", f"gridbatch {VERSION}"),
    ],
)
async def test_a_client_of_another_version_is_told_both(lab, monkeypatch, field, theirs, ours):
    version = {field: theirs.split()[1]}
    monkeypatch.setattr(running, "JobGraph", functools.partial(JobGraph, **version))
    with pytest.raises(gridbatch.GridBatchError, match=f"client has.*{theirs}.*worker.*{ours}"):
        await lab.source.map(lambda x: x).count()


@pytest.mark.slow
async def test_promise_10_files_are_collected_though_both_head_nodes_die_as_a_job_ends(lab, gate):
    before, namenode, master = lab.segment_files(), lab.cluster.namenode, lab.cluster.master
    job = await lab.grid.submit({new_name(): held_at(lab.source, gate)})
    await eventually(lambda: lab.segment_files() - before)
    await namenode.kill()
    await job.cancel()
    await master.kill()
    await asyncio.gather(lab.restart(namenode), lab.restart(master))
    await eventually(lambda: not lab.segment_files() - before)
    assert (await job.report()).state == "cancelled"


async def test_promise_7_a_worker_that_cannot_write_is_worked_around(lab):
    await lab.until_clean()
    blocker = lab.cluster.workers[0].data_dir / "jobs"
    shutil.rmtree(blocker, ignore_errors=True)
    blocker.touch()
    try:
        assert await sorted_ids(lab.source.distribute("id", chunks=5)) == ALL_IDS
        assert lab.grid.last_job.retries >= 1
    finally:
        blocker.unlink()


@pytest.mark.parametrize(
    "damage", ["a flipped bit", pytest.param("a lost file", marks=pytest.mark.slow)]
)
async def test_promise_6_a_damaged_shuffle_file_is_made_again(lab, gate, damage):
    table = held_at(lab.source, gate).distribute("id", chunks=5)
    job = await lab.grid.submit({(name := new_name()): table})
    await eventually(lambda: has_done(job, NUM_CHUNKS - 1))
    done = {str(attempt.attempt) for attempt in await lab.attempts(job.id, "succeeded")}
    outputs = lab.cluster.data_dir.glob(f"*/jobs/{job.id}/output-*")
    victim = next(path for path in outputs if path.name.split("-")[-1] in done)
    if damage == "a lost file":
        victim.unlink()
    else:
        content = bytearray(victim.read_bytes())
        content[len(content) // 2] ^= 1
        victim.write_bytes(content)
    gate.open()
    assert await sorted_ids((await job.wait())[name]) == ALL_IDS
    assert (await job.report()).retries >= 2
