"""The messages of expressions that cannot be typed or computed."""

from collections.abc import Sequence

import pyarrow as pa

from gridbatch.columns.keys.kinds import storage_type
from gridbatch.expr.bound import Bound
from gridbatch.expr.trees import bottom_up
from gridbatch.model.errors import SchemaError

_MAX_FIELDS_SHOWN = 10
_MAX_CHARACTERS_SHOWN = 1000


class NotAConditionError(TypeError):
    """Its message names the operand at fault, so the expression around it is left out."""


def check_condition(operand: Bound) -> None:
    if storage_type(operand.type) not in (pa.bool_(), pa.null()):
        raise NotAConditionError(
            f"{operand} is {operand.type}, where a condition is needed. Compare it with"
            " something; beside & or |, put each comparison in parentheses."
        )


def cannot_compute(
    operator: str, text: str, operands: Sequence[Bound], error: Exception
) -> Exception:
    if isinstance(error, MemoryError):
        return error
    if len(text) > _MAX_CHARACTERS_SHOWN:
        text = f"... {text[-_MAX_CHARACTERS_SHOWN:]}"
    types = {n.detail: n.type for o in operands for n in bottom_up(o) if n.function == "field"}
    fields = [f"{name!r} is {type}" for name, type in types.items()][-_MAX_FIELDS_SHOWN:]
    cause = str(error).rstrip(".")
    return SchemaError(
        f"{operator}: cannot compute {text}: {cause}{'' if cause.endswith('?') else '.'}"
        + (f" Field {', '.join(fields)}." if fields else "")
    )
