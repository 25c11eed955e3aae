"""Paths, folders, globs, compression, and the fields that paths give."""

import bz2
import gzip
import os
import sys
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridbatch.formats.opening import open_source
from gridbatch.model.errors import InputError, UsageError
from tests.formats.reading import drain, read, saved

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for number, name in enumerate(["a.csv", "b.CSV", "more/c.csv", "more/deep/d [1].csv"]):
        saved(tmp_path / "in" / name, f"n\n{number}\n")
    for clutter in (".DS_Store", "_SUCCESS", "~$a.csv", "_temporary/e.csv"):
        saved(tmp_path / "in" / clutter, "n\n9\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("in", [0, 1, 2, 3]),
        ("in/", [0, 1, 2, 3]),
        ("in/*.csv", [0]),
        ("in/**/*.csv", [0, 2, 3]),
        ("*/m?re", [2, 3]),
        ("in/more/deep/d [1].csv", [3]),
        (["in/more/c.csv", "in/a.csv", "in/b.*"], [2, 0, 1]),
    ],
)
def test_files_are_read_in_order_without_the_clutter(paths, expected):
    assert read(paths)["n"].to_pylist() == expected


@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("in/*.tsv", r"in/\*.tsv matches no file"),
        (["in/a.csv", "in/z*"], r"in/z\* matches no file"),
        ("in/aa.csv", "in/aa.csv does not exist. Did you mean 'a.csv'"),
        ([], "list of paths is empty"),
        ("in/.DS_Store", "cannot be told from its ending. Give format="),
    ],
)
def test_a_path_with_nothing_to_read_is_an_error(paths, message):
    with pytest.raises(InputError, match=message):
        read(paths)


def test_a_link_that_leads_in_a_circle_is_an_error(tmp_path):
    saved(tmp_path / "in/a.csv", "n\n1\n")
    (tmp_path / "alias").symlink_to("in")
    assert read(tmp_path / "alias").num_rows == 1
    (tmp_path / "in/again").symlink_to(".")
    for path in ("in", "in/**/*.csv"):
        with pytest.raises(InputError, match="again links to a folder above it"):
            read(tmp_path / path)


def test_a_broken_link_matters_only_where_it_would_be_read(tmp_path):
    saved(tmp_path / "data/a.csv", "n\n1\n")
    (tmp_path / "loop").symlink_to("loop")
    assert read(tmp_path / "data").num_rows == 1
    with pytest.raises(InputError, match="loop is a broken link"):
        read(tmp_path)


def test_an_open_file_is_not_taken_for_a_list_of_paths(tmp_path):
    with saved(tmp_path / "a.csv", "n\n1\n").open() as file:
        with pytest.raises(UsageError, match="read takes paths"):
            read(file)
        assert file.tell() == 0


def test_files_of_different_formats_are_refused(tmp_path):
    saved(tmp_path / "a.csv", "n\n1\n")
    saved(tmp_path / "b.jsonl", '{"n": 1}\n')
    with pytest.raises(InputError, match="different formats"):
        read(tmp_path)


def test_columns_are_matched_by_name(tmp_path):
    saved(tmp_path / "1.csv", "a,b\n1,x\n")
    saved(tmp_path / "2.tsv", "c\tb\ta\ntrue\ty\t2\n")
    saved(tmp_path / "3.csv", "")
    saved(tmp_path / "4.csv", "b\nz\n")
    expected = {"a": [1, 2, None], "b": ["x", "y", "z"], "c": [None, True, None]}
    assert read(tmp_path).to_pydict() == expected
    assert read(tmp_path, fields=["c"]).to_pydict() == {"c": expected["c"]}


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize(
    ("name", "head"), [("a.csv", "line\n"), ("a.tsv", "line\n"), ("a.txt", ""), ("a.jsonl", None)]
)
def test_every_member_of_a_compressed_file_is_read(tmp_path, ending, name, head):
    parts = ['{"line": "x"}\n', '{"line": "y"}\n'] if head is None else [head + "x\n", "y\n"]
    packed = b"".join(COMPRESSORS[ending](part.encode()) for part in parts)
    assert read(saved(tmp_path / f"{name}.{ending}", packed)).to_pydict() == {"line": ["x", "y"]}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_that_was_cut_short_is_an_error(tmp_path, ending):
    packed = COMPRESSORS[ending]("".join(f"{n}\n" for n in range(5000)).encode())
    with pytest.raises(InputError, match=f"a.txt.{ending} cannot be read"):
        read(saved(tmp_path / f"a.txt.{ending}", packed[:-20]))


def test_compression_that_the_name_does_not_show(tmp_path):
    path = saved(tmp_path / "a.csv", gzip.compress(b"n\n1\n"))
    with pytest.raises(InputError, match="compression="):
        read(path)
    assert read(path, compression="gzip").to_pydict() == {"n": [1]}


