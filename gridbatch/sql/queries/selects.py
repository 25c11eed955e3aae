"""A whole query, clause by clause in the order that SQL applies them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.joins import Join
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.reshaping import Explode
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.queries.aggregates import is_aggregate
from gridbatch.sql.queries.block import Block, Purpose, own_parts
from gridbatch.sql.queries.grouping import KeySet, group, key_sets
from gridbatch.sql.queries.joins import joined
from gridbatch.sql.queries.ordering import (
    Key,
    chosen,
    keys_of,
    limits_of,
    order_and_cut,
    position_in,
    row_number,
)
from gridbatch.sql.queries.outputs import Output, outputs_of
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.scope import Column, Result, Scope
from gridbatch.sql.queries.set_operations import MODIFIERS, combined
from gridbatch.sql.queries.tables import as_table, renamed, values_of
from gridbatch.sql.queries.windows import add_windows
from gridbatch.sql.scalars.calling import call

_AFTER_GROUPING = ("having", "qualify", "distinct", "order", "windows")


def translate(query: exp.Expr, scope: Scope, purpose: Purpose = "table") -> Result:
    define_names(query, scope)
    if isinstance(query, exp.Select):
        return _select(query, scope, purpose)
    is_cut = any(query.args.get(name) for name in ("order", "limit", "offset"))
    if isinstance(query, exp.SetOperation):
        result = combined(query, scope, translate)
    elif isinstance(query, exp.Subquery):
        only(query, "this", "alias", "joins", *MODIFIERS)
        result = translate(query.this, scope, "table" if is_cut else purpose)
    elif isinstance(query, exp.Values):
        only(query, "expressions", "alias", "joins", *MODIFIERS)
        result = values_of(query, scope, translate)
    else:
        raise unsupported(query)
    if is_cut:
        block = Block(
            result.rows, replace(scope, columns=result.columns, enclosing=scope), translate
        )
        keys = keys_of(query.args.get("order"), block, result.columns)
        order_and_cut(result.rows, keys, *limits_of(query, block))
    return result


def define_names(statement: exp.Expr, scope: Scope) -> None:
    if clause := statement.args.get("with_"):
        for part in clause.expressions:
            only(part, "this", "alias", "materialized")
            result = as_table(translate(part.this, scope))
            result.columns = renamed(result.columns, part.args["alias"].columns)
            scope.named_queries[id(part)] = result


def _select(query: exp.Select, outer: Scope, purpose: Purpose) -> Result:
    only(query, "expressions", "from_", "joins", "where", "group", *_AFTER_GROUPING, *MODIFIERS)
    if source := query.args.get("from_"):
        tables = joined(source.this, query.args.get("joins") or (), outer, translate)
    elif query.args.get("joins") or query.is_star or not query.expressions:
        raise misuse(query, "this needs a FROM.")
    else:
        tables = Result(outer.rows(outer.context.one_record()), [])
    scope = replace(outer, columns=tables.columns, enclosing=outer)
    aliases = [item for item in query.expressions if isinstance(item, exp.Alias)]
    block = Block(tables.rows, scope, translate, aliases)
    outputs = outputs_of(query.expressions, scope)
    if where := query.args.get("where"):
        block.where(where.this)
    _free_joins(block.rows)

    trees = [each.source for each in outputs if isinstance(each.source, exp.Expr)]
    later = [part for name in _AFTER_GROUPING for part in _as_list(query.args.get(name))]
    is_total = _group(query, block, outputs, own_parts([*trees, *later], is_aggregate))
    limit, offset = limits_of(query, block)
    if is_total and block.rows.links:
        is_bare = not (later or offset or limit == 0 or own_parts(trees, _needs_own_rows))
        if purpose == "scalar" and is_bare:
            return Result(block.rows, _columns(outputs, block), is_single=True, is_total=True)
        groups, block.rows = block.rows, scope.rows(scope.context.one_record())
        block.rows.join(groups, "left")
    if having := query.args.get("having"):
        block.where(having.this)
        _free_joins(block.rows)
    later = [
        part for name in ("qualify", "distinct", "order") for part in _as_list(query.args.get(name))
    ]
    add_windows(block, own_parts([*trees, *later], _is_window), query.args.get("windows") or ())
    if qualify := query.args.get("qualify"):
        block.where(qualify.this)
    unnests = own_parts(trees, _is_unnest)
    for number, tree in enumerate(unnests):
        if number or len(tree.expressions) != 1:
            raise unsupported(tree, "More than one list to unnest")
        with at(tree):
            block.known[id(tree)] = block.rows.explode(block.value(tree.expressions[0]))
    columns = _columns(outputs, block)
    keys = keys_of(query.args.get("order"), block, columns)
    _free_joins(block.rows)
    if purpose == "exists" and not offset and limit != 0:
        return Result(block.rows, columns)
    if distinct := query.args.get("distinct"):
        with at(distinct):
            columns, keys = _distinct(distinct, block, columns, keys)
    with at(query.args.get("order") or query):
        order_and_cut(block.rows, keys, limit, offset)
    is_whole = is_total and not (block.rows.links or having or qualify or offset or limit == 0)
    is_single = is_total or not source or limit in (0, 1)
    return Result(block.rows, columns, is_single and not unnests, is_whole and not unnests)


def _as_list(part: exp.Expr | list[exp.Expr] | None) -> list[exp.Expr]:
    return part if isinstance(part, list) else [part] if part else []


def _is_window(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window)


def _needs_own_rows(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window | exp.Query) or _is_unnest(node)


def _is_unnest(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == "unnest"


def _free_joins(rows: Rows) -> None:
    """Only a query of one table keeps that table's order."""
    node: Node = rows.node
    while isinstance(node, Filter | Project | Explode):
        node = node.source
    if isinstance(node, Join | AsOfJoin):
        rows.free_order()


