"""Keys that outgrow a worker's memory."""

import numpy as np
import pyarrow as pa
import pytest

import gridbatch
from tests.client.support import rows

MIB = 2**20
MEMORY_BYTES = 64 * MIB
PROCESS_ALLOWANCE_BYTES = 150 * MIB


@pytest.fixture(scope="module")
def small_grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    with gridbatch.sync.connect(data_dir=folder, slots=1, memory=MEMORY_BYTES) as grid:
        yield grid


def test_promise_8_case_hot_key_streams_a_hundred_million_pairs(small_grid):
    side = small_grid.from_arrow(pa.table({"k": np.zeros(10_000, int), "n": np.arange(10_000)}))
    side = side.distribute("k").cache()
    totals = side.join(side).aggregate({"pairs": "count", "right": ("n_right", "sum")})
    assert rows(totals) == [{"pairs": 10**8, "right": 10_000 * sum(range(10_000))}]
    assert small_grid.last_job.peak_memory_bytes < MEMORY_BYTES + PROCESS_ALLOWANCE_BYTES


def test_promise_8_case_big_group_is_iterated_in_order(small_grid):
    def summary(key, records):
        in_order = [
            record.n == number and len(record.text) for number, record in enumerate(records)
        ]
        return {"records": len(in_order), "text_bytes": sum(in_order)}

    count = 2 * MEMORY_BYTES // 4096
    table = small_grid.from_records({"k": 1, "n": n, "text": "x" * 4096} for n in range(count))
    assert rows(table.group("k", summary)) == [{"records": count, "text_bytes": 2 * MEMORY_BYTES}]
    assert small_grid.last_job.bytes_spilled > MEMORY_BYTES
    assert small_grid.last_job.peak_memory_bytes < MEMORY_BYTES + PROCESS_ALLOWANCE_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("by", ["k", None])
def test_promise_8_case_a_window_over_one_key_holds_no_frame(small_grid, by):
    count, width = 6_000_000, 2_000_000
    numbers = np.arange(count)
    table = small_grid.from_arrow(pa.table({"k": np.zeros(count, int), "n": numbers}))
    fields = {"sum": ("n", "sum"), "min": ("n", "min"), "before": ("n", "lag", width)}
    windowed = table.window(fields, by=by, order_by="n", within=(-width, 0))
    starts = np.maximum(numbers - width, 0)
    expected = {
        "sum": ((starts + numbers) * (numbers - starts + 1) // 2).mean(),
        "min": starts.mean(),
        "before": starts[width:].mean(),
    }
    (means,) = rows(windowed.aggregate({name: (name, "mean") for name in fields}))
    assert means == pytest.approx({name: expected[name] for name in fields}, rel=1e-12)
    assert small_grid.last_job.peak_memory_bytes < MEMORY_BYTES + PROCESS_ALLOWANCE_BYTES
