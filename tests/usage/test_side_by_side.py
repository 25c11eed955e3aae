"""One async program that runs several actions at once."""

import asyncio

import pytest

import gridbatch
from tests.client.support import numbers


@pytest.fixture
async def async_grid(grid):
    async with gridbatch.connect(grid.address) as connection:
        yield connection


async def test_appends_that_race_to_create_a_table_all_land(async_grid):
    parts = [numbers(async_grid, count).distribute("id", chunks=2) for count in (1, 2, 3)]
    await asyncio.gather(*(part.save("t", mode="append") for part in parts))
    about = await async_grid.table("t").describe()
    assert (about.num_records, about.index) == (6, ["id"])


async def test_racing_saves_with_one_commit_id_land_once(async_grid):
    table = numbers(async_grid, 3)
    await asyncio.gather(*(table.save("t", mode="append", commit_id="day") for _ in range(3)))
    assert await async_grid.table("t").count() == 3


async def test_actions_run_inside_and_after_an_unfinished_iteration(async_grid):
    table = await numbers(async_grid, 10).rechunk(3).cache()
    counts = []
    async for record in table.records():
        counts.append(await table.limit(record.id).count())
        if record.id == 2:
            break
    assert (counts, await table.count()) == ([0, 1, 2], 10)
