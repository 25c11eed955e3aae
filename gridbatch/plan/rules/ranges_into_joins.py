"""Make a filter that compares a join's two sides its condition, so that not every pair is made."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.binding import bind
from gridbatch.expr.bound import Bound, all_of, substitute
from gridbatch.expr.expression import field
from gridbatch.ops.join.inequalities import inequalities_in
from gridbatch.plan.logical.joins import Join
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import Filter
from gridbatch.plan.logical.traversal import Roots, count_readers, rebuild

_MAX_CONDITIONS = 8


def ranges_into_joins(roots: Roots) -> Roots:
    readers = count_readers(roots)

    def merged(node: Node, inputs: Sequence[Node]) -> Node:
        if isinstance(node, Filter) and len(node.conditions) <= _MAX_CONDITIONS:
            (join,), is_own = inputs, readers[node.source] == 1
            if (
                is_own
                and isinstance(join, Join)
                and join.match.how == "inner"
                and join.where is None
            ):
                where = _in_turn(node.conditions)
                fields = tuple(output for output in join.outputs if output[2] in where.fields)
                if inequalities_in(where, fields):
                    return replace(join, where=where, where_fields=fields)
        return node.with_inputs(inputs)

    return rebuild(roots, merged)


def _in_turn(conditions: Sequence[Bound]) -> Bound:
    """`&` goes on where a condition is null, which one that can fail must not see."""
    terms: list[Bound] = []
    for position, condition in enumerate(conditions):
        if condition.can_fail and position:
            before = all_of(conditions[:position])
            is_true = bind(field("x").fill_null(False), pa.schema({"x": before.type}), "filter")
            terms.append(substitute(is_true, {"x": before}))
        terms.append(condition)
    return all_of(terms)
