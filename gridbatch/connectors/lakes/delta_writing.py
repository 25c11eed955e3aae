"""Writing a Delta table, in one commit of the `deltalake` library."""

import os
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import rebatch
from gridbatch.columns.types.families import is_bytes, is_text
from gridbatch.connectors.external import (
    ExternalOutput,
    check_mode,
    common_type,
    fitted,
    with_leaves,
)
from gridbatch.connectors.lakes import delta
from gridbatch.connectors.libraries import failing_as, library
from gridbatch.formats.paths.locations import STARTED_MARKER, Location
from gridbatch.model.errors import ExportError, SchemaError, UsageError, unknown_field
from gridbatch.model.ids import new_id
from gridbatch.model.units import MIB

_LIBRARY_MODES = {"create": "error", "append": "append", "replace": "overwrite"}
_MAX_DIGITS = 38
_BATCH_BYTES = 4 * MIB
_FILE_BYTES, _ROW_GROUP_RECORDS = 64 * MIB, 2**18
"""The library holds an open file's contents, and its row group, in memory."""
_DELTA_STARTED = "_STARTED_DELTA"
"""Marks the leftovers of a first commit that failed, among which another may be tried."""


class DeltaOutput(ExternalOutput):
    def __init__(self, location: Location, mode: Any, partition_by: Sequence[str]) -> None:
        check_mode(mode, _LIBRARY_MODES, "a Delta table")
        self._location, self._mode, self._partition_by = location, mode, list(partition_by)
        self.description = str(location)

    def check(self) -> None:
        library("deltalake")
        with failing_as(ExportError, f"The Delta table {self._location} cannot be written"):
            self._present()

    def _present(self) -> Any:
        """The table that is there, if any."""
        location = self._location
        if delta.has_log(location):
            if self._mode == "create":
                raise ExportError(
                    f"The Delta table {location} already exists. Give mode='append' or"
                    " mode='replace'."
                )
            table = delta.load(location)
            partition_by = table.metadata().partition_columns
            if self._mode == "append" and self._partition_by not in ([], partition_by):
                raise UsageError(
                    f"{location} is partitioned by {', '.join(partition_by) or 'nothing'}, and an"
                    " append keeps that. Leave partition_by= out."
                )
            return table
        found = location.find()
        if found is None:
            if location.s3 is None and not os.path.isdir(above := os.path.dirname(location.path)):
                raise ExportError(f"{location} cannot be written: {above} is not a folder.")
            return None
        is_folder = found.kind == "folder"
        names = {child.name for child in location.store.children(found.path)} if is_folder else ()
        if not is_folder or (names and not (location.s3 and _DELTA_STARTED in names)):
            raise ExportError(f"{location} already exists, and is not a Delta table.")
        return None

    def write(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        location = self._location
        with failing_as(ExportError, f"The Delta table {location} cannot be written"):
            if (table := self._present()) is not None:
                self._commit(table, schema, batches)
            elif location.s3 is not None:
                # Without a log, what a failure leaves would pass for a folder of Parquet.
                markers = [f"{location.path}/{name}" for name in (STARTED_MARKER, _DELTA_STARTED)]
                for marker in markers:
                    location.s3.request("put_object", marker)
                self._commit(location, schema, batches)
                for marker in markers:
                    location.s3.request("delete_object", marker)
            else:
                path = os.path.realpath(location.path)
                draft = os.path.join(os.path.dirname(path), f".gridbatch-{new_id()}.tmp")
                try:
                    self._commit(location.at(draft), schema, batches)
                    os.rename(draft, path)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)

    def _commit(self, target: Any, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        is_new = isinstance(target, Location)
        partition_by = self._partition_by or ([] if is_new else target.metadata().partition_columns)
        if is_new or self._mode == "replace":
            schema = pa.schema(map(_delta_field, schema))
        else:
            schema = pa.schema({column.name: column.type for column in delta.columns_of(target)})
        for name in set(partition_by) - set(schema.names):
            raise unknown_field(name, schema.names, f"The partitions of {self._location}")
        failures: list[BaseException] = []

        def checked() -> Iterator[pa.RecordBatch]:
            try:
                for batch in rebatch(batches, _BATCH_BYTES):
                    batch = fitted(batch, schema, self.description)
                    _refuse_empty_values(batch, partition_by)
                    yield batch
            except Exception as error:
                failures.append(error)  # Only its text gets through the library.
                raise

        target, options = delta.address(target) if is_new else (target, None)
        deltalake = library("deltalake")
        try:
            deltalake.write_deltalake(
                target,
                pa.RecordBatchReader.from_batches(schema, checked()),
                mode=_LIBRARY_MODES[self._mode],
                schema_mode="overwrite" if self._mode == "replace" and not is_new else None,
                partition_by=partition_by or None,
                storage_options=options,
                target_file_size=_FILE_BYTES,
                writer_properties=deltalake.WriterProperties(
                    max_row_group_size=_ROW_GROUP_RECORDS, compression="SNAPPY"
                ),
            )
        except Exception:
            if failures:
                raise failures[0] from None
            raise


def _delta_field(field: pa.Field) -> pa.Field:
    def delta_type(kind: pa.DataType) -> pa.DataType:
        if isinstance(kind, pa.BaseExtensionType):
            return pa.string() if kind == pa.uuid() else with_leaves(kind.storage_type, delta_type)
        kind = common_type(kind)
        if pa.types.is_decimal256(kind) and kind.scale <= _MAX_DIGITS:
            return pa.decimal128(_MAX_DIGITS, kind.scale)
        if pa.types.is_time(kind) or pa.types.is_duration(kind) or pa.types.is_decimal256(kind):
            raise SchemaError(f"Field {field.name!r} holds {kind}, which Delta lacks. Cast it.")
        return kind

    return pa.field(field.name, with_leaves(field.type, delta_type))


def _refuse_empty_values(batch: pa.RecordBatch, partition_by: Sequence[str]) -> None:
    for name in partition_by:
        column = batch[name]
        is_spelled = is_text(column.type) or is_bytes(column.type)
        if is_spelled and pc.min(pc.binary_length(column)).as_py() == 0:
            raise ExportError(
                f"Field {name!r} holds empty text, which Delta reads as null in a partition."
                " Make it null, or partition by another field."
            )
