"""Number only the first records of each key, where a filter keeps no others."""

from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.bound import Bound
from gridbatch.ops.window.functions import WindowFunction, Windowing
from gridbatch.ops.window.top import Ranking
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.ordering import Sort
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.traversal import Roots, rewrite
from gridbatch.plan.logical.windows import Top, Window

_MIRRORED = {">": "<", ">=": "<=", "==": "=="}


def top_from_row_number(roots: Roots) -> Roots:
    return rewrite(roots, _with_top_below)


def _with_top_below(node: Node) -> Node:
    if not isinstance(node, Filter):
        return node
    between = node.source if isinstance(node.source, Project) else None
    window = between.source if between else node.source
    if not isinstance(window, Window) or not _only_looks_back(asked := window.windowing):
        return node
    numbers = [f.name for f in asked.functions if f.function == "row_number"]
    if between:
        numbers = [between.new_names[name] for name in numbers if name in between.new_names]
    limits = [n for each in node.conditions if (n := _limit(each, numbers)) is not None]
    # A top of the whole table is in one chunk, and of a known size.
    if not limits or not asked.order_by or (not asked.by and window.observed is Observed.LAYOUT):
        return node
    n = max(1, min(limits))
    first: Node = Sort(window.source, asked.order_by, asked.descending, limit=n)
    if asked.by:
        first = Top(window.source, Ranking(n, asked.by, asked.order_by, asked.descending))
    numbered = replace(window, source=first)
    return node.with_inputs([between.with_inputs([numbered]) if between else numbered])


def _only_looks_back(windowing: Windowing) -> bool:
    def looks_back(function: WindowFunction) -> bool:
        frame = windowing.frame_of(function)
        ends_by_now = not frame.by_value and isinstance(frame.end, int) and frame.end <= 0
        return ends_by_now or function.function in ("row_number", "rank", "dense_rank")

    return all(map(looks_back, windowing.functions))


def _limit(condition: Bound, numbers: list[str]) -> int | None:
    """The greatest number that passes, if the condition says so."""
    function, operands = condition.function, condition.operands
    if function in _MIRRORED and operands[0].constant is not None:
        function, operands = _MIRRORED[function], operands[::-1]
    if function not in ("<", "<=", "==") or operands[0].field_name not in numbers:
        return None
    bound = operands[1].constant
    if bound is None or not bound.is_valid or not pa.types.is_integer(bound.type):
        return None
    return int(bound.as_py()) - (function == "<")
