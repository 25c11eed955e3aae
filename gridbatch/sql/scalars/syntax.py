"""From the tree of an expression to a bound one."""

import inspect
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Protocol

import pyarrow as pa
from sqlglot import exp

from gridbatch.columns.kernels.decimals import MAX_DIGITS
from gridbatch.columns.types.families import is_list, is_number, is_text
from gridbatch.expr.bound import Bound, all_of, any_of, constant
from gridbatch.expr.literals import literal_arrays
from gridbatch.model.errors import did_you_mean
from gridbatch.sql.faults import mismatch, misuse, only, unsupported
from gridbatch.sql.scalars.calling import call, condition, constant_array_of, literal
from gridbatch.sql.scalars.casts import as_text, cast, type_named
from gridbatch.sql.scalars.functions import FUNCTIONS, item, part_of
from gridbatch.sql.scalars.intervals import interval_of
from gridbatch.sql.scalars.mixing import as_array
from gridbatch.sql.scalars.operators import calculate, choose, compare, is_among, is_among_arrays
from gridbatch.sql.scalars.times import at_time_zone, date_part

COMPARISONS: dict[type[exp.Expr], str] = {
    exp.EQ: "==",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_ARITHMETIC: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "**",
    exp.DPipe: "||",
}
_AS_FUNCTIONS: dict[type[exp.Expr], tuple[str, ...]] = {
    exp.Substring: ("substring", "this", "start", "length"),
    exp.StrPosition: ("strpos", "this", "substr"),
    exp.StartsWith: ("starts_with", "this", "expression"),
    exp.RegexpFullMatch: ("regexp_full_match", "this", "expression"),
    exp.RegexpLike: ("regexp_matches", "this", "expression"),
    exp.BitwiseAnd: ("&", "this", "expression"),
    exp.BitwiseOr: ("|", "this", "expression"),
    exp.If: ("if", "this", "true", "false"),
}
"""A function's name, and then where the node has its arguments."""
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


class Values(Protocol):
    """What knows the names, the parameters and the subqueries."""

    def __call__(self, node: exp.Expr, /) -> Bound: ...


def scalar(node: exp.Expr, value: Values) -> Bound:
    if interval := interval_of(node, value):
        return interval.as_duration()
    if type(node) in _ARITHMETIC:
        return _arithmetic(node, value)
    if type(node) in COMPARISONS:
        return _comparison(COMPARISONS[type(node)], node, value)
    if type(node) in _AS_FUNCTIONS:
        name, *parts = _AS_FUNCTIONS[type(node)]
        only(node, *parts)
        return _called(node, name, [value(node.args[p]) for p in parts if node.args.get(p)])
    match node:
        case exp.Literal():
            return literal(_constant(node))
        case exp.Null() | exp.Boolean():
            return literal(node.this)
        case exp.RawString() | exp.ByteString():
            return literal(node.name)
        case exp.Paren():
            return value(node.this)
        case exp.Neg():
            return call("negate", value(node.this))
        case exp.Not():
            return negated(condition(value(node.this)))
        case exp.And() | exp.Or():
            terms = [condition(value(term)) for term in terms_of(node, type(node))]
            return all_of(terms) if isinstance(node, exp.And) else any_of(terms)
        case exp.NullSafeEQ() | exp.NullSafeNEQ():
            is_same = compare("same_as", value(node.this), value(node.expression))
            return is_same if isinstance(node, exp.NullSafeEQ) else negated(is_same)
        case exp.Is():
            return _is(node, value)
        case exp.Between():
            only(node, "this", "low", "high")
            subject, low, high = (value(node.args[part]) for part in ("this", "low", "high"))
            return all_of([compare(">=", subject, low), compare("<=", subject, high)])
        case exp.In():
            return _in(node, value)
        case exp.Like() | exp.ILike():
            return _like(node, value)
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(node.this, value, value(node.expression))
        case exp.Case():
            return _case(node, value)
        case exp.Cast():
            only(node, "this", "to", "safe", "requires_string")
            function = "try_cast" if isinstance(node, exp.TryCast) else "cast"
            return cast(value(node.this), type_named(node.to), function)
        case exp.Extract():
            return date_part(literal(node.name), value(node.expression))
        case exp.AtTimeZone():
            return at_time_zone(value(node.args["zone"]), value(node.this))
        case exp.Trim():
            only(node, "this", "expression", "position")
            given = [value(part) for part in (node.this, node.expression) if part]
            return FUNCTIONS[_TRIMS.get(node.text("position").upper(), "trim")](*given)
        case exp.Dot() if isinstance(node.expression, exp.Identifier):
            return call("get", value(node.this), node.expression.name)
        case exp.Array():
            items = as_array([value(each) for each in node.expressions] or [literal(None)])
            return constant(pa.ListArray.from_arrays([0, len(node.expressions)], items)[0])
        case exp.Bracket(expressions=[exp.Slice() as ends]):
            only(ends, "this", "expression")
            first = value(ends.this) if ends.this else literal(1)
            last = value(ends.expression) if ends.expression else literal(-1)
            return part_of(value(node.this), first, last)
        case exp.Bracket() if len(node.expressions) == 1:
            return item(value(node.this), value(node.expressions[0]))
        case exp.Anonymous() if node.name.lower() == "date_add" and len(node.expressions) == 2:
            return _combined("+", value(node.expressions[0]), node.expressions[1], value)
        case exp.Anonymous():
            if (name := node.name.lower()) not in FUNCTIONS:
                hint = did_you_mean(name, FUNCTIONS)
                raise misuse(node, f"the function {node.name} is not supported.{hint}")
            return _called(node, name, [value(argument) for argument in node.expressions])
    raise unsupported(node)


