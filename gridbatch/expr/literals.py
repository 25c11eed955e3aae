"""Python constants in expressions, as Arrow values."""

import datetime
import reprlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.constants import constant_array
from gridbatch.columns.kernels.decimals import MAX_DIGITS, decimal_type
from gridbatch.model.errors import UsageError

_INT64_RANGE = range(-(2**63), 2**63)


def literal_array(value: object) -> pa.Array:
    """Return an array that holds just `value`, unchanged."""
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    (array,) = literal_arrays([value])
    return array


def literal_arrays(values: Iterable[object]) -> tuple[pa.Array, ...]:
    """Return one array for each sort of value, since Arrow would alter a mixture to fit."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return (pa.chunked_array(values).combine_chunks(),) if len(values) else ()
    by_sort: dict[tuple[type, pa.DataType | None, bool], list[object]] = {}
    for value in map(_plain, values):
        is_zoned = getattr(value, "tzinfo", None) is not None
        if is_zoned and isinstance(value, datetime.time):
            raise UsageError(f"{value!r} cannot be used in an expression: it has a time zone.")
        by_sort.setdefault((type(value), _exact_type(value), is_zoned), []).append(value)
    return tuple(_array(members, data_type) for (_, data_type, _), members in by_sort.items())


def as_typed(numbers: pa.Array) -> tuple[pa.Array, ...]:
    """Turn constants into the decimals that were written for them: 0.1 is then one tenth."""
    if not (pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)):
        return (numbers,)
    return literal_arrays(map(_written, numbers.to_pylist()))


def _written(number: float | None) -> Decimal | float | None:
    if number is None:
        return None
    written = Decimal(repr(number))
    return written if written.is_finite() and _digits(written)[0] <= MAX_DIGITS else number


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    elif isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, int) and int(value) not in _INT64_RANGE:
        return Decimal(value)
    return value


def _digits(number: Decimal) -> tuple[int, int]:
    scale = max(0, -int(number.as_tuple().exponent))
    return max(1, max(0, number.adjusted() + 1) + scale), scale


def _exact_type(value: object) -> pa.DataType | None:
    """Return the type for a value whose type Arrow would infer badly."""
    if isinstance(value, Decimal):
        if not value.is_finite() or _digits(value)[0] > MAX_DIGITS:
            raise UsageError(f"{value} is not a finite number of at most {MAX_DIGITS} digits.")
        return decimal_type(*_digits(value))
    if isinstance(value, datetime.datetime) and getattr(value, "nanosecond", None):
        return pa.timestamp("ns", pa.scalar(value).type.tz)
    if isinstance(value, datetime.timedelta) and getattr(value, "nanoseconds", None):
        return pa.duration("ns")
    return None


def _array(values: list[object], data_type: pa.DataType | None) -> pa.Array:
    is_numpy_time = isinstance(values[0], np.generic)
    try:
        if is_numpy_time:
            return pa.array(np.array(values), data_type)
        return constant_array(values, data_type)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(
            f"{reprlib.repr(values[0])} cannot be used in an expression:"
            " give a number, text, bytes, a bool, a date, a time or a duration."
        ) from error
