"""Reading a Delta table: one version's files, from the `deltalake` library."""

import json
import re
import zlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_flags
from gridbatch.columns.ranges import ValueRange, points
from gridbatch.connectors.external import ExternalInput, Opening
from gridbatch.connectors.lakes.columns import Column, nested_type
from gridbatch.connectors.lakes.source import Bits, DataFile, LakeSource, location_of
from gridbatch.connectors.libraries import failing_as, library
from gridbatch.formats.paths.locations import Location
from gridbatch.formats.source import Source
from gridbatch.model.errors import InputError, UsageError
from gridbatch.model.values import value

LOG_FOLDER = "_delta_log"
_APPLIED_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    *("variantType", "variantType-preview"),  # A column of that type is refused.
}
_TYPES = {
    "string": pa.string(),
    "long": pa.int64(),
    "integer": pa.int32(),
    "short": pa.int16(),
    "byte": pa.int8(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
_INNER_TYPES = {"array": ("elementType",), "map": ("keyType", "valueType")}
_MILLISECOND_NANOSECONDS = 1_000_000


def address(location: Location) -> tuple[str, dict[str, str]]:
    """The library's URI and `storage_options`, with which it finds S3 just as we do."""
    if location.s3 is None:
        return location.path, {}
    server = location.s3
    options = {"aws_region": server.region_of(location.path)}
    if server.endpoint:
        is_plain = server.endpoint.startswith("http://")
        options |= {"aws_endpoint_url": server.endpoint, "aws_allow_http": str(is_plain).lower()}
    if (keys := server.credentials()) is None:
        return str(location), options | {"aws_skip_signature": "true"}
    options |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    return str(location), options | ({"aws_session_token": keys.token} if keys.token else {})


def load(location: Location, version: int | None = None) -> Any:
    uri, options = address(location)
    return library("deltalake").DeltaTable(uri, version=version, storage_options=options)


def has_log(location: Location) -> bool:
    return location.at(f"{location.path}/{LOG_FOLDER}").find() is not None


def columns_of(table: Any) -> list[Column]:
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    return [_column(field, mapping) for field in json.loads(table.schema().to_json())["fields"]]


def _column(field: Mapping[str, Any], mapping: str) -> Column:
    name, kind, notes = field["name"], field["type"], field.get("metadata", {})
    children: tuple[Column, ...] = ()
    if isinstance(kind, dict):
        inner = kind.get("fields") or [
            {"name": name, "type": kind[key]} for key in _INNER_TYPES[kind["type"]]
        ]
        children = tuple(_column(each, mapping) for each in inner)
        own_type = nested_type(kind["type"], children)
    elif digits := re.fullmatch(r"decimal\((\d+), *(\d+)\)", kind):
        own_type = pa.decimal128(int(digits[1]), int(digits[2]))
    elif (own_type := _TYPES.get(kind)) is None:
        raise ValueError(f"its column {name!r} has the type {kind}, which is not supported.")
    stored = name if mapping == "none" else notes.get("delta.columnMapping.physicalName", name)
    field_id = notes.get("delta.columnMapping.id") if mapping == "id" else None
    return Column(name, own_type, field_id, (stored,), children)


@value
class DeltaInput(ExternalInput):
    location: Location
    version: int | None = None

    def open(self, opening: Opening) -> Source:
        location, version = self.location, self.version
        if version is not None and (type(version) is not int or version < 0):
            raise UsageError(f"version={version!r} is not valid: give a Delta version's number.")
        which = "" if version is None else f" at version {version}"
        with failing_as(InputError, f"The Delta table {location} cannot be read{which}"):
            if not has_log(location):
                raise InputError(f"{location} is not a Delta table: it has no {LOG_FOLDER}.")
            table = load(location, version)
            if unknown := set(table.protocol().reader_features or ()) - _APPLIED_FEATURES:
                raise ValueError(f"it uses {', '.join(sorted(unknown))}, which is not supported.")
            columns = columns_of(table)
            added = pa.table(table.get_add_actions())
            if len(added):
                added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
            files = self._files(table, added) if len(added) else []
        description = f"{location} at version {table.version()}"
        return LakeSource(description, columns, files, partial(_ranges, added, columns), opening)

    def _files(self, table: Any, added: pa.Table) -> list[DataFile]:
        root = unquote(table.table_uri).rstrip("/") + "/"
        masked = [False] * len(added)
        if "deletion_vector" in added.column_names:
            masked = added["deletion_vector"].is_valid().to_pylist()
        vectors = _deletion_vectors(table) if any(masked) else {}
        partitions = {
            name: _struct_field(added, "partition", name)
            for name in table.metadata().partition_columns
        }
        files = []
        listed = added.select(["path", "size_bytes", "num_records"]).to_pylist()
        for number, entry in enumerate(listed):
            path = unquote(entry["path"])
            if urlsplit(entry["path"]).scheme:
                uri, location = path, location_of(path, self.location.s3)
            else:
                uri, location = root + path, self.location.at(f"{self.location.path}/{path}")
            constants = {name: values[number] for name, values in partitions.items()}
            deleted = None
            if masked[number]:
                deleted = partial(_unpacked, vectors[location_of(uri, self.location.s3).path])
            files.append(
                DataFile(location, entry["size_bytes"], entry["num_records"], constants, deleted)
            )
        return files


def _struct_field(added: pa.Table, struct: str, name: str) -> pa.Array:
    structs = added[struct].combine_chunks()
    return structs.flatten()[structs.type.names.index(name)]


def _deletion_vectors(table: Any) -> dict[str, bytes]:
    """By path. Compressed, they are small enough to travel with the job."""
    vectors = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            bits = np.packbits(~as_flags(is_kept.values), bitorder="little")
            vectors[location_of(unquote(uri.as_py()), None).path] = zlib.compress(bits.data, 1)
    return vectors


def _unpacked(vector: bytes) -> Bits:
    return np.frombuffer(zlib.decompress(vector), np.uint8)


def _ranges(
    added: pa.Table, columns: list[Column], names: Collection[str]
) -> list[dict[str, ValueRange]]:
    """The log rounds decimals and cuts text short, so those are left to the files' own bounds."""
    ranges: list[dict[str, ValueRange]] = [{} for _ in range(len(added))]
    logged = added.schema.field("min").type.names if "min" in added.column_names else ()
    for column in columns:
        (stored_name,) = column.stored_names
        is_exact = pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)
        if column.name not in names or stored_name not in logged or not is_exact:
            continue
        lows, highs = (points(_struct_field(added, end, stored_name)) for end in ("min", "max"))
        slack = _MILLISECOND_NANOSECONDS if pa.types.is_timestamp(column.type) else 0
        for own, low, high in zip(ranges, lows, highs, strict=True):
            if low is not None and high is not None:
                own[column.name] = ValueRange(low - slack, high + slack, None, 1)
    return ranges
