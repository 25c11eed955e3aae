"""SQLite, where each value has a type of its own, whatever its column says."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import is_bytes
from gridbatch.columns.types.schemas import normalize_schema
from gridbatch.connectors.databases.address import Address
from gridbatch.connectors.databases.connection import (
    BATCH_BYTES,
    Connection,
    Dialect,
    Result,
    StoredColumn,
    Transfer,
    listed,
)
from gridbatch.connectors.libraries import library
from gridbatch.formats.export.rendering import as_text
from gridbatch.formats.reader import batch_of
from gridbatch.model.errors import SchemaError

_LOCK_WAIT_MILLISECONDS = 30_000
_KINDS = (
    "CASE typeof({0}) WHEN 'null' THEN 0 WHEN 'blob' THEN 5 WHEN 'text' THEN 4 WHEN 'real' THEN 3"
    " ELSE 1 + (CAST({0} AS REAL) <> {0}) END"
)
_NULL, _INTEGER, _LONG_INTEGER, _REAL, _TEXT, _BLOB = range(6)
# Unlike a cast, `quote` keeps every digit.
_AS_TEXT = "iif(typeof({0}) = 'real', quote({0}), CAST({0} AS TEXT))"
_READINGS = {
    _NULL: ("NULL", "0"),
    _INTEGER: ("{0}", "0"),
    _LONG_INTEGER: ("{0}", "0"),
    _REAL: ("CAST({0} AS REAL)", "0.5"),
    _TEXT: (_AS_TEXT, "''"),
    _BLOB: (f"CAST(iif(typeof({{0}}) = 'blob', {{0}}, {_AS_TEXT}) AS BLOB)", "x'00'"),
}
"""For the widest kind of value in a column: how to select the column, and an example."""
_AFFINITIES = (
    ("INT", "INTEGER"),
    *((word, "TEXT") for word in ("CHAR", "CLOB", "TEXT")),
    ("BLOB", "BLOB"),
    *((word, "REAL") for word in ("REAL", "FLOA", "DOUB")),
)


class _SqliteResult(Result):
    """The driver types a column by its first rows, and rounds or refuses later ones that differ.

    So the result is set down in a temporary table, where all of it can be looked at first.
    """

    schema = None

    def __init__(self, connection: Connection, query: str, params: Any) -> None:
        self._connection, self._query, self._params = connection, query, params
        connection.run(f"SELECT * FROM (\n{query}\n) LIMIT 0", params)
        self.names = normalize_schema(connection.cursor.fetch_arrow_table().schema).names

    def batches(self) -> Iterator[pa.RecordBatch]:
        connection, columns = self._connection, [f"c{n}" for n in range(len(self.names))]
        connection.run(f"CREATE TEMP TABLE gridbatch_result ({listed(columns)})")
        connection.run(f"INSERT INTO temp.gridbatch_result {self._query}", self._params)
        readings, total_bytes = [], 1.0
        for column in columns:
            kind = _KINDS.format(column)
            ((widest, has_long, num_bytes),) = connection.rows(
                f"SELECT coalesce(max({kind}), 0), max({kind} = {_LONG_INTEGER}),"
                f" coalesce(avg(octet_length({column})), 0) + 8.0 FROM temp.gridbatch_result"
            )
            readings.append(_READINGS[_TEXT if widest == _REAL and has_long else widest])
            total_bytes += num_bytes
        values = (value.format(c) for (value, _), c in zip(readings, columns, strict=True))
        num_rows = max(1, int(BATCH_BYTES / total_bytes))
        connection.cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": num_rows})
        connection.run(
            f"SELECT {listed(example for _, example in readings)}"
            f" UNION ALL SELECT {listed(values)} FROM temp.gridbatch_result"
        )
        for number, batch in enumerate(connection.cursor.fetch_record_batch()):
            batch = batch if number else batch[1:]  # The examples have shown the driver the types.
            typed = (
                pa.nulls(len(batch)) if reading is _READINGS[_NULL] else column
                for reading, column in zip(readings, batch.columns, strict=True)
            )
            yield batch_of(dict(zip(self.names, typed, strict=True)), len(batch))


class Sqlite(Dialect):
    temporary_schema = "temp"
    max_name_bytes = math.inf

    def connect(self, address: Address, *, writes: bool) -> Connection:
        driver = library("adbc_driver_sqlite.dbapi")
        if not writes and not os.path.isfile(address.target):
            raise FileNotFoundError(f"there is no file {address.target}.")
        uri = f"file:{quote(os.fsencode(address.target))}?mode={'rwc' if writes else 'ro'}"
        connection = Connection(driver.connect(uri))
        connection.rows(f"PRAGMA busy_timeout = {_LOCK_WAIT_MILLISECONDS}")
        return connection

    def describe(self, connection: Connection, query: str, params: Any) -> Result:
        return _SqliteResult(connection, query, params)

    def name_parts(self, table: str) -> Sequence[str]:
        return [table]

    def stored_columns(self, connection: Connection, table: Sequence[str]) -> list[StoredColumn]:
        query = "SELECT name, upper(type), pk FROM pragma_table_info(?, 'main')"
        return [
            StoredColumn(name, kind, _affinity(kind), bool(place))
            for name, kind, place in connection.rows(query, [table[-1]])
        ]

    def column_type(self, kind: pa.DataType) -> str:
        if types.is_integer(kind) or types.is_boolean(kind) or types.is_duration(kind):
            return "INTEGER"
        return "REAL" if types.is_floating(kind) else "BLOB" if is_bytes(kind) else "TEXT"

    def staged(self, column: pa.Array, name: str) -> pa.Array:
        kind = self.column_type(column.type)
        if kind == "INTEGER":
            is_number = types.is_integer(column.type)
            return cast_exactly(column, pa.int64(), name) if is_number else column.cast(pa.int64())
        if kind == "REAL":
            column = column.cast(pa.float64())
            if pc.is_nan(column).true_count:
                raise SchemaError(f"Field {name!r} holds NaN, which SQLite would store as null.")
            return column
        return column.cast(pa.binary()) if kind == "BLOB" else as_text(column)

    def transfer(self, field: pa.Field, column: StoredColumn) -> Transfer:
        own, affinity = self.column_type(field.type), column.bare_type
        if affinity == "TEXT":
            return Transfer(_AS_TEXT if own == "REAL" else "{0}")
        if affinity == "BLOB" or own in ("REAL", "BLOB"):
            return Transfer()
        number = f"CAST({{0}} AS {'REAL' if affinity == 'REAL' else 'NUMERIC'})"
        if own == "INTEGER":
            return Transfer(is_changed=f"{number} <> {{0}}")
        # Text that looks like a number becomes one, and loses its leading zeros or last digits.
        has_zeros = "{0} GLOB '[0+][0-9]*'"
        is_long = "length(trim(replace({0}, '.', ''), '-0')) > 15"
        is_lost = f"{has_zeros} OR (typeof({number}) = 'real' AND {is_long})"
        return Transfer(is_changed=f"{{0}} = CAST({{0}} AS NUMERIC) AND ({is_lost})")

    def claim(self, connection: Connection, table: Sequence[str], *, empties: bool) -> None:
        """The first change locks the whole file."""


def _affinity(declared: str) -> str:
    others = "NUMERIC" if declared not in ("", "ANY") else "BLOB"
    return next((affinity for word, affinity in _AFFINITIES if word in declared), others)
