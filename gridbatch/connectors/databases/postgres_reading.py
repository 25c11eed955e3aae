"""A PostgreSQL query's rows, with the values that the driver alone would lose or garble."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.batching import empty_batch
from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.nesting import join_lists, split_lists
from gridbatch.columns.types.schemas import normalize_schema
from gridbatch.columns.types.widening import MAX_DECIMAL_DIGITS, decimal_type
from gridbatch.connectors.databases.connection import BATCH_BYTES, Connection, Result, listed
from gridbatch.connectors.external import with_leaves
from gridbatch.formats.reader import batch_of
from gridbatch.model.errors import SchemaError, UsageError

_TYPE_NAME, _MODIFIER = b"POSTGRESQL:type", b"POSTGRESQL:typmod"
_CASTS = {b"money": "numeric", b"oid": "int8"}
"""The driver gives cents, and a signed number."""
_ARRIVING_WHOLE = {
    *(b"bool", b"int2", b"int4", b"int8", b"float4", b"float8", b"numeric", b"text", b"varchar"),
    *(b"bpchar", b"name", b"bytea", b"uuid", b"json", b"jsonb", b"date", b"time", b"interval"),
    *(b"timestamp", b"timestamptz"),
}
_OPEN_DECIMAL = pa.decimal128(1, 0)
_USUAL_DIGITS = 38
_DAY_MICROSECONDS = 86_400 * 10**6
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_FIRST_FETCH_ROWS = 16
_MAX_GROWTH = 8


class PostgresResult(Result):
    def __init__(self, connection: Connection, query: str, params: Any) -> None:
        if isinstance(params, dict):
            raise UsageError("PostgreSQL takes params as a list, for $1, $2 and so on.")
        self._connection, self._params = connection, params or None
        connection.run("SET TRANSACTION READ ONLY")
        given = self._described(query)
        self.names = normalize_schema(pa.schema((f.name, pa.null()) for f in given)).names
        aliases = [f"c{number}" for number in range(len(given))]
        source = f" FROM (\n{query}\n) AS query({listed(aliases)})"
        values = [alias + _cast(field) for alias, field in zip(aliases, given, strict=True)]
        sent = self._described(f"SELECT {listed(values)}{source}")
        self._types = dict(zip(self.names, map(_final_type, sent), strict=True))
        self._open = {name for name, f in zip(self.names, sent, strict=True) if _is_open(f)}
        self.schema = None if self._open else pa.schema(self._types)
        # The driver would flatten an array of several dimensions without a word.
        arrays = [number for number, field in enumerate(sent) if types.is_list(field.type)]
        self._arrays = [self.names[number] for number in arrays]
        values += [f"array_ndims({values[number]}) > 1" for number in arrays]
        self._query = f"SELECT {listed(values)}{source}"

    def _described(self, query: str) -> pa.Schema:
        return self._connection.cursor.adbc_execute_schema(query, self._params)

    def batches(self) -> Iterator[pa.RecordBatch]:
        yield empty_batch(pa.schema(self._types))
        for batch in self._fetched() if self._params else self._copied():
            for name, is_deep in zip(self._arrays, batch.columns[len(self.names) :], strict=True):
                if is_deep.true_count:
                    raise _refusal(name, "an array of several dimensions", "to_jsonb({0})")
            columns = {
                name: _converted(column, name, None if name in self._open else kind)
                for (name, kind), column in zip(self._types.items(), batch.columns, strict=False)
            }
            yield batch_of(columns, len(batch))

    def _copied(self) -> Iterator[pa.RecordBatch]:
        cursor = self._connection.cursor
        cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": BATCH_BYTES})
        cursor.execute(self._query)
        return iter(cursor.fetch_record_batch())

    def _fetched(self) -> Iterator[pa.RecordBatch]:
        """`COPY` takes no values, and without it the driver would hold the whole result."""
        connection, num_rows = self._connection, _FIRST_FETCH_ROWS
        connection.run("SET LOCAL cursor_tuple_fraction = 1")
        connection.run(f"DECLARE result NO SCROLL CURSOR FOR {self._query}", self._params)
        connection.cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": False})
        while True:
            connection.run(f"FETCH {num_rows} FROM result")
            batches = list(filter(len, connection.cursor.fetch_record_batch()))
            yield from batches
            if sum(map(len, batches)) < num_rows:
                return
            fitting = num_rows * BATCH_BYTES // max(1, sum(batch.nbytes for batch in batches))
            num_rows = max(1, min(fitting, _MAX_GROWTH * num_rows))

    def settled(self, unified: pa.Schema) -> pa.Schema:
        """A `numeric` without a precision gets room, so that a later result fits its table."""

        def roomy(kind: pa.DataType) -> pa.DataType:
            digits = _USUAL_DIGITS if kind.precision <= _USUAL_DIGITS else MAX_DECIMAL_DIGITS
            return decimal_type("", digits - kind.scale, kind.scale)

        return pa.schema(
            (f.name, with_leaves(f.type, roomy) if f.name in self._open else f.type)
            for f in unified
        )


def _cast(field: pa.Field) -> str:
    """What the driver would hand over in PostgreSQL's binary form is asked for as text."""
    is_array = types.is_list(field.type)
    own = (field.metadata or {}).get(_TYPE_NAME, b"").removeprefix(b"_" if is_array else b"")
    if own in _ARRIVING_WHOLE:
        return ""
    return f"::{_CASTS.get(own, 'text')}{'[]' if is_array else ''}"


