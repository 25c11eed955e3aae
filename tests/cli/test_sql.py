import os
import pty
import subprocess

import pytest

from tests.cli.support import started


@pytest.fixture(autouse=True)
def scans(tmp_path):
    (tmp_path / "scans.csv").write_text("barcode,dock\n0042,north\n0077,north\n0042,south\n")


def test_statements_run_in_turn(run, grid, tmp_path):
    (tmp_path / "job.sql").write_text(
        "-- nightly; all docks\r\ncreate table scans as from 'scans.csv';\r\n"
        "delete from scans where dock = 'south;' or barcode = '0077';\r\nfrom scans; -- done\r\n",
        encoding="utf-8-sig",
    )
    outcome = run("sql --file job.sql")
    assert outcome.rows == [["barcode", "dock"], ["0042", "north"], ["0042", "south"]]
    assert outcome.err == "Done: 3 records.\nDone: 1 record.\n"
    assert "Wrote 1 record" in run("sql --output n.jsonl", stdin="select count(*) n from scans").err
    assert (tmp_path / "n.jsonl").read_text() == '{"n":2}\n'


def test_nothing_runs_if_any_statement_has_bad_syntax(run, grid):
    outcome = run(["sql", "create table t as select 1;\n  select 1; select (1 +) from t"], status=2)
    assert "line 2, column 24" in outcome.err
    assert "one query" in run(["sql", "select 1; select 2", "-o", "x.csv"], status=2).err
    assert grid.tables() == []


@pytest.mark.slow
def test_the_prompt_outlives_an_error(grid):
    ours, theirs = pty.openpty()
    with started("sql", stdin=theirs, stderr=subprocess.STDOUT) as process:
        os.write(ours, b"select nothing;\nselect 6 *\n7 as answer;\n\x04")
        printed = process.communicate()[0]
    os.close(ours), os.close(theirs)
    assert process.returncode == 0
    assert "no field 'nothing'" in printed
    assert "answer\n42\n" in printed
