from collections import Counter
from random import Random

import pyarrow as pa
import pytest

from gridbatch import CheckError, SchemaError, UsageError, field, literal
from tests.plan.support import stored_in_pieces

SMALL_ID = {"small": field("id") < 5}
READERS = {
    "count": lambda t, other: t.count(),
    "limit": lambda t, other: t.limit(1).rows(),
    "no records": lambda t, other: t.limit(0).rows(),
    "another field": lambda t, other: t.select("n").rows(),
    "filter": lambda t, other: t.filter(field("id") == 1).rows(),
    "false filter": lambda t, other: t.filter(field("id").isin([])).count(),
    "constant filter": lambda t, other: t.filter(literal(False)).count(),
    "diff": lambda t, other: t.diff(t, "id").limit(0).rows(),
    "top": lambda t, other: t.sort("id").limit(1).rows(),
    "union": lambda t, other: other.union(t).limit(1).rows(num_slots=1),
    "join": lambda t, other: t.join(other.filter(field("shop") > 99), on="shop").count(),
    "semi join": lambda t, other: other.limit(0).join(t, on="shop", how="semi").rows(),
    "function": lambda t, other: t.map(dict).limit(1).rows(),
    "group": lambda t, other: t.group("id", lambda k, xs: {"n": len(list(xs))}).rows(),
    "save": lambda t, other: t.cache(),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_record_is_checked_however_few_are_read(bench, sales, shops, read):
    bench.batch_bytes = 8
    for table in (sales, sales.distribute("id", chunks=1).cache()):
        with pytest.raises(CheckError, match=r"rule 'small' failed.*id=5, shop=None, n=4"):
            read(table.check(SMALL_ID), shops)
    with pytest.raises(CheckError, match=r"rule 'unique' failed.*same 'shop'.*shop=10"):
        read(sales.check(unique="shop"), shops)


def test_a_passed_check_changes_neither_records_nor_layout(sales):
    indexed = sales.distribute("shop").cache()
    for table in (sales, indexed, sales.map(dict)):
        checked = table.check({"known": field("shop") > 0}, unique=["shop", "n"])
        assert checked.rows() == table.rows()
    assert len(indexed.check(unique=["shop", "n"]).stages()) == 1
    assert indexed.check(unique="id").cache().version.layout == indexed.version.layout
    assert sales.filter(field("id") < 5).check(SMALL_ID).count() == 4


@pytest.mark.parametrize("seed", range(12))
def test_split_keeps_the_order_and_names_the_rules(bench, seed):
    random = Random(seed)
    pools = {"k": [None, *range(30)], "s": [None, "é", "e"], "x": [None, -1.0, 1.0, 2.0]}
    count = random.choice([0, 10, 60])
    schema = pa.schema({"k": pa.int64(), "s": pa.string(), "x": pa.float64()})
    records = pa.table({n: random.choices(pool, k=count) for n, pool in pools.items()}, schema)
    table = stored_in_pieces(bench, records, random)
    if index := random.choice([None, "k", "x"]):
        table = table.distribute(index).cache()
    rows, keys = table.rows(), random.choice([["k"], ["s", "k"]])
    counts = Counter(tuple(row[name] for name in keys) for row in rows)

    def failed(row):
        key = tuple(row[name] for name in keys)
        faults = (row["x"] == -1, row["s"] == "e", counts[key] > 1 and None not in key)
        return [name for name, bad in zip(("x", "s", "unique"), faults, strict=True) if bad]

    bench.batch_bytes = random.choice([None, 40])
    rules = {"x": field("x") > 0, "s": field("s") != "e"}
    good, bad = table.check(rules, unique=keys, split=True)
    assert good.rows(num_slots=1) == [row for row in rows if not failed(row)]
    assert bad.rows() == [row | {"_failed": failed(row)} for row in rows if failed(row)]
    assert good.count() + bad.select("_failed").count() == count


def test_bad_records_can_be_checked_again(sales):
    _, bad = sales.check(SMALL_ID, split=True)
    _, again = bad.check({"few": field("n") < 2}, split=True)
    assert again.select("id", "_failed").rows() == [{"id": 5, "_failed": ["few"]}]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda t: t.check(), UsageError, "give rules"),
        (lambda t: t.check(field("n") > 0), UsageError, "dict of names and expressions"),
        (lambda t: t.check({"a": field("n")}), SchemaError, "check: "),
        (lambda t: t.check({"a": field("m") > 0}), SchemaError, "no field 'm'"),
        (lambda t: t.check(unique="m"), SchemaError, "check: there is no field 'm'"),
        (lambda t: t.check({"unique": field("n") > 0}, unique="id"), UsageError, "another"),
    ],
)
def test_bad_requests(sales, build, error, message):
    with pytest.raises(error, match=message):
        build(sales).rows()
