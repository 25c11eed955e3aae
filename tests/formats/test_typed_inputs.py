"""Parquet, and a user's own reader."""

import collections
import dataclasses
import gzip
from datetime import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridbatch.formats.opening import open_source
from gridbatch.model.errors import InputError, SchemaError
from tests.formats.reading import read, saved, write
from tests.formats.samples import EVERY_TYPE, Pairs


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.mark.parametrize("name", EVERY_TYPE.column_names)
def test_each_type_goes_out_to_parquet_and_back(tmp_path, name):
    table = EVERY_TYPE.select([name])
    assert read(write(tmp_path / "a.parquet", table)).equals(table)


def test_parquet_files_are_matched_by_name_and_widened(tmp_path):
    parquet(tmp_path / "1.parquet", {"a": pa.array([42], pa.int32()), "b": [None]})
    words = pa.array(["x", "x"]).dictionary_encode()
    parquet(tmp_path / "2.parquet", {"b": words, "a": [42, None], "c": [1, 2]}, row_group_size=1)
    expected = pa.table({"a": [42, 42, None], "b": [None, "x", "x"], "c": [None, 1, 2]})
    assert read(tmp_path).equals(expected)
    assert read(tmp_path, fields=["c"]).equals(expected.select(["c"]))


def test_parquet_files_that_conflict_name_the_file_and_the_field(tmp_path):
    parquet(tmp_path / "1.parquet", {"a": [1]})
    parquet(tmp_path / "2.parquet", {"a": ["x"]})
    with pytest.raises(SchemaError, match=r"2\.parquet: .*'a'"):
        read(tmp_path)
    assert read(tmp_path, types={"a": "string"})["a"].to_pylist() == ["1", "x"]


def test_a_dot_in_a_name_is_not_a_path(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"a.b": [1], "a": [{"b": 2, "c": 3}]})
    assert read(path).to_pylist() == [{"a.b": 1, "a": {"b": 2, "c": 3}}]
    assert read(path, fields=["a.b"]).to_pylist() == [{"a.b": 1}]


def test_parquet_from_other_writers(tmp_path):
    far = {"end": [datetime(9999, 12, 31)]}
    old = parquet(tmp_path / "old.parquet", far, use_deprecated_int96_timestamps=True)
    assert read(old).to_pydict() == far
    duckdb.sql("select [{'a': 1}] as items, map {'k': 2} as m").write_parquet(f"{tmp_path}/d.pq")
    assert read(tmp_path / "d.pq").to_pylist() == [{"items": [{"a": 1}], "m": [("k", 2)]}]


def test_a_file_that_is_not_parquet_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.parquet cannot be read"):
        read(saved(tmp_path / "a.parquet", "a,b\n1,2\n"))


def test_repeated_long_values_come_in_bounded_batches(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"a": pa.repeat("x" * 10_000, 2000)})
    source = open_source(path, scratch_dir=tmp_path)
    batches = [b for split in source.splits(1 << 30) for b in source.read(split, None, 1 << 20)]
    assert sum(map(len, batches)) == 2000
    assert max(batch.nbytes for batch in batches) < 2 << 20


class Sizes:
    schema = pa.schema({"name": pa.string(), "size": pa.int32()})

    def read(self, file):
        return pa.table({"name": [file.name], "size": [len(file.read())]})


def test_a_users_reader_gives_dicts_whose_fields_may_differ(tmp_path):
    saved(tmp_path / "1.kv", "a=1\n")
    saved(tmp_path / "2.kv.gz", gzip.compress(b"a=2 b=x\n"))
    table = read(tmp_path, format=Pairs(), types={"a": "int64"})
    assert table.to_pydict() == {"a": [1, 2], "b": [None, "x"]}


def test_a_users_reader_gives_arrow_data_with_a_schema(tmp_path):
    path = saved(tmp_path / "a.bin", "12345")
    table = read(path, format=Sizes())
    assert table.equals(pa.table({"name": [str(path)], "size": [5]}, Sizes.schema))


def test_a_users_reader_that_raises_names_the_file_and_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"Pairs failed to read .*a\.kv: ValueError"):
        read(saved(tmp_path / "a.kv", "nonsense\n"), format=Pairs())


class Lines:
    def read(self, file):
        kinds = (dataclasses.make_dataclass("Line", ["n"]), collections.namedtuple("Line", "n"))
        return (kind(int(line)) for kind, line in zip(kinds, file, strict=True))


def test_a_users_reader_may_give_dataclasses_and_named_tuples(tmp_path):
    assert read(saved(tmp_path / "a", "1\n2\n"), format=Lines()).to_pydict() == {"n": [1, 2]}
