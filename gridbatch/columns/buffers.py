"""Arrow arrays as NumPy arrays and back.

pyarrow's own conversions import pandas where it is installed, which costs each executor a third
of a second and 40 MiB. These go through the buffers instead.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Numbers = npt.NDArray[Any]
Flags = npt.NDArray[np.bool_]

CACHED_ROWS = 32_768
"""So many words at a time stay in the processor's cache through a series of NumPy steps."""


def as_numbers(array: pa.Array, dtype: npt.DTypeLike | None = None) -> Numbers:
    """View a fixed-width array's values. Those under a null are arbitrary."""
    if dtype is None:
        kind = "u" if pa.types.is_unsigned_integer(array.type) else "i"
        dtype = f"{'f' if pa.types.is_floating(array.type) else kind}{array.type.byte_width}"
    if not len(array):
        return np.empty(0, dtype)
    start_bytes = array.offset * array.type.byte_width
    return np.frombuffer(array.buffers()[1], dtype, len(array), start_bytes)


def zero_filled(array: pa.Array) -> Numbers:
    """As `as_numbers`, with 0 under each null."""
    numbers = as_numbers(array)
    if not array.null_count:
        return numbers
    # Multiplying the bits takes a quarter of the time of `np.where`, which jumps for each value.
    filled: Numbers = numbers.view(f"i{numbers.itemsize}") * ~null_flags(array)
    return filled.view(numbers.dtype)


def as_limbs(array: pa.Array) -> Numbers:
    """View wide decimals as a row of int64 each, the least significant first."""
    width = array.type.byte_width
    return as_numbers(array, f"V{width}").view(np.int64).reshape(-1, width // 8)


def value_offsets(array: pa.Array) -> Numbers:
    """View the offsets of a non-empty array of text, bytes, lists or maps."""
    is_large = array.type in (pa.large_string(), pa.large_binary())
    width = 8 if is_large or pa.types.is_large_list(array.type) else 4
    return np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, array.offset * width)


def as_flags(array: pa.BooleanArray) -> Flags:
    """Unpack a boolean array. A null is False."""
    if not len(array):
        return np.empty(0, np.bool_)
    flags = _unpack(array.buffers()[1], array.offset, len(array))
    return flags & ~null_flags(array) if array.null_count else flags


def null_flags(array: pa.Array) -> Flags:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    return ~_unpack(array.buffers()[0], array.offset, len(array))


def as_arrow(values: Numbers, nulls: Flags | None = None) -> pa.Array:
    """Wrap numbers or flags, without a copy where they are contiguous numbers."""
    data = _pack(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = _pack(~nulls) if nulls is not None and nulls.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _pack(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack(bitmap: pa.Buffer, start: int, length: int) -> Flags:
    packed = np.frombuffer(bitmap, np.uint8)[start // 8 : (start + length + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[start % 8 :][:length].view(np.bool_)
