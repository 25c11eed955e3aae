"""What crosses the workers' links, by the links' own byte counts."""

import numpy as np
import pyarrow as pa
import pytest

import gridbatch
from tests.client.support import numbers

NUM_RECORDS = 20_000
NUM_KEYS = NUM_RECORDS // 2
PAYLOAD_BYTES = 1000


def with_random_payloads(grid, keys, seed):
    noise = np.random.default_rng(seed).bytes(len(keys) * PAYLOAD_BYTES)
    payloads = pa.Array.from_buffers(
        pa.binary(PAYLOAD_BYTES), len(keys), [None, pa.py_buffer(noise)]
    )
    return grid.from_arrow(pa.table({"id": keys, "payload": payloads}))


@pytest.fixture(scope="module", params=[1, 2], ids=["one replica", "two replicas"])
def stored(request, four_workers):
    with gridbatch.sync.connect(four_workers.address) as grid:
        left, right = (
            with_random_payloads(grid, np.arange(NUM_RECORDS) % NUM_KEYS, seed) for seed in (1, 2)
        )
        tables = {"left": left.distribute("id"), "right": right.distribute("id")}
        yield grid, *grid.save(tables, replicas=request.param).values()
        for name in tables:
            grid.drop(name)


def count_and_bytes_received(grid, table):
    def received():
        return sum(worker.bytes_received for worker in grid.status().workers)

    before = received()
    return table.count(), received() - before


def differ(a, b):
    return {"differ": a.payload != b.payload}


def longest(key, records):
    return {"id": key, "longest": max(len(record.payload) for record in records)}


def greater(a, b):
    return a if a.payload > b.payload else b


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        pytest.param(lambda t, u: t.join(u, differ), 4 * NUM_KEYS, id="join"),
        pytest.param(lambda t, u: t.neighbor(2, differ), NUM_RECORDS - 1, id="neighbor"),
        pytest.param(lambda t, u: t.neighbor(2, differ, by="id"), NUM_KEYS, id="neighbor by key"),
        pytest.param(lambda t, u: t.recurse(greater), 1, id="recurse"),
        pytest.param(lambda t, u: t.recurse(greater, by="id"), NUM_KEYS, id="recurse by key"),
        pytest.param(lambda t, u: t.group("id", longest), NUM_KEYS, id="group"),
        pytest.param(
            lambda t, u: t.aggregate({"top": ("payload", "max")}, by="id"), NUM_KEYS, id="aggregate"
        ),
    ],
)
def test_promise_1_work_on_the_index_moves_no_input(stored, job, expected):
    grid, left, right = stored
    count, moved_bytes = count_and_bytes_received(grid, job(left, right))
    assert count == expected
    assert (grid.last_job.bytes_shuffled, grid.last_job.bytes_read_remote) == (0, 0)
    assert moved_bytes < 0.02 * NUM_RECORDS * PAYLOAD_BYTES


def test_the_same_counts_show_a_shuffle(stored):
    grid, left, _ = stored
    count, moved_bytes = count_and_bytes_received(grid, left.distinct("payload"))
    assert count == NUM_RECORDS
    assert moved_bytes > 0.4 * NUM_RECORDS * PAYLOAD_BYTES


def test_case_refetching_each_worker_fetches_the_inner_table_once(stored):
    grid, left, _ = stored
    outer = numbers(grid, 32, "n").distribute("n", chunks=32).cache()
    pairs = outer.cartesian(left, lambda a, b: b.select(["payload"]).slice(0, 0), batch=True)
    _, moved_bytes = count_and_bytes_received(grid, pairs)
    # Each record is already on one of the four workers.
    assert 1 < moved_bytes / (NUM_RECORDS * PAYLOAD_BYTES) < 3.1
