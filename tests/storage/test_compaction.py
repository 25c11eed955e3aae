import asyncio
import itertools
import math

import pytest

import gridbatch
from gridbatch.model.tables import Layout, SaveMode, Target
from gridbatch.storage import messages
from gridbatch.storage.namenode.compaction import QUIET_SECONDS
from tests.storage.rig import eventually
from tests.storage.simulated_cluster import Write, cluster_of
from tests.storage.support import ask, segments_of

DAYS = 365
APPEND_BYTES = 10**6
TARGET = Target("t", SaveMode.APPEND, Layout(("id",), (), 1))


def compact_if_due(cluster):
    """Do as the master does, and return the bytes rewritten."""
    if not cluster.state.compactions_due(messages.ListCompactions(False), cluster.now):
        return 0
    lease, table = cluster.open_lease(), cluster.table("t")
    (run,) = cluster.state.plan_compaction(messages.PlanCompaction("t", lease, False), cluster.now)
    target = Target("t", SaveMode.COMPACT, table.layout, table.replicas, table.id)
    num_bytes = sum(row.num_bytes for row in run)
    merged = cluster.write_segment(lease, target, 0, sum(row.num_records for row in run), num_bytes)
    cluster.commit(Write(lease, target, [[merged]], (tuple(row.id for row in run),)))
    cluster.close_lease(lease)
    return num_bytes


@pytest.mark.parametrize("seconds_apart", [1, int(QUIET_SECONDS) + 1])
def test_a_year_of_appends_leaves_few_segments_and_rewrites_each_byte_a_few_times(seconds_apart):
    cluster = cluster_of([None])
    counts, rewritten_bytes = [], 0
    for _ in range(DAYS):
        cluster.save(TARGET, num_bytes=APPEND_BYTES)
        cluster.run(seconds_apart)
        rewritten_bytes += compact_if_due(cluster)
        counts.append(len(segments_of(cluster.table("t"))))
    cluster.run(int(QUIET_SECONDS) + 1)
    rewritten_bytes += compact_if_due(cluster)
    assert max(counts) <= 16 and len(segments_of(cluster.table("t"))) <= 4
    assert rewritten_bytes <= 3 * math.log2(DAYS) * DAYS * APPEND_BYTES
    assert cluster.table("t").num_records == DAYS


@pytest.mark.parametrize(("table_bytes", "segments_left"), [(10**5, 1), (10**8, 2)])
def test_small_appends_are_merged_into_a_small_table_and_beside_a_large_one(
    table_bytes, segments_left
):
    cluster = cluster_of([None])
    for num_bytes in (table_bytes, 100, 100, 100, 100):
        cluster.save(TARGET, num_bytes=num_bytes)
    cluster.run(int(QUIET_SECONDS) + 1)
    compact_if_due(cluster)
    assert len(segments_of(cluster.table("t"))) == segments_left


def day(grid, number):
    return grid.from_records({"id": key, "day": number} for key in range(6))


def in_order(table, days):
    """Every key has every day, and within a chunk ties are in the order of the commits."""
    groups = itertools.groupby(table.to_pylist(), lambda record: record["id"])
    found = sorted((key, [record["day"] for record in group]) for key, group in groups)
    return found == [(key, list(range(days))) for key in range(6)]


async def most_segments(grid, name):
    return max(len(chunk.segments) for chunk in (await ask(grid, "lookup", name)).chunks)


async def test_appends_are_compacted_by_themselves_under_a_reader(tmp_path):
    async with gridbatch.connect(data_dir=tmp_path, slots=1) as grid:
        await day(grid, 0).distribute("id", chunks=2).save("t")
        await day(grid, 1).save("t", mode="append")
        early = await grid.snapshot("t")
        for number in range(2, 20):
            await day(grid, number).save("t", mode="append")

        async def is_compact():
            return await most_segments(grid, "t") <= 4

        await eventually(is_compact)
        assert in_order(await grid.table("t").collect(), 20)
        assert in_order(await early.collect(), 2)
        assert await grid.table("t").join(grid.table("t")).count() == 6 * 20 * 20
        assert grid.last_job.bytes_shuffled == 0


async def test_short_programs_that_each_append_once_do_not_pile_segments_up(tmp_path):
    for number in range(7):
        async with gridbatch.connect(data_dir=tmp_path, slots=1, debug=True) as grid:
            await day(grid, number).distribute("id", chunks=2).save("t", mode="append")
    async with gridbatch.connect(data_dir=tmp_path, slots=1, debug=True) as grid:
        assert await most_segments(grid, "t") <= 4
        assert in_order(await grid.table("t").collect(), 7)


async def test_compaction_on_request_keeps_the_order_and_does_not_conflict_with_appends(tmp_path):
    async with gridbatch.connect(data_dir=tmp_path, slots=1) as grid:
        await day(grid, 0).save("plain")
        await day(grid, 0).distribute("id", chunks=2).save("indexed")
        for name in ("plain", "indexed"):
            await day(grid, 1).save(name, mode="append")
            await asyncio.gather(grid.compact(name), day(grid, 2).save(name, mode="append"))
            await grid.compact(name)
            assert await most_segments(grid, name) == 1
        assert in_order(await grid.table("indexed").collect(), 3)
        days = (await grid.table("plain").collect())["day"].to_pylist()
        assert days == [0] * 6 + [1] * 6 + [2] * 6
