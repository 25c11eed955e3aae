import functools
import itertools
import random

import pyarrow as pa
import pytest

from gridbatch.model.errors import JobError
from gridbatch.ops.recurse import finish, fold, fold_partials, input_schema
from gridbatch.udf.function import UserFunction
from tests.ops.function_helpers import in_batches, room, same_at_any_batch_size, settled
from tests.ops.typed_table import TYPED


def recursed(fn, table, keys=(), **options):
    function = UserFunction(fn, "recurse", **options)

    def run(rows):
        chunks = [table[start : start + rows] for start in range(0, len(table) + 1, rows)]
        folded = [fold(function, in_batches(chunk, 2), keys, room()) for chunk in chunks]
        partials = pa.Table.from_batches(
            [batch for stream in folded for batch in stream.batches], folded[0].schema
        )
        merged = fold_partials(function, in_batches(partials, rows), keys, room())
        assert input_schema(merged.schema) == table.schema
        return settled(finish(function, merged, room()))

    return same_at_any_batch_size(run)


def concatenate(a, b):
    return {"k": a["k"], "text": a["text"] + b["text"]}


@pytest.mark.parametrize("keys", [(), ("k",)])
@pytest.mark.parametrize("seed", range(5))
def test_promise_2_order_is_kept(seed, keys):
    rng = random.Random(seed)
    column = [key for key in [*range(8), None] for _ in range(rng.choice([1, 2, 7]))]
    table = pa.table({"k": column, "text": [f"{n}," for n in range(len(column))]})
    runs = itertools.groupby(table.to_pylist(), lambda row: [row[key] for key in keys])
    expected = [functools.reduce(concatenate, rows) for _, rows in runs]
    assert recursed(concatenate, table, keys).to_pylist() == expected


def test_a_lone_record_is_passed_through():
    assert recursed(print, TYPED, ["id"]).equals(TYPED)


def test_case_empty_chunks():
    assert recursed(print, TYPED[:0]).num_rows == 0


def test_fields_passed_through_keep_their_types():
    assert recursed(lambda a, b: {**a}, TYPED).equals(TYPED[:1])
    assert recursed(lambda a, b: b, TYPED).equals(TYPED[3:])


def test_a_sum_is_not_squeezed_even_where_it_equals_a_term():
    table = pa.table({name: pa.array([1, -1, 0, 5], pa.int8()) for name in ("sum", "keys")})
    result = recursed(lambda a, b: {"sum": a.sum + b.sum, "keys": max(a.keys, b.keys)}, table)
    assert result.to_pylist() == [{"sum": 5, "keys": 5}]
    assert result.schema.types == [pa.int64(), pa.int8()]


def test_a_given_schema():
    result = recursed(lambda a, b: {"n": a.n + b.n}, pa.table({"n": [1, 2]}), schema={"n": "int8"})
    assert result.equals(pa.table({"n": pa.array([3], pa.int8())}))


def test_failures_name_both_records():
    table = pa.table({"n": [1, 2]})
    with pytest.raises(JobError, match=r"(?s)gave None.*Record\(n=1\) and Record\(n=2\)"):
        recursed(lambda a, b: None, table)
    with pytest.raises(JobError, match=r"(?s)KeyError.*Record\(n=1\) and Record\(n=2\)"):
        recursed(lambda a, b: a["m"], table)
