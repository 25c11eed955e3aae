import itertools
import random
from collections import Counter, defaultdict
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from gridbatch.model.errors import JobError, SchemaError
from gridbatch.ops.mapreduce.streams import key_fields, map_pairs, reduce_pairs
from gridbatch.ops.sort.external import sort
from gridbatch.udf.function import UserFunction
from tests.ops.function_helpers import in_batches, room, same_at_any_batch_size, settled


def mapreduced(mapper, reducer, table, combiner=None):
    """Memory grows with the batch size, from room for nothing to room for everything."""

    def run(rows):
        ws = room(batch_bytes=100 * rows, memory_bytes=1000 * rows)
        combining = combiner and UserFunction(combiner, "combiner")
        pairs = settled(
            map_pairs(UserFunction(mapper, "mapper"), combining, in_batches(table, rows), ws)
        )
        ordered = sort(in_batches(pairs), key_fields(pairs.schema), room())
        pairs = pa.Table.from_batches(ordered.batches, ordered.schema)
        return settled(reduce_pairs(UserFunction(reducer, "reducer"), in_batches(pairs, rows), ws))

    return same_at_any_batch_size(run)


def reduced(pairs, reducer, combiner=None):
    table = {"n": range(len(pairs))}
    result = mapreduced(lambda x: [pairs[x.n]], reducer, table, combiner)
    return list(zip(result["key"].to_pylist(), result["value"].to_pylist(), strict=True))


def join_text(key, values):
    return "".join(values)


with_and_without_combiner = pytest.mark.parametrize("combiner", [None, join_text])


def test_word_count():
    rng = random.Random(1)
    lines = [" ".join(rng.choices("abcdefghij", k=rng.randrange(40))) for _ in range(30)]

    def words(x):
        for word in x.line.split():
            yield word, 1

    def add(key, values):
        return sum(values)

    result = mapreduced(words, add, {"line": lines}, add)
    expected = sorted(Counter(" ".join(lines).split()).items())
    assert [tuple(row.values()) for row in result.to_pylist()] == expected


@with_and_without_combiner
@pytest.mark.parametrize("seed", range(4))
def test_promise_2_values_come_in_table_order(seed, combiner):
    rng = random.Random(seed)
    pairs = [(rng.choice([None, 1, 1.0, 0.0, -0.0, 2.5, 7]), f"{n},") for n in range(60)]
    expected = defaultdict(str)
    for key, value in pairs:
        expected[key] += value
    assert dict(reduced(pairs, join_text, combiner)) == expected


@with_and_without_combiner
def test_keys_that_python_compares_oddly(combiner):
    pairs = [(float("nan"), letter) for letter in "abcdefgh"]
    assert [value for _, value in reduced(pairs, join_text, combiner)] == ["abcdefgh"]
    twice = datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    pairs = [(twice, "a"), (twice.replace(fold=1), "b"), (twice, "c")]
    assert [value for _, value in reduced(pairs, join_text, combiner)] == ["ac", "b"]
    assert reduced([(1, "a"), (Decimal("1.00"), "b")], join_text, combiner) == [(1, "ab")]


@with_and_without_combiner
def test_tuple_keys(combiner):
    pairs = [(("b", 1), "x"), (("a", None), "y"), (("b", 1.0), "z")]
    assert reduced(pairs, lambda key, values: f"{key}{''.join(values)}", combiner) == [
        ({"0": "a", "1": None}, "('a', None)y"),
        ({"0": "b", "1": 1}, "('b', 1.0)xz"),
    ]
    assert reduced([((1,), "x")], lambda key, values: repr(key), combiner) == [({"0": 1}, "(1,)")]


@with_and_without_combiner
@pytest.mark.parametrize("keys", [(1, "1"), (1, True), ([1], [1]), ((1, 2), 1), ((1,), (1, 2))])
def test_keys_that_cannot_go_together(keys, combiner):
    with pytest.raises(SchemaError, match="key"):
        reduced([(key, "v") for key in keys], join_text, combiner)


def test_values_arrive_exactly_as_they_were_given():
    class Local:
        def __repr__(self):
            return "Local"

    values = [1, 1.0, True, None, "1", 10**40, "\ud800", (1, 2), {3}, Local(), 2, b"x"]
    result = reduced([(0, value) for value in values], lambda key, values: ascii(list(values)))
    assert result == [(0, ascii(values))]


def test_records_as_values_keep_their_types():
    table = pa.table({"n": pa.array([1, 2], pa.int8())})
    result = mapreduced(lambda x: (0, x), lambda key, values: next(values), table)
    assert result["value"].type == pa.struct(table.schema)


def test_the_combiner_holds_no_more_than_its_memory():
    def endless(x):
        return ((n, 1) for n in itertools.count())

    functions = UserFunction(endless, "mapper"), UserFunction(lambda k, v: sum(v), "combiner")
    emitted = map_pairs(*functions, in_batches({"n": [1]}), room(10_000, 100_000))
    assert next(emitted)[1]["key"][0].as_py() == 0


def test_no_pairs():
    mapper = UserFunction(lambda x: None, "mapper")
    assert list(map_pairs(mapper, mapper, in_batches({"n": [1]}), room())) == []
    assert key_fields(pa.schema([])) == []


def test_failures():
    def fail(*arguments):
        raise StopIteration("boom")

    table = {"n": [4]}
    with pytest.raises(JobError, match=r"(?s)mapper: .*boom.*n=4"):
        mapreduced(fail, join_text, table)
    with pytest.raises(JobError, match=r"(?s)combiner: .*boom.*the key 4"):
        mapreduced(lambda x: (x.n, 1), join_text, table, fail)
    with pytest.raises(JobError, match=r"(?s)reducer: .*boom.*the key 4"):
        mapreduced(lambda x: (x.n, 1), fail, table)
    with pytest.raises(JobError, match=r"the str 'ab', but a mapper must yield \(key, value\)"):
        mapreduced(lambda x: ["ab"], join_text, table)
    with pytest.raises(JobError, match="cannot be sent"):
        mapreduced(lambda x: (1, (n for n in ())), join_text, table)
