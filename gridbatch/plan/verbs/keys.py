"""The builders that take keys and call no function."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.binding import bind, bind_condition
from gridbatch.expr.bound import Bound
from gridbatch.expr.expression import Expression, field
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Layout
from gridbatch.model.values import value
from gridbatch.ops.join.streams import OutputField
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.joins import Join, Match, output_fields
from gridbatch.plan.logical.keyed import Distinct
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute, Sort
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.plan.physical.planner import flow_of


def layout_of(table: Node) -> Layout | None:
    return flow_of(table).arrangement.layout


def distribute_like(source: Node, like: Node, wanted: Layout) -> Node:
    model = layout_of(like)
    if model is None:
        raise UsageError("distribute: like= needs an indexed table, and this one has no index.")
    layout = replace(model, index=wanted.index, order_by=wanted.order_by, has_copies=False)
    return Distribute(source, layout)


def sort(source: Node, keys: Names, descending: tuple[bool, ...]) -> Node:
    """A tuple key from `mapreduce` sorts by each of its parts in turn."""
    source.require(keys, "sort")
    parts: dict[str, Bound] = {}
    directions: dict[str, bool] = {}
    for key, is_descending in zip(keys, descending, strict=True):
        own_parts = _tuple_parts(source, key)
        parts |= own_parts
        for name in own_parts or [key]:
            directions.setdefault(name, is_descending)
    if not parts:
        return Sort(source, keys, descending)
    widened = projected(source, columns_of(source) | parts, parts)
    ordered = Sort(widened, tuple(directions), tuple(directions.values()))
    return projected(ordered, columns_of(source))


def _tuple_parts(source: Node, key: str) -> dict[str, Bound]:
    """By names that no field has. There are none unless the field is a tuple."""
    kind = source.types[key]
    numbers = [part.name for part in kind] if pa.types.is_struct(kind) else []
    if numbers != list(map(str, range(len(numbers)))):
        return {}
    stem = key
    while any(name.startswith(f"{stem}[") for name in source.names):
        stem += "'"
    return {f"{stem}[{n}]": bind(field(key).get(n), source.schema, "sort") for n in numbers}


def distinct(source: Node, keys: Names | None) -> Node:
    return Distinct(source, keys) if keys else Distinct(source, source.names, is_whole_record=True)


@value
class AskedJoin:
    """By default, every record meets every other."""

    match: Match = Match()
    has_key: bool = False
    where: Expression | None = None

    def bound(self, left: Node, right: Node) -> tuple[Match, Bound | None, tuple[OutputField, ...]]:
        """The match, the condition, and what the names in that stand for."""
        match = with_keys(self.match, left, right) if self.has_key else self.match
        match.check(left, right)
        if self.where is None:
            return match, None, ()
        seen = output_fields(left.names, right.names, replace(match, how="inner"))
        schema = pa.schema({new: (left, right)[side].types[old] for side, old, new in seen})
        where = bind_condition(self.where, schema, "join")
        return match, where, tuple(each for each in seen if each[2] in where.fields)


def join(left: Node, right: Node, asked: AskedJoin) -> Node:
    match, where, where_fields = asked.bound(left, right)
    outputs = output_fields(left.names, right.names, match)
    return Join(left, right, match, outputs, where, where_fields)


def with_keys(asked: Match, left: Node, right: Node) -> Match:
    """Where `on` or `right_on` was not given, take the other, or an index."""
    on, right_on = asked.keys
    left_keys = on or index_of(left) or right_on or index_of(right)
    if not left_keys:
        raise UsageError("join: neither table has an index, so name the key with on=.")
    right_keys = right_on or on or index_of(right) or left_keys
    if len(left_keys) != len(right_keys):
        raise UsageError(
            f"join: the left key ({listed(left_keys)}) and the right key ({listed(right_keys)})"
            " have different numbers of fields. Name them with on= and right_on=."
        )
    return replace(asked, keys=(left_keys, right_keys))


def index_of(table: Node) -> Names:
    layout = layout_of(table)
    return layout.index if layout else ()
