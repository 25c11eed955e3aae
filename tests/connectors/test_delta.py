"""Delta tables that the `deltalake` library wrote, and commits that only other writers make."""

import json
import struct
import sys
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from gridbatch import ExportError, InputError, SchemaError, UsageError, field
from gridbatch.connectors.lakes.delta_writing import DeltaOutput
from gridbatch.formats.paths.locations import Location
from tests.connectors.support import read, write

SALES = pa.table(
    {
        "id": [1, 2, 3, 4],
        "shop": ["a/b=c d%41", None, "Oslo", "Oslo"],
        "day": [date(2024, 1, 1), date(2024, 1, 2), None, date(2024, 1, 2)],
        "price": pa.array([Decimal("1.50"), None, Decimal(3), Decimal(4)], pa.decimal128(9, 2)),
        "at": pa.array([1, 1999, 3, None], pa.timestamp("us", "UTC")),
        "lines": [[{"n": 1}], [], None, [{"n": None}, None]],
        "tags": pa.array([[("a", 1)], None, [], []], pa.map_(pa.string(), pa.int32())),
    }
)


def theirs(path):
    return sorted(pa.table(DeltaTable(path).scan()).to_pylist(), key=lambda row: row["id"])


def output(path, mode="create", partition_by=()):
    return DeltaOutput(Location.of(path), mode, partition_by)


def logged(path, kind):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def commit(path, *actions):
    name = f"{DeltaTable(path).version() + 1:020}.json"
    (path / "_delta_log" / name).write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
@pytest.mark.parametrize("partition_by", [None, ["shop", "day"], ["price", "at"]])
def test_values_and_partitions(tmp_path, mapping, partition_by):
    path, settings = tmp_path / "my table", {"delta.columnMapping.mode": mapping}
    write_deltalake(path, SALES, partition_by=partition_by, configuration=settings)
    assert read(path).sort_by("id") == SALES


def test_deleted_records_stay_deleted_and_old_versions_can_be_read(tmp_path):
    write_deltalake(tmp_path, SALES)
    DeltaTable(tmp_path).delete("id = 2")
    assert read(tmp_path)["id"].to_pylist() == [1, 3, 4]
    assert read(tmp_path, format="delta", version=0) == SALES
    with pytest.raises(InputError, match="at version 7"):
        read(tmp_path, version=7)
    DeltaTable(tmp_path).delete()
    assert read(tmp_path) == SALES.slice(0, 0)


def test_a_deletion_vector_is_applied_across_row_groups(tmp_path):
    path = tmp_path / "a b"
    numbers = pa.table({"id": range(100)})
    write_deltalake(path, numbers, configuration={"delta.enableDeletionVectors": "true"})
    added, deleted = logged(path, "add"), [0, 7, 8, 41, 63]
    pq.write_table(numbers, path / added["path"], row_group_size=13)
    bitmap = struct.pack("<I", 1681511377) + BitMap64(deleted).serialize()
    vector_file = path / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    vector_file.write_bytes(
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    size = (path / added["path"]).stat().st_size
    removal = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(path, {"remove": removal}, {"add": added | {"deletionVector": vector, "size": size}})
    kept = [n for n in range(100) if n not in deleted]
    assert read(path)["id"].to_pylist() == kept == [row["id"] for row in theirs(path)]
    assert read(path, fields=[]).num_rows == 95
    assert read(path, where=field("id") == 42)["id"].to_pylist() == [39, 40, *range(42, 52)]


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_renamed_columns_keep_their_values(tmp_path, mapping):
    table = pa.table({"a": [1], "b": [2], "p": ["x"], "s": [[{"old": 3}]]})
    settings = {"delta.columnMapping.mode": mapping}
    write_deltalake(tmp_path, table, partition_by=["p"], configuration=settings)
    metadata = logged(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    a, b, p, s = schema["fields"]
    a["name"], b["name"], p["name"] = "b", "a", "q"
    s["type"]["elementType"]["fields"][0]["name"] = "new"
    changes = {"schemaString": json.dumps(schema), "partitionColumns": ["q"]}
    commit(tmp_path, {"metaData": metadata | changes})
    expected = [{"b": 1, "a": 2, "q": "x", "s": [{"new": 3}]}]
    assert read(tmp_path).to_pylist() == expected
    assert read(tmp_path, where=field("a") == 2).to_pylist() == expected
    assert not read(tmp_path, where=field("a") == 1)


def test_an_added_column_is_null_in_earlier_files(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1], "s": [{"a": 1}]}))
    later = pa.table({"id": [2], "s": [{"a": 2, "b": "x"}], "new": [5]})
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert read(tmp_path).sort_by("id").to_pylist() == theirs(tmp_path)


