"""A mistake gets a GridBatchError that says what is wrong, and never a result."""

import sys
import threading
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gridbatch
from gridbatch import InputError, JobError, SchemaError, UsageError, field

MISTAKES_WITH_A_TABLE = [
    (lambda t: t.join(t, "id"), UsageError, "on="),
    (lambda t: t.join(t, on="id", how="outer"), UsageError, "'full'"),
    (lambda t: t.join(t, on="id", suffix="_x"), UsageError, "no option 'suffix'"),
    (lambda t: t.join(t, on="id", local="no"), UsageError, "local"),
    (lambda t: t.join(pa.table({"id": [1]}), on="id"), UsageError, "from_arrow"),
    (lambda t: t.join(t, lambda x, y: {"v": y.v}, on="id", how="left"), JobError, "NoneType"),
    (lambda t: t.neighbor(3, lambda a, b: a), JobError, "3 were given"),
    (lambda t: t.group(lambda x: x.id, lambda k, xs: None), UsageError, "field name"),
    (lambda t: t.recurse(lambda a, b: None), JobError, "gave None"),
    (lambda t: t.mapreduce(lambda x: ["ab"], lambda k, vs: 1), JobError, "(key, value)"),
    (lambda t: t.mapreduce(lambda x: [(True, 1), (1, 1)], lambda k, vs: 1), SchemaError, "'key'"),
    (lambda t: t.map(lambda x: x.id), JobError, "must return a dict"),
    (lambda t: t.map(lambda x: {"a": x.vv}), JobError, "Did you mean 'v'?"),
    (lambda t: t.map(lambda x: sys.exit(3)), JobError, "SystemExit"),
    (lambda t: t.map(lambda x, lock=threading.Lock(): x), UsageError, "lock"),  # noqa: B008
    (lambda t: t.map(lambda x: {"a": t.count()}), UsageError, "cannot be sent"),
    (lambda t: t.map(lambda x: x, bach=True), UsageError, "'bach'"),
    (lambda t: t.map(lambda x: x, batch="no"), UsageError, "batch"),
    (lambda t: t.map(lambda b: b["n"], batch=True), JobError, "dict of arrays"),
    (lambda t: t.map(lambda x: x, outputs=["a", "b"])[0], JobError, "('a', record)"),
    (lambda t: t.map(lambda x: {"a": 1.7}, schema={"a": "int64"}), SchemaError, "1.7"),
    (lambda t: t.map(lambda x: {"a": 1, "b": 2}, schema={"a": "int64"}), SchemaError, "'b'"),
    (lambda t: t.map(lambda x: {"a": 2**60 + 1 if x.n else 0.5}), SchemaError, "does not fit"),
    (lambda t: t.map(lambda x: {"a": Decimal("NaN")}), SchemaError, "finite"),
    (lambda t: t.filter("n > 10"), UsageError, "gridbatch.field"),
    (lambda t: t.filter(pc.field("n") > 10), UsageError, "gridbatch.field"),
    (lambda t: t.filter(lambda x: field("n") > 10), JobError, "no truth value"),
    (lambda t: t.filter(lambda x: (yield False)), UsageError, "yield"),
    (lambda t: t.filter(field("id") == "1"), SchemaError, "'id'"),
    (lambda t: t.derive(a=lambda x: x.n), UsageError, "expression"),
    (lambda t: t.aggregate({"a": ("sum", "n")}), UsageError, "field comes first"),
    (lambda t: t.rename({"id": "v"}), SchemaError, "named 'v'"),
    (lambda t: t.union(t.derive(id="x")), SchemaError, "'id'"),
    (lambda t: t.distribute("id", chunks=2, partition=lambda k: -1), JobError, "from 0 to 1"),
    (lambda t: t.map(lambda x: {"a": [x.n]}).distinct("a"), SchemaError, "nested"),
    (lambda t: t.save("t", mode="overwrite"), UsageError, "'replace'"),
    (lambda t: t.save("t", commit_id=20260302), UsageError, "text"),
]
MISTAKES_WITH_A_GRID = [
    (lambda g: g.from_arrow([{"a": 1}]), UsageError, "from_records"),
    (lambda g: g.from_arrow(pd.DataFrame({"a": [1, "x"]})), InputError, "column a"),
    (lambda g: g.from_arrow(pa.table([[1], [2]], names=["a", "a"])), SchemaError, "named 'a'"),
    (lambda g: g.from_records({"a": [1, 2]}), InputError, "not a dict"),
    (lambda g: g.from_records([{"a": 1}, {"a": "x"}]), SchemaError, "'a'"),
    (lambda g: g.save([g.table("t")]), UsageError, "by name"),
    (lambda g: g.job(3), UsageError, "3"),
    (lambda g: gridbatch.sync.connect(7400), UsageError, "7400"),
    (lambda g: gridbatch.sync.connect(memory=2), UsageError, "memory"),
]


@pytest.mark.parametrize(("mistake", "error_class", "hint"), MISTAKES_WITH_A_TABLE)
def test_a_mistake_with_a_table(left, mistake, error_class, hint):
    with pytest.raises(error_class) as failure:
        mistake(left).collect()
    assert hint in str(failure.value)


@pytest.mark.parametrize(("mistake", "error_class", "hint"), MISTAKES_WITH_A_GRID)
def test_a_mistake_with_a_grid(grid, mistake, error_class, hint):
    with pytest.raises(error_class) as failure:
        mistake(grid).collect()
    assert hint in str(failure.value)


def test_a_functions_error_has_one_traceback(left):
    with pytest.raises(JobError) as failure:
        left.map(lambda x: {"a": x.n + 1}).count()
    assert str(failure.value).count("Traceback") == 1


def test_a_table_that_outlives_its_connection_says_so(grid):
    with gridbatch.sync.connect(grid.address) as other:
        table = other.from_records([{"id": 1}])
        with pytest.raises(UsageError, match="another connection"):
            grid.save({"t": table})
    with pytest.raises(UsageError, match="closed"):
        table.count()
