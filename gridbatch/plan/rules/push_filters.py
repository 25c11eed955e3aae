"""Apply each condition as early as it may be, at best in the scan.

A condition that can fail moves only where it meets no other records than before: never ahead of
an earlier condition, which may be its guard, and never below a join.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.bound import Bound, all_of, any_of, column, conjuncts, disjuncts, substitute
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.logical.keyed import Aggregate, Keyed
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute, Sort, Union, Unordered
from gridbatch.plan.logical.records import MAX_INLINED_SIZE, Conform, Filter, Project, filtered
from gridbatch.plan.logical.sources import Read, Scan
from gridbatch.plan.logical.traversal import Rebuild, Roots, push_down
from gridbatch.plan.logical.windows import Top, Window

Conditions = tuple[Bound, ...]
Below = Sequence[Bound | None]
"""A condition in the terms of each input that gets it."""

# So that a plan's time follows its length, even where thousands of filters could all move.
_MAX_MOVING = 64


def push_filters(roots: Roots) -> Roots:
    return push_down(roots, _route, filtered)


def _route(node: Node, arriving: Conditions | None) -> tuple[Rebuild, Sequence[Conditions | None]]:
    conditions = arriving or ()
    if isinstance(node, Filter):
        return (lambda inputs: inputs[0]), [node.conditions + conditions]
    if not conditions:
        return node.with_inputs, [None] * len(node.inputs)
    if isinstance(node, Scan | Read):
        return (lambda _: _in_leaf(node, conditions)), []
    staying: list[Bound] = []
    handed: list[list[Bound]] = [[] for _ in node.inputs]
    for position, condition in enumerate(conditions):
        is_held = position >= _MAX_MOVING or (condition.can_fail and bool(staying))
        below = () if is_held else _below(node, condition)
        if not any(each is not None for each in below):
            staying.append(condition)
            below = () if is_held else _implied_below(node, condition)
        for own, each in zip(handed, below, strict=False):
            own += [] if each is None else [each]
    return (
        lambda inputs: filtered(node.with_inputs(inputs), staying),
        [tuple(own) or None for own in handed],
    )


def _in_leaf(node: Scan | Read, conditions: Conditions) -> Node:
    safe = tuple(condition for condition in conditions if not condition.can_fail)
    if isinstance(node, Read):
        return filtered(replace(node, hints=tuple(dict.fromkeys(node.hints + safe))), conditions)
    scan = replace(node, conditions=tuple(dict.fromkeys(node.conditions + safe)))
    return filtered(scan, (condition for condition in conditions if condition.can_fail))


def _below(node: Node, condition: Bound) -> Below:
    match node:
        case Project():
            inlined = substitute(condition, {name: node.values[name] for name in condition.fields})
            return [inlined if inlined.size <= max(MAX_INLINED_SIZE, condition.size) else None]
        case Conform():
            is_same = all(node.source.types.get(n) == node.types[n] for n in condition.fields)
            return [condition if is_same else None]
        case Distribute():
            return [condition if node.keeps_records or not condition.can_fail else None]
        case Sort(limit=None) | Union() | Unordered():
            return [condition] * len(node.inputs)
        case Aggregate() | Keyed() | Window() | Top():
            is_of_keys = bool(node.keys) and condition.fields <= set(node.keys)
            is_safe = isinstance(node, Aggregate) or not condition.can_fail
            is_exact = all(has_one_form(node.types[name]) for name in condition.fields)
            return [condition if is_of_keys and is_safe and is_exact else None]
        case AsOfJoin() if not condition.can_fail:
            is_left = condition.fields <= {
                new for side, old, new in node.outputs if (side, old) == (LEFT, new)
            }
            return [condition if is_left else None, None]
        case Join() if not condition.can_fail:
            return _below_join(node, condition)
    return ()


def _below_join(node: Join, condition: Bound) -> Below:
    origins = {name: (side, source) for side, source, name in node.outputs}
    used = {name: origins[name] for name in condition.fields}

    def renamed(name_there: Callable[[str], str]) -> Bound:
        there = {name: column(name_there(old), node.types[name]) for name, (_, old) in used.items()}
        return substitute(condition, there)

    partners = {old: node.fills_from_right(side, old) for side, old in used.values()}
    if any(partners.values()):
        # The key comes from whichever side is there, so both must pass.
        is_alike = all(
            partner and are_alike(node.left.types[old], node.right.types[partner])
            for old, partner in partners.items()
        ) and all(side == LEFT for side, _ in used.values())
        return [renamed(str), renamed(lambda old: partners[old] or old)] if is_alike else ()
    for side in (LEFT, RIGHT):
        is_never_missing = node.match.how not in KEEPS_UNMATCHED[1 - side]
        if is_never_missing and all(at == side for at, _ in used.values()):
            return [renamed(str), None] if side == LEFT else [None, renamed(str)]
    return ()


def _implied_below(node: Node, condition: Bound) -> Below:
    """`(a & x) | (b & y)` must stay above a join, but one side can be held to `a | b`."""
    branches = disjuncts(condition)
    if not isinstance(node, Join) or len(branches) == 1 or condition.can_fail:
        return ()
    implied: list[Bound | None] = []
    for side in (LEFT, RIGHT):
        names = {name for at, _, name in node.outputs if at == side}
        own = [[term for term in conjuncts(b) if term.fields <= names] for b in branches]
        below = _below_join(node, any_of(map(all_of, own))) if all(own) else ()
        implied.append(below[side] if below and below[1 - side] is None else None)
    return implied


def has_one_form(key_type: pa.DataType) -> bool:
    """Whether equal keys are alike in every way. 0.0 and -0.0 are one key, but print apart."""
    return not pa.types.is_floating(key_type)


def are_alike(left: pa.DataType, right: pa.DataType) -> bool:
    return bool(left == right) and has_one_form(left)
