"""Appends, writers, commits and names, as a program sees them."""

import asyncio
import contextlib
import os

import pyarrow as pa
import pytest
import pytest_asyncio

import gridbatch
from gridbatch.model.errors import ConflictError, TableExistsError, UsageError
from gridbatch.model.tables import PLAIN_CHUNK_BYTES
from gridbatch.model.units import MIB
from gridbatch.storage.segments.writer import ROW_GROUP_BYTES
from tests.storage.support import ask, segments_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("parent") / "data"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def embedded(data_dir):
    async with gridbatch.connect(data_dir=data_dir, slots=1) as grid:
        yield grid


@pytest_asyncio.fixture(loop_scope="module")
async def grid(embedded):
    yield embedded
    for name in await embedded.tables():
        await embedded.drop(name)


def ids(grid, values):
    return grid.from_records({"id": value} for value in values)


async def ids_in(grid, name):
    return (await grid.table(name).collect())["id"].to_pylist()


async def test_an_append_to_an_indexed_table_keeps_its_order_and_rewrites_nothing(grid):
    await ids(grid, [3, 1]).distribute("id", chunks=1).save("t")
    before = await ask(grid, "lookup", "t")
    await ids(grid, [4, 2]).save("t", mode="append")
    after = await ask(grid, "lookup", "t")
    assert after.layout == before.layout and segments_of(after)[:1] == segments_of(before)
    assert await ids_in(grid, "t") == [1, 2, 3, 4]


@pytest.mark.parametrize("is_indexed", [False, True])
async def test_many_clients_write_one_table_at_once(grid, is_indexed):
    if is_indexed:
        await ids(grid, [-1]).distribute("id", chunks=2).save("t")
    all_are_writing = asyncio.Barrier(6)

    async def client(number):
        async with gridbatch.connect(grid.address) as own, own.writer("t") as writer:
            await writer.write([{"id": number * 10}])
            await all_are_writing.wait()
            await writer.write([{"id": number * 10 + 1}])

    await asyncio.gather(*map(client, range(6)))
    expected = [-1] * is_indexed + [n * 10 + last for n in range(6) for last in (0, 1)]
    assert sorted(await ids_in(grid, "t")) == expected


async def test_promise_4_a_writer_that_fails_appends_nothing(grid):
    await ids(grid, [1]).save("t")
    with contextlib.suppress(ZeroDivisionError):
        async with grid.writer("t") as writer:
            await writer.write(pa.table({"id": range(ROW_GROUP_BYTES // 4)}))
            assert await ids_in(grid, "t") == [1]
            raise ZeroDivisionError
    assert await ids_in(grid, "t") == [1]


async def test_a_writer_whose_table_was_replaced_is_refused(grid):
    await ids(grid, [1]).save("t")
    with pytest.raises(ConflictError, match="'t' was replaced"):
        async with grid.writer("t") as writer:
            await writer.write([{"id": 2}])
            await ids(grid, [3]).save("t", mode="replace")
    assert await ids_in(grid, "t") == [3]


async def test_a_commit_id_is_taken_once_even_by_writers_that_race(grid):
    async with grid.writer("t", commit_id="monday") as late:
        await late.write([{"id": 1}])
        async with grid.writer("t", commit_id="monday") as early:
            await early.write([{"id": 2}])
    await grid.rename("t", "u")
    await ids(grid, [3]).save("u", mode="append", commit_id="monday")
    assert await ids_in(grid, "u") == [2]
    await grid.drop("u")
    await ids(grid, [4]).save("u", mode="append", commit_id="monday")
    assert await ids_in(grid, "u") == [4]


async def test_promise_4_one_refused_table_stops_the_whole_commit(grid):
    await ids(grid, [1]).save("old")
    with pytest.raises(TableExistsError):
        await grid.save({"new": ids(grid, [2]), "old": ids(grid, [3])})
    assert await grid.tables() == ["old"] and await ids_in(grid, "old") == [1]


async def test_a_plain_chunk_fills_to_64_mib_before_the_next_begins(grid):
    noise = pa.table({"noise": [os.urandom(MIB // 4) for _ in range(4)]})

    async def append(mebibytes):
        async with grid.writer("t") as writer:
            for _ in range(mebibytes):
                await writer.write(noise)
        return [chunk.num_bytes for chunk in (await ask(grid, "lookup", "t")).chunks]

    await append(20)
    assert len(await append(20)) == 1
    full, rest = await append(40)
    assert PLAIN_CHUNK_BYTES <= full <= PLAIN_CHUNK_BYTES + ROW_GROUP_BYTES + MIB
    await grid.from_arrow(noise).save("t", mode="append")
    first, second = (await ask(grid, "lookup", "t")).chunks
    assert first.num_bytes >= PLAIN_CHUNK_BYTES and second.num_bytes > rest
    assert await grid.table("t").count() == 81 * 4


async def test_a_tables_name_is_never_a_path(grid, data_dir):
    names = ["..", ".", "../outside", f"{data_dir.parent}/absolute", "a/b", "a\\b", "CON", "con"]
    names += ["x'; DROP TABLE rows; --", "%s{0}", "*", " t ", "é", "e\u0301", "表" * 255]
    await grid.save({name: ids(grid, [number]) for number, name in enumerate(names)})
    assert await grid.tables() == sorted(names)
    for number, name in enumerate(names):
        assert await ids_in(grid, name) == [number]
    assert list(data_dir.parent.iterdir()) == [data_dir]
    assert not [path for path in data_dir.rglob("*") if path.name in ("outside", "absolute", "b")]


@pytest.mark.parametrize("name", ["", " ", "a\0b", "a\nb", "\x1b[2J", "\ud800", "x" * 256, 7, None])
async def test_a_name_that_could_not_be_listed_is_refused(grid, name):
    with pytest.raises(UsageError, match="name"):
        await ids(grid, [1]).save(name)
    assert await grid.tables() == []
