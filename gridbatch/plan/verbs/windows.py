"""window, top and join_asof."""

from dataclasses import replace

from gridbatch.expr.binding import bind
from gridbatch.expr.expression import Expression
from gridbatch.ops.join.asof import Nearness
from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.top import Ranking
from gridbatch.plan.arrangement import Names
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.joins import Match, output_fields
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Limit, Sort, with_keys
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.plan.logical.windows import Top, Window
from gridbatch.plan.verbs import keys


def window(source: Node, asked: Windowing, values: tuple[tuple[str, Expression], ...]) -> Node:
    """`values` name the expressions that the functions take. A result may replace a field."""
    given, columns = source, columns_of(source)
    if values:
        bound = {name: bind(value, source.schema, "window") for name, value in values}
        given = projected(source, columns | bound, bound, "derive")
    own_names = {f.name: f"{f.name} #new" if f.name in columns else f.name for f in asked.functions}
    functions = tuple(replace(f, name=own_names[f.name]) for f in asked.functions)
    node = Window(given, replace(asked, functions=functions))
    results = columns_of(node)
    columns.update({name: results[own] for name, own in own_names.items()})
    return node if tuple(columns) == node.names else projected(node, columns)


def top(source: Node, ranking: Ranking) -> Node:
    with_keys(source, ranking.by + ranking.order_by, "top")
    if not ranking.n:
        return Limit(source, 0)
    if ranking.by:
        return Top(source, ranking)
    return Sort(source, ranking.order_by, ranking.descending, limit=ranking.n)


def join_asof(left: Node, right: Node, asked: Match, has_key: bool, nearness: Nearness) -> Node:
    """With `has_key` but none named, it is an index whose fields both tables have."""
    match = asked
    if any(asked.keys):
        match = keys.with_keys(asked, left, right)
    elif has_key:
        indexes = (
            _index_before(table, at) for table, at in zip((left, right), nearness.at, strict=True)
        )
        shared = set(left.names) & set(right.names)
        key = next((index for index in indexes if index and shared.issuperset(index)), ())
        match = replace(asked, keys=(key, key))
    return AsOfJoin(left, right, match, nearness, output_fields(left.names, right.names, match))


def _index_before(table: Node, at: str) -> Names:
    layout = keys.layout_of(table)
    return tuple(name for name in layout.index if name != at) if layout else ()
