"""What is known of a field's values in some records, without reading them."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_numbers
from gridbatch.columns.keys.kinds import storage, tick_nanoseconds
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.columns.types.families import KeyKind, key_kind

MAX_BOUND_BYTES = 64

Point = Any
"""A value that Python orders exactly among those of its `KeyKind`, whatever their types: bytes for
text, nanoseconds for dates, times and durations, and otherwise an int, a float or a Decimal."""


class ValueRange(NamedTuple):
    """No value but NaN lies outside the bounds, though none need lie on them. None is unknown."""

    low: Point
    high: Point
    num_nulls: int | None
    num_records: int
    num_values: int | None = None
    """A guess at how many different ones there are, good only for choosing a plan."""

    @property
    def has_values(self) -> bool:
        return self.num_nulls != self.num_records


def points(array: pa.Array) -> list[Point]:
    """Each value of a type that can be a key. A null or a NaN gives None."""
    array = storage(array)
    values: list[Point] = _plain(array).to_pylist()
    if pa.types.is_integer(array.type) or isinstance(next(iter(values), None), bytes):
        return values
    return [_point(value, array.type) for value in values]


def range_of(array: pa.Array, *, is_sorted: bool = False) -> ValueRange:
    array = storage(array)
    if array.null_count == len(array) or key_kind(array.type) in (None, KeyKind.NULL):
        return ValueRange(None, None, array.null_count, len(array))
    plain = _plain(array)
    if is_sorted and not array.null_count:
        ends = [plain[0].as_py(), plain[-1].as_py()]
    else:
        ends = _least_and_greatest(plain)
    low, high = (_point(end, array.type) for end in ends)
    if isinstance(low, bytes):
        low, high = low[:MAX_BOUND_BYTES], _short_upper_bound(high)
    return ValueRange(low, high, array.null_count, len(array))


def _least_and_greatest(plain: pa.Array) -> list[Any]:
    is_number = pa.types.is_integer(plain.type) or pa.types.is_floating(plain.type)
    if is_number and not plain.null_count:
        numbers = as_numbers(plain)  # NumPy is the quicker by far, but does not leave NaN out.
        if not math.isnan(least := numbers.min().item()):
            return [least, numbers.max().item()]
    return list(pc.min_max(plain).as_py().values())


def combined(ranges: Sequence[ValueRange]) -> ValueRange:
    """The range of all of their records together."""
    lows = [each.low for each in ranges if each.has_values]
    highs = [each.high for each in ranges if each.has_values]
    nulls = [each.num_nulls for each in ranges if each.num_nulls is not None]
    guesses = [each.num_values for each in ranges if each.num_values is not None]
    return ValueRange(
        None if None in lows else min(lows, default=None),
        None if None in highs else max(highs, default=None),
        sum(nulls) if len(nulls) == len(ranges) else None,
        sum(each.num_records for each in ranges),
        max(guesses, default=None),
    )


def after_prefix(prefix: bytes) -> bytes | None:
    """The least bytes above all that start with `prefix`, if there are any."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def _short_upper_bound(value: Point) -> Point:
    return value if len(value) <= MAX_BOUND_BYTES else after_prefix(value[:MAX_BOUND_BYTES])


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_integer(array.type):
        return array
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    return array if pa.types.is_floating(array.type) else orderable(array)


def _point(plain: Any, kind: pa.DataType) -> Point:
    if plain is None or plain != plain:
        return None
    if pa.types.is_decimal(kind):
        return Decimal(f"{plain}E{-kind.scale}")  # Arithmetic would round to 28 digits.
    return plain * tick_nanoseconds(kind) if pa.types.is_temporal(kind) else plain
