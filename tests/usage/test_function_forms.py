"""Each operator takes a function in each of its forms."""

import pyarrow as pa
import pytest

from tests.client.support import column, rows

PAIRS = {"inner": ["ax", "dx"], "left": ["b-", "c-"], "right": ["-y", "-z"]}
EXPECTED_OF_JOIN = {
    "inner": PAIRS["inner"],
    "left": PAIRS["inner"] + PAIRS["left"],
    "right": PAIRS["inner"] + PAIRS["right"],
    "full": PAIRS["inner"] + PAIRS["left"] + PAIRS["right"],
    "semi": ["a", "d"],
    "anti": ["b", "c"],
}
CASES = {
    "map": (lambda t, u, fn, **options: t.map(fn, **options), list("abcd")),
    "neighbor": (lambda t, u, fn, **options: t.neighbor(3, fn, **options), ["abc", "bcd"]),
    "neighbor by": (lambda t, u, fn, **options: t.neighbor(2, fn, by="id", **options), ["ad"]),
    "cartesian": (
        lambda t, u, fn, **options: t.cartesian(u, fn, **options),
        [v + w for v in "abcd" for w in "xyz"],
    ),
    **{
        how: (lambda t, u, fn, how=how, **options: t.join(u, fn, on="id", how=how, **options), want)
        for how, want in EXPECTED_OF_JOIN.items()
    },
}


def label(*records):
    return {"label": "".join("-" if x is None else x.get("v") or x["w"] for x in records)}


class LabelBatches:
    def __call__(self, *batches):
        (length,) = {len(batch) for batch in batches if batch is not None}
        sides = [[None] * length if batch is None else batch.to_pylist() for batch in batches]
        return pa.Table.from_pylist(list(map(label, *sides)))


@pytest.mark.parametrize("case", CASES)
def test_records_batches_and_outputs_agree(grid, left, right, case):
    build, expected = CASES[case]
    sides = left.rechunk(3), right
    by_record = build(*sides, label)
    by_batch = build(*sides, LabelBatches, batch=True, schema={"label": "string"})
    unused, routed = build(*sides, lambda *xs: ("b", label(*xs)), outputs=["a", "b"])
    for table in (by_record, by_batch, routed.union(unused)):
        assert sorted(column(table, "label")) == sorted(expected)


def test_a_batch_group_gets_each_keys_batches_in_order(left):
    def joined(key, batches):
        return {"id": key, "v": "".join(v for batch in batches for v in batch["v"].to_pylist())}

    table = left.sort("v", descending=True).group("id", joined, batch=True).sort("id")
    assert table.collect().to_pydict() == {"id": [1, 2, None], "v": ["da", "b", "c"]}


@pytest.mark.parametrize(
    "read_v",
    [
        lambda x: {"v": x.get("v")},
        lambda x: {"v": getattr(x, "v", None)},
        lambda x: {"v": eval("x.v")},
        lambda x: {"v": "{x.v}".format(**locals())},
        lambda x: {"v": next(x[name] for name in ["v"])},
        lambda x: {"v": list(x.values())[1]},
    ],
)
def test_a_field_that_is_read_indirectly_is_still_loaded(left, read_v):
    assert column(left.map(read_v), "v") == list("abcd")


@pytest.mark.parametrize("value", [(1, "a"), {"a"}, {"a": 1}, [1, 2.5]])
def test_a_reducer_gets_the_values_as_the_mapper_gave_them(left, value):
    table = left.mapreduce(lambda x: [(0, value)], lambda _, values: repr(list(values)), chunks=2)
    assert rows(table) == [{"key": 0, "value": repr([value] * 4)}]


def test_a_function_takes_its_variables_when_the_action_runs(left):
    wanted = {"a"}
    table = left.filter(lambda x: x.v in wanted)
    wanted.add("d")
    assert column(table, "v") == ["a", "d"]
