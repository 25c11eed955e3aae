"""The tables that a statement names: given by keyword, stored, or in files."""

from collections.abc import Hashable, Mapping
from typing import Any

from sqlglot import exp

from gridbatch.connectors.databases.address import has_password
from gridbatch.connectors.opening import input_named
from gridbatch.expr.bound import Bound
from gridbatch.plan.steps import Files, Lazy, Stored
from gridbatch.sql.faults import misuse, only, unsupported
from gridbatch.sql.queries.ranges import RANGES
from gridbatch.sql.queries.scope import the_one
from gridbatch.sql.queries.tables import is_path, named_query
from gridbatch.storage.names import check_table_name

_READERS = {
    "read": None,
    **dict.fromkeys(("read_csv", "read_csv_auto"), "csv"),
    **dict.fromkeys(("read_json", "read_json_auto"), "json"),
    "read_ndjson": "jsonl",
    "read_parquet": "parquet",
}
_STATEMENTS = (exp.Create, exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Alter, exp.Drop)
_OPTION_NAMES = {"delim": "delimiter", "sep": "delimiter"}


def target_of(tree: exp.Expr) -> exp.Table | None:
    """The table that a statement creates or changes."""
    if not isinstance(tree, _STATEMENTS) or tree.text("kind") not in ("", "TABLE"):
        return None
    named = tree.args.get("tables") if isinstance(tree, exp.Drop) else [tree.this]
    if not named or len(named) > 1:
        return None
    table = named[0].this if isinstance(named[0], exp.Schema) else named[0]
    return table if isinstance(table, exp.Table) else None


def tables_named(tree: exp.Expr) -> list[exp.Table]:
    """But not one that is only created, altered or dropped."""
    root = tree.expression if isinstance(tree, exp.Create) else tree
    if root is None or isinstance(tree, exp.Alter | exp.Drop):
        return []
    for clause in root.find_all(exp.With):
        only(clause, "expressions")  # Else a recursive part would be sought as a stored table.
    target = target_of(tree)
    return [
        table
        for table in root.find_all(exp.Table)
        if table is target or not (named_query(table) or _function(table) in RANGES)
    ]


def is_stored(table: exp.Table) -> bool:
    return not (is_path(table) or _function(table))


def input_of(
    table: exp.Table, given: Mapping[str, Lazy], parameters: Mapping[int, Bound]
) -> tuple[Hashable, Lazy]:
    """Also return what is equal for two mentions of one input."""
    only(table, "this", "alias", "joins")
    if isinstance(table.parent, exp.Into):
        raise unsupported(table.parent, "INTO")
    if is_path(table):
        return (table.name, None, "{}"), Files(_source(table, table.name), {})
    if function := _function(table):
        if function not in _READERS or not table.this.expressions:
            raise unsupported(table.this)
        first, *others = table.this.expressions
        paths, options = (
            constant_in(first, parameters),
            dict(_option(o, parameters) for o in others),
        )
        identity = (str(paths), function, repr(options))
        return identity, Files(_source(table, paths), {"format": _READERS[function], **options})
    if not isinstance(table.this, exp.Identifier):
        raise unsupported(table)
    if (keyword := the_one(table.this, given, str)) is not None:
        return given[keyword], given[keyword]
    check_table_name(table.name)
    return (table.name, table.this.quoted), Stored(table.name, ignores_case=not table.this.quoted)


def _source(table: exp.Table, paths: Any) -> Any:
    if has_password(paths):
        raise misuse(
            table,
            "a statement goes to the workers with its job, so it may hold no password. Set"
            " PGPASSWORD, or give the result of read_database() by keyword.",
        )
    return input_named(paths) or paths


def _function(table: exp.Table) -> str | None:
    return table.this.name.lower() if isinstance(table.this, exp.Anonymous) else None


def _option(node: exp.Expr, parameters: Mapping[int, Bound]) -> tuple[str, Any]:
    if not isinstance(node, exp.EQ | exp.PropertyEQ | exp.Kwarg):
        raise misuse(node, "an option of reading is written as name = value.")
    name = node.this.name.lower()
    return _OPTION_NAMES.get(name, name), constant_in(node.expression, parameters)


def constant_in(node: exp.Expr, parameters: Mapping[int, Bound]) -> Any:
    match node:
        case exp.Literal() | exp.Boolean() | exp.Null():
            return node.to_py()
        case exp.ByteString() | exp.RawString():
            return node.name
        case exp.Placeholder() if parameters:
            return parameters[id(node)].detail[0].as_py()
        case exp.Array():
            return [constant_in(each, parameters) for each in node.expressions]
        case exp.Struct():
            return {
                each.this.name: constant_in(each.expression, parameters)
                for each in node.expressions
            }
    raise misuse(node, "a path or an option must be a plain constant.")
