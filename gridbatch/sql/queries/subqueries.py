"""Scalar, EXISTS, IN, ANY and ALL subqueries, as joins with the rows of the query around them."""

from typing import TYPE_CHECKING

from sqlglot import exp

from gridbatch.expr.bound import Bound, all_of, any_of, substitute
from gridbatch.plan.logical.ordering import Limit
from gridbatch.plan.logical.records import columns_of
from gridbatch.sql.faults import at, mismatch, only, unsupported
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.scope import Result
from gridbatch.sql.queries.totals import Totals
from gridbatch.sql.scalars.calling import call, literal
from gridbatch.sql.scalars.operators import NEGATED, choose, compare
from gridbatch.sql.scalars.syntax import COMPARISONS, negated, row_of

if TYPE_CHECKING:
    from gridbatch.sql.queries.block import Block


def has_own_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Subquery | exp.Exists) or _quantified(node) is not None


def value_of(node: exp.Expr, block: "Block") -> Bound:
    if isinstance(node, exp.Subquery):
        return _scalar(node, block)
    if isinstance(node, exp.Exists):
        return _exists(block.subquery(node.this, "exists").rows, block.rows)
    symbol, query, is_negated = _quantified(node) or ("", node, False)
    result, pairs = _compared(node, query, block)
    found = _any(symbol, pairs, result.rows, block.rows)
    return negated(found) if is_negated else found


def filter_by(node: exp.Expr, block: "Block") -> bool:
    """Apply a term of WHERE as a semi or an anti join, if it is such a term."""
    is_negated = False
    while isinstance(node, exp.Not | exp.Paren):
        node, is_negated = node.this, is_negated ^ isinstance(node, exp.Not)
    if isinstance(node, exp.Exists):
        rows = block.subquery(node.this, "exists").rows
        block.rows.join(_first_if_unlinked(rows), "anti" if is_negated else "semi")
        return True
    if (quantified := _quantified(node)) is None or quantified[0] != "==":
        return False
    is_negated ^= quantified[2]
    if is_negated and isinstance(node.this, exp.Tuple):
        return False
    with at(node):
        result, pairs = _compared(node, quantified[1], block)
        if is_negated:
            block.rows.where([negated(_is_in_doubt(*pairs[0], result.rows.branch(), block.rows))])
        equalities = [compare("==", *pair) for pair in pairs]
        block.rows.join(result.rows, "anti" if is_negated else "semi", equalities)
    return True


def _quantified(node: exp.Expr) -> tuple[str, exp.Expr, bool] | None:
    """As `symbol ANY (query)`, and whether that is negated."""
    if isinstance(node, exp.In) and node.args.get("query"):
        only(node, "this", "query")
        return "==", node.args["query"], False
    if isinstance(node, exp.In) and [type(each) for each in node.expressions] == [exp.Values]:
        return "==", node.expressions[0], False
    if type(node) in COMPARISONS and isinstance(node.expression, exp.Any | exp.All):
        symbol, query = COMPARISONS[type(node)], node.expression.this
        if not isinstance(query, exp.Query):
            raise unsupported(node, "ANY or ALL of anything but a query")
        is_all = isinstance(node.expression, exp.All)
        if isinstance(node.this, exp.Tuple) and symbol != ("!=" if is_all else "=="):
            raise unsupported(node, "This comparison of rows")
        return NEGATED[symbol] if is_all else symbol, query, is_all
    return None


def _compared(
    node: exp.Expr, query: exp.Expr, block: "Block"
) -> tuple[Result, list[tuple[Bound, Bound]]]:
    """The query, and each outer value beside the field that it is compared with."""
    values = list(map(block.rows.regrouped, row_of(node.this, block.value)))
    result = block.subquery(query, "table")
    _check_width(query, result, len(values))
    return result, list(zip(values, result.rows.as_fields(result.values), strict=True))


def _check_width(query: exp.Expr, result: Result, wanted: int) -> None:
    if len(result.columns) != wanted:
        raise mismatch(
            query, f"this subquery has {len(result.columns)} columns, and needs {wanted}."
        )


def _scalar(node: exp.Expr, block: "Block") -> Bound:
    result = block.subquery(node, "scalar")
    _check_width(node, result, 1)
    rows = result.rows
    if result.is_total:
        block.rows.join(rows, "left" if rows.links else "inner")
        return result.values[0]
    (value,) = result.values
    if result.is_single and not value.can_fail:
        (value,) = rows.as_fields([value])
        rows.keep([value])
        block.rows.join(rows, "left")
        return value
    rows.free_order()
    totals = Totals(rows)
    # The value is computed after the join, as it might fail for a record that nothing asks for.
    own = columns_of(rows.node, sorted(value.fields.intersection(rows.node.names)))
    firsts, count = {name: totals("first", field) for name, field in own.items()}, totals("count")
    totals.attach_to(block.rows)
    return call("only_value", call("when", call(">", count, 0), substitute(value, firsts)), count)


def _first_if_unlinked(rows: Rows) -> Rows:
    if not rows.links:
        rows.free_order()
        rows.node = Limit(rows.node, 1)
    return rows


def _exists(rows: Rows, outer: Rows) -> Bound:
    totals = Totals(_first_if_unlinked(rows))
    count = totals("count")
    totals.attach_to(outer)
    return call(">", count, 0)


def _exists_where(conditions: list[Bound], rows: Rows, outer: Rows) -> Bound:
    rows = rows.branch()
    rows.where(conditions)
    return _exists(rows, outer)


def _is_in_doubt(value: Bound, candidate: Bound, rows: Rows, outer: Rows) -> Bound:
    """Whether a null on either side makes some comparison unknown."""
    totals = Totals(rows)
    count, present = totals("count"), totals("count", candidate)
    totals.attach_to(outer)
    return _doubt(value, count, present)


def _doubt(value: Bound, count: Bound, present: Bound) -> Bound:
    return any_of(
        [call("<", present, count), all_of([call("is_null", value), call(">", count, 0)])]
    )


def _any(symbol: str, pairs: list[tuple[Bound, Bound]], rows: Rows, outer: Rows) -> Bound:
    if symbol == "==":
        equalities = [compare("==", *pair) for pair in pairs]
        found = _exists_where(equalities, rows, outer)
        if len(pairs) == 1:
            doubt = _is_in_doubt(*pairs[0], rows, outer)
        else:
            doubt = _exists_where(
                [call("coalesce", each, True) for each in equalities], rows, outer
            )
    else:
        ((value, candidate),) = pairs
        totals = Totals(rows)
        ends = {"<": ["max"], "<=": ["max"], ">": ["min"], ">=": ["min"], "!=": ["min", "max"]}
        found = any_of(compare(symbol, value, totals(end, candidate)) for end in ends[symbol])
        doubt = _doubt(value, totals("count"), totals("count", candidate))
        totals.attach_to(outer)
    return choose([(found, literal(True)), (negated(doubt), literal(False))])
