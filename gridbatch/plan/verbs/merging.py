"""The saves that meet the stored records: an upsert, a `Replace`, and an append with new fields."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.columns.keys.kinds import check_keys
from gridbatch.execution.task import dump_schema
from gridbatch.expr.binding import bind_condition
from gridbatch.expr.bound import Bound
from gridbatch.expr.expression import Expression, field
from gridbatch.model.errors import SchemaError, UsageError, did_you_mean
from gridbatch.model.tables import Reshape, SaveMode, Target
from gridbatch.model.values import value
from gridbatch.ops.changes.edits import ORDINAL
from gridbatch.ops.changes.upsert import DELETES, UpsertRule
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.changes import Apply, Numbered, Present, Resolve, Together, Within
from gridbatch.plan.logical.node import Node, only
from gridbatch.plan.logical.ordering import Sort
from gridbatch.plan.logical.records import Conform, columns_of, projected
from gridbatch.plan.logical.sources import PinnedTable
from gridbatch.plan.logical.unknown import Open, has_no_types, has_unknown_schema
from gridbatch.plan.physical.planner import flow_of
from gridbatch.plan.verbs import records
from gridbatch.plan.verbs.removing import adding, matching, removing_where, scan_places
from gridbatch.plan.verbs.saving import check_appendable, without_needless_distribute


@value
class Saving:
    """What every such save is given."""

    new_fields: bool = False
    replicas: int | None = None
    keep_seconds: float | None = None


def append(present: Present, source: Node, saving: Saving) -> Node:
    target, schema, source = _fitting(present, source, saving, "append")
    if present.tables:  # Another append need not make this one run again.
        target = replace(target, mode=SaveMode.APPEND, version=None)
    return adding(Conform(source, schema, present.name), target)


def replace_where(present: Present, source: Node, saving: Saving, where: Expression) -> Node:
    target, schema, source = _fitting(present, source, saving, "replace")
    known = schema
    if isinstance(source, Open) and has_no_types(schema):  # No record has shown the fields yet.
        known = pa.schema(dict.fromkeys([*schema.names, *where.fields()], pa.null()))
    condition = bind_condition(where, known, "Replace")
    new: Node = Conform(source, schema, present.name, "save into")
    if known == schema:
        new = Within(new, condition, present.name)
    ends = [adding(new, target)]
    if table := _with_records(present):
        ends.append(removing_where(table, schema, condition, target))
    return Together(tuple(ends))


def upsert(
    present: Present,
    source: Node,
    saving: Saving,
    on: Names,
    latest_by: Names,
    delete_when: Expression | None,
) -> Node:
    table = present.tables[0] if present.tables else None
    index = table.version.layout if table else flow_of(source).arrangement.layout
    if not on and index is None:
        raise UsageError(
            f"upsert: the table {present.name!r} has no index, so name the key, as in"
            " mode=gridbatch.Upsert('id') (--on id on the command line)."
        )
    keys = on or (index.index if index else ())
    source.require(keys + latest_by, "upsert")
    if table and table.version.layout:
        source = without_needless_distribute(source, table.version.layout)
    source = _with_deletes(source, delete_when, {*keys, *latest_by, *_stored_names(table)})
    target, schema, source = _fitting(present, source, saving, "upsert", keys + latest_by)
    check_keys(schema, keys + latest_by, "upsert")
    rule = _rule(present, schema, target, source, keys, latest_by)
    given = only(schema.append(pa.field(DELETES, pa.bool_())), frozenset(source.names))
    new = Conform(source, given, present.name, "upsert into")
    stored = _with_records(present)
    candidates = scan_places(stored, schema, rule.stored_fields) if stored else None
    layout = target.layout
    if layout and set(layout.index) <= set(keys):
        return Apply(Resolve(new, candidates, table, rule, layout), target, schema, table, True)
    numbered = Numbered(new)
    candidates = candidates and matching(candidates, numbered, rule.keys)
    edits = Resolve(numbered, candidates, table, rule, None)
    added = Sort(records.filter_by(edits, field(ORDINAL).is_not_null()), (ORDINAL,), (False,))
    others = records.drop(records.filter_by(edits, field(ORDINAL).is_null()), (ORDINAL,))
    return Together(
        (
            adding(records.select(added, tuple(schema.names)), target),
            Apply(others, target, schema, table, is_in_place=False),
        )
    )


def _with_deletes(source: Node, delete_when: Expression | None, stored: set[str]) -> Node:
    """Work the condition out, and leave out the fields that served only for that."""
    if delete_when is None:
        return source
    condition = bind_condition(delete_when, source.schema, "upsert's delete_when")
    unstored = delete_when.fields() - stored
    columns: dict[str, Bound] = columns_of(source, (n for n in source.names if n not in unstored))
    flagged = projected(source, {**columns, DELETES: condition}, [DELETES])
    return replace(source, source=flagged) if isinstance(source, Open) else flagged


def _fitting(
    present: Present, source: Node, saving: Saving, operation: str, needed: Names = ()
) -> tuple[Target, pa.Schema, Node]:
    """The target, the table's fields after the save, and the records to save."""
    guessed = source.guessed.difference(needed) if isinstance(source, Open) else frozenset()
    offered = only(source.schema, frozenset(source.names) - guessed - {DELETES})
    if not present.tables:
        kept = records.select(source, tuple(offered.names))
        layout = flow_of(kept).arrangement.stored_layout()
        target, schema = Target(present.name, SaveMode.EDIT, layout), offered
    else:
        (table,) = present.tables
        target = Target.of(table.version, SaveMode.EDIT)
        schema = _extended(table, offered, saving.new_fields, operation)
        if schema != table.schema:
            old, names = tuple(table.schema.names), tuple(schema.names)
            sources = tuple(name if name in old else None for name in names)
            target = replace(target, reshape=Reshape(old, dump_schema(schema), names, sources))
        if target.layout:
            source = without_needless_distribute(source, target.layout)
    target = replace(target, replicas=saving.replicas, keep_seconds=saving.keep_seconds)
    return replace(target, operation=operation), schema, source


