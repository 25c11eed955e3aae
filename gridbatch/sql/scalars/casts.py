"""SQL's types, and CAST, which rounds where the engine's own cast would refuse."""

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from gridbatch.columns.keys.kinds import tick_nanoseconds
from gridbatch.columns.types.families import is_number, is_text
from gridbatch.columns.types.schemas import parse_type
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import SchemaError
from gridbatch.sql.faults import at, only, unsupported
from gridbatch.sql.scalars.calling import arrow, call, converted, literal

_TYPES = {
    **{name: pa.string() for name in ("TEXT", "VARCHAR", "CHAR", "NCHAR", "NVARCHAR", "BPCHAR")},
    **{name: pa.timestamp("us") for name in ("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME")},
    **{name: pa.binary() for name in ("BLOB", "BINARY", "VARBINARY")},
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "INT128": pa.decimal128(38, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINT": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}
_ANY_NUMERAL = pa.decimal256(76, 38)
_UNITS = {"s": "second", "ms": "millisecond", "us": "microsecond"}
_PADDINGS = (
    (r"^\s*(\d{4})/(\d\d?)/", r"\1-\2-"),
    (r"^\s*(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^\s*(\d{4}-\d\d)-(\d)($|[ T])", r"\1-0\2\3"),
    (r"^\s*([\d-]{10}[ T])(\d:)", r"\10\2"),
)
_TRUTHS = {"true": ("t", "true", "y", "yes", "1"), "false": ("f", "false", "n", "no", "0")}


def type_named(node: exp.Expr) -> pa.DataType:
    if not isinstance(node, exp.DataType) or not isinstance(node.this, exp.DType):
        raise unsupported(node, "This type")
    only(node, "this", "expressions", "nested")
    name, parameters = node.this.name, node.expressions
    if name == "ARRAY" and len(parameters) == 1:
        return pa.list_(type_named(parameters[0]))
    if name == "DECIMAL":
        with at(node):
            return parse_type(f"decimal({','.join(each.name for each in parameters) or '18,3'})")
    if name not in _TYPES or (parameters and not is_text(_TYPES[name])):
        raise unsupported(node, "This type")
    return _TYPES[name]


def cast(value: Bound, target: pa.DataType, function: str = "cast") -> Bound:
    """`function` is cast or try_cast."""
    source = value.type
    if source == target:
        return value
    if is_text(source):
        return _from_text(value, target, function)
    if is_text(target):
        return as_text(value)
    if is_number(source) and types.is_boolean(target):
        return call("!=", value, 0)
    if types.is_boolean(source) and is_number(target):
        value = converted(value, pa.int64())
    elif is_number(source) and (types.is_integer(target) or types.is_decimal(target)):
        value = _rounded(value, target, function)
    elif types.is_timestamp(target) and (types.is_date(source) or types.is_timestamp(source)):
        value = call("dt.in_zone", value, target.tz) if target.tz else call("wall_clock", value)
        if ticks := tick_nanoseconds(target) // tick_nanoseconds(value.type) // 2:
            half = converted(literal(ticks), pa.duration(value.type.unit))
            value = call("dt.truncate", call("+", value, half), _UNITS[target.unit])
    elif source != pa.null() and types.is_temporal(source) != types.is_temporal(target):
        # Arrow would take a time for its number of ticks.
        raise SchemaError(f"{value} is {source}, which cannot be cast to {target}.")
    return value if value.type == target else call(function, value, detail=target)


def _rounded(number: Bound, target: pa.DataType, function: str) -> Bound:
    if types.is_integer(number.type):
        return number
    if types.is_decimal(number.type):
        return call("round", number, target.scale if types.is_decimal(target) else 0)
    if types.is_integer(target):
        return arrow("round", number, round_mode="half_to_even")
    # By way of its shortest text, so that 1.005 counts as it prints.
    return call("round", _numeral(converted(number, pa.string()), function), target.scale)


def _numeral(text: Bound, function: str) -> Bound:
    """As a wide decimal, without the places that are too far down to matter."""
    short = call("str.replace_regex", text, r"(\.\d{38})\d+(\s*)$", r"\1\2")
    short = call("str.replace_regex", short, r"^\s*[-+]?\d\.?\d*[eE]-(2[2-9]|[3-9]\d|\d{3})$", "0")
    return call(function, short, detail=_ANY_NUMERAL)


def _from_text(text: Bound, target: pa.DataType, function: str) -> Bound:
    """The engine's cast is tried first, and only what it refuses takes the slower way."""
    if is_text(target):
        return text
    if types.is_time(target):
        moment = _padded(call("join_text", "1970-01-01 ", call("str.strip", text)))
        return call(function, call(function, moment, detail=pa.timestamp("us")), detail=target)
    plain = call("try_cast", text, detail=target)
    if plain.constant is not None and plain.constant.is_valid:
        return plain
    if types.is_integer(target) or types.is_decimal(target):
        other = _rounded(_numeral(text, function), target, function)
    elif types.is_boolean(target):
        other = call("str.lower", call("str.strip", text))
        for truth, spellings in _TRUTHS.items():
            other = call("str.replace_regex", other, f"^({'|'.join(spellings)})$", truth)
    elif types.is_date(target):
        other = call("str.replace_regex", _padded(text), r"^(\s*[\d-]{10})[ T]\d\d:\d\d.*$", r"\1")
    elif types.is_timestamp(target) and target.tz:
        local = cast(_from_text(text, pa.timestamp(target.unit), function), target)
        other = call("coalesce", call("try_cast", _padded(text), detail=target), local)
    elif types.is_timestamp(target):
        other = call("str.replace_regex", _padded(text), r"(:[\d.]+)(Z|[+-][\d:]+)\s*$", r"\1")
    else:
        return call(function, text, detail=target)
    return call("coalesce", plain, call(function, other, detail=target))


def _padded(date_text: Bound) -> Bound:
    """2024/1/2 3:04 as 2024-01-02 03:04."""
    for pattern, replacement in _PADDINGS:
        date_text = call("str.replace_regex", date_text, pattern, replacement)
    return date_text


def as_text(value: Bound) -> Bound:
    if is_text(value.type):
        return value
    text = converted(value, pa.string())
    if types.is_floating(value.type):
        return call("float_text", value)
    if types.is_timestamp(value.type) or types.is_time(value.type):
        text = call("str.replace_regex", text, r"\.0+($|[Z+-])|(\.\d*?[1-9])0+($|[Z+-])", r"\1\2\3")
        return call(
            "str.replace_regex", call("str.replace", text, "Z", "+00"), r"([+-]\d\d)00$", r"\1"
        )
    return text
