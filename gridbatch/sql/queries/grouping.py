"""GROUP BY, with its grouping sets, and the aggregates of one SELECT."""

import itertools
from collections.abc import Callable, Sequence

import pyarrow as pa
from sqlglot import exp

from gridbatch.expr.bound import Bound, all_of, column
from gridbatch.ops.aggregate.streams import Aggregation
from gridbatch.plan.logical.keyed import Aggregate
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
MAX_SETS = 4096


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


def group(block: Block, sets: Sequence[KeySet], trees: Sequence[exp.Expr]) -> None:
    """Afterwards the block's rows are the groups, and it knows the values of these aggregates."""
    rows, totals = block.rows, Totals(block.rows)
    keys = list(dict.fromkeys(key for each in sets for key in each))
    calls = list(map(call_of, trees))
    results: dict[int, Bound] = {}
    flags: dict[str, KeySet] = {}
    orders: dict[tuple[Key, ...], exp.Expr] = {}
    for asked in calls:
        with at(asked.node):
            if asked.name in ("grouping", "grouping_id"):
                name = rows.context.fresh("grouping")
                flags[name] = _grouped_arguments(asked, block, keys)
                results[id(asked.node)] = column(name, pa.int64())
                continue
            order = keys_of(asked.order, block) if asked.name in ORDERED else []
            if order:
                orders[tuple(order)] = asked.node
            results[id(asked.node)] = _aggregate(asked, block, sets, totals)
    if len(orders) > 1:
        raise unsupported(list(orders.values())[1], "A second order among one query's aggregates")
    fields = dict(zip(keys, rows.as_fields(keys), strict=True))
    aggregations = totals.aggregations()
    for only_order in orders:
        sort(rows, only_order)
    used = frozenset().union(*(key.fields for key in keys))
    block.ungrouped = frozenset(rows.node.names) - used
    if len(sets) == 1 and not flags:
        rows.aggregate((field.detail for field in fields.values()), aggregations)
    elif rows.links:
        raise unsupported(
            trees[0] if trees else exp.Group(), "Grouping sets that use an outer field"
        )
    else:
        _group_by_sets(rows, sets, fields, aggregations, flags)
    # Constants stay constants, wherever else the same one is written.
    rows.grouped = {key: field for key, field in fields.items() if key.constant is None}
    block.known |= results


def _grouped_arguments(asked: Call, block: Block, keys: Sequence[Bound]) -> KeySet:
    arguments = tuple(map(block.value, asked.arguments))
    if asked.is_distinct or asked.filter or asked.order or not 0 < len(arguments) < 64:
        raise unsupported(asked.node)
    if not set(arguments) <= set(keys):
        raise mismatch(asked.node, "GROUPING takes only what is in GROUP BY.")
    return arguments


def _aggregate(asked: Call, block: Block, sets: Sequence[KeySet], totals: Totals) -> Bound:
    is_row = (
        asked.is_distinct and asked.name == "count" and isinstance(asked.arguments[0], exp.Tuple)
    )
    arguments = list(
        map(block.value, asked.arguments[0].expressions if is_row else asked.arguments)
    )
    used = frozenset().union(*(each.fields for each in arguments))
    if used and used.isdisjoint(block.rows.node.names):
        raise unsupported(asked.node, "An aggregate of only an outer query's fields")
    tests = [condition(block.value(asked.filter))] if asked.filter else []
    if asked.is_distinct and asked.name == "count" and len(arguments) == 1:
        return totals("count_distinct", call("when", *tests, *arguments) if tests else arguments[0])
    if asked.is_distinct and asked.name not in ("min", "max"):
        if len(sets) > 1:
            raise unsupported(
                asked.node, "DISTINCT with grouping sets, in any aggregate but count,"
            )
        number = row_number(block.rows, [*sets[0], *tests, *arguments])
        tests.append(call("==", number, 1))
    return aggregated(asked, [] if is_row else arguments, all_of(tests) if tests else None, totals)


def _group_by_sets(
    rows: Rows,
    sets: Sequence[KeySet],
    fields: dict[Bound, Bound],
    aggregations: Sequence[Aggregation],
    flags: dict[str, KeySet],
) -> None:
    if not aggregations:  # A set of no keys still needs a field.
        aggregations = [Aggregation(rows.context.fresh("count(*)"), "count", None)]
    tables = []
    for keys in sets:
        names = tuple(dict.fromkeys(fields[key].detail for key in keys))
        groups = Aggregate(rows.node, names, tuple(aggregations))
        columns = {f.detail: f if f.detail in names else null_of(f.type) for f in fields.values()}
        for name, arguments in flags.items():
            bits = (1 << n for n, each in enumerate(reversed(arguments)) if each not in keys)
            columns[name] = literal(sum(bits))
        derived = columns.keys() - set(names)
        columns |= columns_of(groups, (each.name for each in aggregations))
        tables.append(projected(groups, columns, derived, "derive"))
    rows.node = Unordered(Union(tuple(tables)))
