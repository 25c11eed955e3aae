"""diff and check."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from gridbatch.columns.types.families import KeyKind, is_text, key_kind
from gridbatch.expr.binding import bind_condition
from gridbatch.expr.bound import Bound, column
from gridbatch.expr.expression import Expression, field
from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.model.warnings import GridBatchWarning, warn
from gridbatch.ops.checks import UNIQUE
from gridbatch.ops.diff.merged import VERDICT
from gridbatch.ops.diff.sameness import FLOAT_DIGITS, Tolerance
from gridbatch.ops.join.streams import OutputField
from gridbatch.plan.arrangement import Names, listed, without_repeats
from gridbatch.plan.logical.joins import CLASH_SUFFIX, LEFT, RIGHT
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.reconciling import (
    IS_UNIQUE,
    Blank,
    Check,
    Diff,
    MarkUnique,
    Sift,
    unlike_types,
)
from gridbatch.plan.logical.records import columns_of, projected
from gridbatch.plan.logical.unknown import Open
from gridbatch.plan.verbs.keys import index_of
from gridbatch.plan.verbs.records import derive

AskedRules = Sequence[tuple[str, Expression]]


def diff(left: Node, right: Node, on: Names, tolerance: Mapping[str, Tolerance]) -> Node:
    keys = on or index_of(left) or index_of(right)
    if not keys:
        raise UsageError("diff: neither table has an index, so name the key with on=.")
    for table in (left, right):
        table.require((*keys, *tolerance), "diff")
        for name in table.types.keys() & VERDICT.names:
            raise SchemaError(f"diff: the result has a field {name!r} of its own. Rename this one.")
    for name in tolerance.keys() & keys:
        raise UsageError(f"diff: {name!r} is part of the key, which can have no tolerance.")
    others = [name for name in without_repeats(left.names, right.names) if name not in keys]
    compared = tuple((n, tolerance.get(n)) for n in others if n in left.types and n in right.types)
    if not (isinstance(left, Open) or isinstance(right, Open)):
        _warn_of_lone_fields(left, right)
    shown = _side_by_side(left, right, others)
    sides = [left, right]
    for name in (*keys, *dict(compared)):
        for side, other in ((LEFT, right), (RIGHT, left)):
            own, theirs = sides[side].types[name], other.types[name]
            if is_text(own) and key_kind(theirs) not in (KeyKind.TEXT, KeyKind.NULL):
                # A CSV file's empty column is read as text.
                sides[side] = Blank(sides[side], name, theirs, unlike_types(name, left, right))
            elif name in keys and _is_key_converted(own, theirs):
                sides[side] = derive(sides[side], (name, field(name).cast(theirs)))
    return Diff(sides[LEFT], sides[RIGHT], keys, compared, shown)


def check(source: Node, rules: AskedRules, unique: Names) -> Node:
    return Check(*_judged(source, rules, unique), unique)


def sift(source: Node, rules: AskedRules, unique: Names, keeps_bad: bool) -> Node:
    return Sift(*_judged(source, rules, unique), keeps_bad)


def _judged(
    source: Node, rules: AskedRules, unique: Names
) -> tuple[Node, tuple[tuple[str, Bound], ...]]:
    bound = tuple((name, bind_condition(rule, source.schema, "check")) for name, rule in rules)
    if not unique:
        return source, bound
    source.require(unique, "check")
    marked = MarkUnique(source, projected(source, columns_of(source, unique)))
    return marked, (*bound, (UNIQUE, column(IS_UNIQUE.name, IS_UNIQUE.type)))


def _warn_of_lone_fields(left: Node, right: Node) -> None:
    lone = [
        f"only the {which} table has {listed(map(repr, names))}"
        for which, own, other in (("first", left, right), ("second", right, left))
        if (names := [name for name in own.names if name not in other.types])
    ]
    if lone:
        advice = "A field that one table lacks is shown, but not compared."
        warn(GridBatchWarning(f"diff: {', and '.join(lone)}. {advice}"))


def _side_by_side(left: Node, right: Node, names: Sequence[str]) -> tuple[OutputField, ...]:
    shown: list[OutputField] = []
    taken = set(left.names)
    for name in names:
        if name in left.types:
            shown.append((LEFT, name, name))
        if name in right.types:
            new_name = name + CLASH_SUFFIX
            while new_name in taken:
                new_name += CLASH_SUFFIX
            taken.add(new_name)
            shown.append((RIGHT, name, new_name))
    return tuple(shown)


def _is_key_converted(own: pa.DataType, theirs: pa.DataType) -> bool:
    """Of a float and a decimal, one takes the other's type, so that each stays as it prints."""
    floats, exact = (own, theirs) if pa.types.is_floating(own) else (theirs, own)
    if not (pa.types.is_floating(floats) and pa.types.is_decimal(exact)):
        return False
    return bool(
        own == (exact if floats == pa.float64() and exact.precision <= FLOAT_DIGITS else floats)
    )
