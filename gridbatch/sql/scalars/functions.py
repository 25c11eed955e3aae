"""SQL's functions of one record, by name. Each takes its bound arguments."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_list, is_text
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import UsageError
from gridbatch.sql.scalars.calling import (
    alike,
    arrow,
    call,
    condition,
    constant_of,
    converted,
    is_text_constant,
    literal,
)
from gridbatch.sql.scalars.casts import as_text, cast
from gridbatch.sql.scalars.intervals import unit_named
from gridbatch.sql.scalars.operators import as_float, calculate, choose

Function = Callable[..., Bound]
_SPACES = literal(" \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))))
_EMPTY, _SPACE, _ZERO = literal(""), literal(" "), literal(0)
_EPOCH = datetime(1970, 1, 1)
_TRUNCATED_UNITS = (
    *("year", "quarter", "month", "week", "day"),
    *("hour", "minute", "second", "millisecond", "microsecond"),
)


def _same(name: str, count: int = 1) -> Function:
    forms: tuple[Function, ...] = (
        lambda a: call(name, a),
        lambda a, b: call(name, a, b),
        lambda a, b, c: call(name, a, b, c),
    )
    return forms[count - 1]


def _mixing(name: str) -> Function:
    return lambda first, *others: call(name, *alike([first, *others]))


def _of_float(name: str) -> Function:
    return lambda number: arrow(name, as_float(number))


def _whole(name: str) -> Function:
    return lambda number: call(name, as_float(number) if types.is_integer(number.type) else number)


def _nullif(value: Bound, other: Bound) -> Bound:
    value, other = alike([value, other])
    if types.is_floating(value.type):
        return call("when", call("~", call("same_as", value, other)), value)
    return call("nullif", value, other)


def _or_empty(found: Bound, *sources: Bound) -> Bound:
    """Empty text where nothing was found, though no argument is null."""
    present = call("&", True, *(call("is_not_null", source) for source in sources))
    return call("coalesce", found, call("when", present, ""))


def _right(text: Bound, count: Bound) -> Bound:
    if count.constant is not None and count.constant.as_py():
        return call("str.slice", text, call("negate", count))
    return call("reverse", call("str.slice", call("reverse", text), 0, count))


def _padding(name: str) -> Function:
    def pad(text: Bound, width: Bound, fill: Bound = _SPACE) -> Bound:
        length = call("when", call("is_not_null", width), call("greatest", width, 0))
        return call("str.slice", call(name, text, width, fill), 0, length)

    return pad


def _concat_ws(separator: Bound, first: Bound, *others: Bound) -> Bound:
    parts = (call("join_text", separator, as_text(value)) for value in (first, *others))
    return call("str.slice", call("concat", *parts), call("str.length", separator))


def item(whole: Bound, key: Bound) -> Bound:
    """Positions count from 1."""
    if is_text(whole.type):
        return call("substring", whole, key, 1)
    if not is_list(whole.type):
        return call("get", whole, key)
    place = choose([(call(">", key, 0), call("-", key, 1)), (call("<", key, 0), key)])
    return call("get", whole, place)


def _length(value: Bound) -> Bound:
    if is_list(value.type):
        return converted(arrow("list_value_length", value), pa.int64())
    return call("str.length", value)


def _with_options(pattern: Bound, options: Bound, others: str = "") -> Bound:
    letters = set(constant_of(options, "A regular expression's options") or "")
    if unknown := letters - set("cis" + others):
        raise UsageError(f"the option {min(unknown)!r} of a regular expression is not supported.")
    flags = "".join(sorted(letters & set("is")))
    return call("join_text", f"(?{flags})", pattern) if flags else pattern


def _matches(text: Bound, pattern: Bound, options: Bound = _EMPTY) -> Bound:
    return call("str.matches", text, _with_options(pattern, options))


def _matches_whole(text: Bound, pattern: Bound, options: Bound = _EMPTY) -> Bound:
    return _matches(text, call("join_text", r"\A(?:", pattern, r")\z"), options)


def _extract(text: Bound, pattern: Bound, group: Bound = _ZERO, options: Bound = _EMPTY) -> Bound:
    found = call("str.extract", text, _with_options(pattern, options), group)
    return _or_empty(found, text, pattern)


def _replace_regex(text: Bound, pattern: Bound, new: Bound, options: Bound = _EMPTY) -> Bound:
    pattern = _with_options(pattern, options, "g")
    if "g" in (constant_of(options, "") or ""):
        return call("str.replace_regex", text, pattern, new)
    return call("replace_first", text, pattern, new)


def _time(value: Bound) -> Bound:
    return cast(value, pa.timestamp("us")) if is_text_constant(value) else value


def _unit(name: Bound) -> str:
    unit = unit_named(str(constant_of(name, "A unit of time")))
    if unit not in _TRUNCATED_UNITS:
        raise UsageError(f"the unit {name} is not supported. Use {', '.join(_TRUNCATED_UNITS)}.")
    return unit


def _truncate(unit: Bound, time: Bound) -> Bound:
    start = call("dt.truncate", _time(time), _unit(unit))
    return converted(start, pa.timestamp("us")) if types.is_date(start.type) else start


def _epoch(time: Bound) -> Bound:
    if types.is_duration(time.type):
        return call("/", time, timedelta(seconds=1))
    return call("epoch", time)


def _epoch_ms(value: Bound) -> Bound:
    if types.is_integer(value.type):
        return call("+", _EPOCH, call("*", timedelta(milliseconds=1), value))
    return call("date_diff", _EPOCH, value, "millisecond")


def _from_seconds(seconds: Bound) -> Bound:
    ticks = cast(calculate("*", seconds, literal(10**6)), pa.int64())
    return call("+", _EPOCH.replace(tzinfo=UTC), call("*", timedelta(microseconds=1), ticks))


def _make_date(year: Bound, month: Bound, day: Bound) -> Bound:
    """By way of text, so that a day which does not exist is an error."""
    y, m, d = (
        call("str.pad_left", converted(converted(part, pa.int64()), pa.string()), width, "0")
        for part, width in ((year, 4), (month, 2), (day, 2))
    )
    return converted(call("join_text", y, "-", m, "-", d), pa.date32())


def _last_day(time: Bound) -> Bound:
    first = call("dt.truncate", call("dt.date", _time(time)), "month")
    return call("add_days", call("dt.add_months", first, 1), -1)


def at_time_zone(zone: Bound, time: Bound) -> Bound:
    there = call("dt.in_zone", time, zone)
    is_zoned = types.is_timestamp(time.type) and time.type.tz
    return call("wall_clock", there) if is_zoned else call("dt.in_zone", there, "UTC")


def _strftime(time: Bound, pattern: Bound) -> Bound:
    return call("dt.format", *((pattern, time) if is_text(time.type) else (time, pattern)))


_PARTS: dict[str, Function] = {
    **{
        name: _same(f"dt.{name}")
        for name in ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
    },
    "dayofmonth": _same("dt.day"),
    "weekofyear": _same("dt.week"),
    "isodow": _same("dt.weekday"),
    "isoyear": _same("iso_year"),
    **dict.fromkeys(("doy", "dayofyear"), _same("day_of_year")),
    **dict.fromkeys(
        ("dow", "dayofweek", "weekday"), lambda time: call("%", call("dt.weekday", time), 7)
    ),
    "decade": lambda time: call("quotient", call("dt.year", time), 10),
    "epoch": _epoch,
}


def _part_named(name: str, time: Bound) -> Bound:
    return _PARTS[name](_time(time))


def date_part(part: Bound, time: Bound) -> Bound:
    name = unit_named(str(constant_of(part, "A part of a date")))
    if name not in _PARTS:
        raise UsageError(f"the part {part} is not supported. Use {', '.join(_PARTS)}.")
    return _part_named(name, time)


_BY_NAMES: dict[str, Function] = {
    "coalesce": _mixing("coalesce"),
    "ifnull": lambda value, other: call("coalesce", *alike([value, other])),
    "least": _mixing("least"),
    "greatest": _mixing("greatest"),
    "nullif": _nullif,
    "if": lambda test, value, other: choose([(condition(test), value)], other),
    # Numbers
    **{name: _same(name) for name in ("abs", "sign", "sqrt", "exp", "ln", "log2", "log10")},
    **{name: _of_float(f"{name}_checked") for name in ("sin", "cos", "tan", "asin", "acos")},
    "atan": _of_float("atan"),
    "atan2": lambda y, x: arrow("atan2", as_float(y), as_float(x)),
    "isnan": _of_float("is_nan"),
    "isinf": _of_float("is_inf"),
    "isfinite": _of_float("is_finite"),
    "floor": _whole("floor"),
    "ceil ceiling": _whole("ceil"),
    "round": lambda number, places=_ZERO: call("round", number, places),
    "trunc": _same("trunc"),
    "log": lambda a, b=None: call("log10", a) if b is None else call("log", a, b),
    "pow power": lambda base, exponent: calculate("**", base, exponent),
    "mod": lambda number, divisor: calculate("%", number, divisor),
    "pi": lambda: literal(math.pi),
    "radians": lambda degrees: call("*", as_float(degrees), math.pi / 180),
    "degrees": lambda radians: call("*", as_float(radians), 180 / math.pi),
    # Text
    "lower lcase": _same("str.lower"),
    "upper ucase": _same("str.upper"),
    "length len char_length character_length": _length,
    "strlen": lambda text: converted(arrow("binary_length", text), pa.int64()),
    "substring substr": lambda text, start, length=None: call(
        "substring", text, start, *([] if length is None else [length])
    ),
    "left": lambda text, count: call("str.slice", text, 0, count),
    "right": _right,
    "trim": lambda text, characters=_SPACES: call("str.strip", text, characters),
    "ltrim": lambda text, characters=_SPACES: call("ltrim", text, characters),
    "rtrim": lambda text, characters=_SPACES: call("rtrim", text, characters),
    "lpad": _padding("str.pad_left"),
    "rpad": _padding("str.pad_right"),
    "replace": _same("str.replace", 3),
    "reverse": _same("reverse"),
    "repeat": lambda text, count: arrow(
        "binary_repeat", text, call("when", call("<", count, 0), 0, converted(count, pa.int64()))
    ),
    "strpos instr": _same("position", 2),
    "contains": _same("str.contains", 2),
    "starts_with prefix": _same("str.starts_with", 2),
    "ends_with suffix": _same("str.ends_with", 2),
    "concat": lambda first, *others: call("concat", *map(as_text, (first, *others))),
    "concat_ws": _concat_ws,
    "string_split str_split split string_to_array": _same("str.split", 2),
    "split_part": lambda text, separator, position: _or_empty(
        item(call("str.split", text, separator), position), text, separator, position
    ),
    "list_extract list_element": item,
    "levenshtein editdist3": _same("str.edit_distance", 2),
    "regexp_matches": _matches,
    "regexp_full_match": _matches_whole,
    "regexp_extract": _extract,
    "regexp_replace": _replace_regex,
    # Dates and times
    **{name: partial(_part_named, name) for name in _PARTS},
    "date_part datepart": date_part,
    "date_trunc datetrunc": _truncate,
    "date_diff datediff": lambda unit, start, end: call(
        "date_diff", _time(start), _time(end), _unit(unit)
    ),
    "date": lambda value: cast(value, pa.date32()),
    "make_date": _make_date,
    "last_day": _last_day,
    "dayname": lambda time: call("dt.format", time, "%A"),
    "monthname": lambda time: call("dt.format", time, "%B"),
    "strftime": _strftime,
    "strptime": _same("str.to_timestamp", 2),
    "epoch_ms": _epoch_ms,
    "to_timestamp": _from_seconds,
    "timezone": at_time_zone,
}
FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}
