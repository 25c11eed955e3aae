"""The builders that take keys and call no function."""

from dataclasses import replace

from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Layout
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.joins import Join, Match, output_fields
from gridbatch.plan.logical.keyed import Distinct
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute
from gridbatch.plan.physical.planner import flow_of


def layout_of(table: Node) -> Layout | None:
    return flow_of(table).arrangement.layout


def distribute_like(source: Node, like: Node, wanted: Layout) -> Node:
    model = layout_of(like)
    if model is None:
        raise UsageError("distribute: like= needs an indexed table, and this one has no index.")
    layout = replace(model, index=wanted.index, order_by=wanted.order_by, has_copies=False)
    return Distribute(source, layout)


def distinct(source: Node, keys: Names | None) -> Node:
    return Distinct(source, keys) if keys else Distinct(source, source.names, is_whole_record=True)


def join(left: Node, right: Node, asked: Match | None) -> Node:
    """With nothing asked, every record meets every other."""
    match = Match() if asked is None else with_keys(asked, left, right)
    match.check(left, right)
    return Join(left, right, match, output_fields(left.names, right.names, match))


def with_keys(asked: Match, left: Node, right: Node) -> Match:
    """Where `on` or `right_on` was not given, take the other, or an index."""
    on, right_on = asked.keys
    left_keys = on or _index_of(left) or right_on or _index_of(right)
    if not left_keys:
        raise UsageError("join: neither table has an index, so name the key with on=.")
    right_keys = right_on or on or _index_of(right) or left_keys
    if len(left_keys) != len(right_keys):
        raise UsageError(
            f"join: the left key ({listed(left_keys)}) and the right key ({listed(right_keys)})"
            " have different numbers of fields. Name them with on= and right_on=."
        )
    return replace(asked, keys=(left_keys, right_keys))


def _index_of(table: Node) -> Names:
    layout = layout_of(table)
    return layout.index if layout else ()
