"""A warning from a task, or from the client's own thread, is raised at the user's call."""

import warnings

import pytest

import gridbatch
from gridbatch.model.warnings import warn


def doubted(grid):
    def doubt(record):
        warn(gridbatch.InputWarning(f"Odd: {record.n}"), cause="odd")
        return {"n": record.n}

    return grid.from_records([{"n": n} for n in range(9)]).distribute("n", chunks=3).map(doubt)


@pytest.mark.parametrize(
    "action", [lambda t: t.collect(), lambda t: list(t.records()), lambda t: t.save("kept")]
)
def test_tasks_warn_once_for_each_cause_at_the_users_line(grid, action):
    with pytest.warns(gridbatch.InputWarning, match="Odd") as caught:
        action(doubted(grid))
    assert [each.filename for each in caught] == [__file__]


async def test_the_async_interface_warns_from_a_cluster(four_workers):
    async with gridbatch.connect(four_workers.address) as grid:
        with pytest.warns(gridbatch.InputWarning) as caught:
            assert len(await doubted(grid).collect()) == 9
            assert len([record async for record in doubted(grid).records()]) == 9
            await (await grid.submit({"kept": doubted(grid)})).wait()
        await grid.drop("kept")
    assert [each.filename for each in caught] == [__file__] * 3


def test_a_filter_can_make_a_warning_an_error(grid):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(gridbatch.InputWarning):
            doubted(grid).collect()
        assert grid.from_records([{"n": 1}]).count() == 1


def test_a_warning_comes_with_an_error_but_never_hides_it(grid):
    async def fail():
        warn(gridbatch.GridBatchWarning("Odd"))
        raise gridbatch.UsageError("Wrong")

    with pytest.warns(gridbatch.GridBatchWarning), pytest.raises(gridbatch.UsageError):
        grid._background.block(fail())
    with warnings.catch_warnings(action="error"), pytest.raises(gridbatch.UsageError):
        grid._background.block(fail())
