"""Key rules, and the operators that compare neighbouring records (promise 2)."""

import collections

import pyarrow as pa
import pytest

from gridbatch.columns.keys.kinds import check_keys, key_values
from gridbatch.columns.stream import Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.duplicates.sorted_keys import distinct, duplicates
from gridbatch.ops.neighbor import keyed_windows, windows
from tests.ops.keyed import (
    NULL,
    as_stream,
    checked_ids,
    id_tuples,
    ids,
    plain_keys,
    plain_sort,
    random_case,
    random_workspace,
)


def sliding(values, k):
    return [tuple(values[start : start + k]) for start in range(len(values) - k + 1)]


@pytest.mark.parametrize("seed", range(90))
def test_promise_2_duplicates_distinct_and_windows_by_key(seed, tmp_path):
    rng, source, keys = random_case(seed)
    batch, ws, k = plain_sort(source, keys), random_workspace(rng, tmp_path), rng.randint(1, 4)
    groups = collections.defaultdict(list)
    for key, number in zip(plain_keys(batch, keys), ids(batch), strict=True):
        groups[key].append(number)
    keys.reverse()

    repeated = [n for key, run in groups.items() if len(run) > 1 and NULL not in key for n in run]
    assert checked_ids(duplicates(as_stream(batch, rng), keys, ws), source) == repeated
    firsts = [run[0] for run in groups.values()]
    assert checked_ids(distinct(as_stream(batch, rng), keys), source) == firsts
    within = [window for run in groups.values() for window in sliding(run, k)]
    assert id_tuples(keyed_windows(as_stream(batch, rng), k, keys, ws)) == within


@pytest.mark.parametrize("seed", range(30))
def test_promise_2_windows_do_not_depend_on_chunks(seed, tmp_path):
    rng, batch, _ = random_case(seed)
    ws, k = random_workspace(rng, tmp_path), rng.choice([1, 2, 3, 10])
    found, end = [], 0
    for chunk in as_stream(batch, rng).batches:
        end += chunk.num_rows
        found += id_tuples(windows(as_stream(chunk, rng), k, batch[end : end + k - 1], ws))
    assert found == sliding(ids(batch), k)


def test_windows_span_short_and_empty_chunks(tmp_path):
    batch, ws = pa.record_batch({"id": [1, 2, 3, 4]}), Workspace(2**20, 2**20, tmp_path)
    found = [
        id_tuples(windows(as_stream(batch[start:end]), 3, batch[end:] if end < 4 else None, ws))
        for start, end in [(0, 1), (1, 1), (1, 2), (2, 3), (3, 4)]
    ]
    assert found == [[(1, 2, 3)], [], [(2, 3, 4)], [], []]


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.struct({"a": pa.int8()})])
def test_nested_keys_are_refused(kind):
    with pytest.raises(SchemaError, match="sort: the field 'k' cannot be a key"):
        check_keys(pa.schema({"k": kind}), ["k"], "sort")


def test_functions_see_one_zero_and_tuples_for_several_fields():
    batch = pa.record_batch({"x": [-0.0, None], "text": ["a", "b"]})
    assert repr(key_values(batch, ["x"])) == "[0.0, None]"
    assert key_values(batch, ["text", "x"]) == [("a", 0.0), ("b", None)]
