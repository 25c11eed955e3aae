"""Comparisons and arithmetic."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_number, is_text
from gridbatch.expr.bound import Bound, any_of
from gridbatch.expr.trees import bottom_up
from gridbatch.model.errors import SchemaError
from gridbatch.sql.scalars.calling import arrow, call, converted, literal, null_of
from gridbatch.sql.scalars.mixing import alike

MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def compare(symbol: str, left: Bound, right: Bound) -> Bound:
    """NaN equals itself, and is greater than every number."""
    if left.constant is not None and right.constant is None and symbol in MIRRORED:
        return compare(MIRRORED[symbol], right, left)
    left, right = _as_dates(*alike([left, right]))
    left_may, right_may = _may_be_nan(left), _may_be_nan(right)
    if symbol in ("==", "!=") and left_may and right_may:
        is_equal = call("equal_keys", left, right)
        return is_equal if symbol == "==" else call("~", is_equal)
    if symbol in (">", ">="):
        return _is_less(MIRRORED[symbol], right, left) if left_may else call(symbol, left, right)
    if symbol in ("<", "<=") and right_may:
        return _is_less(symbol, left, right)
    return call(symbol, left, right)


def _is_less(symbol: str, low: Bound, high: Bound) -> Bound:
    """Where `high` may be NaN."""
    if not _may_be_nan(low):
        return call("~", call(NEGATED[symbol], low, high))
    is_above = call("~", call(NEGATED[symbol], low, high))
    is_low_nan = call("!=", low, low)
    if symbol == "<":
        return call("when", call("is_not_null", high), call("&", is_above, call("~", is_low_nan)))
    return call("|", call("equal_keys", low, high), _is_less("<", low, high))


def _may_be_nan(value: Bound) -> bool:
    number = value.constant and value.constant.as_py() if types.is_floating(value.type) else 0
    return types.is_floating(value.type) and (value.constant is None or number != number)


def _as_dates(left: Bound, right: Bound) -> tuple[Bound, Bound]:
    """A date field is best compared as it is stored, so that statistics can skip records."""
    is_widened = left.function == "cast" and types.is_date(left.operands[0].type)
    if is_widened and left.type == right.type == pa.timestamp("us") and right.constant is not None:
        day = call("dt.date", right)
        if converted(day, right.type) == right:
            return left.operands[0], day
    return left, right


def is_among(value: Bound, candidates: Sequence[Bound]) -> Bound:
    value, *candidates = alike([value, *candidates])
    constants: dict[pa.DataType, list[pa.Array]] = {}
    tests = []
    for candidate in candidates:
        if candidate.constant is None or _may_be_nan(candidate):
            tests.append(compare("==", value, candidate))
        else:
            constants.setdefault(candidate.type, []).append(candidate.detail)
    if constants:
        tests.insert(0, is_among_arrays(value, list(map(pa.concat_arrays, constants.values()))))
    return any_of(tests)


def is_among_arrays(value: Bound, arrays: Sequence[pa.Array]) -> Bound:
    """With a null among them, what is not found may still be there."""
    present = tuple(array.drop_null() for array in arrays if array.null_count < len(array))
    found = call("isin", value, detail=present)
    return call("|", found, null_of(pa.bool_())) if any(a.null_count for a in arrays) else found


def calculate(symbol: str, left: Bound, right: Bound) -> Bound:
    if is_number(left.type) or is_number(right.type):
        if types.is_date(right.type) and symbol == "+":
            left, right = right, left
        if types.is_date(left.type) and symbol in ("+", "-"):
            return call("add_days", left, right if symbol == "+" else call("negate", right))
        left, right = _as_floats_if_either(left, right)
    elif is_text(left.type) and is_text(right.type):
        raise SchemaError(f"{symbol} does not take text. To join texts, write ||.")
    elif symbol == "-" and not types.is_duration(right.type):
        left, right = alike([left, right])
        if types.is_date(left.type) and types.is_date(right.type):
            return call("date_diff", right, left, "day")
    elif types.is_date(left.type):
        left = converted(left, pa.timestamp("us"))
    match symbol:
        case "/" | "//" if not (_has_stated_decimal(left) or _has_stated_decimal(right)):
            is_whole = symbol == "//" and all(types.is_integer(v.type) for v in (left, right))
            if is_whole:
                return call("quotient", left, right)
            return call(
                "/", *(as_float(v) if types.is_decimal(v.type) else v for v in (left, right))
            )
        case "//":
            return call("/", left, right)
        case "%":
            return call("remainder", left, right)
        case "**":
            return arrow("power", as_float(left), as_float(right))
    return call(symbol, left, right)


def _as_floats_if_either(left: Bound, right: Bound) -> list[Bound]:
    if any(value.constant is not None and is_text(value.type) for value in (left, right)):
        left, right = alike([left, right])
    if any(types.is_floating(value.type) for value in (left, right)):
        return [as_float(v) if types.is_decimal(v.type) else v for v in (left, right)]
    return [left, right]


def _has_stated_decimal(value: Bound) -> bool:
    """A constant such as 100.0 is a decimal too, but is written to ask for a plain fraction."""
    return types.is_decimal(value.type) and any(
        types.is_decimal(part.type) and part.function in ("field", "cast", "try_cast")
        for part in bottom_up(value)
    )


def as_float(value: Bound) -> Bound:
    if not (is_number(value.type) or value.type == pa.null()):
        raise SchemaError(f"{value} is {value.type}, where a number is needed.")
    return converted(value, pa.float64())


def choose(branches: Sequence[tuple[Bound, Bound]], otherwise: Bound | None = None) -> Bound:
    *values, last = alike([*(value for _, value in branches), otherwise or literal(None)])
    pairs = zip((test for test, _ in branches), values, strict=True)
    return call("when", *(part for pair in pairs for part in pair), last)
