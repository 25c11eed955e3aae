"""Iceberg tables that PyIceberg wrote, in a catalog of its own."""

import json
import struct
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.manifest import ManifestWriterV2 as ManifestWriter
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, LongType, StringType
from pyroaring import BitMap64

import gridbatch
from gridbatch import ExportError, InputError, SchemaError, UsageError, field
from gridbatch.connectors.lakes import iceberg_writing
from gridbatch.connectors.lakes.iceberg import IcebergInput
from gridbatch.connectors.lakes.iceberg_writing import IcebergOutput
from tests.connectors.support import read, write

SALES = pa.table(
    {
        "id": pa.array([1, 2, 3], pa.int32()),
        "shop": ["a/b=c d", None, ""],
        "day": [date(2024, 1, 1), date(1960, 1, 2), None],
        "price": pa.array([Decimal("1.50"), None, Decimal(3)], pa.decimal128(9, 2)),
        "at": [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)],
        "key": pa.array([uuid.UUID(int=1).bytes, None, None], pa.uuid()),
        "lines": [[{"n": 1}], [], [None]],
        "tags": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    }
)


@pytest.fixture
def catalog(tmp_path):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    catalog = SqlCatalog("test", uri=uri, warehouse=f"file://{tmp_path}")
    catalog.create_namespace("shop")
    yield catalog
    catalog.close()


@pytest.fixture
def table(catalog):
    return catalog.create_table("shop.sales", SALES.schema)


def ours(table, snapshot_id=None, **options):
    return read(IcebergInput(table, snapshot_id), **options).sort_by("id")


def add_deletes(table, path, content, monkeypatch):
    """PyIceberg reads delete files, but lists one only if it takes it for data."""
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat(path.suffix[1:].upper()),
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    monkeypatch.setattr(ManifestWriter, "content", lambda _: ManifestContent.DELETES)
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)


@pytest.mark.parametrize("identities", [[], ["shop", "day", "price", "at"]])
def test_values_snapshots_and_metadata_files(table, identities):
    assert ours(table) == SALES.slice(0, 0)
    with table.update_spec() as spec:
        for name in identities:
            spec.add_identity(name)
    write(IcebergOutput(table, "append"), SALES)
    first = table.current_snapshot().snapshot_id
    table.delete("id = 2")
    assert ours(table)["id"].to_pylist() == [1, 3]
    assert ours(table, first) == SALES
    assert read(table.metadata_location).num_rows == 2
    with pytest.raises(InputError, match="not found: 5"):
        ours(table, 5)
    with pytest.raises(InputError, match="read_iceberg"):
        read(table.location().removeprefix("file://"))


def test_columns_are_found_by_id_through_renames_drops_and_wider_types(table):
    table.append(SALES)
    with table.update_schema() as schema:
        schema.rename_column("shop", "store").rename_column("lines.n", "count")
        schema.update_column("id", LongType()).delete_column("day")
    with table.update_schema() as schema:
        schema.add_column("day", StringType()).add_column("shop", StringType())
    assert ours(table).to_pylist() == table.scan().to_arrow().sort_by("id").to_pylist()
    first = ours(table, where=field("store") == "a/b=c d").to_pylist()[0]
    assert (first["day"], first["shop"], first["lines"]) == (None, None, [{"count": 1}])


def test_files_without_ids_are_read_by_the_name_mapping(catalog, tmp_path):
    plain = pa.table({"id": [1], "old": ["x"]})
    table = catalog.create_table("shop.added", plain.schema)
    pq.write_table(plain, tmp_path / "a.parquet")
    table.add_files([str(tmp_path / "a.parquet")])
    with table.update_schema() as schema:
        schema.rename_column("old", "new")
    assert ours(table).to_pylist() == [{"id": 1, "new": "x"}]


def test_position_deletes_are_applied(table, tmp_path, monkeypatch):
    table.append(SALES)
    (task,) = table.scan().plan_files()
    deletes = pa.table({"file_path": ["another", task.file.file_path], "pos": [0, 1]})
    pq.write_table(deletes, tmp_path / "d.parquet")
    add_deletes(table, tmp_path / "d.parquet", DataFileContent.POSITION_DELETES, monkeypatch)
    assert ours(table)["id"].to_pylist() == [1, 3] == table.scan().to_arrow()["id"].to_pylist()


