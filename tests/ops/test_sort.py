"""Sorting, merging and range partitioning against plain Python (promises 2 and 8)."""

import random

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.sort.external import sort
from gridbatch.ops.sort.merge import merge
from gridbatch.ops.sort.ranges import choose_splitters, range_router, sample_keys
from gridbatch.ops.sort.top import top
from tests.ops.keyed import (
    as_stream,
    checked_ids,
    ids,
    plain_keys,
    plain_order,
    plain_sort,
    random_case,
    random_texts,
    random_workspace,
    take,
)


def directions(rng, keys):
    return rng.choice([None, [rng.random() < 0.5 for _ in keys]])


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(120))
def test_promise_2_sort_is_stable_at_any_batch_size_and_memory(seed, tmp_path):
    rng, batch, keys = random_case(seed)
    descending = directions(rng, keys)
    for ws in (random_workspace(rng, tmp_path), Workspace(2**28, 2**20, tmp_path)):
        result = sort(as_stream(batch, rng), keys, ws, descending)
        assert checked_ids(result, batch) == plain_order(batch, keys, descending)
    assert not list(tmp_path.iterdir())


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(90))
def test_promise_2_top_gives_the_first_records_of_the_sort(seed, tmp_path):
    rng, batch, keys = random_case(seed, max_records=200)
    descending, n = [rng.random() < 0.5 for _ in keys], rng.choice([0, 1, 1, 2, 5, 40, 1000])
    result = top(as_stream(batch, rng), keys, descending, n, random_workspace(rng, tmp_path))
    assert checked_ids(result, batch) == plain_order(batch, keys, descending)[:n]


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(30))
def test_many_texts_that_tie_for_long_are_sorted_and_found(seed, tmp_path):
    rng = random.Random(seed)
    texts = [text.encode() for text in rng.choices(random_texts(rng, 1000), k=2000)]
    batch = pa.record_batch({"k": texts, "id": range(len(texts))})
    result = sort(as_stream(batch), ["k"], Workspace(2**28, 2**20, tmp_path))
    assert ids(*result.batches) == sorted(range(len(texts)), key=texts.__getitem__)

    known = sorted(texts[:1000])
    for sought in (texts[1000:], texts[-10:]):
        places, found = locate(
            *(SortKeys.of(pa.record_batch({"k": v}), ["k"]) for v in (known, sought))
        )
        assert (
            places.tolist()
            == np.searchsorted(np.array(known, object), np.array(sought, object)).tolist()
        )
        assert found.tolist() == [text in known for text in sought]


def test_nan_is_the_greatest_number_and_nulls_stay_last(tmp_path):
    batch = pa.record_batch({"k": [None, float("nan"), 0.0, float("inf"), -0.0], "id": range(5)})
    ws = Workspace(2**20, 2**20, tmp_path)
    assert ids(*sort(as_stream(batch), ["k"], ws).batches) == [2, 4, 3, 1, 0]
    assert ids(*sort(as_stream(batch), ["k"], ws, [True]).batches) == [1, 3, 2, 4, 0]


@pytest.mark.slow
def test_promise_8_a_sort_far_larger_than_memory_spills_once(tmp_path):
    ws = Workspace(4 * 2**20, 2**17, tmp_path)
    rng = np.random.default_rng(0)
    baseline, peak = pa.total_allocated_bytes(), 0

    def watched(batches):
        nonlocal peak
        for batch in batches:
            peak = max(peak, pa.total_allocated_bytes() - baseline)
            yield batch

    def make():
        return pa.record_batch({"k": rng.integers(0, 2**40, 100), "text": ["x" * 1000] * 100})

    source = Stream(make().schema, watched(make() for _ in range(300)))
    keys = [k for b in watched(sort(source, ["k"], ws).batches) for k in b["k"].to_pylist()]
    assert len(keys) == 30_000 and keys == sorted(keys)
    assert peak < ws.memory_bytes
    assert 30_000_000 < ws.counters.bytes_spilled < 36_000_000
    assert not list(tmp_path.iterdir())


