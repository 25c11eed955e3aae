"""Routing records to chunks, and checking that they are where they belong."""

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.stream import Workspace
from gridbatch.model.errors import JobError
from gridbatch.model.task import TaskCounters
from gridbatch.ops.distribute import check_layout, function_router, hash_router, scatter
from tests.ops.keyed import as_stream, ids, plain_sort, random_case, random_workspace

NUMBERS = pa.record_batch({"id": range(6)})


def scattered(stream, router, num_chunks, ws):
    chunks = [[] for _ in range(num_chunks)]
    for chunk, batch in scatter(stream, router, num_chunks, ws):
        chunks[chunk] += ids(batch)
    return chunks


@pytest.mark.parametrize("seed", range(30))
def test_promise_2_scatter_keeps_order_within_each_chunk(seed, tmp_path):
    rng, batch, keys = random_case(seed)
    ws, buckets = random_workspace(rng, tmp_path), bucket_numbers(batch, keys, 5)
    chunks = scattered(as_stream(batch, rng), hash_router(keys, 5), 5, ws)
    assert chunks == [np.flatnonzero(buckets == chunk).tolist() for chunk in range(5)]


@pytest.mark.parametrize("num_chunks", [127, 128, 129, 256, 257, 65_537])
def test_no_record_is_lost_where_chunk_numbers_outgrow_a_byte(num_chunks, tmp_path):
    batch = pa.record_batch({"k": [f"key {i}" for i in range(3000)], "id": range(3000)})
    ws = Workspace(2**26, 2**20, tmp_path)
    chunks = scattered(as_stream(batch), hash_router(["k"], num_chunks), num_chunks, ws)
    homes = {number: chunk for chunk, numbers in enumerate(chunks) for number in numbers}
    assert [homes[i] for i in range(3000)] == bucket_numbers(batch, ["k"], num_chunks).tolist()


@pytest.mark.parametrize(
    ("partition", "expected", "made_copies"),
    [
        (lambda key: key % 2, [[0, 2, 4], [1, 3, 5]], False),
        (lambda key: [np.int8(key % 2)] * 2, [[0, 2, 4], [1, 3, 5]], False),
        (lambda key: [1, 0] if key == 2 else 1, [[2], [0, 1, 2, 3, 4, 5]], True),
    ],
)
def test_a_partition_function_picks_one_chunk_or_several(
    partition, expected, made_copies, tmp_path
):
    ws = Workspace(2**20, 2**20, tmp_path)
    router = function_router(partition, ["id"], 2, ws.counters)
    assert scattered(as_stream(NUMBERS), router, 2, ws) == expected
    assert ws.counters.made_copies == made_copies


@pytest.mark.parametrize("answer", [2, -1, 2**70, 1.0, True, None, "1", [], [0, 2], [[0]]])
def test_a_wrong_chunk_number_is_refused_with_its_key(answer):
    router = function_router(lambda key: answer if key == 4 else 0, ["id"], 2, TaskCounters())
    with pytest.raises(JobError, match=r"for the key 4\. .* from 0 to 1"):
        router(NUMBERS)


@pytest.mark.parametrize("seed", range(30))
def test_check_layout_passes_sorted_records(seed):
    rng, batch, keys = random_case(seed)
    batch = plain_sort(batch, keys)
    assert ids(*check_layout(as_stream(batch, rng), keys, hash_router(keys, 1), 0).batches) == ids(
        batch
    )


@pytest.mark.parametrize("rows", [1, 10])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([1, 3, 2], "k = 2, which sorts before"),
        ([None, 1], "sorts before"),
        ([1, 9], "k = 9, which belongs"),
    ],
)
def test_check_layout_names_the_first_stray_key(keys, message, rows):
    router = function_router(lambda key: 0 if key == 9 else [0, 1], ["k"], 2, TaskCounters())
    stream = as_stream(pa.record_batch({"k": keys}), rows=rows)
    with pytest.raises(JobError, match=message):
        list(check_layout(stream, ["k"], router, 1).batches)
