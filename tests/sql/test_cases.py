"""The queries in cases/, on the tables of cases/tables.sql.

A case is a query, a line of dashes, and its records or `!` with an error. A blank line ends it.
Answers are DuckDB's, except in own_rules.txt and refusals.txt.
"""

from pathlib import Path

import duckdb
import pytest

import gridbatch
from gridbatch.plan.rules import RULES
from tests.plan.support import Bench
from tests.sql.support import lines, query, stored

FOLDER = Path(__file__).with_name("cases")


def cases():
    for path in sorted(FOLDER.glob("*.txt")):
        for number, case in enumerate(path.read_text().strip().split("\n\n"), 1):
            text, _, answer = case.partition("\n----")
            yield pytest.param(text, answer.splitlines()[1:], id=f"{path.stem}-{number}")


def is_ordered(text):
    return "-- ordered" in text


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("tables"), default_chunks=2)
    with duckdb.connect() as maker:
        maker.execute((FOLDER / "tables.sql").read_text())
        names = [name for (name,) in maker.execute("show tables").fetchall()]
        tables = {name: stored(bench, name, maker.table(name).to_arrow_table()) for name in names}
    return lambda text, params=None: query(bench, tables, text, params)


@pytest.mark.parametrize(("text", "answer"), list(cases()))
def test_case(sql, text, answer):
    if answer and answer[0].startswith("! "):
        name, _, complaint = answer[0][2:].partition(": ")
        with pytest.raises(getattr(gridbatch, name)) as caught:
            sql(text).rows()
        assert complaint in str(caught.value)
    else:
        assert lines((row.values() for row in sql(text).rows()), is_ordered(text)) == answer


def test_names_of_columns(sql):
    (row,) = sql(
        "select ID, e.name, id, Count(*), id + 1, 1 as id_1 from emp e group by all limit 1"
    ).rows()
    assert list(row) == ["id", "name", "id_2", "Count(*)", "id + 1", "id_1"]


@pytest.mark.parametrize("how", ["inner", "left"])
def test_an_offset_is_a_key_beside_other_keys(sql, how):
    pairs = sql(f"select a.id from emp a {how} join emp b on a.dept = b.dept and a.id = b.id + 1")
    (join,) = (line for line in pairs.planned(*RULES).splitlines() if "Join" in line)
    assert "+ 1" in join
    assert "where" not in join


@pytest.mark.slow
def test_long_lists_and_chains(sql):
    def answer(text):
        return [list(row.values()) for row in sql(text).rows()]

    listed = ", ".join(map(str, range(3, 50_003)))
    assert answer(f"select count(*) from emp where id in ({listed})") == [[4]]
    assert answer(f"select id {'+ 1 ' * 3000} from emp where id = 1") == [[3001]]
    assert answer(
        f"select id from emp where {' or '.join(f'id = {-n}' for n in range(-1, 2000))}"
    ) == [[1]]
    assert answer(f"select count(*) from ({' union all '.join(['select 1'] * 1100)})") == [[1100]]
    parts = ", ".join(f"w{n + 1} as (select n + 1 as n from w{n})" for n in range(300))
    assert answer(f"with w0 as (select 0 as n), {parts} from w300") == [[300]]
    joins = " ".join(f"join emp e{n} on e{n}.id = e{n - 1}.id" for n in range(1, 40))
    assert answer(f"select count(*) from emp e0 {joins}") == [[6]]


def test_limits_of_the_text(sql):
    for opening, closing in (("abs(", ")"), ("(select ", ")"), ("case when true then ", " end")):
        assert sql(f"select {opening * 30}7{closing * 30} as n").rows() == [{"n": 7}]
        with pytest.raises(gridbatch.UsageError, match="the limit is 30 levels"):
            sql(f"select {opening * 31}7{closing * 31}")
    with pytest.raises(gridbatch.UsageError, match="nested too deeply"):
        sql(f"select {'not ' * 5000} true")
    with pytest.raises(gridbatch.UsageError, match="the limit is 1,000,000"):
        sql(f"select '{'x' * 1_000_000}'")
