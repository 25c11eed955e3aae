"""Submitting, sharing, cancelling and interrupting jobs, and stopping nodes under them."""

import asyncio
import secrets
import signal
import sys

import pyarrow as pa
import pytest

import gridbatch
from tests.cluster.holds import eventually
from tests.cluster.lab import (
    ALL_IDS,
    IDS,
    NUM_RECORDS,
    executors_of,
    held_at,
    new_name,
    sorted_ids,
)
from tests.cluster.startup import until_gone

pytestmark = pytest.mark.asyncio(loop_scope="module")

STUCK_PROGRAM = """
import asyncio, os, pathlib, sys, time, gridbatch
address, folder, style = sys.argv[1:]

def stuck(x):
    pathlib.Path(folder, f"{os.getpid()}-{os.getppid()}").touch()
    time.sleep(3600)

async def main():
    async with gridbatch.connect(address) as grid:
        await grid.table("source").map(stuck).save("interrupted")

if style == "async":
    asyncio.run(main())
else:
    with gridbatch.sync.connect(address) as grid:
        grid.table("source").map(stuck).save("interrupted")
"""


async def test_a_submitted_job_outlives_its_client_and_another_can_wait_for_it(lab, gate):
    async with gridbatch.connect(lab.cluster.address) as grid:
        uploaded = grid.from_arrow(pa.table({"id": ALL_IDS}))
        job_id = (await grid.submit({(name := new_name()): held_at(uploaded, gate)})).id
    await gate.reached()
    assert [(r.id, r.state) for r in await lab.grid.jobs()][-1] == (job_id, "running")
    gate.open()
    assert await sorted_ids((await (await lab.grid.job(job_id)).wait())[name]) == ALL_IDS
    assert {r.id: r.state for r in await lab.grid.jobs()}[job_id] == "succeeded"


async def test_promise_10_a_cancelled_job_stops_leaves_nothing_and_stays_cancelled(lab, gate):
    before, name = lab.segment_files(), new_name()
    job = await lab.grid.submit({name: held_at(lab.source, gate)})
    executor, _ = await gate.reached()
    await eventually(lambda: lab.segment_files() - before)
    await job.cancel()
    await until_gone([executor])
    await lab.until_clean()
    await lab.restart(lab.cluster.master)
    with pytest.raises(gridbatch.GridBatchError, match="cancelled"):
        await job.wait()
    await eventually(lambda: not lab.segment_files() - before)
    assert name not in await lab.grid.tables()


async def test_cancelling_a_finished_job_changes_nothing_and_an_unknown_one_is_an_error(lab):
    job = await lab.grid.submit({(name := new_name()): lab.source})
    await job.wait()
    await job.cancel()
    assert (await job.report()).state == "succeeded"
    assert await lab.grid.table(name).count() == NUM_RECORDS
    with pytest.raises(gridbatch.GridBatchError, match="no job 'nonsense'"):
        await lab.grid.job("nonsense")


async def test_a_later_job_gets_the_next_free_slot_and_ends_first(lab, gate):
    def hold(batch):
        gate.wait()
        return batch

    many = await lab.source.rechunk(30).cache()
    large = await lab.grid.submit({new_name(): many.map(hold, batch=True, schema=IDS)})
    await eventually(lambda: len(gate.arrivals()) == 3)
    small = await lab.grid.submit({new_name(): lab.source})
    gate.open()
    await asyncio.gather(small.wait(), large.wait())
    last_small, last_large = [(await lab.attempts(j.id, "succeeded"))[-1] for j in (small, large)]
    assert last_small.attempt < last_large.attempt


@pytest.mark.parametrize(
    ("style", "number"),
    [
        ("blocking", signal.SIGINT),
        pytest.param("async", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("async", signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
async def test_promise_10_the_job_of_an_interrupted_program_is_cancelled(lab, gate, style, number):
    program = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", STUCK_PROGRAM, lab.cluster.address, gate.folder, style),
        stderr=asyncio.subprocess.PIPE,
        # A shell that starts the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        await gate.reached()
    finally:
        program.send_signal(number)
        _, errors = await program.communicate()
    assert program.returncode == -number, errors

    async def is_cancelled():
        return (await lab.grid.jobs())[-1].state == "cancelled"

    assert await (is_cancelled() if number == signal.SIGINT else eventually(is_cancelled))
    await until_gone(executor for executor, _ in gate.arrivals())
    await lab.until_clean()
    assert "interrupted" not in await lab.grid.tables()


@pytest.mark.parametrize(
    "role", ["worker", "master", pytest.param("namenode", marks=pytest.mark.slow)]
)
async def test_sigterm_stops_a_node_cleanly_and_a_waiting_client_gets_its_result(lab, gate, role):
    reading = asyncio.create_task(sorted_ids(held_at(lab.source, gate)))
    worker = lab.worker_with_pid((await gate.reached())[1])
    node = worker if role == "worker" else getattr(lab.cluster, role)
    children = executors_of(node)
    await node.stop()
    assert node.process.returncode == 0
    assert not [child for child in children if child.is_running()]
    assert not list(node.data_dir.glob("jobs/*"))
    await lab.restart(node)
    gate.open()
    assert await reading == ALL_IDS


@pytest.mark.parametrize("role", ["worker", pytest.param("master", marks=pytest.mark.slow)])
async def test_promise_7_a_result_that_is_lost_while_it_is_read_is_made_again(lab, role):
    schema = IDS.append(pa.field("pad", pa.string()))
    padded = lab.source.map(lambda x: {"id": x.id, "pad": str(x.id) * 1000}, schema=schema)
    calm = await padded.collect()
    worker = lab.cluster.workers[0]
    lab.relays[worker].hold(b"PartPiece", inward=False)
    reading = asyncio.create_task(padded.collect())
    await eventually(lambda: lab.relays[worker].is_holding)
    await lab.restart(worker if role == "worker" else lab.cluster.master)
    lab.relays[worker].release(deliver=False)
    assert await reading == calm


async def test_promise_3_a_random_result_that_is_lost_half_read_is_an_error(lab):
    batches = lab.source.map(lambda x: {"id": secrets.randbits(60)}, schema=IDS).batches()
    await anext(batches)
    await lab.cluster.master.kill()
    await lab.until_clean()
    await lab.restart(lab.cluster.master)
    with pytest.raises(gridbatch.JobError, match="came out differently"):
        async for _ in batches:
            pass