def terms_of(node: exp.Expr, connective: type[exp.Expr] = exp.And) -> list[exp.Expr]:
    terms, pending = [], [node]
    while pending:
        term = pending.pop()
        if isinstance(term, connective):
            pending += (term.expression, term.this)
        elif isinstance(term, exp.Paren):
            pending.append(term.this)
        else:
            terms.append(term)
    return terms


def negated(test: Bound) -> Bound:
    if test.function == "is_null":
        return call("is_not_null", *test.operands)
    return call("~", test)


def row_of(node: exp.Expr, value: Values) -> list[Bound]:
    return [value(each) for each in (node.expressions if isinstance(node, exp.Tuple) else [node])]


def check_arguments(node: exp.Expr, function: Callable[..., Any], *arguments: object) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise unsupported(node, "This number of arguments") from None


def _called(node: exp.Expr, name: str, arguments: Sequence[Bound]) -> Bound:
    check_arguments(node, FUNCTIONS[name], *arguments)
    return FUNCTIONS[name](*arguments)


def _constant(node: exp.Expr) -> object:
    text = node.name
    if node.is_string:
        return text
    if not re.fullmatch(r"(?i)(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text := text.replace("_", "")):
        raise misuse(node, f"{node.name} is not a number.")
    if "e" in text.lower() or len(text) > MAX_DIGITS // 2:
        return float(text)
    return Decimal(text) if "." in text else int(text)


def _arithmetic(node: exp.Expr, value: Values) -> Bound:
    """A chain leans to the left, and may be longer than Python's stack."""
    steps = []
    while type(node) in _ARITHMETIC and not interval_of(node, value):
        steps.append((_ARITHMETIC[type(node)], node.expression))
        node = node.this
    if steps[-1][0] == "+" and interval_of(node, value) and not interval_of(steps[-1][1], value):
        node, steps[-1] = steps[-1][1], ("+", node)
    result = value(node)
    for symbol, operand in reversed(steps):
        result = _combined(symbol, result, operand, value)
    return result


def _combined(symbol: str, left: Bound, right: exp.Expr, value: Values) -> Bound:
    if symbol in ("+", "-") and (interval := interval_of(right, value)):
        return (interval if symbol == "+" else interval.times(literal(-1))).added_to(left)
    if symbol == "||":
        return call("join_text", as_text(left), as_text(value(right)))
    return calculate(symbol, left, value(right))


def _comparison(symbol: str, node: exp.Expr, value: Values) -> Bound:
    if type(node.this) in COMPARISONS or type(node.expression) in COMPARISONS:
        raise misuse(node, "comparisons do not chain. Join them with AND, or use BETWEEN.")
    left, right = row_of(node.this, value), row_of(node.expression, value)
    if len(left) == len(right) == 1:
        return compare(symbol, left[0], right[0])
    if symbol not in ("==", "!="):
        raise unsupported(node, "An order of rows")
    is_equal = rows_equal(node, left, right)
    return is_equal if symbol == "==" else negated(is_equal)


def rows_equal(node: exp.Expr, left: Sequence[Bound], right: Sequence[Bound]) -> Bound:
    if len(left) != len(right):
        raise mismatch(node, f"this compares {len(left)} values with {len(right)}.")
    return all_of(compare("==", a, b) for a, b in zip(left, right, strict=True))


def _is(node: exp.Is, value: Values) -> Bound:
    only(node, "this", "expression", "negate")
    if isinstance(node.expression, exp.Null):
        test = call("is_null", value(node.this))
    elif isinstance(node.expression, exp.Boolean):
        test = call("same_as", condition(value(node.this)), node.expression.this)
    else:
        raise unsupported(node)
    return negated(test) if node.args.get("negate") else test


def _in(node: exp.In, value: Values) -> Bound:
    only(node, "this", "expressions", "field")
    if isinstance(node.this, exp.Tuple):
        row = row_of(node.this, value)
        return any_of(rows_equal(node, row, row_of(each, value)) for each in node.expressions)
    subject, listed = value(node.this), node.expressions
    if whole := node.args.get("field"):
        lists = constant_array_of(value(whole), "What follows IN without brackets")
        if not is_list(lists.type) or lists.null_count:
            raise mismatch(whole, "IN needs values in brackets, or a parameter that is a list.")
        items = lists.flatten()
        if items.type == subject.type or (is_number(items.type) and is_number(subject.type)):
            return is_among_arrays(subject, [items])
        return is_among(subject, [literal(each) for each in items])
    if not listed:
        raise misuse(node, "IN needs at least one value.")
    # A long list of plain constants needs no conversion, and so no node for each.
    are_texts = is_text(subject.type) and all(each.is_string for each in listed)
    are_whole = is_number(subject.type) and all(
        isinstance(each, exp.Literal) and each.name.isdecimal() and not each.is_string
        for each in listed
    )
    if are_texts or are_whole:
        return is_among_arrays(subject, literal_arrays(map(_constant, listed)))
    return is_among(subject, [value(each) for each in listed])


def _like(node: exp.Expr, value: Values, *escape: Bound) -> Bound:
    only(node, "this", "expression", "negate")
    function = "ilike" if isinstance(node, exp.ILike) else "str.like"
    test = call(function, value(node.this), value(node.expression), *escape)
    return negated(test) if node.args.get("negate") else test


def _case(node: exp.Case, value: Values) -> Bound:
    subject = value(node.this) if node.this else None
    branches = []
    for branch in node.args["ifs"]:
        test = value(branch.this)
        test = condition(test) if subject is None else compare("==", subject, test)
        branches.append((test, value(branch.args["true"])))
    default = node.args.get("default")
    return choose(branches, value(default) if default else None)
