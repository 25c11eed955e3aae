"""Comparisons and `isin`."""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_flags, null_flags
from gridbatch.columns.constants import Value, scalar
from gridbatch.columns.kernels.comparison import (
    COMPARISONS,
    are_same,
    comparable,
    compare,
    is_among,
)
from gridbatch.columns.keys.kinds import storage, storage_type
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import held_by, like
from gridbatch.expr.function import Function, Operands, Typing, never, probed_type, types_of
from gridbatch.expr.spelling import called, infix, method, show_constant

Wanted = tuple[tuple[pa.DataType, pa.Array], ...]
"""Sorted constants in the type that they are compared in, each with a type they were given in."""


def _of_comparison(operands: Operands, detail: None) -> Typing:
    left, right = operands
    if pa.null() not in types_of(operands):
        probed_type(compare, types_of(operands), ("==",))
        if right.constant is not None:
            right = _constant_for(left, right)
        elif left.constant is not None:
            left = _constant_for(right, left)
    return (left, right), pa.bool_(), None


def _constant_for(values: Bound, constant: Bound) -> Bound:
    compared_type = _compared_type(values.type, constant.type)
    is_local_time = pa.types.is_timestamp(values.type) and compared_type != values.type
    return constant if is_local_time else like(constant, compared_type)


def _compared_type(values: pa.DataType, constants: pa.DataType) -> pa.DataType:
    return probed_type(comparable, (values,), after=(constants,))


def _compare(node: Bound, left: Value, right: Value) -> pa.Array:
    return compare(node.function, left, right)


def _comparison_can_fail(node: Bound) -> bool:
    """Two numbers may have no common decimal type."""
    left, right = types_of(node.operands)
    return left != right and any(map(pa.types.is_decimal256, (left, right)))


def _of_same_as(operands: Operands, detail: None) -> Typing:
    if not any(map(pa.types.is_nested, types_of(operands))):
        return _of_comparison(operands, None)
    return operands, probed_type(_same_as, types_of(operands)), None


def _same_as(left: pa.Array, right: pa.Array) -> pa.Array:
    return as_arrow(are_same(left, right))


def _equal_keys(node: Bound, left: pa.Array, right: pa.Array) -> pa.Array:
    """As `==`, but NaN equals NaN."""
    return as_arrow(are_same(left, right), null_flags(left) | null_flags(right))


def _of_nullif(operands: Operands, detail: None) -> Typing:
    (_, other), _, _ = _of_comparison(operands, None)
    return (operands[0], other), operands[0].type, None


def _nullif(node: Bound, values: pa.Array, others: pa.Array) -> pa.Array:
    is_equal = as_arrow(as_flags(compare("==", values, others)))
    return pc.if_else(is_equal, scalar(None, storage_type(node.type)), storage(values))


def _of_isin(operands: Operands, arrays: tuple[pa.Array, ...]) -> Typing:
    (values,) = operands
    if values.type == pa.null():
        return operands, pa.bool_(), tuple((array.type, array) for array in arrays)
    groups: dict[pa.DataType, tuple[pa.DataType, list[pa.Array]]] = {}
    for array in arrays:
        data_type = _compared_type(values.type, array.type)
        groups.setdefault(data_type, (array.type, []))[1].append(held_by(array, data_type))
    wanted = tuple((given, _sorted(pa.concat_arrays(parts))) for given, parts in groups.values())
    return operands, pa.bool_(), wanted


def _sorted(constants: pa.Array) -> pa.Array:
    return constants.take(pc.sort_indices(orderable(constants)))


def _is_in(node: Bound, values: pa.Array) -> pa.Array:
    wanted: Wanted = node.detail
    if not wanted:
        return pc.invert(pc.true_unless_null(values))
    found = functools.reduce(
        pc.or_, (is_among(comparable(values, given), constants) for given, constants in wanted)
    )
    return pc.and_(found, pc.true_unless_null(values)) if values.null_count else found


def _show_list(arrays: tuple[pa.Array, ...]) -> str:
    shown = [show_constant(value) for array in arrays for value in array[:6]]
    return f"[{', '.join(shown[:5])}{', ...' * (len(shown) > 5)}]"


FUNCTIONS = (
    *(
        Function(
            symbol,
            infix(symbol),
            _of_comparison,
            _compare,
            _comparison_can_fail,
            takes_scalars=True,
            takes_short_decimals=True,
        )
        for symbol in COMPARISONS
    ),
    Function(
        "isin", method("isin"), _of_isin, _is_in, never, show=_show_list, takes_short_decimals=True
    ),
    Function(
        "same_as",
        method("same_as"),
        _of_same_as,
        lambda node, left, right: _same_as(left, right),
        _comparison_can_fail,
        is_strict=False,
    ),
    # For SQL.
    Function("equal_keys", called("equal_keys"), _of_comparison, _equal_keys, _comparison_can_fail),
    Function(
        "nullif", called("nullif"), _of_nullif, _nullif, _comparison_can_fail, is_strict=False
    ),
)
