"""The parts of a join's condition that hold a value of one side below a value of the other."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.binding import bind
from gridbatch.expr.bound import Bound, column, conjuncts, substitute
from gridbatch.expr.expression import Expression, field
from gridbatch.expr.trees import bottom_up
from gridbatch.model.errors import SchemaError
from gridbatch.model.values import value

_FLOAT_SLACK = 1e-6
"""More than the relative error of a subtraction, even in float32."""


@value
class Inequality:
    values: tuple[Bound, Bound]
    """Each is made of one side's fields, by their names there."""
    is_left_less: bool
    is_strict: bool

    def mirrored(self) -> "Inequality":
        return replace(self, values=self.values[::-1], is_left_less=not self.is_left_less)


def inequalities_in(where: Bound, fields: Sequence[tuple[int, str, str]]) -> tuple[Inequality, ...]:
    """At most two that every match meets, at best a lower and an upper bound."""
    sides = {name: side for side, _, name in fields}
    sources = {name: source for _, source, name in fields}
    found = []
    # An equality rules out the most.
    for term in sorted(conjuncts(where), key=lambda term: term.function != "=="):
        for low, high, is_strict in _orderings(term):
            low_sides, high_sides = ({sides[name] for name in each.fields} for each in (low, high))
            if (low_sides, high_sides) in (({0}, {1}), ({1}, {0})):
                values = _renamed(low, sources), _renamed(high, sources)
                inequality = Inequality(values, True, is_strict)
                found.append(inequality if low_sides == {0} else inequality.mirrored())
    others = sorted(found[1:], key=lambda each: each.is_left_less == found[0].is_left_less)
    return (*found[:1], *others[:1])


def _orderings(term: Bound) -> Iterator[tuple[Bound, Bound, bool]]:
    """What follows from a term: a lesser value, a greater one, and whether they must differ."""
    if term.function not in ("<", "<=", "==", ">=", ">"):
        return
    first, second = term.operands
    pairs = [(first, second)] * (">" not in term.function)
    pairs += [(second, first)] * ("<" not in term.function)
    for low, high in pairs:
        yield low, high, "=" not in term.function
        if low.function == "abs" and (gap := low.operands[0]).function == "-":
            for a, b in (gap.operands, gap.operands[::-1]):
                yield from ((a, end, False) for end in _plus(b, high, gap.type, _FLOAT_SLACK))
        elif low.function == "-":
            a, b = low.operands
            yield from ((a, end, False) for end in _plus(b, high, low.type, _FLOAT_SLACK))
        elif high.function == "-":
            a, b = high.operands
            yield from ((end, a, False) for end in _plus(b, low, high.type, -_FLOAT_SLACK))


def _plus(value: Bound, distance: Bound, gap_type: pa.DataType, slack: float) -> list[Bound]:
    """Their sum, if the distance is a constant that can be added."""
    constant, total = distance.constant, field("value") + field("distance")
    if constant is None or not constant.is_valid:
        return []
    is_float = pa.types.is_floating(constant.type)
    if is_float and not math.isfinite(constant.as_py()):
        return []
    if is_float or pa.types.is_floating(gap_type):
        total += (abs(field("value")) + abs(field("distance"))) * slack
    try:
        return [_applied(total, value=value, distance=distance)]
    except SchemaError:
        return []


def _applied(expression: Expression, **operands: Bound) -> Bound:
    schema = pa.schema({name: operand.type for name, operand in operands.items()})
    return substitute(bind(expression, schema, "join"), operands)


def _renamed(value: Bound, new_names: dict[str, str]) -> Bound:
    types = {node.detail: node.type for node in bottom_up(value) if node.function == "field"}
    return substitute(value, {name: column(new_names[name], types[name]) for name in types})
