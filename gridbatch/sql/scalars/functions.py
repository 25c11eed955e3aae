"""SQL's functions of one record, by name. Each takes its bound arguments."""

import math

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_list, is_text
from gridbatch.expr.bound import Bound
from gridbatch.model.errors import UsageError
from gridbatch.sql.scalars.calling import (
    Function,
    arrow,
    call,
    condition,
    constant_of,
    converted,
    literal,
    same,
)
from gridbatch.sql.scalars.casts import as_text
from gridbatch.sql.scalars.mixing import alike
from gridbatch.sql.scalars.operators import as_float, calculate, choose
from gridbatch.sql.scalars.times import TIME_FUNCTIONS

_SPACES = literal(" \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))))
_EMPTY, _SPACE, _ZERO = literal(""), literal(" "), literal(0)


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


def part_of(text: Bound, first: Bound, last: Bound) -> Bound:
    """Both ends count, from 1, or from the end if negative."""
    start = choose([(call(">", first, 0), call("-", first, 1))], first)
    stop = choose(
        [(call("==", last, -1), literal(2**31)), (call("<", last, 0), call("+", last, 1))], last
    )
    return call("str.slice", text, start, stop)


def _bitwise(name: str) -> Function:
    return lambda a, b: arrow(f"bit_wise_{name}", a, b)


def _without_accents(text: Bound) -> Bound:
    bare = call("str.replace_regex", arrow("utf8_normalize", text, form="NFD"), r"\p{M}", "")
    return arrow("utf8_normalize", bare, form="NFC")


def _joined_items(items: Bound, separator: Bound) -> Bound:
    is_empty = call("&", call("==", _length(items), 0), call("is_not_null", separator))
    return choose([(is_empty, _EMPTY)], call("join_items", items, separator))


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


_BY_NAMES: dict[str, Function] = {
    "coalesce": _mixing("coalesce"),
    "ifnull": lambda value, other: call("coalesce", *alike([value, other])),
    "least": _mixing("least"),
    "greatest": _mixing("greatest"),
    "nullif": _nullif,
    "if": lambda test, value, other: choose([(condition(test), value)], other),
    # Numbers
    **{name: same(name) for name in ("abs", "sign", "sqrt", "exp", "ln", "log2", "log10")},
    **{name: _of_float(f"{name}_checked") for name in ("sin", "cos", "tan", "asin", "acos")},
    **{name: _of_float(name) for name in ("atan", "sinh", "cosh", "tanh")},
    "cot": lambda angle: call("/", 1.0, arrow("tan_checked", as_float(angle))),
    **{sign: _bitwise(name) for sign, name in (("&", "and"), ("|", "or"), ("xor", "xor"))},
    "atan2": lambda y, x: arrow("atan2", as_float(y), as_float(x)),
    "isnan": _of_float("is_nan"),
    "isinf": _of_float("is_inf"),
    "isfinite": _of_float("is_finite"),
    "floor": _whole("floor"),
    "ceil ceiling": _whole("ceil"),
    "round": lambda number, places=_ZERO: call("round", number, places),
    "trunc": same("trunc"),
    "log": lambda a, b=None: call("log10", a) if b is None else call("log", a, b),
    "pow power": lambda base, exponent: calculate("**", base, exponent),
    "mod": lambda number, divisor: calculate("%", number, divisor),
    "pi": lambda: literal(math.pi),
    "radians": lambda degrees: call("*", as_float(degrees), math.pi / 180),
    "degrees": lambda radians: call("*", as_float(radians), 180 / math.pi),
    # Text
    "lower lcase": same("str.lower"),
    "upper ucase": same("str.upper"),
    "length len char_length character_length array_length": _length,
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
    "replace": same("str.replace", 3),
    "ascii": same("ascii"),
    "chr": same("chr"),
    "strip_accents": _without_accents,
    "reverse": same("reverse"),
    "repeat": lambda text, count: arrow(
        "binary_repeat", text, call("when", call("<", count, 0), 0, converted(count, pa.int64()))
    ),
    "strpos instr": same("position", 2),
    "contains": same("str.contains", 2),
    "starts_with prefix": same("str.starts_with", 2),
    "ends_with suffix": same("str.ends_with", 2),
    "concat": lambda first, *others: call("concat", *map(as_text, (first, *others))),
    "concat_ws": _concat_ws,
    "string_split str_split split string_to_array": same("str.split", 2),
    "array_to_string": _joined_items,
    "split_part": lambda text, separator, position: _or_empty(
        item(call("str.split", text, separator), position), text, separator, position
    ),
    "list_extract list_element": item,
    "levenshtein editdist3": same("str.edit_distance", 2),
    "regexp_matches": _matches,
    "regexp_full_match": _matches_whole,
    "regexp_extract": _extract,
    "regexp_replace": _replace_regex,
    **TIME_FUNCTIONS,
}
FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}