def test_text_keeps_each_line_as_it_is(tmp_path):
    path = saved(tmp_path / "a.log", '\ufeff a,"b \r\n\n007\rlast')
    assert read(path).to_pydict() == {"line": [' a,"b ', "", "007", "last"]}


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_hive_folders_give_typed_fields(tmp_path, ending):
    folders = ["day=2024-01-31/shop=007", "day=2024-02-01/shop=a%2Fb"]
    for n, folder in enumerate([*folders, "day=__HIVE_DEFAULT_PARTITION__/shop=1"]):
        path = saved(tmp_path / folder / f"part.{ending}", f"n\n{n}\n")
        if ending == "jsonl":
            saved(path, f'{{"n": {n}}}')
        elif ending == "parquet":
            pq.write_table(pa.table({"n": [n]}), path)
    days = [date(2024, 1, 31), date(2024, 2, 1), None]
    expected = {"n": [0, 1, 2], "day": days, "shop": ["007", "a/b", "1"]}
    assert read(tmp_path).to_pydict() == expected
    assert read(tmp_path / "day=*/*/part.*").to_pydict() == expected
    assert read(tmp_path, fields=["day"]).to_pydict() == {"day": days}
    assert read(tmp_path, types={"day": "string"})["day"][0].as_py() == "2024-01-31"


def test_a_folders_value_fills_in_for_the_files_that_lack_the_field(tmp_path):
    saved(tmp_path / "year=2023/a.csv", "n,year\n1,2023\n")
    saved(tmp_path / "year=2024/a.csv", "n\n2\n")
    pq.write_table(pa.table({"n": [1], "year": [2023]}), tmp_path / "year=2023/a.parquet")
    pq.write_table(pa.table({"n": [2]}), tmp_path / "year=2024/a.parquet")
    for pattern in ("*/*.csv", "*/*.parquet"):
        assert read(tmp_path / pattern).to_pydict() == {"n": [1, 2], "year": [2023, 2024]}
        assert read(tmp_path / pattern, fields=["year"]).to_pydict() == {"year": [2023, 2024]}


def test_a_record_that_contradicts_its_folder_is_an_error(tmp_path):
    saved(tmp_path / "year=2024/a.jsonl", '{"year": 2023}')
    with pytest.raises(InputError, match="'year' is 2023, but its folder says 2024"):
        read(tmp_path)


def test_file_field_names_the_source(tmp_path):
    paths = [str(saved(tmp_path / name, "n\n1\n")) for name in ("a.csv", "b.csv")]
    assert read(tmp_path, file_field="from")["from"].to_pylist() == paths
    with pytest.raises(UsageError, match="already a field"):
        read(tmp_path, file_field="n")


def test_a_file_that_changes_while_it_is_read_is_an_error(tmp_path):
    path = saved(tmp_path / "a.csv", "n\n1\n")
    source = open_source(path, scratch_dir=tmp_path)
    saved(path, "n\n1\n2\n")
    with pytest.raises(InputError, match="changed while it was being read"):
        drain(source)


@pytest.mark.parametrize(
    "texts",
    [
        ["1.1", "1.10"],
        ["1", "1.0"],
        ["-0.0", "0.0"],
        ["1", "NA", "null"],
        ["TRUE", "true"],
        ["2024-01-31", "2024-01-31 00:00:00"],
    ],
)
def test_different_folders_never_become_one_value(tmp_path, texts):
    for text in texts:
        saved(tmp_path / f"p={text}/a.csv", "n\n1\n")
    assert read(tmp_path)["p"].to_pylist() == texts


@pytest.mark.skipif(sys.platform == "darwin", reason="Its file system refuses such names.")
def test_names_that_are_not_utf8(tmp_path):
    for folder in (b"p=%E7", b"p=\xe8", b"p=\xe9"):
        path = saved(tmp_path / os.fsdecode(folder + b"/caf\xe9.csv"), "n\n1\n")
    for given in (tmp_path, tmp_path / "*/caf?.csv"):
        assert read(given)["p"].to_pylist() == [r"\xe7", r"\xe8", r"\xe9"]
    assert read(path, file_field="f")["f"].to_pylist() == [rf"{tmp_path}/p=\xe9/caf\xe9.csv"]
    with pytest.raises(InputError, match=r"caf\\xe9.tsv does not exist"):
        read(path.with_suffix(".tsv"))


@pytest.mark.parametrize(
    ("name", "log", "data"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", "y=1"),
        ("Iceberg", "metadata/00001-a.metadata.json", "data/y=1"),
        ("Hudi", ".hoodie/hoodie.properties", "y=1"),
    ],
)
def test_the_folder_of_a_table_with_a_log_is_not_read_as_plain_files(tmp_path, name, log, data):
    saved(tmp_path / "t" / log, "{}")
    file = saved(tmp_path / "t" / data / "a.parquet", "")
    pq.write_table(pa.table({"n": [1]}), file)
    for path in ("", "t", "t/**/*.parquet", f"t/{data}", f"t/{data}/*.parquet"):
        with pytest.raises(InputError, match=f"/t is a table in the {name} format"):
            read(tmp_path / path)
    assert read(file).to_pydict() == {"n": [1]}


def test_an_ordinary_folder_may_be_called_metadata(tmp_path):
    saved(tmp_path / "metadata/a.json", '{"n": 1}')
    assert read(tmp_path).to_pydict() == {"n": [1]}
