"""`call`: any function of Arrow's that works row by row."""

import reprlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import Value, as_columns
from gridbatch.columns.kernels.substrings import contains
from gridbatch.columns.types.families import is_text
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import mixable, widened
from gridbatch.expr.expression import Call
from gridbatch.expr.function import Function, Operands, Typing, types_of
from gridbatch.expr.spelling import Text, method

_MIXING = frozenset({"coalesce", "min_element_wise", "max_element_wise"})
_NEVER_FAILING = frozenset(
    {"starts_with", "ends_with", "match_substring", "match_like"}
    | {"is_nan", "is_finite", "is_inf", "utf8_length", "binary_length"}
)


def _of_call(operands: Operands, call: Call) -> Typing:
    if call.name in _MIXING:
        operands, common = mixable(operands)
        arguments = [pa.nulls(0, common)] * len(operands)
    else:
        # Some functions, such as list_element, take an argument only as a scalar.
        arguments = [pa.nulls(0, operands[0].type)] + [
            pa.nulls(0, o.type) if o.constant is None else o.constant for o in operands[1:]
        ]
    try:
        return operands, _run(call, arguments).type, call
    except pa.ArrowNotImplementedError:
        if pa.null() in types_of(operands):
            return operands, pa.null(), call
        raise


def _call(node: Bound, *values: Value) -> pa.Array:
    first = as_columns(*values)[0] if isinstance(values[0], pa.Scalar) else values[0]
    if node.type == pa.null():
        return pa.nulls(len(first))
    arguments = [first, *values[1:]]
    if node.detail.name in _MIXING:
        arguments = [
            widened(*pair, node.type) for pair in zip(arguments, node.operands, strict=True)
        ]
    return _run(node.detail, arguments)


def _run(call: Call, arguments: list[Value]) -> pa.Array:
    is_plain_search = call.name == "match_substring" and not call.options.keys() - {"pattern"}
    if is_plain_search and is_text(arguments[0].type):
        (piece,) = (*call.settings, *call.options.values())
        if isinstance(piece, str):
            return contains(arguments[0], piece)
    return getattr(pc, call.name)(*arguments, *call.settings, **call.options)


def _show_call(call: Call) -> str:
    options = [f"{key}={reprlib.repr(value)}" for key, value in call.options.items()]
    return ", ".join([repr(call.name), *map(reprlib.repr, call.settings), *options])


def _spell_call(operands: Sequence[Text], detail: str) -> Text:
    name, _, settings = detail.partition(", ")
    return method("call", name)(operands, settings)


FUNCTIONS = (
    Function(
        "call",
        _spell_call,
        _of_call,
        _call,
        lambda node: node.detail.name not in _NEVER_FAILING,
        show=_show_call,
        is_strict=False,
        takes_scalars=True,
    ),
)
