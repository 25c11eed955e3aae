"""Reading an Iceberg table: one snapshot's files, from PyIceberg."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_numbers
from gridbatch.columns.constants import scalar
from gridbatch.columns.keys.kinds import tick_nanoseconds
from gridbatch.columns.ranges import ValueRange
from gridbatch.connectors.external import ExternalInput, Opening
from gridbatch.connectors.lakes.columns import Column, nested_type
from gridbatch.connectors.lakes.source import Bits, DataFile, LakeSource, location_of, logged_file
from gridbatch.connectors.libraries import failing_as, library
from gridbatch.formats.parquet.reader import open_parquet
from gridbatch.formats.paths.locations import Location
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.source import Source
from gridbatch.model.errors import InputError, UsageError

CATALOG_PREFIX = "iceberg:"
METADATA_ENDING = ".metadata.json"
_PLAIN_TYPES = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def loaded(table: Any) -> Any:
    """A PyIceberg table, from itself, a metadata file's path, or `iceberg:CATALOG.NAME`."""
    tables = library("pyiceberg.table")
    if isinstance(table, tables.Table):
        return table
    if not isinstance(table, str | os.PathLike):
        raise UsageError(f"A {type(table).__name__} is not a PyIceberg table, or a path.")
    if (text := os.fspath(table)).startswith(CATALOG_PREFIX):
        catalog, _, name = text.removeprefix(CATALOG_PREFIX).partition(".")
        return library("pyiceberg.catalog").load_catalog(catalog).load_table(name)
    location = location_of(text, None)
    found = location.find()
    if found is None:
        raise InputError(f"{location} does not exist.")
    hint = location.at(f"{location.path}/metadata/version-hint.text")
    if found.kind == "folder" and hint.find() is None:
        raise InputError(
            f"{location} is a folder, and only its catalog knows which metadata is current. Give"
            f" the PyIceberg table, or the path of a *{METADATA_ENDING} file."
        )
    return tables.StaticTable.from_metadata(str(location), _s3_properties(location))


def _s3_properties(location: Location) -> dict[str, str]:
    if location.s3 is None:
        return {}
    server, keys = location.s3, location.s3.credentials()
    properties = {
        "s3.endpoint": server.endpoint,
        "s3.region": server.region_of(location.path),
        "s3.anonymous": None if keys else "true",
        "s3.access-key-id": keys and keys.access_key,
        "s3.secret-access-key": keys and keys.secret_key,
        "s3.session-token": keys and keys.token,
    }
    return {name: value for name, value in properties.items() if value}


def name_of(table: Any) -> str:
    return os.fspath(table) if isinstance(table, str | os.PathLike) else ".".join(table.name())


def columns_of(schema: Any, name_mapping: Sequence[Any] | None = None) -> list[Column]:
    """`name_mapping` has the names in the files that were added without ids."""
    mapped_names = {}
    pending = list(name_mapping or ())
    while pending:
        mapped = pending.pop()
        mapped_names[mapped.field_id] = tuple(mapped.names)
        pending += mapped.fields

    def column(field: Any) -> Column:
        kind = field.field_type
        children: tuple[Column, ...] = ()
        if kind.is_primitive:
            own_type = library("pyiceberg.io.pyarrow").schema_to_pyarrow(kind)
            own_type = _PLAIN_TYPES.get(own_type, own_type)
        else:
            if kind.type == "struct":
                children = tuple(map(column, kind.fields))
            elif kind.type == "map":
                children = (column(kind.key_field), column(kind.value_field))
            else:
                children = (column(kind.element_field),)
            own_type = nested_type(kind.type, children)
        names = mapped_names.get(field.field_id, () if mapped_names else (field.name,))
        given = field.initial_default
        default = None if given is None else _scalar(given, own_type)
        return Column(field.name, own_type, field.field_id, names, children, default)

    return list(map(column, schema.fields))


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    if kind == pa.uuid():
        return pa.scalar(getattr(value, "bytes", value), kind.storage_type)
    return pa.scalar(value, kind)