def test_a_deletion_vector_is_applied(table, tmp_path, monkeypatch):
    table.append(SALES)
    (task,) = table.scan().plan_files()
    vector = bytes.fromhex("d1d33964") + BitMap64([0, 2]).serialize()
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob)}
    entry["properties"] = {"referenced-data-file": task.file.file_path, "cardinality": "2"}
    footer = json.dumps({"blobs": [entry]}).encode()
    ending = struct.pack("<II", len(footer), 0)
    (tmp_path / "d.puffin").write_bytes(b"PFA1%bPFA1%b%bPFA1" % (blob, footer, ending))
    add_deletes(table, tmp_path / "d.puffin", DataFileContent.POSITION_DELETES, monkeypatch)
    assert ours(table)["id"].to_pylist() == [2] == table.scan().to_arrow()["id"].to_pylist()


def test_an_added_column_has_its_default_in_earlier_files(table):
    table.append(SALES)
    with table.update_schema() as schema:
        schema.add_column("since", DateType(), default_value=date(2020, 1, 2))
    assert ours(table)["since"].to_pylist() == [date(2020, 1, 2)] * 3


def test_equality_deletes_are_refused_by_name(table, tmp_path, monkeypatch):
    table.append(SALES)
    pq.write_table(SALES.select(["id"]), tmp_path / "d.parquet")
    add_deletes(table, tmp_path / "d.parquet", DataFileContent.EQUALITY_DELETES, monkeypatch)
    with pytest.raises(InputError, match="equality deletes"):
        ours(table)


def test_a_write_to_hidden_partitions_is_one_snapshot(table, tmp_path, monkeypatch):
    monkeypatch.setattr(iceberg_writing, "_FILE_BYTES", 1)
    with table.update_spec() as spec:
        spec.add_field("at", DayTransform()).add_field("id", BucketTransform(2))
    write(IcebergOutput(table, "append"), pa.concat_tables([SALES[:1], SALES[1:]]))
    assert len(table.snapshots()) == 1
    assert table.scan().to_arrow().sort_by("id").to_pylist() == SALES.to_pylist()
    for file in tmp_path.rglob("at_day=2024-01-01/*/*.parquet"):
        file.unlink()
    later = field("at") > datetime(2024, 1, 1, 12, tzinfo=UTC)
    assert ours(table, where=later)["id"].to_pylist() == [2, 3]
    with pytest.raises(InputError, match="does not exist"):
        ours(table)


def test_a_null_list_of_structs_stays_null(table):
    write(IcebergOutput(table, "append"), pa.table({"id": [1, 2], "lines": [None, [{"n": 1}]]}))
    with table.update_schema() as schema:
        schema.rename_column("lines.n", "count")
    assert ours(table)["lines"].to_pylist() == [None, [{"count": 1}]]


def test_promise_4_a_failed_write_leaves_nothing(table, tmp_path, monkeypatch):
    monkeypatch.setattr(iceberg_writing, "_FILE_BYTES", 1)
    table.append(SALES)
    with pytest.raises(ExportError, match="result was lost"):
        write(IcebergOutput(table, "replace"), SALES[:1], fails_after=True)
    with pytest.raises(SchemaError, match=r"'id'.*does not fit int32"):
        write(IcebergOutput(table, "replace"), pa.table({"id": [2**40]}))
    with pytest.raises(UsageError, match="through its catalog"):
        write(IcebergOutput(table.metadata_location, "append"), SALES)
    assert ours(table.refresh()) == SALES
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def test_a_job_reads_the_table_that_it_replaces(grid, table, catalog):
    grid.from_arrow(SALES).write_iceberg(table, mode="replace")
    sales = grid.read_iceberg(table)
    sales.filter(field("id") > 1).write_iceberg(table, mode="replace")
    assert sales.collect() == SALES.slice(1)
    assert catalog.load_table("shop.sales").scan().to_arrow().num_rows == 2


@pytest.mark.parametrize("is_in_memory", [False, True])
async def test_any_catalog_is_written_from_either_interface(grid, catalog, tmp_path, is_in_memory):
    if is_in_memory:
        catalog = InMemoryCatalog("memory", warehouse=f"file://{tmp_path}")
        catalog.create_namespace("shop")
    table = catalog.create_table("shop.sales", SALES.schema)
    grid.from_arrow(SALES).write_iceberg(table)
    async with gridbatch.connect(grid.address) as awaited:
        await awaited.read_iceberg(table).write_iceberg(table)
    assert catalog.load_table("shop.sales").scan().to_arrow().num_rows == 6
