"""Queries through a real connection: files, stored tables, parameters and builders."""

import subprocess
import sys
from datetime import date

import pytest

from gridbatch import SchemaError, TableNotFoundError, UsageError, field


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans.csv").write_text(
        "Code,dock,day,kg\n0042,north,2024-01-31,1.5\n0077,north,2024-02-01,2\n0042,south,2024-02-01,4\n"
    )
    (tmp_path / "docks.jsonl").write_text('{"Dock": "north", "at": {"bay": 7}}\n{"Dock": "west"}\n')


def rows(table):
    return [tuple(record.values()) for record in table.collect().to_pylist()]


def test_files_whose_types_depend_on_their_values(grid, files):
    found = grid.sql(
        """select code, sum(kg) kg, max(d.at.bay) bay from 'scans.csv'
        left join 'docks.jsonl' d using (dock) where scans.day + interval 1 month >= '2024-02-29'
        group by all order by 1"""
    )
    assert found.collect().to_pylist() == [
        {"Code": "0042", "kg": 5.5, "bay": 7},
        {"Code": "0077", "kg": 2, "bay": 7},
    ]
    assert rows(grid.sql("select dock from 'docks.jsonl' order by dock")) == [("north",), ("west",)]
    assert grid.sql("from 'docks.jsonl'").select("Dock").count() == 2
    assert "Stage 1" in grid.sql("select dock, avg(kg) from 'scans.csv' group by 1").explain()


@pytest.mark.parametrize("path", ["scans.csv", "docks.jsonl"])
def test_a_wrong_name_in_a_file(grid, files, path):
    with pytest.raises(SchemaError, match=r"line 1, column 8: there is no field 'dokc'. Did you"):
        grid.sql(f"select dokc from '{path}'").collect()


def test_options_of_reading(grid, tmp_path):
    (path := tmp_path / "it's.txt").write_text("1;2\n")
    query = (
        "from read_csv(?, delim = ';', header = false, names = ['a', 'b'], types = {'b': 'string'})"
    )
    assert rows(grid.sql(query, [str(path)])) == [(1, "2")]


def test_table_names_ignore_case_unless_that_is_ambiguous(grid):
    grid.from_records([{"a": 1}]).save("Sales")
    assert rows(grid.sql("from SALES")) == [(1,)]
    assert rows(grid.sql("from SALES", sales=grid.sql("select 2"))) == [(2,)]
    with pytest.raises(TableNotFoundError):
        grid.sql('from "SALES"').collect()
    grid.from_records([{"a": 3}]).save("sales")
    assert rows(grid.sql("from sales")) == [(3,)]
    with pytest.raises(SchemaError, match="ambiguous"):
        grid.sql("from SALES").collect()


def test_builders_and_sql_mix(grid):
    numbers = grid.from_records({"n": n} for n in range(6)).map(
        lambda r: {"n": r.n, "odd": r.n % 2}
    )
    sums = grid.sql("select odd, sum(N) as total from t group by odd", t=numbers)
    assert rows(sums.filter(field("total") > 6)) == [(1, 9)]
    assert rows(grid.sql("select n from t limit 2", t=numbers.sort("n", descending=True))) == [
        (5,),
        (4,),
    ]


def test_parameters_are_values(grid):
    text = "'; drop table t; --"
    assert rows(grid.sql("select ?, ? + 1 where 2 in ?", [text, date(2024, 2, 28), (1, 2)])) == [
        (text, date(2024, 2, 29))
    ]
    assert rows(grid.sql("select $a - $b, $a limit $b", {"a": 5, "b": 1})) == [(4, 5)]
    assert rows(grid.sql("with w as (select ? a) select ?, a from w", [1, 2])) == [(2, 1)]
    for params, complaint in (([], "no value"), ([1, 2], "2 values"), ("a", "a list or a dict")):
        with pytest.raises(UsageError, match=complaint):
            grid.sql("select ?", params)


def test_the_parser_is_loaded_only_when_used():
    program = "import sys, gridbatch.sync, gridbatch.cli.main; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