def test_an_abandoned_sort_removes_its_runs(tmp_path):
    batch = pa.record_batch({"k": np.arange(5000)[::-1]})
    result = sort(as_stream(batch), ["k"], Workspace(100_000, 1000, tmp_path))
    assert next(result.batches)["k"][0].as_py() == 0
    assert list(tmp_path.iterdir())
    result.batches.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(120))
def test_promise_2_merge_keeps_ties_in_stream_order(seed, tmp_path):
    rng, batch, keys = random_case(seed, max_records=100)
    descending = directions(rng, keys)
    earliest = rng.choice([0, batch.num_rows * 7 // 8])
    cuts = sorted(rng.randint(earliest, batch.num_rows) for _ in range(rng.choice([0, 1, 3, 9])))
    streams = [
        as_stream(plain_sort(take(batch, range(start, stop)), keys, descending), rng)
        for start, stop in zip([0, *cuts], [*cuts, batch.num_rows], strict=True)
    ]
    result = merge(streams, keys, random_workspace(rng, tmp_path), descending)
    assert checked_ids(result, batch) == plain_order(batch, keys, descending)
    assert not list(tmp_path.iterdir())


def test_merge_reads_few_streams_at_once_and_never_spills_the_first(tmp_path):
    reading, most = set(), 0

    def stream(number, count):
        def batches():
            nonlocal most
            reading.add(number)
            most = max(most, len(reading))
            yield from as_stream(pa.record_batch({"k": np.arange(count)}), rows=count // 4).batches
            reading.remove(number)

        return Stream(pa.schema({"k": pa.int64()}), batches())

    ws = Workspace(32 * 2**20, 2**18, tmp_path)
    streams = [stream(0, 100_000), *(stream(number, 8) for number in range(1, 49))]
    assert sum(map(len, merge(streams, ["k"], ws).batches)) == 100_000 + 48 * 8
    assert most <= 12
    assert 0 < ws.counters.bytes_spilled < 100_000


@pytest.mark.sampled(one_in=7)
@pytest.mark.parametrize("seed", range(60))
def test_ranges_give_a_total_order_with_each_key_in_one_chunk(seed, tmp_path):
    rng, batch, keys = random_case(seed)
    descending, num_chunks = directions(rng, keys), rng.choice([1, 2, 7, 100])
    samples = [sample_keys(as_stream(part, rng), keys) for part in as_stream(batch, rng).batches]
    splitters = choose_splitters(
        Stream(samples[0].schema, iter(samples)),
        keys,
        descending,
        num_chunks,
        random_workspace(rng, tmp_path),
    )
    rows, chunks = range_router(splitters, keys, descending)(batch)
    assert rows is None and set(chunks) <= set(range(num_chunks))
    assert chunks[plain_order(batch, keys, descending)].tolist() == sorted(chunks)
    values = plain_keys(batch, keys)
    assert len(set(zip(values, chunks, strict=True))) == len(set(values))


def test_splitters_balance_uneven_inputs_whatever_the_batch_size(tmp_path):
    batch = pa.record_batch({"k": np.arange(100_000)})
    samples = [sample_keys(as_stream(part), ["k"]) for part in (batch[:98_000], batch[98_000:])]
    assert samples[0] == sample_keys(as_stream(batch[:98_000], rows=777), ["k"])
    ws = Workspace(2**24, 2**12, tmp_path)
    splitters = choose_splitters(Stream(samples[0].schema, iter(samples)), ["k"], None, 4, ws)
    sizes = np.bincount(range_router(splitters, ["k"], None)(batch)[1])
    assert len(sizes) == 4 and sizes.min() > 21_000


def test_a_sample_of_huge_keys_is_small():
    batch = pa.record_batch({"k": ["é" * 100_000] * 20})
    assert sample_keys(as_stream(batch), ["k"]).nbytes < 50_000
