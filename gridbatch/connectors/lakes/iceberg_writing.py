"""Writing to an Iceberg table: PyIceberg writes the files a few at a time, then commits once."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import batch_size
from gridbatch.connectors.external import ExternalOutput, check_mode, fitted
from gridbatch.connectors.lakes import iceberg
from gridbatch.connectors.libraries import failing_as, library
from gridbatch.model.errors import ExportError, SchemaError, UsageError
from gridbatch.model.units import MIB

_FILE_BYTES = 64 * MIB
"""Before compression. PyIceberg holds a whole file's records in memory."""


class IcebergOutput(ExternalOutput):
    def __init__(self, table: Any, mode: Any) -> None:
        check_mode(mode, ("append", "replace"), "an Iceberg table")
        self._table, self._mode = table, mode
        self._files: list[Any] = []

    def check(self) -> None:
        with failing_as(ExportError, "The Iceberg table cannot be written"):
            self._table = iceberg.loaded(self._table)
        if isinstance(self._table, library("pyiceberg.table").StaticTable):
            raise UsageError(
                "An Iceberg table is written through its catalog: give the table that the catalog"
                " loads, not a metadata file."
            )
        self.description = iceberg.name_of(self._table)

    def write(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self.write_files(schema, batches)
        self.commit()

    def write_files(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        with self._writing():
            try:
                for file in self._written_files(batches):
                    self._files.append(file)
            except BaseException:
                for file in self._files:
                    with contextlib.suppress(OSError):
                        self._table.io.delete(file.file_path)
                raise

    @property
    def is_tied_to_thread(self) -> bool:
        """A catalog in SQLite's memory exists only for the thread that made it."""
        return ":memory:" in str(self._table.catalog.properties.get("uri"))

    def commit(self) -> None:
        with self._writing():
            table = self._table.refresh()
            with table.transaction() as transaction:
                if self._mode == "replace" and next(iter(table.scan().plan_files()), None):
                    transaction.delete(library("pyiceberg.expressions").AlwaysTrue())
                with transaction.update_snapshot().fast_append() as snapshot:
                    for file in self._files:
                        snapshot.append_data_file(file)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return failing_as(ExportError, f"The Iceberg table {self.description} cannot be written")

    def _written_files(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        """`Table.append` makes a snapshot of each call, and streams to no partitioned table."""
        table, arrow = self._table, library("pyiceberg.io.pyarrow")
        own, spec = table.schema(), table.spec()
        plain = pa.schema({column.name: column.type for column in iceberg.columns_of(own)})
        for records in _gathered(fitted(batch, plain, self.description) for batch in batches):
            for field in own.fields:
                if field.required and records[field.name].null_count:
                    raise SchemaError(
                        f"{self.description}: field {field.name!r} is required, but has a null."
                    )
            if spec.is_unpartitioned():
                yield self._written_file(records, None)
                continue
            parts = list(arrow._determine_partitions(spec, own, records))
            if sum(len(part.arrow_table_partition) for part in parts) != len(records):
                raise ValueError("PyIceberg finds no partition for a value, such as NaN.")
            for part in parts:
                yield self._written_file(part.arrow_table_partition, part.partition_key)

    def _written_file(self, records: pa.Table, key: Any) -> Any:
        """PyIceberg's own step before its writer makes a null list of structs an empty one."""
        table, manifest = self._table, library("pyiceberg.manifest")
        path = table.location_provider().new_data_location(f"{uuid.uuid4()}.parquet", key)
        file, schema = table.io.new_output(path), table.schema()
        writer = library("pyiceberg.io.pyarrow").ParquetFormatWriter(file, schema, table.properties)
        with writer:
            writer.write(records.cast(schema.as_arrow()))
        return manifest.DataFile.from_args(
            content=manifest.DataFileContent.DATA,
            file_path=path,
            file_format=manifest.FileFormat.PARQUET,
            partition=key.partition if key else library("pyiceberg.typedef").Record(),
            file_size_in_bytes=len(file),
            spec_id=table.spec().spec_id,
            **writer.result().to_serialized_dict(),
        )


def _gathered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, num_bytes = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        num_bytes += batch_size(batch)
        if num_bytes >= _FILE_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, num_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
