"""Changing a column's type inside an expression. `name` is what errors call the column."""

import pyarrow as pa

from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.arithmetic import refuse_new_infinity
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.widening import is_number, is_text


def convert(values: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    """Convert, refusing a value that misfits. A float target takes the nearest value."""
    if is_number(values.type) and pa.types.is_floating(target):
        floats = decimals.to_float(values)
        return refuse_new_infinity(floats.cast(target), floats)
    if is_text(values.type) and pa.types.is_decimal(target):
        # Parsing straight into a narrow decimal can wrap on a long number.
        values = values.cast(pa.decimal256(decimals.MAX_DIGITS, target.scale))
    if is_number(values.type) and is_number(target):
        return cast_exactly(values, target, name)
    return values.cast(target)