def _is_numeric(kind: pa.DataType) -> bool:
    return getattr(kind, "type_name", None) == "numeric"


def _declared_decimal(field: pa.Field) -> pa.DataType | None:
    modifier = int((field.metadata or {}).get(_MODIFIER, -1)) - 4
    precision, scale = modifier >> 16, modifier & 0xFFFF
    if modifier < 0 or not scale <= precision <= MAX_DECIMAL_DIGITS:
        return None
    return decimal_type(field.name, precision - scale, scale)


def _is_open(field: pa.Field) -> bool:
    if types.is_list(field.type):
        return _is_numeric(field.type.value_type)
    return _is_numeric(field.type) and _declared_decimal(field) is None


def _final_type(field: pa.Field) -> pa.DataType:
    def leaf(kind: pa.DataType) -> pa.DataType:
        if _is_numeric(kind):
            return _OPEN_DECIMAL if _is_open(field) else _declared_decimal(field)
        return pa.duration("us") if types.is_interval(kind) else kind

    return with_leaves(field.type, leaf)


def _converted(column: pa.Array, name: str, final: pa.DataType | None) -> pa.Array:
    """Without a `final` type, decimals get the narrowest that holds them."""
    kind = column.type
    if types.is_list(kind):
        lengths, items = split_lists(column)
        items = _converted(items, name, None)
        return join_lists(lengths, items, column.is_null(), pa.list_(items.type))
    if _is_numeric(kind):
        try:
            return column.storage.cast(final or _narrowest_decimal(column.storage, name))
        except pa.ArrowInvalid:
            raise _refusal(name, "NaN or an infinity", "nullif({0}, 'NaN')") from None
    if types.is_interval(kind):
        parts, is_null = as_numbers(column, _INTERVAL), null_flags(column)
        if parts["months"][~is_null].any() or (abs(parts["days"][~is_null]) > 10**8).any():
            raise _refusal(name, "an interval of months", "extract(epoch from {0})")
        ticks = parts["days"].astype(np.int64) * _DAY_MICROSECONDS + parts["nanoseconds"] // 1000
        return as_arrow(ticks, is_null).view(pa.duration("us"))
    if types.is_date(kind) or types.is_timestamp(kind):
        # The driver wraps both infinities round, to far before the earliest day that there is.
        earliest = pc.min(column).value
        if earliest is not None and earliest < -(2 ** (kind.bit_width - 2)):
            raise _refusal(name, "an infinite time", "CASE WHEN isfinite({0}) THEN {0} END")
    return column


def _narrowest_decimal(texts: pa.Array, name: str) -> pa.DataType:
    texts = texts.drop_null()
    if not len(texts):
        return _OPEN_DECIMAL
    lengths = as_numbers(pc.binary_length(pc.ascii_ltrim(texts, "-")))
    points = as_numbers(pc.find_substring(pc.ascii_ltrim(texts, "-"), "."))
    whole = int(np.where(points < 0, lengths, points).max())
    scale = int(np.where(points < 0, 0, lengths - points - 1).max())
    if whole + scale > MAX_DECIMAL_DIGITS:
        raise _refusal(name, f"a number of over {MAX_DECIMAL_DIGITS} digits", "round({0}, 18)")
    return decimal_type(name, whole, scale)


def _refusal(name: str, value: str, remedy: str) -> SchemaError:
    return SchemaError(
        f"Field {name!r} holds {value}, which no field can. In the query, select"
        f" {remedy.format(name)} or {name}::text in its place."
    )
