"""Structs, maps and lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_flags, as_numbers, null_flags
from gridbatch.columns.constants import Value, as_column, scalar
from gridbatch.columns.kernels.comparison import compare
from gridbatch.columns.nesting import join_lists, split_lists
from gridbatch.columns.types.families import is_list, is_text
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import beside
from gridbatch.expr.function import Function, Operands, Typing, never, probed_type
from gridbatch.expr.plain import TEXT, Takes, plain
from gridbatch.expr.spelling import called, method
from gridbatch.model.errors import SchemaError, did_you_mean


def _of_get(operands: Operands, detail: None) -> Typing:
    """The detail is the position of a struct's field."""
    whole, key = operands
    if whole.type == pa.null():
        return operands, pa.null(), None
    if pa.types.is_struct(whole.type):
        position = _field_position(whole.type, key)
        return operands, whole.type.field(position).type, position
    if pa.types.is_map(whole.type):
        probed_type(compare, (whole.type.key_type, key.type), ("==",))
        return (whole, beside(key, whole.type.key_type)), whole.type.item_type, None
    if not is_list(whole.type):
        raise TypeError(f"it needs a struct, a map or a list, not {whole.type}")
    if not (pa.types.is_integer(key.type) or key.type == pa.null()):
        raise TypeError(f"a list's items are numbered from 0, but {key} is {key.type}")
    return operands, whole.type.value_type, None


def _field_position(struct: pa.DataType, key: Bound) -> int:
    if key.constant is None or not is_text(key.type):
        raise TypeError("a struct's field is named by constant text")
    name = key.constant.as_py()
    if name not in struct.names:
        raise ValueError(
            f"the struct has no field {name!r}.{did_you_mean(str(name), struct.names)}"
        )
    return int(struct.get_field_index(name))


def _get(node: Bound, whole: Value, key: Value) -> pa.Array:
    if isinstance(whole, pa.Scalar):
        whole = as_column(whole, len(key))
    if node.detail is not None:
        return whole.flatten()[node.detail]
    lengths, items = split_lists(whole)
    if pa.types.is_map(whole.type):
        owners = np.repeat(np.arange(len(whole)), lengths)
        keys, items = items.flatten()
        wanted = key if isinstance(key, pa.Scalar) else key.take(as_arrow(owners))
        matches = np.flatnonzero(as_flags(compare("==", keys, wanted)))
        places = np.full(len(whole), len(items))
        np.minimum.at(places, owners[matches], matches)
        return items.take(as_arrow(places, places == len(items)))
    key = as_column(key, len(whole))
    numbers = as_numbers(key)
    is_absent = null_flags(key) | (numbers >= lengths) | (numbers < -lengths)
    starts = np.cumsum(lengths) - np.where(numbers < 0, 0, lengths)
    return items.take(as_arrow(starts + numbers.astype(np.int64), is_absent))


def _items_where(lists: pa.Array, flags: pa.Array) -> pa.Array:
    """The flags are lists of the same lengths. Null where no item is left."""
    (lengths, items), is_kept = split_lists(lists), as_flags(split_lists(flags)[1].cast(pa.bool_()))
    counts = np.bincount(np.repeat(np.arange(len(lists)), lengths)[is_kept], minlength=len(lists))
    return join_lists(counts, items.filter(as_arrow(is_kept)), as_arrow(counts == 0), lists.type)


def _join_items(lists: pa.Array, separator: str) -> pa.Array:
    """Skips nulls."""
    lengths, items = split_lists(lists)
    flags = join_lists(lengths, items.is_valid(), lists.is_null(), pa.list_(pa.bool_()))
    texts = _items_where(lists, flags).cast(pa.list_(pa.string()))
    return pc.binary_join(texts, scalar(separator))


def _only_value(node: Bound, values: pa.Array, counts: pa.Array) -> pa.Array:
    if as_numbers(counts).max(initial=0) > 1:
        raise SchemaError("SQL: a subquery that stands for one value gave more than one record.")
    return values


_LIST = Takes("a list", is_list)
FUNCTIONS = (
    Function("get", method("get"), _of_get, _get, never, takes_scalars=True),
    # For SQL.
    plain("items_where", _items_where, [_LIST, _LIST]),
    plain("join_items", _join_items, [_LIST], [TEXT], gives=pa.string()),
    Function(
        "boxed",
        called("boxed"),
        lambda operands, _: (operands, pa.struct({"value": operands[0].type}), None),
        lambda node, values: pa.StructArray.from_arrays([values], ["value"]),
        never,
        is_strict=False,
    ),
    Function(
        "only_value",
        called("only_value"),
        lambda operands, _: (operands, operands[0].type, None),
        _only_value,
        is_strict=False,
    ),
)
