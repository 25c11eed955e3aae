"""The planner as a program meets it. Its rules are tested one by one in tests/plan."""

import pandas as pd
import pyarrow as pa
import pytest

import gridbatch
from gridbatch import field
from tests.client.support import numbers, rows


def test_a_known_schema_takes_no_job_and_an_inferred_one_does(grid, tmp_path):
    table = numbers(grid, 3).save("t").derive(half=field("id") / 2)
    last_job = grid.last_job
    assert table.schema() == pa.schema({"id": pa.int64(), "half": pa.float64()})
    assert grid.last_job is last_job
    (tmp_path / "a.csv").write_text("day,n\n2026-01-31,1\n")
    assert grid.read(tmp_path / "a.csv").schema().types == [pa.date32(), pa.int64()]


def test_explain_finds_a_wrong_type_and_shows_each_scan(grid):
    table = grid.from_records([{"id": 1, "name": "a", "note": ""}]).save("t")
    with pytest.raises(gridbatch.SchemaError, match=r"cannot compute id \+ name"):
        table.derive(x=field("id") + field("name")).explain()
    text = table.distribute("id").filter(field("name") == "a").select("id").explain()
    assert "fields id where name == 'a'" in text


def test_a_csv_field_that_only_an_unused_expression_reads_is_still_checked(grid, tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,Ann\n")
    with pytest.raises(gridbatch.SchemaError, match="cannot compute"):
        grid.read(tmp_path / "a.csv").derive(x=field("name") * 2).select("id").count()


def test_a_type_that_only_looks_wrong_before_it_is_inferred_is_accepted(grid, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n2026-01-01 10:00:00,2026-01-01 11:00:00\n")
    table = grid.read(tmp_path / "a.csv").derive(span=(field("b") - field("a")) * 2)
    assert table.filter(field("span") > pd.Timedelta(hours=1).to_pytimedelta()).count() == 1


def test_a_table_is_true_with_a_warning_that_names_count(grid):
    with pytest.warns(gridbatch.GridBatchWarning, match="count"):
        assert numbers(grid, 0)


def test_an_unnamed_pandas_index_is_read_when_a_step_names_it(grid, tmp_path):
    pd.DataFrame({"n": [7, 7]}, index=[5, 3]).to_parquet(tmp_path / "a.parquet")
    table, name = grid.read(tmp_path / "a.parquet"), "__index_level_0__"
    assert rows(table.distinct()) == [{"n": 7}]
    assert rows(table.select(name)) == [{name: 5}, {name: 3}]
    assert rows(table.map(lambda x: {"at": x["__index_level_0__"]})) == [{"at": 5}, {"at": 3}]


@pytest.mark.slow
@pytest.mark.parametrize("connection", ["grid", "remote_grid"])
def test_thousands_of_steps_run_on_a_cluster(connection, request):
    grid = request.getfixturevalue(connection)
    table = one = numbers(grid, 1).cache()
    for number in range(1000):
        table = table.derive(id=field("id") + 1).filter(field("id") > number)
    for _ in range(3000):
        table = table.union(one)
    assert rows(table.aggregate({"n": "count", "top": ("id", "max")})) == [{"n": 3001, "top": 1000}]
