"""The async interface, and a connection's life."""

import asyncio
import socket

import psutil
import pyarrow as pa
import pytest

import gridbatch
from tests.client.support import numbers


async def test_tables_outlive_the_program_and_processes_do_not(tmp_path):
    before = set(psutil.Process().children())
    async with gridbatch.connect(data_dir=tmp_path / "data") as grid:
        saved = await numbers(grid, 100).distribute("id").save("t")
        await saved.cache()
    assert set(psutil.Process().children()) <= before
    with pytest.raises(gridbatch.UsageError, match="closed"):
        await saved.count()
    async with gridbatch.connect(data_dir=tmp_path / "data") as grid:
        assert await grid.tables() == ["t"]
        assert await grid.table("t").join(grid.table("t")).count() == 100
        assert grid.last_job.bytes_shuffled == 0


async def test_a_program_that_stores_nothing_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = await gridbatch.connect()
    assert (await (await numbers(grid, 3).cache()).first()).id == 0
    await grid.close()
    assert list(tmp_path.iterdir()) == []


async def test_actions_run_side_by_side_and_iterate_in_order(four_workers):
    async with gridbatch.connect(four_workers.address) as grid:
        table = numbers(grid, 50).rechunk(7)
        assert await asyncio.gather(*(table.limit(n).count() for n in range(4))) == [0, 1, 2, 3]
        assert [record.id async for record in table.records()] == list(range(50))
        assert [len(batch) async for batch in table.batches()] == [8, 7, 7, 7, 7, 7, 7]


async def test_the_blocking_interface_works_inside_a_running_loop(four_workers):
    with gridbatch.sync.connect(four_workers.address) as grid:
        assert [record.id for record in numbers(grid, 3).records()] == [0, 1, 2]


async def test_a_submitted_job_outlives_its_client(four_workers):
    async with gridbatch.connect(four_workers.address) as grid:
        job_id = (await grid.submit({"later": numbers(grid, 9).map(dict).distribute("id")})).id
    async with gridbatch.connect(four_workers.address) as grid:
        saved = await (await grid.job(job_id)).wait()
        assert await saved["later"].count() == 9
        assert job_id in [job.id for job in await grid.jobs()]
        await grid.drop("later")


async def test_cancelling_an_action_cancels_its_job(four_workers):
    started = asyncio.Event()
    server = await asyncio.start_server(lambda reader, writer: started.set(), "127.0.0.1", 0)
    address = server.sockets[0].getsockname()

    def wait_for_ever(x):
        with socket.create_connection(address) as connection, socket.socket() as listener:
            listener.bind((connection.getsockname()[0], 0))
            listener.listen()
            listener.accept()

    async with gridbatch.connect(four_workers.address) as grid:
        action = asyncio.create_task(numbers(grid, 1).map(wait_for_ever).save("never"))
        await started.wait()
        job = await grid.job((await grid.jobs())[-1].id)
        action.cancel()
        with pytest.raises(gridbatch.JobCancelledError):
            await job.wait()
        assert "never" not in await grid.tables()
    server.close()


async def test_many_clients_write_one_table_at_once(four_workers):
    async def write(number):
        async with gridbatch.connect(four_workers.address) as grid, grid.writer("many") as writer:
            await writer.write(pa.record_batch({"id": range(100 * number, 100 * number + 100)}))

    await asyncio.gather(*map(write, range(5)))
    async with gridbatch.connect(four_workers.address) as grid:
        assert sorted((await grid.table("many").collect())["id"].to_pylist()) == list(range(500))
        await grid.drop("many")


async def test_an_unreachable_master_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(gridbatch.UnreachableError, match=address):
            await gridbatch.connect(address)


def test_embedded_settings_are_refused_for_a_cluster(four_workers):
    with pytest.raises(gridbatch.UsageError, match="slots applies only to an embedded cluster"):
        gridbatch.connect(four_workers.address, slots=2)


def test_a_notebook_shows_the_schema_as_text(grid):
    table = grid.from_records([{"<b>": 1}])
    assert "<td>&lt;b&gt;</td>" in table._repr_html_()
    assert "<td>&lt;b&gt;</td><td>int64</td>" in table.save("t")._repr_html_()
    job = grid.submit({"u": table})
    job.wait()
    assert "<progress value='1' max='1'>" in job._repr_html_()


def test_every_public_name_loads():
    assert all(getattr(gridbatch, name) for name in gridbatch.__all__)
