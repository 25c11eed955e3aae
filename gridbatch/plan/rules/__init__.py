"""Rules: pure functions from a plan to a faster one.

A rule changes neither the records nor an order that the docs define, and never turns a run that
would succeed into an error.
"""

from collections.abc import Callable, Sequence

from gridbatch.plan.logical.changes import Together
from gridbatch.plan.logical.traversal import Roots, rewrite
from gridbatch.plan.logical.unknown import Open
from gridbatch.plan.rules.carry_join_keys import carry_join_keys
from gridbatch.plan.rules.count_from_catalog import count_from_catalog
from gridbatch.plan.rules.distinct_by_hashing import distinct_by_hashing
from gridbatch.plan.rules.drop_unobserved import drop_unobserved
from gridbatch.plan.rules.filter_shared import filter_shared
from gridbatch.plan.rules.fold_constants import fold_constants
from gridbatch.plan.rules.mark_observed import mark_observed
from gridbatch.plan.rules.merge_projections import merge_projections
from gridbatch.plan.rules.merge_repeats import merge_repeats
from gridbatch.plan.rules.order_joins import order_joins
from gridbatch.plan.rules.prune_fields import prune_fields
from gridbatch.plan.rules.push_filters import push_filters
from gridbatch.plan.rules.push_limits import push_limits
from gridbatch.plan.rules.ranges_into_joins import ranges_into_joins
from gridbatch.plan.rules.reduce_aggregates import reduce_aggregates
from gridbatch.plan.rules.separate_scans import separate_scans
from gridbatch.plan.rules.simplify_outer_joins import simplify_outer_joins
from gridbatch.plan.rules.split_alternatives import split_alternatives
from gridbatch.plan.rules.split_filters import split_filters
from gridbatch.plan.rules.top_from_row_number import top_from_row_number

Rule = Callable[[Roots], Roots]

RULES: tuple[Rule, ...] = (
    fold_constants,
    split_filters,
    separate_scans,
    push_filters,
    filter_shared,
    carry_join_keys,
    push_filters,
    push_limits,
    merge_repeats,
    separate_scans,
    prune_fields,
    mark_observed,
    drop_unobserved,
    top_from_row_number,
    distinct_by_hashing,
    simplify_outer_joins,
    order_joins,
    split_alternatives,
    carry_join_keys,
    push_filters,
    reduce_aggregates,
    ranges_into_joins,
    prune_fields,
    merge_projections,
    count_from_catalog,
    mark_observed,
)


def optimize(roots: Roots, rules: Sequence[Rule] = RULES) -> Roots:
    roots = [end for root in roots for end in (root.ends if isinstance(root, Together) else [root])]
    roots = rewrite(roots, lambda node: node.source if isinstance(node, Open) else node)
    for rule in rules:
        roots = rule(roots)
    return roots
