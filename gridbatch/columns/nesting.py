"""Taking list, map and struct arrays apart, and putting them together again."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import constant_array


def entry_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items. A map is a list of key and value structs."""
    if types.is_map(kind):
        return pa.struct({"key": kind.key_type, "value": kind.item_type})
    return kind.value_type


def split_lists(array: pa.Array) -> tuple[Numbers, pa.Array]:
    """Each list's length, 0 for a null, and all their items."""
    if types.is_map(array.type):
        array = pa.Array.from_buffers(
            pa.list_(array.values.type),
            len(array),
            array.buffers()[:2],
            offset=array.offset,
            children=[array.values],
        )
    lengths = np.where(null_flags(array), 0, as_numbers(pc.list_value_length(array)))
    return lengths.astype(np.int64), array.flatten()


def join_lists(lengths: Numbers, items: pa.Array, nulls: pa.Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `split_lists`. `items` has the entry type of `kind`."""
    offsets = as_arrow(np.concatenate(([0], np.cumsum(lengths))))
    if types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=kind, mask=nulls)
    return pa.LargeListArray.from_arrays(offsets, items, mask=nulls).cast(kind)


def names_flagged(flags: Mapping[str, Flags], length: int) -> pa.Array:
    """For each row, a list of the names whose flag is set."""
    grid = np.array(list(flags.values()), np.bool_).reshape(len(flags), length).T
    offsets = np.append(0, np.cumsum(grid.sum(axis=1))).astype(np.int32)
    names = constant_array([*flags, ""]).take(as_arrow(np.nonzero(grid)[1]))
    return pa.ListArray.from_arrays(as_arrow(offsets), names)


def join_structs(names: Sequence[str], children: Sequence[pa.Array], nulls: pa.Array) -> pa.Array:
    if not children:
        return pa.array([{}] * len(nulls), pa.struct([]), mask=nulls)
    return pa.StructArray.from_arrays(children, names, mask=nulls)


def make_batch(columns: Sequence[pa.Array], schema: pa.Schema, length: int) -> pa.RecordBatch:
    """A batch that keeps its length even with no columns."""
    if not columns:
        return pa.RecordBatch.from_struct_array(pa.array([{}] * length, pa.struct([])))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
