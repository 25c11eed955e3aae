"""Each feature of files as a program meets it."""

import gzip
import io
import os
import sys
import threading
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridbatch import GridBatchError, field
from tests.client.support import column, rows
from tests.formats.reading import saved
from tests.formats.samples import EVERY_TYPE, Pairs


def test_a_file_as_a_spreadsheet_saves_it(grid, tmp_path):
    content = "\ufeffPrices;;\r\n;;\r\nid;price;day\r\n007;1,5;31.01.2024\r\n;;\r\n"
    table = grid.read(saved(tmp_path / "a.csv", content), date_format="%d.%m.%Y")
    assert rows(table) == [{"id": "007", "price": 1.5, "day": date(2024, 1, 31)}]


def test_quoted_line_breaks_and_a_late_type_across_chunks(grid, tmp_path):
    note = "1,a\n" * 10
    ids = [*map(str, range(100_000)), "A17"]
    path = saved(tmp_path / "a.csv", "id,note\n" + "".join(f'{n},"{note}"\n' for n in ids))
    table = grid.read(path).cache()
    assert table.describe().num_chunks > 1
    assert table.collect().to_pydict() == {"id": ids, "note": [note] * len(ids)}


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_type_does_not_differ_by_file(grid, tmp_path, ending):
    for name, values in (("a", [42]), ("b", [42, None])):
        grid.from_records({"n": value} for value in values).write(tmp_path / f"{name}.{ending}")
    counts = grid.read(tmp_path).aggregate({"times": "count"}, by="n").sort("n")
    assert rows(counts) == [{"n": 42, "times": 2}, {"n": None, "times": 1}]


def test_compressed_files_in_hive_folders(grid, tmp_path):
    saved(tmp_path / "year=2023/a.csv.gz", gzip.compress(b"a,b\n1,x\n"))
    second = saved(tmp_path / "year=2024/a.tsv", "b\ta\ny\t2\n")
    table = grid.read(tmp_path, file_field="file")
    assert rows(table.filter(field("year") > 2023)) == [
        {"a": 2, "b": "y", "year": 2024, "file": str(second)}
    ]
    assert column(table.select("year"), "year") == [2023, 2024]
    assert table.count() == 2