def _extended(
    table: PinnedTable, offered: pa.Schema, new_fields: bool, operation: str
) -> pa.Schema:
    types = _types(table.schema)
    if has_unknown_schema(table.version, table.schema):
        # An empty first night must not fix the schema for all the nights after it.
        layout = table.version.layout
        placing = (*layout.index, *layout.order_by) if layout else ()
        return pa.schema(_types(offered) | {n: types[n] for n in placing if n not in offered.names})
    if not new_fields:
        action = {"append": "append to", "upsert": "upsert into"}.get(operation, "save into")
        check_appendable(tuple(offered.names), table.schema, table.description, action)
        return table.schema
    # A field that has had only nulls has no type yet, so it is as good as new.
    new = {f.name: f.type for f in offered if types.get(f.name, pa.null()) == pa.null()}
    return pa.schema(types | new)


def _rule(
    present: Present, schema: pa.Schema, target: Target, source: Node, keys: Names, latest_by: Names
) -> UpsertRule:
    ids: dict[str, int] = {}
    for table in present.tables:
        numbers = table.version.field_ids or range(len(table.schema))
        ids = dict(zip(table.schema.names, numbers, strict=True))
        if table.version.num_records and (new_key := next((k for k in keys if k not in ids), None)):
            raise SchemaError(
                f"Cannot upsert into {present.name!r} on {new_key!r}, which it lacks."
                f"{did_you_mean(new_key, ids)} Its fields are: {listed(ids)}."
            )
    keys = tuple(name for name in schema.names if name in keys)
    layout = target.layout
    return UpsertRule(
        present.name,
        schema,
        keys,
        tuple(ids.get(name, schema.names.index(name)) for name in keys),
        latest_by,
        kept=tuple(name for name in schema.names if name not in source.types),
        order=layout.index + layout.order_by if layout else (),
    )


def _with_records(present: Present) -> PinnedTable | None:
    return next((table for table in present.tables if table.version.num_records), None)


def _stored_names(table: PinnedTable | None) -> Names:
    return tuple(table.schema.names) if table else ()


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))
