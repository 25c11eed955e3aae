"""One connection and its one transaction, and what differs between the kinds of database."""

import abc
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gridbatch.connectors.databases.address import Address
from gridbatch.model.units import MIB

BATCH_BYTES = 2 * MIB


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)


class Connection:
    """Closing it rolls back whatever was not committed."""

    def __init__(self, adbc: Any) -> None:
        self._adbc = adbc
        self.cursor = adbc.cursor()

    def run(self, statement: str, params: Any = None) -> None:
        self.cursor.execute(statement, params or None)

    def rows(self, query: str, params: Any = None) -> list[tuple[Any, ...]]:
        self.run(query, params)
        return self.cursor.fetchall()

    def add(self, temporary_table: str, batch: pa.RecordBatch) -> None:
        with self._adbc.cursor() as cursor:
            cursor.adbc_ingest(temporary_table, batch, mode="append", temporary=True)

    def commit(self) -> None:
        self._adbc.commit()

    def interrupt(self) -> None:
        with contextlib.suppress(Exception):  # SQLite's driver cannot.
            self._adbc.adbc_cancel()

    def close(self) -> None:
        # The error that led here matters more than any met in closing.
        for part in (self.cursor, self._adbc):
            with contextlib.suppress(Exception):
                part.close()


class Result(abc.ABC):
    """A query that has been described, but not yet run."""

    names: Sequence[str]
    schema: pa.Schema | None
    """None where the values decide some type."""

    @abc.abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """Run it. The first batch may be empty, and the schemas need only unify."""

    def settled(self, unified: pa.Schema) -> pa.Schema:
        return unified


class StoredColumn(NamedTuple):
    name: str
    type: str
    """As SQL spells it, with any length or precision."""
    bare_type: str
    is_key: bool


class Transfer(NamedTuple):
    """How a staged value `{0}` gets into a stored column."""

    value: str = "{0}"
    is_changed: str | None = None
    """True of the values that the column would round, cut or reinterpret."""


class Dialect(abc.ABC):
    temporary_schema: str
    max_name_bytes: float

    @abc.abstractmethod
    def connect(self, address: Address, *, writes: bool) -> Connection: ...

    @abc.abstractmethod
    def describe(self, connection: Connection, query: str, params: Any) -> Result: ...

    @abc.abstractmethod
    def name_parts(self, table: str) -> Sequence[str]: ...

    @abc.abstractmethod
    def stored_columns(self, connection: Connection, table: Sequence[str]) -> list[StoredColumn]:
        """None at all if there is no such table."""

    @abc.abstractmethod
    def column_type(self, kind: pa.DataType) -> str:
        """The type of a new table's column."""

    @abc.abstractmethod
    def staged(self, column: pa.Array, name: str) -> pa.Array:
        """The same values, in a type that the driver sends exactly."""

    @abc.abstractmethod
    def transfer(self, field: pa.Field, column: StoredColumn) -> Transfer: ...

    @abc.abstractmethod
    def claim(self, connection: Connection, table: Sequence[str], *, empties: bool) -> None:
        """Keep other writers out of a table whose stored rows are about to change."""