def test_a_fault_names_the_line_and_leaves_no_table(grid, tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\n1,2\n3\n4,5\n")
    with pytest.raises(GridBatchError, match=r"a\.csv, line 3: the row has 1 cell"):
        grid.read(path).save("t")
    assert grid.tables() == []


def test_bad_rows_go_to_a_rejects_table(grid, tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\n1,2\n3\n4,x\n5,6\n")
    table = grid.read(path, types={"b": "int64"}, rejects="bad")
    assert column(table.select("a").save("t"), "a") == [1, 5]
    assert rows(grid.table("bad").select("line", "text")) == [
        {"line": 3, "text": "3"},
        {"line": 4, "text": "4,x"},
    ]
    assert grid.read(saved(path, "a,b\n1,2\n"), rejects="bad").count() == 1
    assert grid.table("bad").count() == 0
    with pytest.raises(GridBatchError, match="would replace a table that holds other records"):
        grid.read(path, rejects="t").count()


def test_an_append_reads_with_the_tables_types(grid, tmp_path):
    grid.read(saved(tmp_path / "1.csv", "id,price,n\nA1,1.5,1\n")).distribute("id").save("t")
    grid.read(saved(tmp_path / "2.csv", "price,id\n2,12\n")).save("t", mode="append")
    grid.read(saved(tmp_path / "3.jsonl", '{"id": 13, "n": 3}')).save("t", mode="append")
    for content, message in (
        ("id,n\n1,1\n2,007\n", r"4\.csv, line 3: field 'n' holds '007'"),
        ("id,extra\n1,1\n", "'extra'"),
    ):
        with pytest.raises(GridBatchError, match=message):
            grid.read(saved(tmp_path / "4.csv", content)).save("t", mode="append")
    assert rows(grid.table("t").sort("id")) == [
        {"id": "12", "price": 2.0, "n": None},
        {"id": "13", "price": None, "n": 3},
        {"id": "A1", "price": 1.5, "n": 1},
    ]


def test_nested_json_survives_a_save_and_an_export(grid, tmp_path):
    content = '{"id":1,"o":{"tags":["a"],"n":null}}\n{"id":2,"o":{"tags":[],"n":2.5}}\n'
    table = grid.read(saved(tmp_path / "a.jsonl", content))
    table.distribute("id", chunks=1).save("t").write(tmp_path / "b.jsonl")
    assert (tmp_path / "b.jsonl").read_text() == content
    assert table.count() == 2


def test_a_json_field_that_no_record_has_is_unknown(grid, tmp_path):
    table = grid.read(saved(tmp_path / "a.jsonl", '{"barcode": 1}\n{"shop": 2}\n'))
    for wrong in (
        table.select("barcod"),
        table.duplicates("barcod"),
        table.filter(field("barcod") == 1).select("shop"),
        table.aggregate({"n": ("barcod", "sum")}),
    ):
        with pytest.raises(GridBatchError, match=r"no field 'barcod'\. Did you mean 'barcode'"):
            wrong.count()


@pytest.mark.parametrize(("name", "content"), [("a.csv", ""), ("a.csv", "id\n"), ("a.jsonl", "")])
def test_a_file_without_records_is_an_empty_table(grid, tmp_path, name, content):
    table = grid.read(saved(tmp_path / name, content))
    assert table.duplicates("id").count() == 0
    table.write(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == content


def test_every_type_goes_through_parquet_and_a_save(grid, tmp_path):
    grid.from_arrow(EVERY_TYPE).write(tmp_path / "a.parquet")
    assert grid.read(tmp_path / "a.parquet").save("t").collect().equals(EVERY_TYPE)
    grid.table("t").rechunk(2).write(tmp_path / "folder")
    assert len(os.listdir(tmp_path / "folder")) == 2
    assert grid.read(tmp_path / "folder").collect().equals(EVERY_TYPE)
    assert duckdb.sql(f"select count(*) from '{tmp_path}/folder/*.parquet'").fetchall() == [(3,)]


def test_only_the_fields_that_are_used_are_read(grid, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": [1, 2], "b": ["1", "x"]}), path)
    table = grid.read(path, types={"b": "int64"})
    assert column(table.select("a"), "a") == [1, 2]
    with pytest.raises(GridBatchError, match="field 'b' holds 'x'"):
        table.collect()


def test_a_users_own_reader_and_writer(grid, tmp_path):
    table = grid.read(saved(tmp_path / "a.kv", "a=1\na=2 b=x\n"), format=Pairs())
    table.write(tmp_path / "b.kv", format=Pairs())
    assert (tmp_path / "b.kv").read_text() == "a=1 b=None\na=2 b=x\n"
    assert column(table.select("b"), "b") == [None, "x"]


def test_standard_input_is_copied_once_for_every_job(grid, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"n\n1\n1\n2\n"))))
    table = grid.read("-", compression="gzip")
    assert "standard input" in table.explain()
    assert table.count() == 3
    assert column(table.duplicates("n"), "n") == [1, 1]
    assert grid.read("-", compression="gzip", format="text").count() == 4


def test_a_named_pipe_is_copied_once_for_each_read(grid, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for word in ("first", "second"):
        threading.Thread(target=pipe.write_text, args=[f"w\n{word}\n"], daemon=True).start()
        table = grid.read(pipe)
        assert [column(table, "w"), column(table, "w")] == [[word], [word]]


def test_text_in_and_formula_safe_csv_out(grid, tmp_path):
    table = grid.read(saved(tmp_path / "a.txt", "=1+1\nplain\n"))
    table.write(tmp_path / "b.csv.gz", escape_formulas=True)
    assert gzip.decompress((tmp_path / "b.csv.gz").read_bytes()) == b"line\n'=1+1\nplain\n"


def test_promise_4_a_failed_export_changes_nothing(grid, tmp_path):
    old = saved(tmp_path / "old.txt", "old")
    lines = grid.from_records({"line": text} for text in ("fine", "two\nlines")).rechunk(2)
    for path in (old, tmp_path / "folder"):
        with pytest.raises(GridBatchError, match="line break"):
            lines.write(path, format="text")
        with pytest.raises(GridBatchError, match="ZeroDivisionError"):
            lines.map(lambda record: 1 / 0).write(path)
    assert os.listdir(tmp_path) == ["old.txt"]
    assert old.read_text() == "old"


def test_a_file_can_be_replaced_by_what_was_read_from_it(grid, tmp_path):
    path = saved(tmp_path / "a.csv", "n\n2\n1\n")
    grid.read(path).sort("n").write(path)
    assert path.read_text() == "n\n1\n2\n"
