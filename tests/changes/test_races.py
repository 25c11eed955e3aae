"""Changes that run at once give the result of running them in some order."""

import asyncio
import contextlib
import random

import pytest

import gridbatch
from gridbatch import Upsert, field
from tests.changes.support import files_holding, of, values
from tests.storage.rig import eventually
from tests.storage.support import ask, flip_bit

ONE_MORE = {"n": field("n") + 1}


def interrupted(table, interruption):
    """The same records. When the first is met, `interruption` is called, and never again."""
    pending = [interruption]

    def pass_on(record):
        while pending:
            pending.pop()()
        return record

    return table.map(pass_on)


def test_an_upsert_whose_table_changes_under_it_is_planned_again(grid):
    def widen_and_append():
        grid.alter("t", add={"note": "string"})
        with grid.writer("t") as writer:
            writer.write([{"id": 2, "n": 20, "note": "new"}])

    of(grid, id=[1], n=[10]).save("t")
    counted = interrupted(grid.table("t"), widen_and_append).derive(**ONE_MORE)
    saved = grid.save({"t": counted, "log": of(grid, run=[1])}, mode={"t": Upsert("id")})
    assert [stage.name for stage in grid.last_job.stages].count("plan again") == 1
    assert values(saved["t"]) == [(1, 11, None), (2, 21, "new")]
    assert values(saved["log"]) == [(1,)]


def test_an_append_that_an_alter_overtakes_keeps_its_fields(grid):
    of(grid, id=[1], a=[10], b=[100]).distribute("id", chunks=1).save("t")
    alteration = {"drop": "b", "rename": {"a": "b", "id": "key"}, "add": {"a": "string"}}
    late = interrupted(of(grid, id=[2], a=[20], b=[200]), lambda: grid.alter("t", **alteration))
    assert values(late.save("t", mode="append")) == [(1, 10, None), (2, 20, None)]


async def test_updates_upserts_appends_and_compactions_at_once_lose_nothing(tmp_path):
    async with gridbatch.connect(data_dir=tmp_path, debug=True) as grid:
        creations = (of(grid, id=[k], n=[0]).distribute("id", chunks=2) for k in range(4))
        await asyncio.gather(*(each.save("t", mode="upsert") for each in creations))
        counted = grid.table("t").filter(field("id") < 4).derive(**ONE_MORE)
        for turn in range(2):
            await asyncio.gather(
                grid.update("t", ONE_MORE, where=field("id") < 4),
                grid.compact("t"),
                counted.save("t", mode="upsert"),
                of(grid, id=[4 + turn], n=[0]).save("t", mode="append"),
                grid.update("t", ONE_MORE, where=field("id") < 4),
                grid.erase("t", where=field("id") == 3),
                grid.erase("t", where=field("id") == 2 + turn),
            )
        found = await grid.table("t").sort("id").collect()
    assert found.to_pydict() == {"id": [0, 1, 4, 5], "n": [6, 6, 0, 0]}


@pytest.mark.slow
async def test_no_update_is_lost_or_doubled_while_nodes_are_killed():
    rng, num_clients, num_updates = random.Random(0), 3, 4
    progress = asyncio.Queue()

    async def add_ones(client):
        async with gridbatch.connect(cluster.address) as own:
            for number in range(num_updates):
                commit_id = f"{client} {number}"
                while not await own.has_commit("t", commit_id):
                    progress.put_nowait(None)
                    # A job that meets a kill may fail, or not know how it ended.
                    with contextlib.suppress(gridbatch.NetworkError, gridbatch.JobError):
                        await own.update("t", ONE_MORE, commit_id=commit_id)

    async def kill_in_turn(nodes):
        for node in nodes:
            for _ in range(rng.randint(2, 3)):
                await progress.get()
            await node.kill()
            await node.restart()

    async with (
        gridbatch.LocalCluster(workers=3, chunks=3, replicas=2) as cluster,
        gridbatch.connect(cluster.address) as grid,
    ):
        await of(grid, id=range(30), n=[0] * 30).distribute("id").save("t", keep="1h")
        victims = [cluster.workers[0], cluster.master, cluster.namenode, cluster.workers[1]]
        await asyncio.gather(kill_in_turn(victims), *map(add_ones, range(num_clients)))
        found = await grid.table("t").sort("id").collect()
        assert found.to_pydict() == {"id": [*range(30)], "n": [num_clients * num_updates] * 30}
        assert len(await grid.history("t")) == 1 + num_clients * num_updates


@pytest.mark.slow
async def test_changes_stay_local_are_repaired_and_are_erased_from_a_worker_that_was_away(tmp_path):
    secret = "Zq7#xK9!mW2$vB5%"
    options = {"workers": 3, "chunks": 6, "replicas": 2, "data_dir": tmp_path, "dead_after": 5}
    async with (
        gridbatch.LocalCluster(**options) as cluster,
        gridbatch.connect(cluster.address) as grid,
    ):
        names = [secret, *map(str, range(5_000))]
        await of(grid, name=names, seq=[1] * len(names)).distribute("name").save("t", keep="1h")
        mode = Upsert(latest_by="seq", delete_when=field("gone"))
        await of(grid, name=["1", "2"], seq=[2, 2], gone=[True, False]).save("t", mode=mode)
        assert grid.last_job.bytes_read_remote <= grid.last_job.bytes_shuffled + 5_000
        assert await grid.delete("t", where=field("name") == "3") == 1
        assert grid.last_job.bytes_read_remote == grid.last_job.bytes_shuffled == 0

        table = await ask(grid, "lookup", "t")
        kinds = [f for chunk in table.chunks for f in chunk.files if f not in chunk.segments]
        for file in kinds:
            flip_bit(next(tmp_path.glob(f"*/segments/{file.id}.parquet")), 10)
        problems = (await ask(grid, "fsck")).problems
        assert len(problems) == len(kinds) >= 2 and all("was damaged" in p for p in problems)

        async def is_repaired():
            return (await ask(grid, "fsck")).is_healthy

        await eventually(is_repaired)
        holder = next(p for p in files_holding(tmp_path, secret) if p.suffix == ".parquet")
        away = cluster.workers[int(holder.parts[0].removeprefix("worker-"))]
        await away.kill()
        assert await grid.erase("t", keys=of(grid, name=[secret])) == 1
        assert {path.parts[0] for path in files_holding(tmp_path, secret)} == {holder.parts[0]}
        await away.restart()
        assert files_holding(tmp_path, secret) == []
        assert await grid.table("t", version=1).count() == 5_000
        assert await grid.changes("t", 1).count() == 4
