"""PostgreSQL's connections, catalog and types."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import is_list, is_text
from gridbatch.connectors.databases.address import Address
from gridbatch.connectors.databases.connection import (
    Connection,
    Dialect,
    Result,
    StoredColumn,
    Transfer,
    quoted,
)
from gridbatch.connectors.databases.postgres_reading import PostgresResult
from gridbatch.connectors.external import common_type, with_leaves
from gridbatch.connectors.libraries import library
from gridbatch.formats.export.rendering import as_json
from gridbatch.model.errors import ExportError, SchemaError

_SQL_TYPES = {
    pa.bool_(): "boolean",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.time64("us"): "time without time zone",
    pa.timestamp("us"): "timestamp without time zone",
    pa.timestamp("us", "UTC"): "timestamp with time zone",
    pa.duration("us"): "interval",
}
# A domain counts as its base type here: a cast to the domain itself would cut text short.
_COLUMNS = """
    SELECT a.attname::text,
        format_type(base.id, base.modifier),
        format_type(base.id, -1),
        EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = a.attrelid AND i.indisprimary AND a.attnum = ANY (i.indkey)
        )
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid,
    LATERAL (
        SELECT coalesce(nullif(t.typbasetype, 0), t.oid), greatest(a.atttypmod, t.typtypmod)
    ) AS base(id, modifier)
    WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum
"""
_TABLES_THAT_FOLLOW_DELETES = """
    SELECT conrelid::regclass::text FROM pg_constraint
    WHERE confrelid = to_regclass($1) AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')
"""


class Postgres(Dialect):
    temporary_schema = "pg_temp"
    max_name_bytes = 63

    def connect(self, address: Address, *, writes: bool) -> Connection:
        return Connection(library("adbc_driver_postgresql.dbapi").connect(address.target))

    def describe(self, connection: Connection, query: str, params: Any) -> Result:
        return PostgresResult(connection, query, params)

    def name_parts(self, table: str) -> Sequence[str]:
        return table.split(".", 1)

    def stored_columns(self, connection: Connection, table: Sequence[str]) -> list[StoredColumn]:
        return [StoredColumn(*row) for row in connection.rows(_COLUMNS, [quoted(*table)])]

    def column_type(self, kind: pa.DataType) -> str:
        if _is_written_as_json(kind):
            return "jsonb"
        if is_list(kind):
            return f"{self.column_type(kind.value_type)}[]"
        if isinstance(kind, pa.JsonType):
            return "json"
        kind = _sent_type(kind)
        if types.is_decimal(kind):
            return f"numeric({kind.precision},{kind.scale})"
        return "uuid" if kind == pa.uuid() else _SQL_TYPES[kind]

    def staged(self, column: pa.Array, name: str) -> pa.Array:
        if _is_written_as_json(column.type):
            return as_json(column)
        return cast_exactly(column, with_leaves(column.type, _sent_type), name)

    def transfer(self, field: pa.Field, column: StoredColumn) -> Transfer:
        sent = self.staged(pa.nulls(0, field.type), field.name).type
        own = self.column_type(sent)
        if column.bare_type in ("json", "jsonb") and own != "text":
            return Transfer(f"to_jsonb({{0}})::{column.bare_type}")
        if {own.removesuffix("[]"), column.bare_type.removesuffix("[]")} == {
            "timestamp with time zone",
            "timestamp without time zone",
        }:
            raise SchemaError(
                f"Field {field.name!r} is {field.type}, but its column is {column.type}."
                " Cast it, so that the server's time zone has no say."
            )
        if own == column.type:
            return Transfer()
        bare, full = (_without_braces(kind) for kind in (column.bare_type, column.type))
        value = f"{{0}}::{bare}"
        if is_text(sent.value_type if is_list(sent) else sent):
            return Transfer(value, None if bare == full else f"{value} <> {value}::{full}")
        back = re.sub(r"\(.*\)", "", own)
        return Transfer(value, f"{{0}}::{full}::{back} <> {{0}}")

    def claim(self, connection: Connection, table: Sequence[str], *, empties: bool) -> None:
        name = quoted(*table)
        connection.run(f"LOCK TABLE {name} IN SHARE ROW EXCLUSIVE MODE")
        if empties and (followers := connection.rows(_TABLES_THAT_FOLLOW_DELETES, [name])):
            raise ExportError(
                f"Replacing the rows of {name} would also change {followers[0][0]}, through the"
                " ON DELETE of a foreign key. Write with an Upsert."
            )


def _without_braces(sql: str) -> str:
    return sql.replace("{", "{{").replace("}", "}}")


def _is_written_as_json(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return bool(types.is_nested(kind.storage_type))
    return bool(types.is_nested(kind.value_type if is_list(kind) else kind))


def _sent_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind == pa.uuid() else _sent_type(kind.storage_type)
    return pa.int16() if kind == pa.int8() else common_type(kind)
