"""select, drop, rename, filter, derive and union."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa

from gridbatch.columns.types.schemas import normalize_schema, unify
from gridbatch.expr.binding import bind, bind_condition
from gridbatch.expr.bound import column, substitute
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import SchemaError, unknown_field
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.node import Node, only
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.logical.records import (
    MAX_INLINED_SIZE,
    Conform,
    Filter,
    columns_of,
    projected,
)
from gridbatch.plan.logical.unknown import Open


def select(source: Node, names: Names) -> Node:
    source.require(names, "select")
    return projected(source, columns_of(source, names), operator="select")


def drop(source: Node, names: Names) -> Node:
    source.require(names, "drop")
    remaining = [name for name in source.names if name not in names]
    if not remaining and not isinstance(source, Open):
        raise SchemaError("drop: no field would be left.")
    return projected(source, columns_of(source, remaining), operator="select")


def rename(source: Node, new_names: Mapping[str, str]) -> Node:
    source.require(new_names, "rename")
    renamed = [new_names.get(name, name) for name in source.names]
    for name, count in Counter(renamed).items():
        if count > 1:
            raise SchemaError(f"rename: there would be {count} fields named {name!r}.")
    columns = dict(zip(renamed, columns_of(source).values(), strict=True))
    return projected(source, columns, operator="rename")


def filter_by(source: Node, *conditions: Expression) -> Node:
    return Filter(source, tuple(bind_condition(c, source.schema, "filter") for c in conditions))


def derive(source: Node, *assignments: tuple[str, Expression]) -> Node:
    """Each expression sees those before it, and takes them in while it stays small."""
    columns = columns_of(source)
    derived: set[str] = set()
    for name, expression in assignments:
        used = sorted(expression.fields())
        for missing in (field for field in used if field not in columns):
            raise unknown_field(missing, columns, "derive")
        value = bind(expression, pa.schema({f: columns[f].type for f in used}), "derive")
        inlined = substitute(value, {f: columns[f] for f in used if f in derived})
        if inlined.size > max(MAX_INLINED_SIZE, value.size):
            source = projected(source, columns, derived, "derive")
            columns.update({f: column(f, columns[f].type) for f in derived})
            derived, inlined = set(), value
        columns[name] = inlined
        derived.add(name)
    return projected(source, columns, derived, "derive")


def union(*tables: Node) -> Node:
    schema = normalize_schema(unify(map(_shown_schema, tables)))
    alike = {t: t if t.schema == schema else Conform(t, schema) for t in dict.fromkeys(tables)}
    return Union(tuple(alike[table] for table in tables))


def _shown_schema(table: Node) -> pa.Schema:
    guessed = table.guessed if isinstance(table, Open) else frozenset()
    return only(table.schema, frozenset(table.names) - guessed) if guessed else table.schema
