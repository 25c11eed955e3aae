"""What a statement asks of a table, for the client to carry out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from sqlglot import exp

from gridbatch.model.errors import UsageError, unknown_field
from gridbatch.model.graph import Pin
from gridbatch.model.tables import Layout
from gridbatch.plan.arrangement import Names, without_repeats
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute, Limit
from gridbatch.plan.steps import Changed, Lazy, Step, Stored, Verb
from gridbatch.sql import edits
from gridbatch.sql.faults import misuse, only, place, unsupported
from gridbatch.sql.inputs import constant_in, target_of
from gridbatch.sql.parsing import parse
from gridbatch.sql.queries.scope import Column, Result, Scope, the_one
from gridbatch.sql.queries.selects import translate
from gridbatch.sql.queries.tables import is_path, renamed, without_clashes
from gridbatch.sql.query import QUERIES, Parameters, prepare, step_of
from gridbatch.sql.scalars.calling import null_of
from gridbatch.sql.scalars.casts import type_named

_MAX_CHUNKS = 100_000


@dataclass(frozen=True)
class Saving:
    records: Lazy
    mode: str


@dataclass(frozen=True)
class Editing:
    operation: str
    edits: Lazy
    verb: Verb
    counted: Lazy | None
    """What to count, where that is not the records removed."""


@dataclass(frozen=True)
class Altering:
    add: dict[str, pa.DataType] = field(default_factory=dict)
    drop: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    types: dict[str, pa.DataType] = field(default_factory=dict)


@dataclass(frozen=True)
class Renaming:
    new_name: str


class Dropping:
    pass


Order = Saving | Editing | Altering | Renaming | Dropping


def target_name(text: object) -> tuple[str, bool]:
    """The table that a statement is about, and whether its letter case is to be ignored."""
    tree = parse(text)
    if isinstance(tree, QUERIES):
        raise UsageError("SQL: grid.execute changes a table. For a query, use grid.sql.")
    table = target_of(tree)
    if table is None or is_path(table) or not isinstance(table.this, exp.Identifier):
        raise unsupported(tree)
    only(table, "this", "alias")
    return table.name, not table.this.quoted


def order_of(
    text: str,
    parameters: Parameters,
    tables: Mapping[str, Lazy],
    default_chunks: int,
    name: str,
    schema: pa.Schema | None,
) -> Order | None:
    """`name` and `schema` are its table's, if that exists. None if there is nothing to do."""
    tree = parse(text)
    if name.casefold() in map(str.casefold, tables) and not isinstance(tree, exp.Create):
        raise UsageError(f"SQL: only a stored table can change, and {name!r} is given by keyword.")
    target = Stored(name) if isinstance(tree, exp.Insert) else Changed(Pin(name))
    statement, inputs = prepare(text, parameters, tables, default_chunks, target)
    if tree.args.get("exists") and (schema is None) != isinstance(tree, exp.Create):
        return None
    match tree:
        case exp.Create():
            only(tree, "this", "kind", "replace", "exists", "expression", "properties")
            records = _laid_out(step_of(statement, inputs, _created), tree.args.get("properties"))
            return Saving(records, "replace" if tree.args.get("replace") else "create")
        case exp.Insert():
            if (alternative := tree.text("alternative").lower()) not in ("", "replace"):
                raise unsupported(tree, f"OR {alternative.upper()}")
            records = step_of(statement, inputs, edits.inserted)
            return Saving(records, "upsert" if alternative else "append")
        case exp.Drop():
            only(tree, "this", "tables", "kind", "exists")
            return Dropping()
        case exp.Alter():
            only(tree, "this", "kind", "exists", "actions")
            return _alteration(tree.args["actions"], schema)
    records = step_of(statement, inputs, edits.edits)
    is_merge = isinstance(tree, exp.Merge)
    verb = Verb(edits.applied_edits, (tree.key, is_merge or bool(tree.args.get("from_"))), 0)
    counted = Step(Verb(edits.effective, open_inputs=0), (records,)) if is_merge else None
    return Editing(tree.key, records, verb, counted)


