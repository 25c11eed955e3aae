"""Each kind of process is killed, or frozen, in each phase of a job that shuffles and saves."""

import asyncio
import contextlib

import psutil
import pyarrow as pa
import pytest
import pytest_asyncio

from tests.cluster.holds import eventually
from tests.cluster.lab import NUM_RECORDS, executors_of, new_name

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYED = pa.schema({"key": pa.int64(), "id": pa.int64()})
PHASES = ["map", "shuffle", "merge", "commit", "commit's reply"]
LOSES_WHAT_IS_HELD = {("worker", "shuffle"), ("name node", "commit's reply")}
FAULTS = ["executor", "worker", "master", "name node", "frozen worker"]
QUICK = {
    ("executor", "map"),
    ("worker", "shuffle"),
    ("name node", "merge"),
    ("master", "commit"),
}


def regrouped(source, phase=None, gate=None):
    def add_key(x):
        if phase == "map" and x.id == NUM_RECORDS // 2:
            gate.wait()
        return {"key": x.id * 7919 % 101, "id": x.id}

    def pass_on(x):
        if phase == "merge" and x.id == NUM_RECORDS // 2:
            gate.wait()
        return x

    shuffled = source.map(add_key, schema=KEYED).distribute("key")
    return shuffled.map(pass_on, schema=KEYED, keeps_index=True)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def calm_output(shared_lab):
    output = await (await regrouped(shared_lab.source).save("calm")).collect()
    assert sorted(output["id"].to_pylist()) == list(range(NUM_RECORDS))
    return output


def set_trap(lab, phase, name):
    """Return the relay that will hold the job up, in the phases in which no function runs."""
    if phase == "shuffle":
        relay = lab.relays[lab.cluster.workers[0]]
        relay.hold(b"PartPiece", inward=False)
    elif phase.startswith("commit"):
        relay = lab.relays[lab.cluster.namenode]
        is_request = phase == "commit"
        relay.hold(b"ApplyCommit" if is_request else name.encode(), inward=is_request)
    else:
        return None
    return relay


async def strike(lab, fault, worker):
    match fault:
        case "executor":
            for executor in executors_of(worker):
                with contextlib.suppress(psutil.NoSuchProcess):
                    executor.kill()
        case "worker":
            await worker.kill()
        case "master":
            await lab.restart(lab.cluster.master)
        case "name node":
            await lab.restart(lab.cluster.namenode)
        case "frozen worker":
            worker.freeze()
            await lab.until_dead(worker)
            worker.thaw()


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    ("fault", "phase"),
    [
        pytest.param(fault, phase, marks=() if (fault, phase) in QUICK else pytest.mark.slow)
        for fault in FAULTS
        for phase in PHASES
    ],
)
async def test_promises_3_and_7_the_output_is_that_of_a_calm_run(
    lab, gate, calm_output, fault, phase
):
    name, worker = new_name(), lab.cluster.workers[0]
    relay = set_trap(lab, phase, name)
    # An append shows a commit that is made twice, which replacing would hide.
    saving = asyncio.create_task(regrouped(lab.source, phase, gate).save(name, mode="append"))
    if relay:
        await eventually(lambda: relay.is_holding)
    else:
        worker = lab.worker_with_pid((await gate.reached())[1])
    await strike(lab, fault, worker)
    gate.open()
    if relay:
        relay.release(deliver=(fault, phase) not in LOSES_WHAT_IS_HELD)
    await saving
    if fault in ("executor", "worker", "frozen worker") and not relay:
        assert lab.grid.last_job.retries >= 1
    assert await lab.grid.table(name).collect() == calm_output
    await lab.mend()
    await lab.until_clean()
    await lab.grid.drop(name)


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["map", "merge"])
async def test_promise_7_a_job_ends_while_a_worker_stays_frozen(lab, gate, calm_output, phase):
    saving = asyncio.create_task(regrouped(lab.source, phase, gate).save(new_name()))
    lab.worker_with_pid((await gate.reached())[1]).freeze()
    gate.open()
    saved = await saving
    assert await saved.collect() == calm_output
    await lab.mend()
    assert await saved.collect() == calm_output


@pytest.mark.slow
async def test_promise_7_a_submitted_job_survives_every_node_being_killed(lab, gate, calm_output):
    name = new_name()
    job = await lab.grid.submit({name: regrouped(lab.source, "merge", gate)}, mode="append")
    await gate.reached()
    await asyncio.gather(*(node.kill() for node in lab.cluster.nodes))
    gate.open()
    await asyncio.gather(*map(lab.restart, lab.cluster.nodes))
    assert await (await job.wait())[name].collect() == calm_output


@pytest.mark.parametrize("is_in_time", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_promise_4_a_resumed_job_is_cancelled_only_if_it_saves_nothing(lab, gate, is_in_time):
    name = new_name()
    relay = set_trap(lab, "commit", name)
    gate.open()
    job = await lab.grid.submit({name: regrouped(lab.source, "map", gate).map(dict)})
    await eventually(lambda: relay.is_holding)
    for path in list(gate.folder.iterdir()):
        path.unlink()
    await lab.restart(lab.cluster.master)
    await gate.reached()  # The new master has found no commit, and runs the job again.
    if is_in_time:
        relay.release()

        async def is_saved():
            return name in await lab.grid.tables()

        await eventually(is_saved)
    await job.cancel()
    relay.release()
    await lab.until_clean()
    assert (await job.report()).state == ("succeeded" if is_in_time else "cancelled")
    assert (name in await lab.grid.tables()) == is_in_time
