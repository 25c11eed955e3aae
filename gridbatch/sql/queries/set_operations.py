"""UNION, INTERSECT and EXCEPT. Each treats null as a value."""

from collections.abc import Sequence

from sqlglot import exp

from gridbatch.columns.types.families import is_text
from gridbatch.expr.bound import Bound, column
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.logical.records import projected
from gridbatch.sql.faults import at, mismatch, only
from gridbatch.sql.queries.block import Translate
from gridbatch.sql.queries.ordering import row_number
from gridbatch.sql.queries.scope import Column, Result, Scope
from gridbatch.sql.queries.tables import without_clashes
from gridbatch.sql.queries.totals import Totals
from gridbatch.sql.scalars.calling import call, common_type, converted, literal
from gridbatch.sql.scalars.casts import as_text
from gridbatch.sql.scalars.mixing import alike

MODIFIERS = ("with_", "order", "limit", "offset")


def combined(node: exp.SetOperation, scope: Scope, translate: Translate) -> Result:
    """A chain leans to the left, and may be longer than Python's stack."""
    steps = [node]
    while isinstance(left := steps[-1].this, exp.SetOperation):
        if any(left.args.get(name) for name in MODIFIERS):
            break
        steps.append(left)
    parts = [translate(steps[-1].this, scope, "table")]
    for step in reversed(steps):
        only(step, "this", "expression", "distinct", "by_name", *MODIFIERS)
        is_distinct, by_name = bool(step.args.get("distinct")), bool(step.args.get("by_name"))
        right = translate(step.expression, scope, "table")
        with at(step.expression):
            if not isinstance(step, exp.Union) or by_name:
                parts = [_stacked(parts, scope)]
            if by_name:
                parts[0], right = _by_name(parts[0], right)
            if len(right.columns) != len(parts[0].columns):
                counts = (
                    f"{len(right.columns)} columns, and the one before has {len(parts[0].columns)}"
                )
                raise mismatch(step.expression, f"this query has {counts}.")
            parts.append(right)
            if not isinstance(step, exp.Union):
                parts = [_compared(parts, isinstance(step, exp.Intersect), is_distinct, scope)]
            elif is_distinct and not _is_distinct_union(step.parent if step is not node else None):
                parts = [_stacked(parts, scope)]
                parts[0].rows.aggregate(value.detail for value in parts[0].values)
    with at(node):
        return _stacked(parts, scope)


def _is_distinct_union(node: exp.Expr | None) -> bool:
    return isinstance(node, exp.Union) and bool(node.args.get("distinct"))


def _by_name(*sides: Result) -> list[Result]:
    spellings: dict[str, str] = {}
    tables = []
    for side in sides:
        names = without_clashes([each.name.casefold() for each in side.columns])
        tables.append(dict(zip(names, side.values, strict=True)))
        for name, each in zip(names, side.columns, strict=True):
            spellings.setdefault(name, each.name)
    return [
        Result(side.rows, [Column(spellings[n], table.get(n) or literal(None)) for n in spellings])
        for side, table in zip(sides, tables, strict=True)
    ]


def _in_common_types(parts: Sequence[Result]) -> list[list[Bound]]:
    """For each column, every part's value."""
    columns = []
    for given in zip(*(part.values for part in parts), strict=True):
        has_text = any(is_text(value.type) for value in given)
        values = list(map(as_text, given)) if has_text else alike(given)
        # As fields, since a constant would take the others' type if it happened to fit.
        kind = common_type([column("", kind) for kind in dict.fromkeys(v.type for v in values)])
        columns.append([converted(value, kind) for value in values])
    return columns


def _stacked(parts: Sequence[Result], scope: Scope) -> Result:
    if len(parts) == 1:
        return parts[0]
    columns = _in_common_types(parts)
    own = [part.rows.local(values[n] for values in columns) for n, part in enumerate(parts)]
    outer = list(dict.fromkeys(field for part in parts for field in part.rows.outer_fields()))
    shown = [each.name for each in parts[0].columns]
    names = [scope.context.fresh(name) for name in (*shown, *(field.detail for field in outer))]
    tables = []
    for part, values in zip(parts, own, strict=True):
        fields = dict(zip(names, values + part.rows.unlink(outer), strict=True))
        derived = [name for name, value in fields.items() if value.field_name is None]
        tables.append(projected(part.rows.node, fields, derived, "derive"))
    rows = scope.rows(Union(tuple(tables)))
    new = [column(name, rows.node.types[name]) for name in names]
    rows.copies = {field.detail: copy for field, copy in zip(outer, new[len(shown) :], strict=True)}
    rows.links = [call("same_as", rows.copies[field.detail], field) for field in outer]
    return Result(rows, list(map(Column, shown, new)))


def _compared(sides: Sequence[Result], is_shared: bool, is_distinct: bool, scope: Scope) -> Result:
    """Group both sides together. With ALL, the nth copy of a record meets the other's nth."""
    columns = _in_common_types(sides)
    marked = []
    for n, side in enumerate(sides):
        own = [Column(c.name, values[n]) for c, values in zip(side.columns, columns, strict=True)]
        if not is_distinct:
            own.append(Column("copy", row_number(side.rows, [each.value for each in own])))
        marked.append(Result(side.rows, [*own, Column("is_right", literal(bool(n)))]))
    both = _stacked(marked, scope)
    *keys, is_right = both.values
    totals = Totals(both.rows)
    tests = [call("~", totals("all", is_right)), totals("any", is_right)]
    both.rows.aggregate((key.detail for key in keys), totals.aggregations())
    both.rows.where(tests if is_shared else [call("~", tests[1])])
    return Result(both.rows, both.columns[: len(columns)])