def _created(tree: exp.Expr, scope: Scope) -> Result:
    declared = tree.this.expressions if isinstance(tree.this, exp.Schema) else []
    names = [each.name for each in declared]
    if without_clashes(names) != names:
        raise misuse(tree.this, "this names one field twice.")
    if tree.expression:
        result = translate(tree.expression, scope)
        result.columns = renamed(result.columns, declared)
        return result
    if not declared:
        raise misuse(tree, "a new table needs its fields, or AS and a query.")
    columns = [Column(each.name, null_of(_declared_type(each))) for each in declared]
    return Result(scope.rows(Limit(scope.context.one_record(), 0)), columns)


def _declared_type(definition: exp.Expr) -> pa.DataType:
    if not isinstance(definition, exp.ColumnDef) or not definition.kind:
        raise unsupported(definition, "Anything but a name and a type")
    only(definition, "this", "kind", "exists")
    return type_named(definition.kind)


def _laid_out(records: Step, properties: exp.Expr | None) -> Step:
    settings: dict[str, Any] = {}
    for each in properties.expressions if properties else ():
        name = each.name.lower()
        if type(each) is not exp.Property or name not in ("index", "order_by", "chunks"):
            raise unsupported(each, "A setting other than index, order_by and chunks")
        value = settings[name] = constant_in(each.args["value"], {})
        if name == "chunks" and not (type(value) is int and 1 <= value <= _MAX_CHUNKS):
            raise misuse(each, f"chunks is a whole number from 1 to {_MAX_CHUNKS:,}.")
        if name != "chunks" and not isinstance(value, str):
            raise misuse(each, f"{name} is text that lists fields, as in 'a, b'.")
    if properties is None:
        return records
    if "index" not in settings:
        raise misuse(properties, "order_by and chunks need an index.")
    arguments = (settings["index"], settings.get("order_by"), settings.get("chunks", 0))
    return Step(Verb(_distributed, arguments), (records,))


def _distributed(records: Node, index: str, order_by: str | None, num_chunks: int) -> Node:
    def fields(listed: str) -> Names:
        names = (exp.Identifier(this=name.strip(), quoted=False) for name in listed.split(","))
        return without_repeats(_field(name, records.names) for name in names)

    keys = fields(index)
    order = without_repeats(keys, fields(order_by) if order_by else ())
    return Distribute(records, Layout(keys, order[len(keys) :], num_chunks))


def _field(name: exp.Expr, known: Sequence[str]) -> str:
    name = name.this if isinstance(name, exp.Column) else name
    if (found := the_one(name, known, str)) is None:
        raise unknown_field(name.name, known, place(name))
    return found


def _alteration(actions: Sequence[exp.Expr], schema: pa.Schema | None) -> Altering | Renaming:
    wanted = Altering()
    if schema is None:
        return wanted  # The change itself says that there is no such table.
    if len(actions) > 1 and len({type(action) for action in actions}) > 1:
        raise unsupported(actions[1], "A second kind of change in one ALTER")
    for action in actions:
        match action:
            case exp.AlterRename():
                only(action.this, "this")
                return Renaming(action.this.name)
            case exp.ColumnDef():
                kind, present = _declared_type(action), the_one(action.this, schema.names, str)
                if present is None or not action.args.get("exists"):
                    wanted.add[present or action.name] = kind
            case exp.Drop() if action.text("kind") == "COLUMN":
                only(action, "tables", "kind", "exists")
                for name in action.args["tables"]:
                    if not action.args.get("exists") or the_one(name.this, schema.names, str):
                        wanted.drop.append(_field(name, schema.names))
            case exp.RenameColumn():
                only(action, "this", "to")
                wanted.rename[_field(action.this, schema.names)] = action.args["to"].name
            case exp.AlterColumn() if action.args.get("dtype"):
                only(action, "this", "dtype")
                wanted.types[_field(action.this, schema.names)] = type_named(action.args["dtype"])
            case _:
                raise unsupported(action)
    return wanted
