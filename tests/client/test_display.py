import contextlib
import gzip
import re
import sqlite3

import pytest

from gridbatch import field


def shown_rows(table):
    """The records in a notebook, under their headings."""
    records = table._repr_html_().partition("<details>")[0] if "<th>" in table._repr_html_() else ""
    return [re.findall("<t[hd]>(.*?)</t", row) for row in re.findall("<tr>.*?</tr>", records)]


def test_show_prints_aligned_columns(grid, capsys):
    table = grid.from_records({"n": 10**n, "text": "\x1b" if n else None} for n in range(12))
    table.show(2)
    assert capsys.readouterr().out == " n  text\n--  ----\n 1\n10  \\x1b\n"
    table.show()
    assert len(capsys.readouterr().out.splitlines()) == 12


def test_a_notebook_shows_first_records_and_leaves_the_last_job_alone(grid):
    values = grid.from_records({"n": n, "text": "<b>"} for n in range(50))
    stored = values.cache()
    job = grid.last_job
    for table in (values, stored):
        assert len(shown_rows(table)) == 11
        doubled = table.filter(field("n") > 48).derive(n=field("n") * 2)
        assert shown_rows(doubled) == [["n", "text"], ["98", "&lt;b&gt;"]]
    assert grid.last_job is job


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("a.csv.gz", "n,s\n", "1,x\n"), ("a.jsonl.gz", "", '{"n":1,"s":"x"}\n')],
)
def test_a_notebook_reads_only_the_start_of_a_file(grid, tmp_path, name, header, line):
    (tmp_path / name).write_bytes(gzip.compress((header + line * 2_000_000 + "{,,,\n").encode(), 1))
    table = grid.read(tmp_path / name).derive(n=field("n") + 1)
    assert shown_rows(table)[:2] == [["n", "s"], ["2", "x"]]


def test_a_notebook_runs_no_function_and_no_step_that_needs_every_record(grid, tmp_path):
    table = grid.from_records([{"n": 1}])
    marker = tmp_path / "called"
    for costly in (table.map(lambda x: marker.touch()), table.sort("n")):
        assert "Not yet computed" in costly._repr_html_() and not shown_rows(costly)
    assert not marker.exists()


def test_a_notebook_shows_only_the_fields_of_a_query(grid, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("create table t as select 1 n")
    table = grid.read_database(f"sqlite:///{tmp_path / 'a.db'}", "select n from t")
    assert "<td>n</td>" in table._repr_html_() and not shown_rows(table)


def test_reshaping_a_file_whose_types_are_found_by_reading_it(grid, tmp_path):
    (tmp_path / "a.csv").write_text("k,m,v,tags\na,10,1,x y\na,9,2.5,\nb,9,3,z\n")
    table = grid.read(tmp_path / "a.csv")
    wide = table.pivot("m", "v", by="k").sort("k")
    assert wide.collect().to_pydict() == {"k": ["a", "b"], "9": [2.5, 3], "10": [1, None]}
    assert wide.schema().names == ["k", "9", "10"] and "pivot" in wide.explain()
    assert table.pivot("m", "v", names=[9]).collect().to_pydict() == {"9": [5.5]}
    tags = table.derive(tag=field("tags").str.split(" ")).explode("tag").select("tag")
    assert tags.collect()["tag"].to_pylist() == ["x", "y", "z"]
    assert table.unpivot(["m", "v"]).select("name").count() == 6
    assert table.profile().select("mean").collect()["mean"].to_pylist()[1] == 28 / 3
    drawn = table.sample(2, seed=1)
    assert drawn.select("v").collect()["v"] == drawn.collect()["v"]