def _columns(outputs: Sequence[Output], block: Block) -> list[Column]:
    columns = []
    for output in outputs:
        value = block.rows.regrouped(output.value(block))
        with at(output.source) if isinstance(output.source, exp.Expr) else nullcontext():
            block.rows.check_known(value)
        columns.append(Column(output.name, value))
    return columns


def _group(
    query: exp.Select, block: Block, outputs: Sequence[Output], aggregates: Sequence[exp.Expr]
) -> bool:
    """Return whether all records have become one."""
    clause = query.args.get("group")
    if not (clause or aggregates or query.args.get("having")):
        return False

    def key(node: exp.Expr) -> Bound:
        number = position_in(node, len(outputs))
        return block.value(node) if number is None else outputs[number].value(block)

    sets: list[KeySet] = [()]
    if clause and clause.args.get("all"):
        only(clause, "all")
        plain = (each for each in outputs if not _is_summary(each))
        sets = [tuple(v for each in plain if (v := each.value(block)).constant is None)]
    elif clause:
        only(clause, "expressions")
        if not clause.expressions:
            raise misuse(clause, "GROUP BY needs something to group by.")
        sets = key_sets(clause.expressions, key)
    with at(clause or query):
        group(block, sets, aggregates)
    return sets == [()]


def _is_summary(output: Output) -> bool:
    trees = [output.source] if isinstance(output.source, exp.Expr) else []
    return bool(own_parts(trees, lambda node: is_aggregate(node) or _is_window(node)))


def _distinct(
    clause: exp.Expr, block: Block, columns: list[Column], keys: list[Key]
) -> tuple[list[Column], list[Key]]:
    rows = block.rows
    if on := clause.args.get("on"):
        by = [chosen(each, block, columns) for each in on.expressions]
        rows.where([call("==", row_number(rows, by, keys), 1)])
        return columns, keys
    values = [each.value for each in columns]
    fields = rows.as_fields(values)
    keys = [key._replace(value=rows.regrouped(key.value)) for key in keys]
    rows.aggregate(field.detail for field in fields)
    rows.grouped = {v: field for v, field in zip(values, fields, strict=True) if v.constant is None}
    if not all(rows.regrouped(key.value).fields <= rows.node.types.keys() for key in keys):
        raise mismatch(
            clause.parent or clause, "with DISTINCT, ORDER BY takes only what is selected."
        )
    return [c._replace(value=field) for c, field in zip(columns, fields, strict=True)], keys
