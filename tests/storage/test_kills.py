"""Promises 4 and 5 with real processes, killed at each step of a write and of its commit."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

import gridbatch
from tests.storage.rig import eventually
from tests.storage.support import are_settled, ask, segments_of

pytestmark = pytest.mark.slow

STEPS = ("allotted", "sending", "syncing", "half-renamed", "installed", "committing", "committed")
IDS = range(40)
PROGRAM = f"""
import os, pathlib, sys
import gridbatch
_, data_dir, step, day = sys.argv
with gridbatch.sync.connect(data_dir=data_dir, debug=True) as grid:
    table = grid.from_records(dict(id=number, day=int(day)) for number in {IDS})
    pathlib.Path(os.environ["TRIPWIRE_DIR"], step).write_text(str(os.getpid()))
    grid.save(dict(plain=table, indexed=table.distribute("id")), mode="append")
"""


@pytest.fixture(autouse=True)
def tripwire(tmp_path, monkeypatch):
    paths = [Path(__file__).with_name("tripwire"), Path(gridbatch.__file__).parents[1]]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    monkeypatch.setenv("TRIPWIRE_DIR", str(tmp_path))


@pytest.fixture
async def cluster():
    async with gridbatch.LocalCluster(workers=2, chunks=2, replicas=2) as cluster:
        yield cluster


def records(day):
    return [{"id": number, "day": day} for number in IDS]


async def stream(grid, day):
    async with grid.writer("plain") as writer:
        await writer.write(records(day))


async def save_both(grid, day):
    table = grid.from_records(records(day))
    await grid.save({"plain": table, "indexed": table.distribute("id")}, mode="append")


async def days_in(grid, name):
    """The days of a table, each of which must be there whole and once."""
    found = (await grid.table(name).collect()).to_pylist()
    days = sorted({record["day"] for record in found})
    assert sorted(found, key=lambda r: (r["day"], r["id"])) == [r for d in days for r in records(d)]
    return days


async def kill_at(step, victims, folder, writing):
    """Return once the victims are back and the write has ended."""
    draft = folder / "draft"
    draft.write_text(" ".join(str(node.pid) for node in victims))
    draft.rename(folder / step)
    task = asyncio.create_task(writing)
    await eventually(lambda: all(node.process.poll() is not None for node in victims))
    await asyncio.gather(*(node.restart() for node in victims))
    await task


async def is_clean(grid, worker_dirs):
    tables = [await ask(grid, "lookup", name) for name in await grid.tables()]
    needed = {segment.id for table in tables for segment in segments_of(table)}
    return are_settled(await ask(grid, "table_health")) and all(
        {path.stem for path in (folder / "segments").iterdir()} == needed
        and not any((folder / "damaged").iterdir())
        for folder in worker_dirs
    )


@pytest.mark.parametrize("role", ["namenode", "master", "worker", "all"])
@pytest.mark.parametrize("write", [stream, save_both])
async def test_promise_5_a_write_survives_a_kill_at_each_step(cluster, tmp_path, role, write):
    victims = [node for node in cluster.nodes[:3] if node.role == role] or cluster.nodes
    async with gridbatch.connect(cluster.address) as grid:
        await save_both(grid, 0)
        for day, step in enumerate(STEPS, start=1):
            await kill_at(step, victims, tmp_path, write(grid, day))
    # A client keeps the versions that it saved, so only another can see them collected.
    async with gridbatch.connect(cluster.address) as grid:
        every_day = list(range(len(STEPS) + 1))
        assert await days_in(grid, "plain") == every_day
        assert await days_in(grid, "indexed") == (every_day if write is save_both else [0])
        await eventually(lambda: is_clean(grid, [node.data_dir for node in cluster.workers]))
        assert (await ask(grid, "fsck")).is_healthy


async def test_promise_4_a_program_killed_with_its_cluster_leaves_both_tables_or_neither(tmp_path):
    data_dir, days = tmp_path / "data", [0]
    async with gridbatch.connect(data_dir=data_dir, debug=True) as grid:
        await save_both(grid, 0)
    for day, step in enumerate(STEPS, start=1):
        if step == "sending":  # An embedded cluster's only worker sends to nobody.
            continue
        command = [sys.executable, "-c", PROGRAM, data_dir, step, str(day)]
        program = await asyncio.create_subprocess_exec(*command)
        assert await program.wait() == -signal.SIGKILL
        days += [day] * (step == "committed")
        async with gridbatch.connect(data_dir=data_dir, debug=True) as grid:
            assert await days_in(grid, "plain") == await days_in(grid, "indexed") == days
            await eventually(lambda: is_clean(grid, [data_dir / "worker-0"]))
