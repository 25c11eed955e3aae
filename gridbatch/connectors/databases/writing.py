"""Writing to a database: records stream into a temporary table, and SQL takes them from there.

The target changes only at the end, in one transaction, and is never dropped.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.connectors.databases.client import DatabaseClient
from gridbatch.connectors.databases.connection import Connection, StoredColumn, listed, quoted
from gridbatch.connectors.external import ExternalOutput, check_mode
from gridbatch.formats.reader import batch_of
from gridbatch.model.errors import ExportError, SchemaError, UsageError, unknown_field
from gridbatch.model.tracebacks import brief

_STAGE, _WINNERS = "gridbatch_stage", "gridbatch_winners"


class DatabaseOutput(DatabaseClient, ExternalOutput):
    def __init__(self, uri: object, table: object, mode: Any, on: Sequence[str] | None) -> None:
        """`on` is for an upsert. Empty, it stands for the table's primary key."""
        super().__init__(uri)
        if on is None:
            check_mode(mode, ("create", "append", "replace"), "a database", ", or an Upsert")
        parts = self._dialect.name_parts(table) if isinstance(table, str) else table
        if not (isinstance(parts, list | tuple) and 0 < len(parts) <= 2 and all(parts)):
            raise UsageError("Give the table's name, such as 'orders' or 'sales.orders'.")
        self._table, self._mode, self._on = tuple(parts), mode, on
        self.description = f"{self._address.shown}#{'.'.join(self._table)}"
        for name in self._table:
            self._check_name(name)

    def _check_name(self, name: str) -> None:
        if "\0" in name:
            raise SchemaError(f"A database cannot have the name {name!r}.")
        if len(name.encode()) > (most := self._dialect.max_name_bytes):
            raise SchemaError(f"The database would cut the name {name!r} to {most} bytes.")

    def check(self) -> None:
        with self._writing() as connection:
            self._present_columns(connection)

    def _writing(self) -> Any:
        return self._connected(ExportError, f"{self.description} cannot be written", writes=True)

    def _present_columns(self, connection: Connection) -> list[StoredColumn]:
        columns = self._dialect.stored_columns(connection, self._table)
        if columns and self._mode == "create":
            raise ExportError(
                f"{self.description} already exists. Give mode='append' or mode='replace'."
            )
        if self._on is not None and not (self._on or any(c.is_key for c in columns)):
            raise UsageError(f"{self.description} has no primary key, so the upsert needs on=.")
        return columns

    def write(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        if not schema.names:
            raise ExportError(f"{self.description} cannot be written: the table has no fields.")
        with self._writing() as connection:
            stored = self._present_columns(connection)
            keys = self._keys(stored, schema)
            if stored:
                self._matched(schema, stored)
            connection.commit()  # In SQLite, a transaction that has read cannot wait to write.
            self._stage(connection, schema, batches, keys)
            if not stored:
                self._create(connection, schema, keys)
            elif self._mode != "append":
                self._dialect.claim(connection, self._table, empties=self._mode == "replace")
            if self._mode == "replace":
                connection.run(f"DELETE FROM {quoted(*self._table)}")
            self._move(connection, schema, keys)
            connection.commit()

    def _keys(self, stored: Sequence[StoredColumn], schema: pa.Schema) -> Sequence[str]:
        if self._on is None:
            return ()
        keys = self._on or [column.name for column in stored if column.is_key]
        for name in set(keys) - set(schema.names):
            raise unknown_field(name, schema.names, f"The key of {self.description}")
        return keys

    def _matched(self, schema: pa.Schema, stored: Sequence[StoredColumn]) -> list[StoredColumn]:
        by_name = {column.name: column for column in stored}
        for name in schema.names:
            if name not in by_name:
                raise unknown_field(name, by_name, self.description)
        return [by_name[name] for name in schema.names]

    def _create(self, connection: Connection, schema: pa.Schema, keys: Sequence[str]) -> None:
        for name in schema.names:
            self._check_name(name)
        parts = [f"{quoted(f.name)} {self._dialect.column_type(f.type)}" for f in schema]
        parts += [f"PRIMARY KEY ({listed(map(quoted, keys))})"] if keys else []
        connection.run(f"CREATE TABLE {quoted(*self._table)} ({listed(parts)})")

    def _stage(
        self,
        connection: Connection,
        schema: pa.Schema,
        batches: Iterator[pa.RecordBatch],
        keys: Sequence[str],
    ) -> None:
        """Its columns are `place`, which numbers the records, then `c0`, `c1` and so on."""
        dialect, num_records = self._dialect, 0
        sent = (dialect.staged(pa.nulls(0, field.type), field.name).type for field in schema)
        parts = (f"c{number} {dialect.column_type(kind)}" for number, kind in enumerate(sent))
        connection.run(f"CREATE TEMP TABLE {_STAGE} (place bigint, {listed(parts)})")
        for batch in filter(len, batches):
            for name in keys:
                if batch[name].null_count:
                    raise SchemaError(f"{self.description}: the key field {name!r} has a null.")
            columns = {"place": as_arrow(np.arange(num_records, num_records + len(batch)))}
            for number, name in enumerate(schema.names):
                columns[f"c{number}"] = dialect.staged(batch[name], name)
            connection.add(_STAGE, batch_of(columns, len(batch)))
            num_records += len(batch)

    def _move(self, connection: Connection, schema: pa.Schema, keys: Sequence[str]) -> None:
        stage = quoted(self._dialect.temporary_schema, _STAGE)
        stored = self._matched(schema, self._dialect.stored_columns(connection, self._table))
        values = {}
        for number, (field, column) in enumerate(zip(schema, stored, strict=True)):
            value, is_changed = self._dialect.transfer(field, column)
            values[field.name] = value.format(f"c{number}")
            if is_changed is None:
                continue
            test = is_changed.format(f"c{number}")
            search = f"SELECT CAST(c{number} AS text) FROM {stage} WHERE {test} LIMIT 1"
            for (misfit,) in connection.rows(search):
                raise SchemaError(
                    f"{self.description}: in field {field.name!r}, the value {brief(misfit)} does"
                    f" not fit {column.type}."
                )
        if keys:
            self._upsert(connection, stage, values, keys)
        else:
            connection.run(
                f"INSERT INTO {quoted(*self._table)} ({listed(map(quoted, values))})"
                f" SELECT {listed(values.values())} FROM {stage}"
            )

    def _upsert(
        self, connection: Connection, stage: str, values: dict[str, str], keys: Sequence[str]
    ) -> None:
        """Unlike `ON CONFLICT`, this needs no unique index on the key."""
        table, winners = quoted(*self._table), quoted(self._dialect.temporary_schema, _WINNERS)
        own = {name: f"v{number}" for number, name in enumerate(values)}
        connection.run(
            f"CREATE TEMP TABLE {_WINNERS} AS SELECT * FROM ("
            f" SELECT place, {listed(f'{values[name]} AS {own[name]}' for name in values)},"
            f" row_number() OVER (PARTITION BY {listed(values[name] for name in keys)}"
            f" ORDER BY place DESC) AS recency FROM {stage}"
            ") AS ranked WHERE recency = 1"
        )
        connection.run(f"ANALYZE {winners}")
        is_match = " AND ".join(f"stored.{quoted(name)} = given.{own[name]}" for name in keys)
        if changes := [f"{quoted(name)} = given.{own[name]}" for name in own if name not in keys]:
            connection.run(
                f"UPDATE {table} AS stored SET {listed(changes)}"
                f" FROM {winners} AS given WHERE {is_match}"
            )
        connection.run(
            f"INSERT INTO {table} ({listed(map(quoted, own))})"
            f" SELECT {listed(f'given.{name}' for name in own.values())}"
            f" FROM {winners} AS given LEFT JOIN {table} AS stored ON {is_match}"
            f" WHERE stored.{quoted(keys[0])} IS NULL ORDER BY given.place"
        )
