"""delete, update and erase."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from gridbatch.execution.task import load_schema
from gridbatch.expr.binding import bind, bind_condition
from gridbatch.expr.bound import Bound, any_of
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import UsageError, unknown_field
from gridbatch.model.tables import PLACE, SaveMode, Target
from gridbatch.model.warnings import GridBatchWarning, warn
from gridbatch.ops.changes.edits import PLACE_FIELD
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.changes import Apply, Present, Together
from gridbatch.plan.logical.joins import Match
from gridbatch.plan.logical.node import Node, only
from gridbatch.plan.logical.ordering import Distribute
from gridbatch.plan.logical.records import Conform, Filter, columns_of, projected
from gridbatch.plan.logical.results import Save
from gridbatch.plan.logical.sources import PinnedTable, Scan
from gridbatch.plan.logical.unknown import Open, has_unknown_schema
from gridbatch.plan.verbs import keys as keyed
from gridbatch.plan.verbs import records


def remove_where(present: Present, mode: SaveMode, where: Expression) -> Node:
    """Delete or erase, as does `remove_keys`."""
    _warn_of_absent(present, where.fields())
    ends = []
    for table in present.tables:
        target = _target(table, mode)
        condition = _bound(where, table, target.operation or "")
        ends.append(removing_where(table, table.schema, condition, target))
    return Together(tuple(ends))


def remove_keys(present: Present, keys: Node, mode: SaveMode) -> Node:
    guessed = keys.guessed if isinstance(keys, Open) else frozenset()
    names = tuple(name for name in keys.names if name not in guessed)
    _warn_of_absent(present, names)
    ends = []
    for table in present.tables:
        target = _target(table, mode)
        if not names or has_unknown_schema(table.version, table.schema):
            ends.append(removing_where(table, table.schema, any_of([]), target))
            continue
        for name in names:
            if name not in table.schema.names:
                raise unknown_field(name, table.schema.names, f"{target.operation}'s keys")
        found = matching(scan_places(table, table.schema, names), keys, names)
        # With the index beside them, places that are still in their chunks can be seen to be.
        index = target.layout.index if target.layout else ()
        places = records.select(found, (PLACE, *(name for name in index if name in names)))
        ends.append(Apply(places, target, table.schema, table, is_in_place=False))
    return Together(tuple(ends))


def update(present: Present, values: Mapping[str, Expression], where: Expression) -> Node:
    (table,) = present.tables
    target = replace(_target(table, SaveMode.EDIT), operation="update")
    condition = _bound(where, table, "update")
    removal = removing_where(table, table.schema, condition, target)
    if has_unknown_schema(table.version, table.schema):
        return removal
    old = Filter(Scan(table.schema, table), (condition,))
    old.require(values, "update")
    if target.layout and target.layout.has_copies and set(values) & set(target.layout.index):
        raise UsageError(
            f"update: the partition function of {present.name!r} has made copies of records, so"
            " their index cannot be changed. Save the table anew."
        )
    computed = {name: bind(value, table.schema, "update") for name, value in values.items()}
    new = projected(old, columns_of(old) | computed, computed, "update")
    return Together((adding(Conform(new, table.schema, present.name, "update"), target), removal))


def adding(new: Node, target: Target) -> Node:
    """The end that stores records, which have the table's fields."""
    laid_out = Distribute(new, target.layout, target.operation or "") if target.layout else new
    return Save(laid_out, target, takes_layout=False)


def removing_where(table: PinnedTable, schema: pa.Schema, condition: Bound, target: Target) -> Node:
    found = Filter(scan_places(table, schema, condition.fields), (condition,))
    return Apply(records.select(found, (PLACE,)), target, schema, table, is_in_place=True)


def scan_places(table: PinnedTable, schema: pa.Schema, names: Iterable[str]) -> Node:
    """These fields and PLACE. `schema` may have some that the table is only about to get."""
    wanted = only(schema, frozenset(names)).append(PLACE_FIELD)
    scan = Scan(only(table.schema, frozenset(wanted.names)).append(PLACE_FIELD), table)
    return scan if scan.schema == wanted else Conform(scan, wanted)


def matching(stored: Node, new: Node, keys: Names) -> Node:
    return keyed.join(
        stored, records.select(new, keys), keyed.AskedJoin(Match((keys, keys), "semi"), True)
    )


def _warn_of_absent(present: Present, names: Iterable[str]) -> None:
    """Between a table and those that it replaced, fields can be matched only by their names."""
    older = (chunk for table in present.tables[1:] for chunk in table.version.chunks)
    origins = {s.origin for chunk in older for s in chunk.segments if s.origin and not s.role}
    for origin, name in itertools.product(origins, names):
        if origin.name_in_file(name) not in load_schema(origin.schema).names:
            warn(
                GridBatchWarning(
                    f"erase: versions of {present.name!r} from before it was replaced have no field"
                    f" {name!r}, so it counts as null there. To let those versions go, alter the"
                    " table with keep='0s', and erase again."
                )
            )


def _target(table: PinnedTable, mode: SaveMode) -> Target:
    operation = "erase" if mode is SaveMode.ERASE else "delete"
    return replace(Target.of(table.version, mode), operation=operation)


def _bound(where: Expression, table: PinnedTable, operator: str) -> Bound:
    if has_unknown_schema(table.version, table.schema):
        return any_of([])
    return bind_condition(where, table.schema, operator)
