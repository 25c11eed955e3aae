"""Typing an expression against a schema, which finds every wrong name and type."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from gridbatch.expr.bound import Bound, column
from gridbatch.expr.expression import Expression
from gridbatch.expr.faults import NotAConditionError, cannot_compute, check_condition
from gridbatch.expr.function import FAULTS, function_named
from gridbatch.expr.trees import reduce_tree
from gridbatch.model.errors import SchemaError, unknown_field


def bind(expression: Expression, schema: pa.Schema, operator: str) -> Bound:
    """A field of the null type is accepted anywhere. `operator` is for messages."""

    def bound(node: Expression, operands: list[Bound]) -> Bound:
        if node.operator == "field":
            position = schema.get_field_index(node.detail)
            if position < 0:
                raise unknown_field(node.detail, schema.names, operator)
            return column(node.detail, schema.field(position).type)
        try:
            return applied(node.operator, operands, node.detail)
        except NotAConditionError as error:
            raise SchemaError(f"{operator}: {error}") from None
        except FAULTS as error:
            raise cannot_compute(operator, str(node), operands, error) from error

    return reduce_tree(expression, bound)


def applied(name: str, operands: Sequence[Bound], detail: Any = None) -> Bound:
    """A function of operands that are bound already. A wrong type raises one of `FAULTS`."""
    function = function_named(name)
    coerced, data_type, settled = function.typing(tuple(operands), detail)
    return Bound(name, coerced, data_type, settled, function.show(detail))


def bind_condition(expression: Expression, schema: pa.Schema, operator: str) -> Bound:
    """As `bind`, for a result that is boolean or has the null type."""
    condition = bind(expression, schema, operator)
    try:
        check_condition(condition)
    except NotAConditionError as error:
        raise SchemaError(f"{operator}: {error}") from None
    return condition
