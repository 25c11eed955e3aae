"""The changes of type that a user asks for: `cast` refuses a misfit, and `try_cast` gives null."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_flags, as_numbers
from gridbatch.columns.constants import scalar
from gridbatch.columns.kernels import decimals, zones
from gridbatch.columns.kernels.arithmetic import refuse_new_infinity
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import is_number, is_text
from gridbatch.expr.bound import Bound
from gridbatch.expr.coercion import is_lossless
from gridbatch.expr.function import Function, Operands, Typing, never, probed_type
from gridbatch.expr.spelling import method
from gridbatch.model.errors import SchemaError

_MISFITS = (pa.ArrowInvalid, ArithmeticError, SchemaError)
_NUMERAL = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_TEXT_SHAPES = (
    (pa.types.is_integer, r"[+-]?\d+(\.0*)?|0x[\da-f]+"),
    (pa.types.is_floating, rf"{_NUMERAL}|[+-]?(inf|infinity|nan.*)"),
    (pa.types.is_decimal, _NUMERAL),
    (pa.types.is_boolean, "true|false|0|1"),
    (pa.types.is_date, r"\d{4}-\d\d-\d\d"),
    (pa.types.is_timestamp, r"\d{4}-\d\d-\d\d([ T]\d.*)?"),
)


def cast(values: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    """A float target takes the nearest value. `name` is what errors call the column."""
    if is_text(values.type) and (is_number(target) or pa.types.is_temporal(target)):
        with contextlib.suppress(pa.ArrowInvalid):
            return _parsed(values, target, name)
        return _parsed(_tidied(values, target), target, name)
    if is_number(values.type) and pa.types.is_floating(target):
        floats = decimals.to_float(values)
        return refuse_new_infinity(floats.cast(target), floats)
    if is_number(values.type) and is_number(target):
        return cast_exactly(values, target, name)
    if pa.types.is_timestamp(values.type) and (
        pa.types.is_date(target) or pa.types.is_time(target)
    ):
        values = zones.wall_clock(values)
    return values.cast(target)


def _parsed(texts: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    if not pa.types.is_decimal(target):
        return texts.cast(target)
    # Parsing straight into a narrow decimal can wrap on a long number.
    return cast_exactly(texts.cast(pa.decimal256(decimals.MAX_DIGITS, target.scale)), target, name)


def _tidied(texts: pa.Array, target: pa.DataType) -> pa.Array:
    """Without what Arrow refuses though it changes no value: spaces, a plus, a fraction of zero."""
    texts = pc.ascii_trim_whitespace(texts)
    if pa.types.is_integer(target):
        return pc.replace_substring_regex(texts, r"^(?:\+|(-))?(\d+)(?:\.0*)?$", r"\1\2")
    return texts


def _try_cast(node: Bound, values: pa.Array) -> pa.Array:
    with contextlib.suppress(*_MISFITS):
        return cast(values, node.type, "")
    if pa.types.is_nested(values.type) or isinstance(values, pa.ExtensionArray):
        return _by_halves(values, node.type)
    coded = values.dictionary_encode()
    return _by_halves(_without_plain_misfits(coded.dictionary, node.type), node.type).take(
        coded.indices
    )


def _by_halves(values: pa.Array, target: pa.DataType) -> pa.Array:
    with contextlib.suppress(*_MISFITS):
        return cast(values, target, "")
    if len(values) == 1:
        return pa.nulls(1, target)
    half = len(values) // 2
    return pa.concat_arrays([_by_halves(part, target) for part in (values[:half], values[half:])])


def _without_plain_misfits(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Null for most of what cannot fit, in a few passes, since halving finds misfits one by one."""
    numbers = values
    if is_text(values.type):
        for applies, shape in _TEXT_SHAPES:
            if applies(target):
                values = _only(pc.match_substring_regex(values, rf"(?is)^\s*({shape})\s*$"), values)
        if not is_number(target):
            return values
        is_numeral = pc.match_substring_regex(values, rf"(?i)^{_NUMERAL}$")
        numbers = _only(is_numeral, values).cast(pa.float64())
    if not is_number(numbers.type) or not (
        pa.types.is_integer(target) or pa.types.is_decimal(target)
    ):
        return values
    floats = decimals.to_float(numbers)
    is_misfit = _cannot_fit(as_numbers(floats), target) & as_flags(floats.is_valid())
    return _only(as_arrow(~is_misfit), values)


def _cannot_fit(floats: Numbers, target: pa.DataType) -> Flags:
    """Only where rounding to floats cannot be the cause."""
    if pa.types.is_decimal(target):
        high, scale = float(10 ** decimals.whole_digits(target)), target.scale
        low = -high
    else:
        limits = np.iinfo(str(target))
        low, high, scale = float(limits.min), float(limits.max), 0
    with np.errstate(all="ignore"):
        scaled = floats * 10.0**scale
        has_more_places = np.abs(scaled - scaled.round()) > np.abs(scaled) * 1e-14
        is_misfit: Flags = has_more_places | ~((floats >= low) & (floats <= high))
    return is_misfit


def _only(is_kept: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(is_kept, values, scalar(None, values.type))


def _of_cast(operands: Operands, target: pa.DataType) -> Typing:
    if operands[0].type != pa.null():
        probed_type(cast, (operands[0].type,), after=(target, ""))
    return operands, target, target


def _cast(node: Bound, values: pa.Array) -> pa.Array:
    return cast(values, node.type, str(node.operands[0]))


def _cast_can_fail(node: Bound) -> bool:
    source = node.operands[0].type
    is_exact_number = pa.types.is_integer(source) or pa.types.is_decimal(source)
    return not (
        is_lossless(source, node.type)
        or (is_exact_number and node.type in (pa.float64(), pa.string()))
    )


def _show_type(target: pa.DataType) -> str:
    return repr(str(target))


FUNCTIONS = (
    Function("cast", method("cast"), _of_cast, _cast, _cast_can_fail, show=_show_type),
    Function("try_cast", method("try_cast"), _of_cast, _try_cast, never, show=_show_type),
)
