import contextlib
import itertools
import random
import tracemalloc

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gridbatch.columns.stream import Stream
from gridbatch.model.errors import DataLossError, JobError
from gridbatch.ops.group.calling import group
from gridbatch.udf.function import UserFunction
from tests.ops.function_helpers import in_batches, room, same_at_any_batch_size, settled
from tests.ops.typed_table import TYPED


def grouped(fn, table, keys=("k",), **options):
    function = UserFunction(fn, "group", **options)
    return same_at_any_batch_size(
        lambda rows: settled(group(function, in_batches(table, rows), keys, room()))
    )


@pytest.mark.parametrize("taken", [0, 1, 4, None])
@pytest.mark.parametrize("seed", range(4))
def test_promise_2_against_plain_python_however_much_is_taken(seed, taken):
    rng = random.Random(seed)
    keys = [key for key in [*range(12), None] for _ in range(rng.choice([1, 1, 2, 3, 9]))]
    table = pa.table({"k": keys, "c": ["c"] * len(keys), "v": range(len(keys))})

    def fn(key, records):
        return {"key": repr(key), "seen": [x["v"] for x in itertools.islice(records, taken)]}

    runs = itertools.groupby(table.to_pylist(), lambda row: (row["k"], row["c"]))
    assert grouped(fn, table, ["k", "c"]).to_pylist() == list(itertools.starmap(fn, runs))


def test_fields_passed_through_keep_their_types_in_any_order():
    def reverse(key, records):
        for x in list(records)[::-1]:
            yield {**x}

    assert grouped(reverse, TYPED, ["absent"]).equals(TYPED.take([3, 2, 1, 0]))
    assert grouped(lambda key, records: records, TYPED, ["id"]).equals(TYPED)


def test_keys_and_chosen_values_keep_their_types_and_sums_do_not():
    table = pa.table(
        {
            "k": pa.array([1] * 20 + [1000], pa.int16()),
            "n": pa.array([1] * 21, pa.int8()),
            "top": pa.array([9.5] + [0.5] * 20, pa.float32()),
        }
    )

    def summarise(key, records):
        n, top = 0, 0
        for x in records:
            n, top = n + x.n, max(top, x.top)
        return {"k": key, "n": n, "top": top}

    result = grouped(summarise, table)
    assert result.schema.types == [pa.int16(), pa.int64(), pa.float32()]
    assert result.to_pydict() == {"k": [1, 1000], "n": [20, 1], "top": [9.5, 0.5]}


def test_batches():
    table = pa.table({"k": pa.array([1, 1, 1, 1, 2, 3, 3], pa.int8()), "v": range(7)})

    def total(key, batches):
        return {"k": key, "total": sum(pc.sum(batch["v"]).as_py() for batch in batches)}

    result = grouped(total, table, batch=True)
    assert result.to_pydict() == {"k": [1, 2, 3], "total": [6, 4, 11]}
    assert result["k"].type == pa.int8()
    assert grouped(lambda key, batches: batches, table, batch=True).equals(table)


def test_case_empty_chunks():
    assert list(group(UserFunction(print, "group"), in_batches(TYPED[:0]), ["id"], room())) == []


def test_case_big_group_streams_in_bounded_memory_for_promise_8():
    def batches():
        for number in range(60):
            price = pa.array([number] * 500, pa.float32())
            yield pa.record_batch({"k": [1] * 500, "price": price, "text": ["x" * 1000] * 500})

    def first_of_each_batch(key, records):
        yield from (x for n, x in enumerate(records) if x.text and x.price >= 0 and n % 500 == 0)

    stream = Stream(next(batches()).schema, batches())
    tracemalloc.start()
    try:
        result = settled(group(UserFunction(first_of_each_batch, "group"), stream, ["k"], room()))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["price"].to_pylist() == list(range(60))
    assert peak_bytes < 60 * 500 * 1000 / 4


def swallow(key, records):
    with contextlib.suppress(Exception):
        list(records)
    return {"k": key}


def disguise(key, records):
    try:
        yield from records
    except Exception:
        raise ValueError("mine") from None


@pytest.mark.parametrize("fn", [swallow, disguise, lambda key, records: list(records)])
def test_an_error_of_the_input_stays_what_it_is(fn):
    def batches():
        yield pa.record_batch({"k": [1, 1]})
        raise DataLossError("chunk 3")

    stream = Stream(pa.schema({"k": pa.int64()}), batches())
    with pytest.raises(DataLossError, match="chunk 3"):
        list(group(UserFunction(fn, "group"), stream, ["k"], room()))


def test_a_failure_names_the_key():
    with pytest.raises(JobError, match=r"(?s)group: .*ZeroDivisionError.*the key 0"):
        grouped(lambda key, records: {"v": 1 / key}, {"k": [-1, 0]})


def test_an_iterator_kept_too_long_never_gives_another_groups_records():
    kept = []

    def late(key, records):
        kept.append(records)
        return {"n": len(list(kept[0]))} if key == 2 else None

    with pytest.raises(JobError, match="only until its function call ends"):
        grouped(late, {"k": [1, 1, 2]})
