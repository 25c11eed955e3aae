"""The index that each builder leaves, and whether it shuffles, as docs/operators.md lists them."""

import random

import pytest

from gridbatch import field
from tests.client.support import column, numbers

COUNT = {"count": "count"}
CASES = {
    "filter": (lambda t: t.filter(lambda x: x.n), ["id"], False),
    "select": (lambda t: t.select("id"), ["id"], False),
    "drop the index": (lambda t: t.drop("id"), [], False),
    "replace the index": (lambda t: t.derive(id=field("id") + 1), [], False),
    "rename": (lambda t: t.rename({"id": "n", "n": "id"}), ["n"], False),
    "map": (lambda t: t.map(lambda x: x), [], False),
    "distribute alike": (lambda t: t.distribute("id", order_by="n", chunks=2), ["id"], False),
    "distribute anew": (lambda t: t.distribute("v", chunks=2), ["v"], True),
    "full join": (lambda t: t.join(t, how="full"), ["id"], False),
    "local join": (lambda t: t.join(t, local=True), ["id"], False),
    "local full join": (lambda t: t.join(t, how="full", local=True), [], False),
    "join on another key": (lambda t: t.join(t, on="v", how="full"), ["v"], True),
    "broadcast join": (lambda t: t.join(t, on="v", how="left"), ["id"], True),
    "cartesian": (lambda t: t.cartesian(t), ["id"], True),
    "neighbor": (lambda t: t.neighbor(2, lambda a, b: a), [], False),
    "recurse": (lambda t: t.recurse(lambda a, b: a), [], False),
    "recurse by": (lambda t: t.recurse(lambda a, b: a, by="id", keeps_index=True), ["id"], False),
    "group": (lambda t: t.group("id", lambda _, xs: xs), [], False),
    "group anew": (lambda t: t.group("v", lambda _, xs: xs, keeps_index=True), ["v"], True),
    "aggregate on more": (lambda t: t.aggregate(COUNT, by=["v", "id"]), ["id"], False),
    "aggregate anew": (lambda t: t.aggregate(COUNT, by="v"), ["v"], True),
    "duplicates": (lambda t: t.duplicates("id"), ["id"], False),
    "distinct anew": (lambda t: t.distinct("v"), ["v"], True),
    "distinct records": (lambda t: t.distinct(), ["id"], False),
    "sort": (lambda t: t.sort("id"), [], True),
    "limit": (lambda t: t.limit(3), [], False),
    "union": (lambda t: t.union(t), [], False),
    "rechunk": (lambda t: t.rechunk(2), [], True),
}


@pytest.fixture
def indexed(left):
    return left.distribute("id", chunks=2).cache()


@pytest.mark.parametrize("case", CASES)
def test_index_and_movement(grid, indexed, case):
    build, index, shuffles = CASES[case]
    table = build(indexed)
    assert table.cache().describe().index == index
    assert (grid.last_job.bytes_shuffled > 0) == shuffles
    assert ("MOVES DATA" in table.explain()) == shuffles


@pytest.mark.parametrize(
    ("build", "key", "expected"),
    [
        (lambda t: t.derive(id=field("id") + 1), 2, ["a", "d"]),
        (lambda t: t.rename({"id": "n", "n": "id"}), 30, ["c"]),
        (lambda t: t.union(t.derive(id=2)), 2, list("abbcd")),
        (lambda t: t.distribute("id", chunks=3, partition=lambda _: 2).cache(), 1, ["a", "d"]),
    ],
)
def test_a_lookup_does_not_trust_a_hash_that_no_longer_holds(indexed, build, key, expected):
    assert sorted(column(build(indexed).filter(field("id") == key), "v")) == expected


@pytest.mark.slow
def test_cartesian_fetches_the_right_side_once_for_each_worker(remote_grid):
    outer = numbers(remote_grid, 24).rechunk(24).cache()
    blobs = [random.Random(seed).randbytes(10_000) for seed in range(40)]
    inner = remote_grid.from_records({"blob": blob} for blob in blobs).rechunk(4).cache()
    sizes = outer.cartesian(inner, lambda x, y: {"size": len(y.blob)}, schema={"size": "int64"})
    assert column(sizes, "size") == [10_000] * 24 * 40
    # Each of the four workers may fetch all of it, and 24 tasks that each did so would be far more.
    assert 0 < remote_grid.last_job.bytes_read_remote < 4.5 * sum(map(len, blobs))
