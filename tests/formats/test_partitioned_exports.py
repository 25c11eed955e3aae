"""Exports with `partition_by`, `mode="replace"` and `on_workers`."""

from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from gridbatch import ExportError, JobError, SchemaError, UsageError, field
from gridbatch.columns.stream import Stream
from gridbatch.formats.export.exporting import plan_export
from gridbatch.formats.export.on_workers import publish, write_chunk
from tests.formats.reading import read

SHOPS = ["a/b", None, "c=d", "a/b", "100%41 é+", "..", "NULL", "x\\y?*"]
SALES = pa.table({"id": range(8), "shop": SHOPS, "year": [2024, None, 2025, 2025] * 2})


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("on_workers", [False, True])
def test_partitions_read_back_alike_everywhere(grid, tmp_path, on_workers):
    out = tmp_path / "out"
    grid.from_arrow(SALES).write(out, partition_by=["shop", "year"], on_workers=on_workers)
    assert grid.last_job.records == 8
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    in_arrow = ds.dataset(out, partitioning="hive").to_table()
    in_duckdb = pa.table(duckdb.sql(f"FROM read_parquet('{out}/**/*.parquet')"))
    for table in (read(out), in_arrow, in_duckdb):
        assert table.sort_by("id").to_pylist() == SALES.to_pylist()


def test_workers_write_a_file_for_each_chunk(grid, tmp_path):
    stored = grid.from_arrow(SALES).rechunk(4).cache()
    stored.write(tmp_path / "out", format="jsonl", compression="gzip", on_workers=True)
    assert files(tmp_path) == [f"out/part-{n:06}.jsonl.gz" for n in range(4)]
    assert read(tmp_path / "out") == SALES


def test_replace_swaps_out_only_an_export(grid, tmp_path):
    out, sales = tmp_path / "out", grid.from_arrow(SALES)
    sales.write(out, partition_by="shop", mode="replace")
    with pytest.raises(JobError):
        sales.map(lambda _: 1 / 0).write(out, mode="replace", on_workers=True)
    grid.read(out).filter(field("id") < 2).write(
        out, format="csv", partition_by="id", mode="replace"
    )
    assert [name.split("/")[1] for name in files(tmp_path)] == ["id=0", "id=1"]
    (out / "id=1" / "notes.txt").touch()
    with pytest.raises(ExportError, match=r"notes\.txt, which is no part of an export"):
        sales.write(out, mode="replace")
    assert len(files(tmp_path)) == 3


def exported(path, table, keys):
    """As a job does, in which the task ran twice."""
    plan, destination = plan_export(path, None, {}, keys)
    new_attempt = destination.share()
    attempts = [Stream(table.schema, iter(table.to_batches())) for _ in range(2)]
    reports = [write_chunk(stream, plan, new_attempt, 3)[0] for stream in attempts]
    assert not path.exists()
    publish(plan, destination, reports[:1])
    return path


def test_promise_3_only_the_accepted_attempt_shows(tmp_path):
    table = pa.table({"id": [1, 2, 3], "day": [date(2024, 1, 31)] * 3, "x": [0.0, -0.0, 0.0]})
    assert read(exported(tmp_path / "out", table, ["day", "x"])) == table
    assert files(tmp_path) == ["out/day=2024-01-31/x=0.0/part-000003.parquet"]


def test_no_records_still_give_all_fields(tmp_path):
    assert read(exported(tmp_path / "out", SALES[:0], ["shop"])) == SALES[:0]


def test_mistakes(tmp_path):
    with pytest.raises(UsageError, match="writes a folder"):
        plan_export(tmp_path / "a.csv", None, {}, ["shop"])
    with pytest.raises(UsageError, match="format='delta'"):
        plan_export(tmp_path / "out", None, {}, mode="append")
    with pytest.raises(SchemaError, match="leaves none"):
        exported(tmp_path / "out", SALES, SALES.column_names)
    with pytest.raises(ExportError, match="means null"):
        exported(tmp_path / "out", pa.table({"id": [1], "p": [""]}), ["p"])
    plan, destination = plan_export(tmp_path / "out", None, {})
    new_attempt = destination.share()
    destination.discard()
    with pytest.raises(ExportError, match="every machine must have that folder"):
        write_chunk(Stream(SALES.schema, iter(())), plan, new_attempt, 0)
