"""The operators of arithmetic."""

import functools

import pyarrow as pa

from gridbatch.columns.constants import Value, as_columns
from gridbatch.columns.encodings import decoded
from gridbatch.columns.kernels.arithmetic import (
    add_days,
    calculate,
    calculate_decimals,
    change_sign,
    divide_towards_zero,
    raise_to,
)
from gridbatch.columns.keys.kinds import DAY_NANOSECONDS
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import beside
from gridbatch.expr.function import Function, Operands, Typing, probed_type, types_of
from gridbatch.expr.spelling import called, infix, prefix


def _of_operator(symbol: str, operands: Operands, detail: None) -> Typing:
    """The detail is a constant that settles the result's type: an exponent, or whole days."""
    left, right = operands
    if pa.null() in types_of(operands):
        return operands, pa.null(), None
    if symbol == "+" and left.constant is not None and _whole_days(right, left) is not None:
        left, right = right, left
    if symbol in ("+", "-") and (days := _whole_days(left, right)) is not None:
        return (left, right), pa.date32(), days if symbol == "+" else -days
    if symbol == "**" and (exponent := _special_exponent(left, right)) is not None:
        return operands, probed_type(raise_to, (left.type,), after=(exponent,)), exponent
    if right.constant is not None:
        right = beside(right, left.type)
    else:
        left = beside(left, right.type)
    return (left, right), probed_type(calculate, (left.type, right.type), (symbol,)), None


def _whole_days(dates: Bound, span: Bound) -> int | None:
    if not (pa.types.is_date(dates.type) and span.type == pa.duration("us") and _has_value(span)):
        return None
    days, rest = divmod(span.detail[0].value * 1000, DAY_NANOSECONDS)
    return None if rest else int(days)


def _special_exponent(base: Bound, power: Bound) -> int | None:
    if not (pa.types.is_integer(power.type) and _has_value(power)):
        return None
    exponent: int = power.detail[0].as_py()
    is_special = pa.types.is_decimal if exponent >= 0 else pa.types.is_integer
    return exponent if is_special(base.type) else None


def _has_value(operand: Bound) -> bool:
    return operand.constant is not None and operand.constant.is_valid


def _calculate(node: Bound, left: Value, right: Value) -> pa.Array:
    if node.detail is not None:
        column = decoded(as_columns(left, right)[0], node.operands[0].type)
        return (raise_to if node.function == "**" else add_days)(column, node.detail)
    if pa.types.is_decimal(node.type):
        return calculate_decimals(node.function, left, right, node.type)
    return calculate(node.function, left, right)


def _towards_zero(name: str, symbol: str) -> Function:
    return Function(
        name,
        called(name),
        functools.partial(_of_operator, symbol),
        lambda node, left, right: divide_towards_zero(symbol, left, right),
    )


def _operator_can_fail(node: Bound) -> bool:
    left, right = node.operands
    if node.type in (pa.null(), pa.string(), pa.large_string()):
        return False
    if node.function in ("+", "-", "*"):
        if pa.types.is_decimal(node.type):
            return node.type.precision in (38, 76)  # Any other is enough for every result.
        return not (node.type == pa.int64() and _bits(left) + _bits(right) < 64)
    is_plain_divisor = pa.types.is_integer(right.type) and _has_value(right)
    return node.function == "**" or not (
        is_plain_divisor and right.detail[0].as_py() > 0 and pa.types.is_integer(left.type)
    )


def _bits(integers: Bound) -> int:
    if _has_value(integers):
        return int(integers.detail[0].as_py().bit_length())
    return int(integers.type.bit_width)


def _sign_change(name: str) -> Function:
    return Function(
        name,
        prefix("-") if name == "negate" else called(name),
        lambda operands, _: (operands, probed_type(change_sign, types_of(operands), (name,)), None),
        lambda node, values: change_sign(name, values),
        lambda node: node.operands[0].type == pa.int64() or pa.types.is_duration(node.type),
    )


FUNCTIONS = (
    *(
        Function(
            symbol,
            infix(symbol),
            functools.partial(_of_operator, symbol),
            _calculate,
            _operator_can_fail,
            takes_scalars=True,
            takes_short_decimals=True,
        )
        for symbol in ("+", "-", "*", "/", "//", "%", "**")
    ),
    _sign_change("negate"),
    _sign_change("abs"),
    # For SQL.
    _towards_zero("quotient", "//"),
    _towards_zero("remainder", "%"),
)
