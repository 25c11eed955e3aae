"""Changes of type that the user asks for."""

import pyarrow as pa

from gridbatch.columns.kernels.conversions import convert
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import is_lossless
from gridbatch.expr.function import Function, Operands, Typing, probed_type
from gridbatch.expr.spelling import method


def _of_cast(operands: Operands, target: pa.DataType) -> Typing:
    if operands[0].type != pa.null():
        probed_type(convert, (operands[0].type,), after=(target, ""))
    return operands, target, target


def _cast(node: Bound, values: pa.Array) -> pa.Array:
    return convert(values, node.type, str(node.operands[0]))


def _cast_can_fail(node: Bound) -> bool:
    source = node.operands[0].type
    is_exact_number = pa.types.is_integer(source) or pa.types.is_decimal(source)
    return not (
        is_lossless(source, node.type)
        or (is_exact_number and node.type in (pa.float64(), pa.string()))
    )


def _show_type(target: pa.DataType) -> str:
    return repr(str(target))


FUNCTIONS = (Function("cast", method("cast"), _of_cast, _cast, _cast_can_fail, show=_show_type),)
