"""Whether two engines gave the same answer."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Engines add floats in different orders, and Spark rounds a quotient of decimals to six places.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-6


def difference(found: pa.Table, wanted: pa.Table, is_ordered: bool) -> str | None:
    """Say how the tables differ. Fields are matched by position, and numbers by value."""
    if found.shape != wanted.shape:
        return f"{found.shape} records and fields against {wanted.shape}"
    names = wanted.column_names
    found, wanted = _comparable(found), _comparable(wanted)
    if not is_ordered:
        # Fractions go last, where their rounding can least disturb the order.
        fields = sorted(wanted.schema, key=lambda field: pa.types.is_floating(field.type))
        order = [(field.name, "ascending") for field in fields]
        found, wanted = found.sort_by(order), wanted.sort_by(order)
    for name, ours, theirs in zip(names, found.columns, wanted.columns, strict=True):
        if len(rows := np.flatnonzero(~_matches(ours, theirs))):
            return f"{name} of record {rows[0]} is {ours[rows[0]]} against {theirs[rows[0]]}"
    return None


def _comparable(table: pa.Table) -> pa.Table:
    columns = (column.cast(_plain(column.type), safe=False) for column in table.columns)
    return pa.table({str(position): column for position, column in enumerate(columns)})


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    return pa.large_string() if kind in (pa.string(), pa.string_view()) else kind


def _matches(found: pa.ChunkedArray, wanted: pa.ChunkedArray) -> np.ndarray:
    if pa.float64() in (found.type, wanted.type):
        numbers = found.to_numpy(), wanted.to_numpy()
        close = np.isclose(*numbers, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)
        return close & pc.equal(found.is_null(), wanted.is_null()).to_numpy()
    both_null = pc.and_(found.is_null(), wanted.is_null())
    return pc.coalesce(pc.equal(found, wanted), both_null).to_numpy()
