"""Other systems on the command line."""

import openpyxl
import pytest
from deltalake import DeltaTable

from tests.cli.conftest import run  # noqa: F401


@pytest.fixture
def command(run, grid, monkeypatch):  # noqa: F811
    monkeypatch.setenv("GRIDBATCH_ADDRESS", grid.address)
    yield run
    for name in grid.tables():
        grid.drop(name)


def test_from_a_sheet_to_a_database_and_a_delta_table(command, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["another sheet"])
    sheet = book.create_sheet("March")
    for row in (["Id", "n"], ["1", 5], ["2", 6], ["Total", 11]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    command("load a.xlsx --sheet March --skip-footer 1 --type id=string --table t --index id")
    assert "2 records to sqlite:///" in command("export t 'sqlite:///a.db#t'").err
    assert "--append" in command("export t 'sqlite:///a.db#t'", status=1).err
    command("export t 'sqlite:///a.db#t' --upsert-on Id")
    command("export t lake --format delta --partition-by n")
    command("export t lake --format delta --append")
    assert DeltaTable(tmp_path / "lake").metadata().partition_columns == ["n"]
    assert "No key differs" in command("diff lake 'sqlite:///a.db#t' --on id --version 0").err
    query = "'sqlite:///a.db#SELECT Id, min(n, 5) AS n FROM t'"
    found = command(f"diff {query} a.xlsx --sheet March --skip-footer 1 --on id --type id=text")
    assert found.rows[1:] == [["2", "changed", '["n"]', "5", "6"]]


def test_sql_reads_and_writes_other_systems(command):
    command("""sql "SELECT 1 AS id, 'a' AS x" --output 'sqlite:///a.db#t'""")
    command("""sql "FROM 'sqlite:///a.db#t'" --output lake --format delta""")
    query = "SELECT id, l.x FROM 'lake' l JOIN 'sqlite:///a.db#t' t USING (id)"
    assert command(f'sql "{query}"').rows == [["id", "x"], ["1", "a"]]
    refusal = command("""sql "FROM 'postgresql://ann:secret@127.0.0.1/shop#t'" """, status=2).err
    assert "PGPASSWORD" in refusal
    assert "secret" not in refusal
