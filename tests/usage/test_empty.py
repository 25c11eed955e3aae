"""A day with no data breaks no job, whether or not the table's schema is known."""

import pytest

from gridbatch import field
from tests.client.support import column, rows


@pytest.fixture(params=["typed", "no fields", "nothing emitted"])
def empty(request, grid, left):
    if request.param == "typed":
        return left.limit(0)
    return grid.from_records([]) if request.param == "no fields" else left.map(lambda x: None)


def test_a_chain_of_builders_gives_no_record(empty):
    table = (
        empty.filter(field("n") > 1)
        .derive(m=field("n") + 1)
        .distribute("id", chunks=2)
        .duplicates("id")
        .neighbor(2, lambda a, b: b, by="id")
        .recurse(lambda a, b: a)
        .sort("v")
        .mapreduce(lambda x: [(x.id, 1)], lambda key, values: sum(values), chunks=2)
    )
    assert table.collect().to_pydict() == {"key": [], "value": []}
    assert empty.first() is None


def test_counts_are_zero_and_other_totals_are_null(empty):
    fields = {name: ("n", name) for name in ("count", "count_distinct", "sum", "mean", "max")}
    expected = {"count": 0, "count_distinct": 0, "sum": None, "mean": None, "max": None}
    assert rows(empty.aggregate(fields)) == [expected]


def test_the_other_side_survives_an_outer_join_and_a_union(empty, right):
    for table in (
        right.join(empty, on="id", how="left"),
        right.join(empty, on="id", how="anti"),
        empty.join(right, lambda x, y: y, on="id", how="full"),
        empty.union(right),
    ):
        assert sorted(column(table, "w")) == ["x", "y", "z"]


def test_appending_nothing_changes_nothing(empty, left):
    left.distribute("id", chunks=2).save("t")
    about = empty.save("t", mode="append").describe()
    assert (about.num_records, about.index, about.schema.names) == (4, ["id"], ["id", "v", "n"])