@dataclass(frozen=True, eq=False)
class IcebergInput(ExternalInput):
    table: Any
    snapshot_id: int | None = None

    def open(self, opening: Opening) -> Source:
        with failing_as(InputError, "The Iceberg table cannot be read"):
            table = loaded(self.table)
        name = name_of(self.table)
        with failing_as(InputError, f"The Iceberg table {name} cannot be read"):
            scan = table.scan(snapshot_id=self.snapshot_id)
            columns = columns_of(scan.projection(), table.name_mapping())
            tasks = list(scan.plan_files())
            server = _server_of(table)
            by_id = {column.id: column for column in columns}
            specs = table.specs()
            files = [_data_file(task, specs[task.file.spec_id], by_id, server) for task in tasks]
            snapshot = scan.snapshot()
        description = f"{name} at snapshot {snapshot.snapshot_id}" if snapshot else name
        return LakeSource(description, columns, files, partial(_ranges, tasks, columns), opening)


def _server_of(table: Any) -> S3Server:
    usual, properties = S3Server.from_environment(), table.io.properties
    region = properties.get("s3.region") or properties.get("client.region") or usual.region
    return S3Server(properties.get("s3.endpoint") or usual.endpoint, region)


def _data_file(task: Any, spec: Any, by_id: dict[int | None, Column], server: S3Server) -> DataFile:
    file = task.file
    for each in (file, *task.delete_files):
        if each.file_format.name not in ("PARQUET", "PUFFIN"):
            raise ValueError(f"it has {each.file_format.name} files, which are not supported.")
        if each.key_metadata:
            raise ValueError("it uses encryption, which is not supported.")
    constants = {
        column.name: _scalar(file.partition[position], column.type)
        for position, field in enumerate(spec.fields)
        if str(field.transform) == "identity" and (column := by_id.get(field.source_id))
    }
    deletes = [
        (location_of(each.file_path, server), each.file_size_in_bytes, each.file_format.name)
        for each in task.delete_files
    ]
    deleted = partial(_deleted, file.file_path, file.record_count, deletes) if deletes else None
    location = location_of(file.file_path, server)
    return DataFile(location, file.file_size_in_bytes, file.record_count, constants, deleted)


def _deleted(uri: str, num_records: int, deletes: Sequence[tuple[Location, int, str]]) -> Bits:
    """Run by the task that reads the data file `uri`."""
    is_deleted = np.zeros(num_records, np.bool_)
    for location, num_bytes, format_name in deletes:
        file = logged_file(location, num_bytes)
        if format_name == "PUFFIN":
            with file.open() as stream:
                puffin = library("pyiceberg.table.puffin").PuffinFile(stream.read())
            vectors = library("pyiceberg.table.deletion_vector").deletion_vectors_from_puffin_file
            for vector in vectors(puffin):
                if vector.referenced_data_file == uri:
                    is_deleted[as_numbers(vector.to_vector().combine_chunks())] = True
            continue
        with open_parquet(file) as parquet:
            for batch in parquet.iter_batches(columns=["file_path", "pos"], use_threads=False):
                own = batch["pos"].filter(pc.equal(batch["file_path"], scalar(uri)))
                is_deleted[as_numbers(own)] = True
    return np.packbits(is_deleted, bitorder="little")


def _ranges(
    tasks: Sequence[Any], columns: Sequence[Column], names: Collection[str]
) -> list[dict[str, ValueRange]]:
    """Integers and times have their bounds in the manifests as little-endian integers."""
    ticks = {
        column: tick_nanoseconds(column.type) if pa.types.is_temporal(column.type) else 1
        for column in columns
        if column.name in names
        and (pa.types.is_temporal(column.type) or pa.types.is_integer(column.type))
    }
    ranges: list[dict[str, ValueRange]] = [{} for _ in tasks]
    for own, task in zip(ranges, tasks, strict=True):
        for column, tick in ticks.items():
            ends = [
                (b or {}).get(column.id) for b in (task.file.lower_bounds, task.file.upper_bounds)
            ]
            # A date that has since become a timestamp has its old bounds, in fewer bytes.
            is_current = tick == 1 or all(8 * len(e or b"") == column.type.bit_width for e in ends)
            if all(ends) and is_current:
                low, high = (tick * int.from_bytes(e or b"", "little", signed=True) for e in ends)
                own[column.name] = ValueRange(low, high, None, 1)
    return ranges
