"""The tables that a statement names: given by keyword, stored, or in files."""

from collections.abc import Hashable, Mapping
from typing import Any

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.plan.steps import Files, Lazy, Stored
from gridbatch.sql.faults import misuse, only, unsupported
from gridbatch.sql.queries.scope import the_one
from gridbatch.sql.queries.tables import RANGES, is_path, named_query
from gridbatch.storage.names import check_table_name

_READERS = {
    "read": None,
    **dict.fromkeys(("read_csv", "read_csv_auto"), "csv"),
    **dict.fromkeys(("read_json", "read_json_auto"), "json"),
    "read_ndjson": "jsonl",
    "read_parquet": "parquet",
}
_OPTION_NAMES = {"delim": "delimiter", "sep": "delimiter"}


def tables_named(tree: exp.Expr) -> list[exp.Table]:
    """But not the one that a statement only creates, alters or drops."""
    root = tree.expression if isinstance(tree, exp.Create) else tree
    if root is None or isinstance(tree, exp.Alter | exp.Drop):
        return []
    return [
        table
        for table in root.find_all(exp.Table)
        if is_path(table) or not (named_query(table) or _function(table) in RANGES)
    ]


def input_of(
    table: exp.Table, given: Mapping[str, Lazy], parameters: Mapping[int, Bound]
) -> tuple[Hashable, Lazy]:
    """Also return what is equal for two mentions of one input."""
    only(table, "this", "alias", "joins")
    if is_path(table):
        return (table.name, None, "{}"), Files(table.name, {})
    if function := _function(table):
        if function not in _READERS or not table.this.expressions:
            raise unsupported(table.this)
        first, *others = table.this.expressions
        paths, options = _python(first, parameters), dict(_option(o, parameters) for o in others)
        identity = (str(paths), function, repr(options))
        return identity, Files(paths, {"format": _READERS[function], **options})
    if not isinstance(table.this, exp.Identifier):
        raise unsupported(table)
    if (keyword := the_one(table.this, given, str)) is not None:
        return given[keyword], given[keyword]
    check_table_name(table.name)
    return (table.name, table.this.quoted), Stored(table.name, ignores_case=not table.this.quoted)


def _function(table: exp.Table) -> str | None:
    return table.this.name.lower() if isinstance(table.this, exp.Anonymous) else None


def _option(node: exp.Expr, parameters: Mapping[int, Bound]) -> tuple[str, Any]:
    if not isinstance(node, exp.EQ | exp.PropertyEQ | exp.Kwarg):
        raise misuse(node, "an option of reading is written as name = value.")
    name = node.this.name.lower()
    return _OPTION_NAMES.get(name, name), _python(node.expression, parameters)


def _python(node: exp.Expr, parameters: Mapping[int, Bound]) -> Any:
    match node:
        case exp.Literal() | exp.Boolean() | exp.Null():
            return node.to_py()
        case exp.ByteString() | exp.RawString():
            return node.name
        case exp.Placeholder():
            return parameters[id(node)].detail[0].as_py()
        case exp.Array():
            return [_python(each, parameters) for each in node.expressions]
        case exp.Struct():
            return {
                each.this.name: _python(each.expression, parameters) for each in node.expressions
            }
    raise misuse(node, "a path or an option of reading must be a plain constant.")
