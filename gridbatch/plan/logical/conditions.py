"""Joins from conditions, for tables that have no field name in common."""

from collections.abc import Sequence, Set

import pyarrow as pa

from gridbatch.columns.types.families import key_kind
from gridbatch.expr.binding import applied
from gridbatch.expr.bound import Bound, all_of, conjuncts, constant, substitute
from gridbatch.ops.join.matching import FILTERING_JOINS
from gridbatch.plan.logical.joins import LEFT, RIGHT, Join, Match
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import columns_of, projected


def is_key_equality(condition: Bound) -> bool:
    """Whether it is true just where its operands are one key. For `same_as`, null is one too."""
    if condition.function not in ("==", "equal_keys", "same_as"):
        return False
    types = [operand.type for operand in condition.operands]
    if condition.function == "==" and all(map(pa.types.is_floating, types)):
        return False  # NaN is a key.
    kinds = {key_kind(kind) for kind in types if kind != pa.null()}
    return len(kinds) <= 1 and None not in kinds


def equated(condition: Bound, left: Set[str]) -> tuple[Bound, Bound] | None:
    """The operands of an equality of keys: one of only these fields, and one of only others."""
    if is_key_equality(condition):
        for own, other in (condition.operands, condition.operands[::-1]):
            if own.fields and other.fields and own.fields <= left and not other.fields & left:
                return own, other
    return None


def compares_offsets(equality: Bound) -> bool:
    """Whether only adding a constant can fail in it, as in `a.day == b.day + 1`."""
    return all(
        not operand.can_fail
        or (
            operand.function in ("+", "-", "add_days")
            and any(part.constant is not None for part in operand.operands)
            and not any(part.can_fail for part in operand.operands)
        )
        for operand in equality.operands
    )


def join_on(left: Node, right: Node, how: str, conditions: Sequence[Bound]) -> Join:
    """Equalities become its keys. One that can fail needs to be an offset, or to have no rival."""
    names = frozenset(left.names)
    pairs = {condition: pair for condition in conditions if (pair := equated(condition, names))}
    if not all(each.can_fail for each in pairs):
        pairs = {each: pair for each, pair in pairs.items() if compares_offsets(each)}
    keys = dict.fromkeys(key for each, pair in pairs.items() for key in _as_keys(each, pair))
    rest = [condition for condition in conditions if condition not in pairs]
    fields = tuple(
        (side, name, name) for side, table in enumerate((left, right)) for name in table.names
    )
    where = all_of(rest) if rest else None
    left, left_keys = _with_keys(left, [key[LEFT] for key in keys])
    right, right_keys = _with_keys(right, [key[RIGHT] for key in keys])
    return Join(
        left,
        right,
        Match((left_keys, right_keys), how),
        fields[: len(names)] if how in FILTERING_JOINS else fields,
        where,
        tuple(field for field in fields if where is not None and field[2] in where.fields),
        merges_keys=False,
        is_declared=True,
    )


def _as_keys(equality: Bound, pair: tuple[Bound, Bound]) -> list[tuple[Bound, ...]]:
    if equality.function != "same_as":
        return [pair]
    # Null keys never meet, so a flag stands for the null, and any one value takes its place.
    flags = tuple(applied("is_null", [value]) for value in pair)
    if any(value.type == pa.null() for value in pair):
        return [flags]
    return [tuple(applied("coalesce", [value, _zero(value.type)]) for value in pair), flags]


def _zero(kind: pa.DataType) -> Bound:
    return constant(pa.Array.from_buffers(kind, 1, [None, *pa.nulls(1, kind).buffers()[1:]])[0])


def _with_keys(table: Node, values: Sequence[Bound]) -> tuple[Node, tuple[str, ...]]:
    """Each key gets a field of its own, even one that is used twice."""
    columns, keys = columns_of(table), list[str]()
    for value in values:
        name = value.field_name or str(value)
        while name in keys or (name in columns and columns[name] != value):
            name += "'"
        columns[name] = value
        keys.append(name)
    added = columns.keys() - table.types.keys()
    return projected(table, columns, added, "derive") if added else table, tuple(keys)


def conditions_of(node: Join, left: dict[str, Bound], right: dict[str, Bound]) -> list[Bound]:
    """What makes a pair a match, given what stands for each field of the two sides."""
    keys = [equal_keys(left[a], right[b]) for a, b in zip(*node.match.keys, strict=True)]
    if node.where is None:
        return keys
    meanings = {name: (left, right)[side][old] for side, old, name in node.where_fields}
    return keys + conjuncts(substitute(node.where, meanings))


def equal_keys(left: Bound, right: Bound) -> Bound:
    are_floats = pa.types.is_floating(left.type) and pa.types.is_floating(right.type)
    return applied("equal_keys" if are_floats else "==", [left, right])
