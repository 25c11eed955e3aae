"""SQL's aggregate functions, in terms of the engine's. Groups and windows both use them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import SchemaError
from gridbatch.sql.faults import only, unsupported
from gridbatch.sql.scalars.calling import call, condition, constant_of, literal
from gridbatch.sql.scalars.casts import as_text
from gridbatch.sql.scalars.operators import as_float, choose
from gridbatch.sql.scalars.syntax import check_arguments

_WRAPPERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
_COMMA = literal(",")
ORDERED = frozenset(
    {"first", "last", "any_value", "arbitrary", "list", "array_agg"}
    | {"string_agg", "group_concat", "listagg", "arg_min", "arg_max", "min_by", "max_by"}
)


class Aggregator(Protocol):
    def __call__(
        self,
        function: str,
        value: Bound | None = None,
        other: Bound | None = None,
        fraction: float | None = None,
    ) -> Bound: ...


@dataclass(frozen=True)
class Call:
    """A call, with the clauses that may be in it and after it."""

    node: exp.Expr
    name: str
    arguments: list[exp.Expr]
    is_distinct: bool = False
    order: exp.Order | None = None
    filter: exp.Expr | None = None
    ignores_nulls: bool = False


def call_of(whole: exp.Expr) -> Call:
    node, test, ignores_nulls, within = whole, None, False, None
    while isinstance(node, _WRAPPERS):
        if isinstance(node, exp.Filter):
            test = node.expression.this
        elif isinstance(node, exp.WithinGroup):
            within = node.expression
        ignores_nulls |= isinstance(node, exp.IgnoreNulls)
        node = node.this
    if not isinstance(node, exp.Anonymous):
        raise unsupported(whole)
    name, arguments, order = node.name.lower(), list(node.expressions), within
    if arguments and isinstance(arguments[-1], exp.Order):
        order, arguments[-1] = arguments[-1], arguments[-1].this
    if arguments and isinstance(arguments[-1], exp.IgnoreNulls | exp.RespectNulls):
        ignores_nulls, arguments[-1] = (
            isinstance(arguments[-1], exp.IgnoreNulls),
            arguments[-1].this,
        )
    if is_distinct := bool(arguments) and isinstance(arguments[0], exp.Distinct):
        only(arguments[0], "expressions")
        arguments[:1] = arguments[0].expressions
    if name == "count" and len(arguments) == 1 and isinstance(arguments[0], exp.Star):
        only(arguments.pop())
    if within and name == "percentile_cont" and len(within.expressions) == 1:
        if within.expressions[0].args.get("desc"):
            raise unsupported(whole, "DESC here")
        name, arguments, order = "quantile_cont", [within.expressions[0].this, *arguments], None
    elif order and name in ("quantile_cont", "percentile_cont"):
        raise unsupported(whole, "This order")
    return Call(whole, name, arguments, is_distinct, order, test, ignores_nulls)


def is_aggregate(node: exp.Expr) -> bool:
    """Not one that is a window's function."""
    if node.arg_key == "this" and isinstance(node.parent, (exp.Window, *_WRAPPERS)):
        return False
    while isinstance(node, _WRAPPERS):
        node = node.this
    name = node.name.lower() if isinstance(node, exp.Anonymous) else None
    return name in AGGREGATES or name in ("grouping", "grouping_id", "percentile_cont")


def aggregated(
    asked: Call, arguments: list[Bound], counted: Bound | None, aggregate: Aggregator
) -> Bound:
    """`counted` is true of the records that take part."""
    if asked.ignores_nulls:
        raise unsupported(asked.node, "IGNORE NULLS in an aggregate")
    check_arguments(asked.node, AGGREGATES[asked.name], aggregate, *arguments)
    return AGGREGATES[asked.name](partial(_of_some, aggregate, counted), *arguments)


def _of_some(
    aggregate: Aggregator,
    counted: Bound | None,
    function: str,
    value: Bound | None = None,
    other: Bound | None = None,
    fraction: float | None = None,
) -> Bound:
    if counted is None:
        return aggregate(function, value, other, fraction)
    if function == "list":
        return call("items_where", aggregate("list", value), aggregate("list", counted))
    if other is not None:
        return aggregate(function, value, call("when", counted, other))
    return aggregate(function, call("when", counted, value or True), None, fraction)


