"""What may stand in FROM: a table, a part of WITH, a subquery, VALUES or a range."""

from collections.abc import Sequence

from sqlglot import exp

from gridbatch.expr.bound import Bound, column, substitute
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.plan.logical.unknown import Open
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.queries.block import Block, Translate
from gridbatch.sql.queries.ranges import RANGES, range_of
from gridbatch.sql.queries.scope import Column, Result, Scope, named
from gridbatch.sql.scalars.mixing import as_array
from gridbatch.sql.scalars.syntax import row_of


def table_of(node: exp.Expr, scope: Scope, translate: Translate) -> Result:
    """Its columns are fields. Any joins in it are left to the caller."""
    alias = node.args.get("alias")
    name = alias.name if alias else None
    if isinstance(node, exp.Table):
        only(node, "this", "alias", "joins")
        name = name or default_alias(node)
        result = _named(node, name, scope, translate)
    elif isinstance(node, exp.Lateral):
        only(node, "this", "alias", "joins")
        result = table_of(node.this, scope, translate)
    elif isinstance(node, exp.Subquery | exp.Values):
        result = as_table(translate(node, scope, "table"))
    else:
        raise unsupported(node)
    columns = renamed(result.columns, alias.columns if alias else [])
    return Result(result.rows, [Column(c.name, c.value, name or c.table) for c in columns])


def as_table(result: Result) -> Result:
    fields, taken = result.rows.as_fields(result.values), set()
    for number, field in enumerate(fields):
        if field in taken:  # Grouping sets can tell two columns of one value apart.
            (fields[number],) = result.rows.new_fields([field])
        taken.add(field)
    result.rows.keep(fields)
    names = without_clashes([each.name for each in result.columns])
    return Result(result.rows, list(map(Column, names, fields)))


def renamed(columns: Sequence[Column], names: Sequence[exp.Expr]) -> list[Column]:
    if len(names) > len(columns):
        raise mismatch(names[0], f"this names {len(names)} columns, and there are {len(columns)}.")
    for name in names:
        if not isinstance(name, exp.Identifier):
            raise unsupported(name)
    changed = (each._replace(name=name.name) for each, name in zip(columns, names, strict=False))
    return [*changed, *columns[len(names) :]]


def without_clashes(names: Sequence[str]) -> list[str]:
    """The second `a` is `a_1`."""
    given, unique = set(names), dict[str, None]()
    for name in names:
        new, number = name, 0
        while new in unique or (number and new in given):
            number += 1
            new = f"{name}_{number}"
        unique[new] = None
    return list(unique)


def named_query(table: exp.Table) -> exp.CTE | None:
    """The part of a WITH that a name refers to. Each part sees those before it."""
    if not isinstance(table.this, exp.Identifier) or table.db or is_path(table):
        return None
    node: exp.Expr = table
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.With):
            visible = parent.expressions[: node.index]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if found := named(table.this, visible, lambda each: each.alias):
            return found[-1]
        node = parent
    return None


def is_path(table: exp.Table) -> bool:
    """The parser gives text in single quotes as a name."""
    return bool(table.meta.get("is_path"))


def default_alias(table: exp.Table) -> str:
    if isinstance(table.this, exp.Anonymous):
        return table.this.name.lower()
    return table.name.rpartition("/")[2].partition(".")[0] if is_path(table) else table.name


def _named(node: exp.Table, name: str, scope: Scope, translate: Translate) -> Result:
    if id(node) in scope.context.tables:
        table = scope.context.tables[id(node)]
        whole = table.source if isinstance(table, Open) else table
        return _with_own_names(
            whole, list(map(Column, whole.names, columns_of(whole).values())), [], name, scope
        )
    if definition := named_query(node):
        result = scope.named_queries[id(definition)]
        return _with_own_names(result.rows.node, result.columns, result.rows.links, name, scope)
    if isinstance(node.this, exp.Anonymous) and node.this.name.lower() in RANGES:
        return range_of(node.this, scope, translate)
    raise unsupported(node)


def _with_own_names(
    node: Node, columns: Sequence[Column], links: Sequence[Bound], table: str, scope: Scope
) -> Result:
    shown = {each.value.detail: each.name for each in columns}
    new = {
        old: column(scope.context.fresh(shown.get(old, old), table), kind)
        for old, kind in node.types.items()
    }
    if any(value.detail != old for old, value in new.items()):
        node = projected(node, {new[old].detail: v for old, v in columns_of(node).items()})
    rows = scope.rows(node)
    rows.links = [substitute(link, new) for link in links]
    return Result(rows, [Column(each.name, new[each.value.detail]) for each in columns])


def values_of(node: exp.Values, scope: Scope, translate: Translate) -> Result:
    block = Block(scope.rows(scope.context.one_record()), scope, translate)
    records = [row_of(record, block.value) for record in node.expressions]
    for tree, record in zip(node.expressions, records, strict=True):
        if len(record) != len(records[0]) or not record:
            raise misuse(tree, "every row of VALUES needs the same number of values.")
    if len(records) == 1:
        return Result(block.rows, [Column(f"col{n}", v) for n, v in enumerate(records[0])], True)
    if any(value.fields for record in records for value in record):
        raise unsupported(node, "A field or a subquery in several rows of VALUES")
    with at(node):
        arrays = [as_array(values) for values in zip(*records, strict=True)]
    leaf = scope.context.constants(
        {scope.context.fresh(f"col{n}"): a for n, a in enumerate(arrays)}
    )
    fields = columns_of(leaf).values()
    return Result(scope.rows(leaf), [Column(f"col{n}", value) for n, value in enumerate(fields)])