def test_files_that_a_condition_rules_out_are_not_opened(tmp_path):
    write_deltalake(tmp_path, SALES, partition_by=["shop"])
    for file in tmp_path.glob("shop=Oslo/*"):
        file.unlink()
    assert read(tmp_path, where=field("shop").is_null())["id"].to_pylist() == [2]
    assert read(tmp_path, where=field("id") < 2)["id"].to_pylist() == [1]
    # The log has this time only to the millisecond.
    at = datetime(1970, 1, 1, microsecond=1999, tzinfo=UTC)
    assert read(tmp_path, where=field("at") == at)["id"].to_pylist() == [2]
    with pytest.raises(InputError, match="Was it vacuumed"):
        read(tmp_path)


def test_a_feature_that_is_not_applied_is_refused_by_name(tmp_path):
    write_deltalake(tmp_path, SALES)
    features = {"readerFeatures": ["futureThing"], "writerFeatures": ["futureThing"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(InputError, match="futureThing"):
        read(tmp_path)


def test_mistakes_in_reading(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="it has no _delta_log"):
        read(tmp_path, format="delta")
    write_deltalake(tmp_path / "t", SALES)
    with pytest.raises(InputError, match="Give that folder alone"):
        read(tmp_path)
    with pytest.raises(UsageError, match="delimiter= is for files"):
        read(tmp_path / "t", delimiter=";")
    assert read(tmp_path / "t", types={"id": "string"})["id"].to_pylist() == list("1234")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UsageError, match=r"pip install 'gridbatch\[delta\]'"):
        read(tmp_path / "t")


def test_each_write_is_one_commit_that_their_reader_opens(tmp_path):
    path = tmp_path / "t"
    write(output(path, partition_by=["shop"]), SALES)
    assert theirs(path) == SALES.to_pylist()
    with pytest.raises(ExportError, match="already exists"):
        write(output(path), SALES)
    write(output(path, "append"), pa.table({"shop": ["x"], "id": pa.array([5], pa.int8())}))
    assert theirs(path)[4] == dict.fromkeys(SALES.column_names) | {"id": 5, "shop": "x"}
    write(output(path, "replace"), pa.table({"id": ["one"], "shop": ["y"]}))
    assert theirs(path) == [{"id": "one", "shop": "y"}]
    write(output(path, "replace"), pa.table({"id": ["one"], "shop": ["y"]}).slice(0, 0))
    assert theirs(path) == []
    assert DeltaTable(path).version() == 3


def test_types_that_delta_lacks_keep_their_values_or_are_refused(tmp_path):
    odd = {
        "id": pa.array([2**64 - 1], pa.uint64()),
        "small": pa.array([200], pa.uint8()),
        "key": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
        "at": pa.array([1000], pa.timestamp("ns", "Europe/Oslo")),
        "nothing": [None],
    }
    write(output(tmp_path / "t"), pa.table(odd))
    at = datetime(1970, 1, 1, microsecond=1, tzinfo=UTC)
    assert list(theirs(tmp_path / "t")[0].values()) == [
        *(2**64 - 1, 200, str(uuid.UUID(int=1)), at, None)
    ]
    for kind in (pa.timestamp("ns"), pa.time64("us")):
        with pytest.raises(SchemaError, match="'x'"):
            write(output(tmp_path / "u"), pa.table({"x": pa.array([1], kind)}))
    with pytest.raises(ExportError, match="empty text"):
        write(output(tmp_path / "u", partition_by=["p"]), pa.table({"id": [1], "p": [""]}))
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_promise_4_a_failed_write_commits_nothing(tmp_path, mode):
    write_deltalake(tmp_path, SALES)
    with pytest.raises(ExportError, match="result was lost"):
        write(output(tmp_path, mode), SALES, fails_after=True)
    assert DeltaTable(tmp_path).version() == 0


def test_a_folder_of_other_files_is_not_made_a_table(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ExportError, match="is not a Delta table"):
        write(output(tmp_path, "replace"), SALES)


def test_a_job_groups_by_text_that_stays_in_its_dictionary(grid, tmp_path):
    table = pa.table({"shop": ["a", None, "b", "a"] * 500, "n": range(2000)})
    write_deltalake(tmp_path, table, configuration={"delta.columnMapping.mode": "name"})
    totals = grid.read(tmp_path).aggregate({"n": "count"}, by="shop").sort("shop").collect()
    assert totals.to_pydict() == {"shop": ["a", "b", None], "n": [1000, 500, 500]}


def test_a_job_reads_the_table_that_it_replaces(grid, tmp_path):
    grid.from_arrow(SALES).write(tmp_path / "t", format="delta")
    sales = grid.read(tmp_path / "t")
    assert "at version 0" in sales.explain()
    sales.filter(field("id") > 2).write(tmp_path / "t", format="delta", mode="replace")
    assert sales.collect() == SALES.slice(2)
