import csv
import gzip
import json
import os
from datetime import date, datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from gridbatch.client.jobs.exporting import checked_target
from gridbatch.formats.export.exporting import open_export
from gridbatch.model.errors import ExportError, UsageError
from tests.formats.reading import read, saved, write
from tests.formats.samples import EVERY_TYPE, Pairs

PEOPLE = pa.table(
    {
        "id": [1, None, 3],
        "name": ['Zoë, "Z"', "two\r\nlines", " =1;\t\\"],
        "score": [2.0, 0.1 + 0.2, None],
        "ok": [True, False, None],
    }
)
FORMULAS = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1"]


@pytest.mark.parametrize("compression", ["", ".gz", ".zst", ".bz2"])
@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl"])
def test_an_export_reads_back(tmp_path, ending, compression):
    assert read(write(tmp_path / f"a.{ending}{compression}", PEOPLE)).equals(PEOPLE)


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
@pytest.mark.parametrize("name", EVERY_TYPE.column_names[1:])
def test_each_type_reads_back_from_text_given_its_type(tmp_path, name, ending):
    table = EVERY_TYPE.select([name])
    assert read(write(tmp_path / f"a.{ending}", table), types=table.schema).equals(table)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.parquet"])
def test_duckdb_and_pandas_read_exports(tmp_path, name):
    path = write(tmp_path / name, PEOPLE)
    assert duckdb.sql(f"from '{path}'").fetchall() == [
        tuple(record.values()) for record in PEOPLE.to_pylist()
    ]
    frame = {
        "a.csv": pd.read_csv,
        "a.tsv.gz": pd.read_table,
        "a.jsonl": lambda path: pd.read_json(path, lines=True),
        "a.parquet": pd.read_parquet,
    }[name](path)
    assert list(frame["name"]) == PEOPLE["name"].to_pylist()
    assert list(frame["score"].dropna()) == pytest.approx([2.0, 0.3])


def test_duckdb_and_pandas_read_every_type_from_a_folder(tmp_path):
    folder = write(tmp_path / "out", EVERY_TYPE, EVERY_TYPE)
    assert sorted(os.listdir(folder)) == ["part-000000.parquet", "part-000001.parquet"]
    assert pd.read_parquet(folder).shape == (6, EVERY_TYPE.num_columns)
    found = duckdb.sql(f"from '{folder}/*.parquet'").to_arrow_table()
    assert found.shape == (6, EVERY_TYPE.num_columns)
    assert found["uint64"].to_pylist() == EVERY_TYPE["uint64"].to_pylist() * 2


def test_csv_spells_values_plainly(tmp_path):
    table = pa.table(
        {
            "text": ["", None],
            "day": [date(2024, 1, 31), None],
            "at": [datetime(2024, 1, 31, 9, 5), None],
            "tags": [["a"], None],
        }
    )
    path = write(tmp_path / "a.csv", table)
    assert path.read_text() == (
        'text,day,at,tags\n"",2024-01-31,2024-01-31 09:05:00,"[""a""]"\n,"",,\n'
    )
    assert read(path, types=table.schema).equals(table)


def test_csv_options(tmp_path):
    table = pa.table({"a": ["x;y"], "b": [1]})
    path = write(tmp_path / "a.csv", table, delimiter=";", header=False, bom=True)
    assert path.read_text("utf-8") == '\ufeff"x;y";1\n'


def test_csv_keeps_formulas_as_text_only_when_asked(tmp_path):
    table = pa.table({"=name": [*FORMULAS, "a=b"], "n": [-1] * 7})
    assert read(write(tmp_path / "faithful.csv", table)).equals(table)
    with write(tmp_path / "safe.csv", table, escape_formulas=True).open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"]
    assert rows == [*(["'" + text, "-1"] for text in FORMULAS), ["a=b", "-1"]]


def test_json_escapes_what_it_must(tmp_path):
    records = [{'k"\n': "".join(map(chr, range(128))) + "é\u2028"}]
    path = write(tmp_path / "a.jsonl", pa.Table.from_pylist(records))
    assert [json.loads(line) for line in path.read_bytes().splitlines()] == records


def test_text_is_one_field_without_line_breaks(tmp_path):
    assert write(tmp_path / "a.txt", pa.table({"x": ['a,"', ""]})).read_text() == 'a,"\n\n'
    with pytest.raises(ExportError, match="one field"):
        write(tmp_path / "b.txt", PEOPLE)
    with pytest.raises(ExportError, match="line break"):
        write(tmp_path / "b.txt", PEOPLE.select(["name"]))
    assert os.listdir(tmp_path) == ["a.txt"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "folder"])
def test_an_empty_table_keeps_its_fields(tmp_path, name):
    assert read(write(tmp_path / name, PEOPLE[:0])).column_names == PEOPLE.column_names


def test_a_folder_of_another_format(tmp_path):
    folder = write(tmp_path / "out", PEOPLE[:1], PEOPLE[1:], format="csv", compression="gzip")
    assert sorted(os.listdir(folder)) == ["part-000000.csv.gz", "part-000001.csv.gz"]
    assert read(folder).equals(PEOPLE)


def test_a_users_writer(tmp_path):
    path = write(tmp_path / "a.kv.gz", pa.table({"a": [1, 2]}), format=Pairs())
    assert gzip.decompress(path.read_bytes()) == b"a=1\na=2\n"


@pytest.mark.parametrize("name", ["old.csv", "new.csv.gz", "new.parquet", "folder"])
def test_promise_4_an_export_is_whole_or_absent(tmp_path, name):
    old = saved(tmp_path / "old.csv", "old")
    export = open_export(tmp_path / name, PEOPLE.schema)
    for _ in range(2):
        export.start_chunk()
        export.write(PEOPLE.to_batches()[0])
    assert [entry for entry in os.listdir(tmp_path) if entry[0] != "."] == ["old.csv"]
    export.abort()
    assert os.listdir(tmp_path) == ["old.csv"]
    assert old.read_text() == "old"


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    real = saved(tmp_path / "real.csv", "old")
    real.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(real)
    write(tmp_path / "link.csv", PEOPLE)
    assert read(real).equals(PEOPLE)
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        (".", {}, ExportError, "already exists"),
        ("missing/a.csv", {}, ExportError, "is not a folder"),
        ("a.csv", {"compression": "gzip"}, UsageError, "does not match"),
        ("a.parquet.gz", {}, UsageError, "compressed inside"),
        ("a.jsonl", {"bom": True}, UsageError, "belongs to format='csv'"),
        ("a.csv", {"format": object()}, UsageError, r"open\(file, schema\)"),
    ],
)
def test_a_wrong_export_is_refused_before_any_work(tmp_path, name, options, error, message):
    with pytest.raises(error, match=message):
        checked_target(tmp_path / name, **options)
