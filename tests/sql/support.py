"""Running SQL in this process, on plans' test bench, and comparing answers."""

import math
from datetime import datetime
from decimal import Decimal

import pyarrow as pa

from gridbatch.sql.query import query_step
from tests.plan.support import Table


def query(bench, tables, text, params=None):
    inputs = {name: table._node for name, table in tables.items()}
    return Table(bench, query_step(text, params, inputs, bench.default_chunks))


def stored(bench, name, records: pa.Table, num_chunks=2):
    length = -(-len(records) // num_chunks)
    parts = (records.slice(n * length, length) for n in range(num_chunks))
    return bench.table(
        name, *({name: part[name].combine_chunks() for name in part.column_names} for part in parts)
    )


def cell(value):
    """Text that is equal for equal values, whatever their types."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return f"{round(float(value), 9) + 0.0:.12g}"
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.timestamp()} since 1970"
    if isinstance(value, list):
        return f"[{', '.join(map(cell, value))}]"
    return repr(value) if isinstance(value, str) else str(value)


def lines(rows, is_ordered):
    texts = [" | ".join(map(cell, row)) for row in rows]
    return texts if is_ordered else sorted(texts)
