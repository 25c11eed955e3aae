"""From logical nodes to flows, and at the plan's ends to stages."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from gridbatch.plan.logical import (
    asof,
    calls,
    changes,
    generated,
    joins,
    keyed,
    ordering,
    reconciling,
    records,
    reshaping,
    results,
    sources,
    unknown,
    windows,
)
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.traversal import Roots, count_readers, derived, walk
from gridbatch.plan.physical.aggregate import plan_aggregate
from gridbatch.plan.physical.calls import (
    plan_check_index,
    plan_filter_call,
    plan_group,
    plan_map,
    plan_pairs,
    plan_reduce,
)
from gridbatch.plan.physical.changes import (
    plan_apply,
    plan_changes,
    plan_numbered,
    plan_resolve,
    plan_within,
)
from gridbatch.plan.physical.generated import plan_generated
from gridbatch.plan.physical.glimpses import plan_profile, plan_sample
from gridbatch.plan.physical.joining.asof import plan_asof
from gridbatch.plan.physical.joining.joins import plan_join, plan_join_call
from gridbatch.plan.physical.ordering import (
    plan_distribute,
    plan_limit,
    plan_rechunk,
    plan_skip,
    plan_sort,
    plan_unordered,
)
from gridbatch.plan.physical.outputs import plan_output, plan_raw_read, plan_untyped
from gridbatch.plan.physical.reconciling import (
    plan_blank,
    plan_check,
    plan_diff,
    plan_mark_unique,
    plan_sift,
)
from gridbatch.plan.physical.records import (
    plan_conform,
    plan_empty,
    plan_filter,
    plan_open,
    plan_project,
)
from gridbatch.plan.physical.repeats import plan_distinct, plan_duplicates
from gridbatch.plan.physical.reshaping import (
    plan_explode,
    plan_spread,
    plan_spread_all,
    plan_unpivot,
)
from gridbatch.plan.physical.results import (
    plan_count,
    plan_deliver,
    plan_known_count,
    plan_save,
    plan_write_files,
)
from gridbatch.plan.physical.sequences import plan_neighbor, plan_recurse
from gridbatch.plan.physical.sources import plan_read, plan_scan, plan_staged
from gridbatch.plan.physical.staging.exchange import rereadable, shallow
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.plan.physical.union import plan_union
from gridbatch.plan.physical.windows import plan_top, plan_window

PLANNERS: dict[type[Node], Callable[..., Any]] = {
    sources.Scan: plan_scan,
    sources.Read: plan_read,
    sources.Staged: plan_staged,
    generated.Generated: plan_generated,
    records.Project: plan_project,
    records.Filter: plan_filter,
    records.Conform: plan_conform,
    ordering.Distribute: plan_distribute,
    ordering.Sort: plan_sort,
    ordering.Limit: plan_limit,
    ordering.Skip: plan_skip,
    ordering.Unordered: plan_unordered,
    ordering.Rechunk: plan_rechunk,
    ordering.Union: plan_union,
    keyed.Aggregate: plan_aggregate,
    keyed.Duplicates: plan_duplicates,
    keyed.Distinct: plan_distinct,
    windows.Window: plan_window,
    windows.Top: plan_top,
    joins.Join: plan_join,
    asof.AsOfJoin: plan_asof,
    reconciling.Diff: plan_diff,
    reconciling.Blank: plan_blank,
    reconciling.MarkUnique: plan_mark_unique,
    reconciling.Check: plan_check,
    reconciling.Sift: plan_sift,
    reshaping.Explode: plan_explode,
    reshaping.Unpivot: plan_unpivot,
    reshaping.Spread: plan_spread,
    reshaping.SpreadAll: plan_spread_all,
    reshaping.Sample: plan_sample,
    reshaping.Profile: plan_profile,
    calls.RawRead: plan_raw_read,
    calls.MapCall: plan_map,
    calls.FilterCall: plan_filter_call,
    calls.GroupCall: plan_group,
    calls.PairsCall: plan_pairs,
    calls.ReduceCall: plan_reduce,
    calls.NeighborCall: plan_neighbor,
    calls.RecurseCall: plan_recurse,
    calls.JoinCall: plan_join_call,
    calls.Output: plan_output,
    calls.CheckIndex: plan_check_index,
    unknown.Untyped: plan_untyped,
    unknown.Open: plan_open,
    unknown.Empty: plan_empty,
    changes.Numbered: plan_numbered,
    changes.Within: plan_within,
    changes.Resolve: plan_resolve,
    changes.Apply: plan_apply,
    changes.Changes: plan_changes,
    results.Count: plan_count,
    results.KnownCount: plan_known_count,
    results.Deliver: plan_deliver,
    results.Save: plan_save,
    results.WriteFiles: plan_write_files,
}
"""Each takes a node and its inputs' flows. It gives a flow or, for an end, a draft."""

_flows: WeakKeyDictionary[Node, Flow] = WeakKeyDictionary()


def translate(roots: Roots) -> list[Any]:
    """Return each root's flow or draft. A node with several readers runs once."""
    readers = count_readers(roots)
    made: dict[Node, Any] = {}
    for node in walk(roots):
        flow = _planned(node, *(made[source] for source in node.inputs))
        made[node] = rereadable(flow) if readers[node] > 1 else flow
    return [made[root] for root in roots]


def flow_of(node: Node) -> Flow:
    """How a node would be planned on its own, to learn how its records lie."""
    return derived(node, _flows, _planned)


def _planned(node: Node, *inputs: Flow) -> Any:
    flow = PLANNERS[type(node)](node, *inputs)
    return shallow(flow) if isinstance(flow, Flow) else flow
