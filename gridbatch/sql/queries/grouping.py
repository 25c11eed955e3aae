"""GROUP BY, with its grouping sets, and the aggregates of one SELECT."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from gridbatch.expr.bound import Bound, all_of
from gridbatch.model.errors import UsageError
from gridbatch.plan.logical.ordering import Union, Unordered
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.sql.faults import at, mismatch, misuse, unsupported
from gridbatch.sql.queries.aggregates import ORDERED, Call, aggregated, call_of
from gridbatch.sql.queries.block import Block
from gridbatch.sql.queries.ordering import Key, keys_of, row_number, sort
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.totals import Totals
from gridbatch.sql.scalars.calling import call, condition, literal, null_of

KeySet = tuple[Bound, ...]
MAX_SETS = 256
_GROUPING = ("grouping", "grouping_id")


def key_sets(items: Sequence[exp.Expr], key: Callable[[exp.Expr], Bound]) -> list[KeySet]:
    """Every combination of one set from each item."""
    sets: list[KeySet] = [()]
    for item in items:
        own = _sets_of(item, key)
        _check_count(item, len(sets) * len(own))
        sets = [earlier + later for earlier in sets for later in own]
    return sets


def _sets_of(item: exp.Expr, key: Callable[[exp.Expr], Bound]) -> list[KeySet]:
    if isinstance(item, exp.GroupingSets):
        return [keys for each in item.expressions for keys in _sets_of(each, key)]
    if isinstance(item, exp.Tuple):
        return key_sets(item.expressions, key)
    if not isinstance(item, exp.Rollup | exp.Cube):
        return [(key(item),)]
    parts = [_sets_of(each, key) for each in item.expressions]
    if not parts or any(len(part) != 1 for part in parts):
        raise unsupported(item)
    if isinstance(item, exp.Rollup):
        return [sum((part[0] for part in parts[:n]), ()) for n in range(len(parts), -1, -1)]
    _check_count(item, 2 ** len(parts))
    return [sum(taken, ()) for taken in itertools.product(*([part[0], ()] for part in parts))]


def _check_count(item: exp.Expr, count: int) -> None:
    if count > MAX_SETS:
        raise misuse(item, f"this makes {count:,} grouping sets, and the limit is {MAX_SETS:,}.")


class _Asked(NamedTuple):
    call: Call
    arguments: list[Bound]
    tests: list[Bound]
    order: tuple[Key, ...]


def group(block: Block, sets: Sequence[KeySet], trees: Sequence[exp.Expr]) -> None:
    """Afterwards the block's rows are the groups, and it knows the values of these aggregates."""
    rows = block.rows
    keys = list(dict.fromkeys(key for each in sets for key in each))
    wanted = [_bound(call_of(tree), block, keys) for tree in trees]
    orders = {each.order: each.call.node for each in wanted if each.order}
    if len(orders) > 1:
        raise unsupported(list(orders.values())[1], "A second order among one query's aggregates")
    fields = dict(zip(keys, rows.as_fields(keys), strict=True))
    block.ungrouped = frozenset(rows.node.names).difference(*(key.fields for key in keys))
    if len(sets) == 1:
        results = _group_by(rows, sets[0], fields, wanted)
    else:
        results = _group_by_each(rows, sets, fields, wanted)
    # Constants stay constants, wherever else the same one is written.
    rows.grouped = {key: field for key, field in fields.items() if key.constant is None}
    block.known |= zip(map(id, trees), results, strict=True)


def _bound(asked: Call, block: Block, keys: Sequence[Bound]) -> _Asked:
    trees = asked.arguments
    if asked.is_distinct and asked.name == "count" and isinstance(trees[0], exp.Tuple):
        asked, trees = replace(asked, name="count_star"), trees[0].expressions
    arguments = list(map(block.value, trees))
    used = frozenset().union(*(each.fields for each in arguments))
    if used and used.isdisjoint(block.rows.node.names):
        raise unsupported(asked.node, "An aggregate of only an outer query's fields")
    if asked.name in _GROUPING:
        if asked.is_distinct or asked.filter or asked.order or not 0 < len(arguments) < 64:
            raise unsupported(asked.node)
        if not set(arguments) <= set(keys):
            raise mismatch(asked.node, "GROUPING takes only what is in GROUP BY.")
    with at(asked.node):
        tests = [condition(block.value(asked.filter))] if asked.filter else []
    order = keys_of(asked.order, block) if asked.name in ORDERED else []
    return _Asked(asked, arguments, tests, tuple(order))


def _group_by(
    rows: Rows, keys: KeySet, fields: Mapping[Bound, Bound], wanted: Sequence[_Asked]
) -> list[Bound]:
    totals, results = Totals(rows), []
    for each in wanted:
        with at(each.call.node):
            results.append(_aggregate(each, rows, keys, totals))
    if not keys:
        totals("count")  # The one record needs a field. It is dropped if there is another.
    aggregations = totals.aggregations()
    sort(rows, next((each.order for each in wanted if each.order), ()))
    rows.aggregate((fields[key].detail for key in keys), aggregations)
    return results


def _aggregate(wanted: _Asked, rows: Rows, keys: KeySet, totals: Totals) -> Bound:
    asked, arguments, tests, _ = wanted
    if asked.name in _GROUPING:
        return literal(sum(1 << n for n, key in enumerate(reversed(arguments)) if key not in keys))
    if asked.is_distinct and asked.name == "count" and len(arguments) == 1:
        return totals("count_distinct", call("when", *tests, *arguments) if tests else arguments[0])
    if asked.is_distinct and asked.name not in ("min", "max"):
        tests = [*tests, call("==", row_number(rows, [*keys, *tests, *arguments]), 1)]
        arguments = [] if asked.name == "count_star" else arguments
    return aggregated(asked, arguments, all_of(tests) if tests else None, totals)


def _group_by_each(
    rows: Rows, sets: Sequence[KeySet], fields: Mapping[Bound, Bound], wanted: Sequence[_Asked]
) -> list[Bound]:
    if any(key.constant is not None for key in fields):
        raise UsageError("a constant in grouping sets is not supported.")
    names = [rows.context.fresh(each.call.name) for each in wanted]
    tables = []
    for keys in sets:
        own = rows.branch()
        results = _group_by(own, keys, fields, wanted)
        if own.links:
            raise UsageError("grouping sets that use a field of an outer query are not supported.")
        columns = {f.detail: f if key in keys else null_of(f.type) for key, f in fields.items()}
        columns |= zip(names, results, strict=True)
        derived = [name for name, value in columns.items() if value.field_name is None]
        tables.append(projected(own.node, columns, derived, "derive"))
    rows.node = Unordered(Union(tuple(tables)))
    return list(columns_of(rows.node, names).values())
