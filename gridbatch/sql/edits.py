"""INSERT, UPDATE, DELETE and MERGE, each as a query for what it changes.

Those of the last three give edits. An edit has the table's fields, the PLACE of the stored record
that it concerns if there is one, and whether that record goes and whether a new one comes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from gridbatch.expr.bound import Bound, all_of, column
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import PLACE, SaveMode, Target
from gridbatch.ops.aggregate.streams import Aggregation
from gridbatch.plan.logical.changes import Apply, Present, Together
from gridbatch.plan.logical.keyed import Aggregate
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Union
from gridbatch.plan.logical.records import Conform, filtered
from gridbatch.plan.logical.unknown import Empty, Open
from gridbatch.plan.verbs.records import select
from gridbatch.plan.verbs.removing import adding, scan_places
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.inputs import target_of
from gridbatch.sql.queries.block import Block
from gridbatch.sql.queries.joins import join_results, joined
from gridbatch.sql.queries.scope import Column, Result, Scope, column_named
from gridbatch.sql.queries.selects import define_names, translate
from gridbatch.sql.queries.tables import table_of
from gridbatch.sql.scalars.calling import call, condition, literal
from gridbatch.sql.scalars.casts import cast
from gridbatch.sql.scalars.operators import is_among
from gridbatch.sql.scalars.syntax import row_of

_REMOVES, _ADDS, _MATCHES = "gridbatch.removes", "gridbatch.adds", "gridbatch.matches"
Assigned = dict[str, Bound]


def inserted(tree: exp.Expr, scope: Scope) -> Result:
    only(tree, "this", "expression", "by_name", "alternative", "with_")
    define_names(tree, scope)
    table = scope.context.tables[id(target_of(tree))]
    fields = [Column(name, column(name, kind)) for name, kind in table.types.items()]
    result = translate(tree.expression, scope)
    names = tree.this.expressions if isinstance(tree.this, exp.Schema) else []
    if tree.args.get("by_name") or (isinstance(table, Open) and not names):
        names = [exp.Identifier(this=each.name, quoted=False) for each in result.columns]
    with at(tree.this):
        values = _assigned(tree.this, fields, names, result.values)
    return Result(result.rows, [Column(name, value) for name, value in values.items()])


def edits(tree: exp.Expr, scope: Scope) -> Result:
    define_names(tree, scope)
    stored, place = _stored(tree, scope)
    if isinstance(tree, exp.Merge):
        return _merged(tree, stored, place, scope)
    only(tree, "this", "expressions", "from_", "using", "where", "with_")
    fields = stored.columns
    others = [clause.this] if (clause := tree.args.get("from_")) else tree.args.get("using") or []
    for other in others:
        beside = joined(other, (), scope, translate)
        stored.rows.join(beside.rows, "inner")
        stored = Result(stored.rows, [*stored.columns, *beside.columns])
    block = _block(stored, stored.columns, scope)
    if where := tree.args.get("where"):
        block.where(where.this)
    if others:
        block.rows.free_order()
    if isinstance(tree, exp.Update):
        return _edits(block, fields, _set(tree.expressions, fields, block), place, True, True)
    if others:
        block.rows.aggregate([place.detail])
    return Result(block.rows, [Column(PLACE, place)])


def applied_edits(present: Present, records: Node, operation: str, can_repeat: bool) -> Node:
    """`can_repeat` says that a join may have given one stored record several edits."""
    (table,) = present.tables
    target = replace(Target.of(table.version, SaveMode.EDIT), operation=operation)
    if records.names == (PLACE,):
        return Apply(records, target, table.schema, table, is_in_place=False)
    place, removes, adds = (column(name, records.types[name]) for name in (PLACE, _REMOVES, _ADDS))
    touched = filtered(records, [call("is_not_null", place)])
    refusals = []
    if can_repeat:
        totals = (Aggregation(_MATCHES, "count", None), Aggregation(_REMOVES, "any", _REMOVES))
        touched = Aggregate(touched, (PLACE,), totals)
        repeated = filtered(touched, [call(">", column(_MATCHES, pa.int64()), 1)])
        complaint = (
            f"{operation}: a record of {present.name!r} matches more than one record of the source."
            " Keep one for each key, as with QUALIFY row_number() OVER (...) = 1."
        )
        refusals.append(Empty(select(repeated, (PLACE,)), complaint))
    places = Union((select(filtered(touched, [removes]), (PLACE,)), *refusals))
    new = select(filtered(records, [adds]), tuple(table.schema.names))
    return Together(
        (
            adding(Conform(new, table.schema, present.name, operation), target),
            Apply(places, target, table.schema, table, is_in_place=False),
        )
    )


def effective(records: Node) -> Node:
    """The edits that change something."""
    return filtered(records, [call("|", *(column(n, pa.bool_()) for n in (_REMOVES, _ADDS)))])


def _stored(tree: exp.Expr, scope: Scope) -> tuple[Result, Bound]:
    """The table's fields, and each record's place."""
    tables = scope.context.tables
    present = tables[id(target_of(tree))]
    assert isinstance(present, Present)
    (table,) = present.tables
    tables[id(target_of(tree))] = scan_places(table, table.schema, table.schema.names)
    only(tree.this, "this", "alias")
    stored = table_of(tree.this, scope, translate)
    return stored, stored.columns.pop().value


def _block(rows: Result, visible: Sequence[Column], scope: Scope) -> Block:
    return Block(rows.rows, replace(scope, columns=visible, enclosing=scope), translate)


def _edits(
    block: Block,
    fields: Sequence[Column],
    values: Mapping[str, Bound],
    place: Bound,
    removes: Bound | bool,
    adds: Bound | bool,
) -> Result:
    columns = {each.name: values.get(each.name, each.value) for each in fields}
    columns |= {PLACE: place, _REMOVES: literal(removes), _ADDS: literal(adds)}
    return Result(block.rows, [Column(name, value) for name, value in columns.items()])


def _assigned(
    node: exp.Expr, fields: Sequence[Column], names: Sequence[exp.Expr], values: Sequence[Bound]
) -> Assigned:
    """Each value as CAST converts it. Without names, they are for all fields in turn."""
    chosen = [column_named(_bare(name), fields) for name in names] or fields
    if len(chosen) != len(values):
        raise mismatch(node, f"this gives {len(values)} values for {len(chosen)} fields.")
    if len(set(chosen)) < len(chosen):
        raise misuse(node, "this names one field twice.")
    return {
        each.name: value if _is_left_to_append(each.value.type) else cast(value, each.value.type)
        for each, value in zip(chosen, values, strict=True)
    }


def _is_left_to_append(kind: pa.DataType) -> bool:
    return bool(kind == pa.null() or pa.types.is_nested(kind))


def _bare(name: exp.Expr) -> exp.Expr:
    if not isinstance(name, exp.Column | exp.Identifier):
        raise unsupported(name)
    if isinstance(name, exp.Column) and name.table:
        raise misuse(name, "name the field to set without its table.")
    return name.this if isinstance(name, exp.Column) else name


def _set(terms: Sequence[exp.Expr], fields: Sequence[Column], block: Block) -> Assigned:
    names: list[exp.Expr] = []
    values: list[Bound] = []
    for term in terms:
        if not isinstance(term, exp.EQ):
            raise unsupported(term)
        own = term.this.expressions if isinstance(term.this, exp.Tuple) else [term.this]
        names, values = names + own, values + row_of(term.expression, block.value)
        if len(names) != len(values):
            raise misuse(term, "this sets more or fewer fields than it has values.")
    if not terms:
        raise UsageError("SQL: UPDATE needs SET.")
    with at(terms[0]):
        return _assigned(terms[0], fields, names, values)


def _merged(tree: exp.Merge, stored: Result, place: Bound, scope: Scope) -> Result:
    only(tree, "this", "using", "on", "using_cond", "whens", "with_")
    source = joined(tree.args["using"], (), scope, translate)
    (has_source,) = source.rows.as_fields([literal(True)])
    clauses = tree.args["whens"].expressions
    kinds = {(bool(each.args.get("matched")), bool(each.args.get("source"))) for each in clauses}
    how = (("inner", "left"), ("right", "full"))[(False, True) in kinds][(False, False) in kinds]
    on, using = tree.args.get("on"), tree.args.get("using_cond") or []
    both = join_results(source, stored, tree, how, on, using, scope, translate)
    both.rows.free_order()
    is_stored, is_given = call("is_not_null", place), call("is_not_null", has_source)
    cases = {
        (True, False): ([is_stored, is_given], both.columns),
        (False, False): ([call("~", is_stored)], source.columns),
        (False, True): ([call("~", is_given)], stored.columns),
    }
    branches: list[object] = []
    actions: list[tuple[bool, Assigned | None]] = []
    for number, clause in enumerate(clauses):
        tests, visible = cases[bool(clause.args.get("matched")), bool(clause.args.get("source"))]
        block = _block(both, visible, scope)
        with at(clause):
            test = clause.args.get("condition")
            own = condition(block.value(test)) if test else True
            branches += [call("when", all_of(tests), own), number]
            actions.append(_action(clause, stored.columns, source.columns, block))
    (taken,) = both.rows.as_fields([call("when", *branches, -1)])
    values = {}
    for each in stored.columns:
        choices = [
            part
            for number, (_, new) in enumerate(actions)
            if new is not None and each.name in new
            for part in (call("==", taken, number), new[each.name])
        ]
        values[each.name] = call("when", *choices, each.value) if choices else each.value
    removes = [literal(n) for n, (is_removal, _) in enumerate(actions) if is_removal]
    adds = [literal(n) for n, (_, new) in enumerate(actions) if new is not None]
    flags = (is_among(taken, numbers) for numbers in (removes, adds))
    return _edits(_block(both, (), scope), stored.columns, values, place, *flags)


def _action(
    clause: exp.Expr, fields: Sequence[Column], given: Sequence[Column], block: Block
) -> tuple[bool, Assigned | None]:
    """Whether the stored record goes, and the new one's values. With none stored, all are null."""
    action = clause.args["then"]
    has_stored = bool(clause.args.get("matched") or clause.args.get("source"))
    if isinstance(action, exp.Var) and action.name.upper() == "DO NOTHING":
        return False, None
    if isinstance(action, exp.Var) and action.name.upper() == "DELETE" and has_stored:
        return True, None
    if not isinstance(action, exp.Update if has_stored else exp.Insert):
        raise unsupported(clause, "This action")
    only(action, "this", "expression", "expressions")
    terms = action.expressions or []
    if isinstance(action.this, exp.Star) or any(isinstance(each, exp.Star) for each in terms):
        terms = []
    if terms:
        return True, _set(terms, fields, block)
    if action.expression:
        names = action.this.expressions if action.this else []
        values = action.expression
        if not isinstance(values, exp.Tuple):
            raise unsupported(clause, "This action")
        return False, _assigned(clause, fields, names, row_of(values, block.value))
    # Columns are taken in turn, so the table's names in another order must be a slip.
    folded = [[each.name.casefold() for each in side] for side in (fields, given)]
    if clause.args.get("source") or (folded[0] != folded[1] and set(folded[0]) == set(folded[1])):
        raise mismatch(clause, "the source's columns are not in the table's order, so name them.")
    return has_stored, _assigned(clause, fields, [], [each.value for each in given])
