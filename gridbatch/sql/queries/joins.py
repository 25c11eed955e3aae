"""FROM and its joins. Inner ones become conditions over a cross join, which a rule then orders."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from gridbatch.expr.bound import Bound, conjuncts
from gridbatch.ops.join.asof import Nearness
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.conditions import equated, join_on
from gridbatch.plan.logical.joins import Match
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.queries.block import Block, Translate
from gridbatch.sql.queries.scope import Column, Result, Scope, column_named
from gridbatch.sql.queries.tables import renamed, table_of
from gridbatch.sql.scalars.calling import call, condition
from gridbatch.sql.scalars.mixing import alike
from gridbatch.sql.scalars.operators import MIRRORED, compare
from gridbatch.sql.scalars.syntax import COMPARISONS, terms_of


def joined(
    first: exp.Expr, joins: Sequence[exp.Join], scope: Scope, translate: Translate
) -> Result:
    """JOIN binds more tightly than a comma."""
    groups: list[tuple[exp.Expr, list[exp.Join]]] = [(first, [])]
    for join in joins:
        if join.meta.get("is_join"):
            groups[-1][1].append(join)
        else:
            groups.append((join.this, []))
    whole: Result | None = None
    for table, own_joins in groups:
        inner = scope if whole is None else scope.inside(whole.rows, whole.columns)
        if isinstance(table, exp.Unnest) and whole is not None:
            part, whole = _unnested(whole, table, scope, translate), None
            inner = scope
        else:
            part = _source(table, inner, translate)
        for join in own_joins:
            with at(join):
                part = _join(part, join, inner, translate)
        if whole is None:
            whole = part
        else:
            whole.rows.join(part.rows, "inner")
            whole.columns += part.columns
    assert whole is not None
    return whole


def _source(node: exp.Expr, scope: Scope, translate: Translate) -> Result:
    """A table, with any joins that brackets or the place of ON tie to it."""
    if isinstance(node, exp.Subquery) and _holds_tables(node):
        only(node, "this", "alias", "joins")
        result = _source(node.this, scope, translate)
        if node.alias:
            shown = renamed(
                [c for c in result.columns if not c.is_hidden], node.args["alias"].columns
            )
            result.columns = [each._replace(table=node.alias) for each in shown]
    elif isinstance(node, exp.Unnest):
        result = _unnested(
            Result(scope.rows(scope.context.one_record()), []), node, scope, translate
        )
    else:
        result = table_of(node, scope, translate)
    for join in node.args.get("joins") or ():
        result = _join(result, join, scope, translate)
    return result


def _unnested(left: Result, node: exp.Unnest, scope: Scope, translate: Translate) -> Result:
    only(node, "expressions", "alias")
    if len(node.expressions) != 1:
        raise unsupported(node, "This number of arguments")
    block = Block(left.rows, replace(scope, columns=left.columns, enclosing=scope), translate)
    with at(node):
        item = left.rows.explode(block.value(node.expressions[0]))
    names = node.args["alias"].columns if node.args.get("alias") else []
    own = renamed([Column("unnest", item, node.alias or None)], names)
    return Result(left.rows, [*left.columns, *own])


def _holds_tables(node: exp.Expr) -> bool:
    inner = node.this
    if isinstance(inner, exp.Subquery):
        return bool(inner.alias or inner.args.get("joins")) or _holds_tables(inner)
    return isinstance(inner, exp.Table) or (isinstance(inner, exp.Values) and bool(inner.alias))


def _join(left: Result, join: exp.Join, scope: Scope, translate: Translate) -> Result:
    only(join, "this", "on", "using", "side", "kind", "method")
    how = (join.kind if join.kind in ("SEMI", "ANTI") else join.side or "inner").lower()
    if join.method not in ("", "NATURAL", "ASOF") or (join.side and how != join.side.lower()):
        raise unsupported(join, "This kind of join")
    if isinstance(join.this, exp.Unnest) and join.kind == "CROSS":
        return _unnested(left, join.this, scope, translate)
    is_lateral = how not in ("right", "full")
    right = _source(
        join.this, scope.inside(left.rows, left.columns) if is_lateral else scope, translate
    )
    on, using = join.args.get("on"), join.args.get("using") or []
    if join.method == "NATURAL":
        using = _shared_names(join, left, right)
    if join.meta.get("is_join") and join.kind != "CROSS" and not (on or using):
        raise misuse(join, "a join needs ON or USING. For every pair of records, write CROSS JOIN.")
    return join_results(left, right, join, how, on, using, scope, translate)


def join_results(
    left: Result,
    right: Result,
    join: exp.Expr,
    how: str,
    on: exp.Expr | None,
    using: Sequence[exp.Expr],
    scope: Scope,
    translate: Translate,
) -> Result:
    names = [name.this if isinstance(name, exp.Column) else name for name in using]
    pairs = [
        (column_named(name, left.columns), column_named(name, right.columns)) for name in names
    ]
    both = replace(scope, columns=[*left.columns, *right.columns], enclosing=scope)
    equalities = [compare("==", a.value, b.value) for a, b in pairs]
    rows = left.rows
    if join.text("method") == "ASOF":
        _join_asof(left, right, join, how, pairs, Block(rows, both, translate))
    elif how == "full":
        conditions = equalities + (
            _plain_conditions(on, Block(rows, both, translate)) if on else []
        )
        _check_unlinked(join, left, right, conditions)
        rows.node = join_on(rows.node, right.rows.node, how, conditions)
    elif how == "inner":
        rows.join(right.rows, how, equalities)
        if on:
            Block(rows, both, translate).where(on)
    else:
        # ON acts as a WHERE of the side that may be missing, with the other as its outer query.
        rows, optional = (right.rows, rows) if how == "right" else (rows, right.rows)
        optional.outer = (rows, *scope.outer)
        optional.where(equalities)
        if on:
            Block(optional, replace(both, outer=optional.outer), translate).where(on)
        rows.join(optional, "left" if how == "right" else how)
    return Result(
        rows, left.columns if how in ("semi", "anti") else _merged(left, right, pairs, how)
    )


def _shared_names(join: exp.Join, left: Result, right: Result) -> list[exp.Identifier]:
    theirs = {each.name.casefold() for each in right.columns}
    shared = [c.name for c in left.columns if not c.is_hidden and c.name.casefold() in theirs]
    if not shared:
        raise mismatch(join, "the tables of a natural join have no column in common.")
    return [exp.Identifier(this=name, quoted=False) for name in shared]


def _merged(
    left: Result, right: Result, pairs: Sequence[tuple[Column, Column]], how: str
) -> list[Column]:
    """Each shared column comes once, where the left has it."""
    partners = dict(pairs)
    columns = []
    for each in (*left.columns, *right.columns):
        if each in partners:
            values = [each.value, partners[each].value]
            value = call("coalesce", *alike(values)) if how == "full" else values[how == "right"]
            columns.append(Column(each.name, value))
        columns.append(
            each._replace(is_hidden=True) if each in partners or each in partners.values() else each
        )
    return columns


def _plain_conditions(on: exp.Expr, block: Block) -> list[Bound]:
    if on.find(exp.Select):
        raise unsupported(on, "A subquery in the condition of this kind of join")
    return conjuncts(condition(block.value(on)))


def _check_unlinked(join: exp.Expr, left: Result, right: Result, values: Sequence[Bound]) -> None:
    names = {*left.rows.node.names, *right.rows.node.names}
    if left.rows.links or right.rows.links or any(value.fields - names for value in values):
        raise unsupported(join, "This kind of join, using a field of an outer query,")


def _join_asof(
    left: Result,
    right: Result,
    join: exp.Expr,
    how: str,
    pairs: Sequence[tuple[Column, Column]],
    block: Block,
) -> None:
    """With USING, the last column is the time."""
    tests = [("==", a.value, b.value) for a, b in pairs[:-1]]
    tests += [(">=", a.value, b.value) for a, b in pairs[-1:]]
    for term in terms_of(on) if (on := join.args.get("on")) else ():
        if type(term) not in COMPARISONS or term.find(exp.Select):
            raise unsupported(term, "This condition of an ASOF join")
        tests.append(
            (COMPARISONS[type(term)], block.value(term.this), block.value(term.expression))
        )
    _check_unlinked(join, left, right, [value for _, *values in tests for value in values])
    own = left.rows.node.types.keys()
    ordered = []
    for symbol, *values in tests:
        a, b = alike(values)
        if not (sides := equated(call("same_as", a, b), own)) or symbol == "!=":
            raise unsupported(
                join, "A condition that does not compare the two sides of an ASOF join"
            )
        ordered.append((symbol if sides[0] == a else MIRRORED[symbol], *sides))
    ordered.sort(key=lambda test: test[0] != "==")
    if how not in ("inner", "left") or sum(symbol != "==" for symbol, _, _ in ordered) != 1:
        raise misuse(join, "an ASOF join is inner or left, and has exactly one inequality.")
    *left_keys, left_at = left.rows.names_of(test[1] for test in ordered)
    *right_keys, right_at = right.rows.names_of(test[2] for test in ordered)
    symbol = ordered[-1][0]
    nearness = Nearness(
        (left_at, right_at), "backward" if ">" in symbol else "forward", "=" not in symbol
    )
    left.rows.free_order()
    right.rows.free_order()
    tables = (left.rows.node, right.rows.node)
    outputs = tuple((side, name, name) for side in (0, 1) for name in tables[side].names)
    match = Match((tuple(left_keys), tuple(right_keys)), how)
    left.rows.node = AsOfJoin(*tables, match, nearness, outputs)
