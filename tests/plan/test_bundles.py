"""A task with several chunks may run an operator once for all of them."""

from collections import Counter

import pytest

from gridbatch import CheckError, field
from gridbatch.ops.join import streams


def bag(rows):
    return Counter(tuple(row.items()) for row in rows)


@pytest.fixture
def items(bench):
    records = {"k": [n % 40 or None for n in range(120)], "id": list(range(120))}
    return bench.table("items", records).distribute("k", chunks=8).cache()


@pytest.fixture
def keys(bench):
    return bench.table("keys", {"k": list(range(20, 60)), "w": [n % 3 for n in range(40)]})


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
@pytest.mark.parametrize("is_indexed", [False, True])
def test_joins_and_groups_give_the_same_records_in_any_bundles(items, keys, how, is_indexed):
    other = keys.distribute("k", chunks=8).cache() if is_indexed else keys
    groups = items.join(other, on="k", how=how).aggregate({"ids": ("id", "sum")}, by="k")
    totals = groups.aggregate({"n": "count"}, by="ids")
    wanted = bag(totals.rows(rules=()))
    assert len(wanted) >= 20
    for num_slots in (None, 1, 2):
        assert bag(totals.rows(num_slots=num_slots)) == wanted
        assert groups.count(num_slots=num_slots) == groups.count(rules=())


def test_a_join_of_small_chunks_is_set_up_once_for_a_task(items, keys, monkeypatch):
    pairs, calls = items.join(keys.distribute("k", chunks=8).cache(), on="k"), []
    join_pairs = streams.join_pairs
    monkeypatch.setattr(streams, "join_pairs", lambda *a: calls.append(a) or join_pairs(*a))
    assert pairs.count(num_slots=1) == 60
    assert len(calls) == 1


def test_a_join_with_nothing_still_checks_every_chunk(bench, keys):
    chunks = bench.table("chunks", *({"k": [n]} for n in range(4)))
    pairs = chunks.check({"small": field("k") < 3}).join(keys.filter(field("w") * 2 == 1), on="k")
    with pytest.raises(CheckError, match="k=3"):
        pairs.count(num_slots=1)
