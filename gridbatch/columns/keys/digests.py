"""Values spelt as bytes that are equal exactly when the values are, and digests of those.

The spelling of a value does not change when its type is widened. Markers store the digests, so
docs/stored-formats.md defines it.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar
from gridbatch.columns.keys.hashing import key_fingerprints
from gridbatch.columns.keys.kinds import canonical_floats, storage, tick_nanoseconds
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.nesting import split_lists
from gridbatch.columns.types.families import key_kind

DIGEST_TYPE = pa.binary(16)
_BYTES = pa.large_binary()
_EXACT_FLOATS = 2.0**53


def digests(columns: Sequence[pa.Array], label: bytes) -> pa.Array:
    """128 bits for each record. Those made under different labels have nothing in common."""
    spellings = _joined(scalar(label, _BYTES), *(_framed(spelt(column)) for column in columns))
    packed = b"".join(map(xxhash.xxh3_128_digest, spellings.to_pylist()))
    return pa.Array.from_buffers(DIGEST_TYPE, len(spellings), [None, pa.py_buffer(packed)])


def any_fingerprints(columns: Sequence[pa.Array]) -> Numbers:
    """As `hashing.fingerprints`, for one or more columns of any type."""
    flat = [orderable(each) if key_kind(each.type) else spelt(each) for each in columns]
    return key_fingerprints(SortKeys(flat, [False] * len(flat), len(flat[0])))


def spelt(column: pa.Array) -> pa.Array:
    """A null stays one. Any type will do, even one that cannot be a key."""
    column = storage(column)
    kind = column.type
    if pa.types.is_struct(kind):
        return _unless_null(column, _joined(*(_framed(spelt(part)) for part in column.flatten())))
    if pa.types.is_nested(kind):
        lengths, items = split_lists(column)
        offsets = as_arrow(np.append(0, np.cumsum(lengths)))
        lists = pa.LargeListArray.from_arrays(offsets, _framed(spelt(items)))
        return _unless_null(column, pc.binary_join(lists, scalar(b"", _BYTES)))
    if pa.types.is_floating(kind):
        floats = canonical_floats(column)
        is_whole = (np.abs(floats) <= _EXACT_FLOATS) & (floats == np.floor(floats))
        wholes = _number(as_arrow(np.where(is_whole, floats, 0).astype(np.int64)), 0)
        others = _joined(scalar(b"f", _BYTES), _text(as_arrow(floats.view(np.int64))))
        return _unless_null(column, pc.if_else(as_arrow(is_whole), wholes, others))
    plain = orderable(column)
    if pa.types.is_date64(kind):
        days = as_numbers(plain) // (tick_nanoseconds(pa.date32()) // tick_nanoseconds(kind))
        return _number(as_arrow(days, null_flags(column)), 0)
    if pa.types.is_temporal(kind) and not pa.types.is_date(kind):
        return _number(plain, len(str(tick_nanoseconds(kind))) - 1)
    if pa.types.is_integer(plain.type) or pa.types.is_decimal(plain.type):
        return _number(plain, -getattr(kind, "scale", 0))
    return plain.cast(_BYTES)


def _number(unscaled: pa.Array, exponent: int) -> pa.Array:
    """The digits without their last zeros, `e`, and the power of ten. Zero is `e0`."""
    text = unscaled.cast(pa.large_string())
    digits = pc.ascii_rtrim(text, characters="0")
    lengths = as_numbers(pc.binary_length(digits))
    powers = np.where(lengths, as_numbers(pc.binary_length(text)) - lengths + exponent, 0)
    return _joined(digits.view(_BYTES), scalar(b"e", _BYTES), _text(as_arrow(powers)))


def _framed(spellings: pa.Array) -> pa.Array:
    """With its length in front, or as `-` if it is null, so that several can be joined."""
    framed = _joined(_text(pc.binary_length(spellings)), scalar(b":", _BYTES), spellings)
    return pc.coalesce(framed, scalar(b"-", _BYTES))


def _text(integers: pa.Array) -> pa.Array:
    return integers.cast(pa.large_string()).view(_BYTES)


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, scalar(b"", _BYTES))


def _unless_null(column: pa.Array, spellings: pa.Array) -> pa.Array:
    return pc.if_else(column.is_valid(), spellings, scalar(None, _BYTES))