def _same(function: str) -> Callable[..., Bound]:
    return lambda aggregate, value: aggregate(function, value)


def _end(function: str) -> Callable[..., Bound]:
    """The engine's first and last skip nulls, which SQL's do not. A struct is never null."""
    return lambda aggregate, value: call("get", aggregate(function, call("boxed", value)), "value")


def _beside_extreme(function: str) -> Callable[..., Bound]:
    return lambda aggregate, value, key: aggregate(
        function, value, call("when", call("is_not_null", value), key)
    )


def _quantile(aggregate: Aggregator, value: Bound, fraction: Bound) -> Bound:
    share = constant_of(as_float(fraction), "A quantile's fraction")
    if share is None or not 0 <= share <= 1:
        raise SchemaError(f"a quantile's fraction is from 0 to 1, not {fraction}.")
    return aggregate("quantile", value, None, share)


def _population_variance(aggregate: Aggregator, value: Bound) -> Bound:
    return _of_population(aggregate("variance", value), aggregate("count", value))


def _of_population(of_sample: Bound, count: Bound) -> Bound:
    scaled = call("/", call("*", of_sample, call("-", count, 1)), count)
    return choose([(call(">", count, 1), scaled), (call("==", count, 1), literal(0.0))])


def _covariance(aggregate: Aggregator, x: Bound, y: Bound) -> Bound:
    both = [aggregate("variance", call(sign, as_float(x), as_float(y))) for sign in "+-"]
    return call("/", call("-", *both), 4)


def _population_covariance(aggregate: Aggregator, x: Bound, y: Bound) -> Bound:
    count = aggregate("count", call("+", as_float(x), as_float(y)))
    return _of_population(_covariance(aggregate, x, y), count)


def _correlation(aggregate: Aggregator, x: Bound, y: Bound) -> Bound:
    paired = (call("when", call("is_not_null", b), as_float(a)) for a, b in ((x, y), (y, x)))
    spread = call("*", *(aggregate("stddev", value) for value in paired))
    ratio = call("/", _covariance(aggregate, x, y), spread)
    has_pairs = call(">", aggregate("count", call("+", as_float(x), as_float(y))), 0)
    return choose([(call(">", spread, 0), ratio), (has_pairs, literal(math.nan))])


def _string_agg(aggregate: Aggregator, value: Bound, separator: Bound = _COMMA) -> Bound:
    constant_of(separator, "The separator")
    return call("join_items", aggregate("list", as_text(value)), separator)


def _count_if(aggregate: Aggregator, test: Bound) -> Bound:
    return aggregate("sum", condition(test))


_BY_NAMES: dict[str, Callable[..., Bound]] = {
    "count": lambda aggregate, value=None: aggregate("count", value),
    "count_star": lambda aggregate: aggregate("count"),
    "count_if countif": _count_if,
    "approx_count_distinct": _same("count_distinct"),
    **{name: _same(name) for name in ("sum", "min", "max", "median")},
    "avg mean": _same("mean"),
    "quantile_cont": _quantile,
    "stddev stddev_samp": _same("stddev"),
    "variance var_samp": _same("variance"),
    "var_pop": _population_variance,
    "stddev_pop": lambda aggregate, value: call("sqrt", _population_variance(aggregate, value)),
    "covar_samp": _covariance,
    "covar_pop": _population_covariance,
    "corr": _correlation,
    "bool_and": lambda aggregate, test: aggregate("all", condition(test)),
    "bool_or": lambda aggregate, test: aggregate("any", condition(test)),
    "first arbitrary": _end("first"),
    "last": _end("last"),
    "any_value": _same("first"),
    "arg_min min_by": _beside_extreme("arg_min"),
    "arg_max max_by": _beside_extreme("arg_max"),
    "list array_agg": _same("list"),
    "string_agg group_concat listagg": _string_agg,
}
AGGREGATES = {name: function for names, function in _BY_NAMES.items() for name in names.split()}
