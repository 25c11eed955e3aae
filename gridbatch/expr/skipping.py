"""What the ranges of some records' fields prove about a condition, so that they can be skipped.

A test gives every outcome that it cannot rule out. Skipping may hide an error that computing the
condition would have raised, but never changes which records pass.
"""

import bisect
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import pyarrow as pa

from gridbatch.columns.keys.kinds import KeyKind, key_kind, storage_type
from gridbatch.columns.ranges import Point, ValueRange, points
from gridbatch.expr.bound import Bound, conjuncts

Ranges = Mapping[str, ValueRange]
"""By field. Nothing is known of a field that is left out."""

_MAX_DEPTH = 32
_MAX_NODES = 10_000
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_ON_ONE_CLOCK = {KeyKind.DATE, KeyKind.NAIVE_TIMESTAMP}


class _Outcomes(NamedTuple):
    true: bool
    false: bool
    null: bool


_ANY = _Outcomes(true=True, false=True, null=True)
_TRUE = _Outcomes(true=True, false=False, null=False)
_Test = Callable[[Ranges], _Outcomes]
_ValueTest = Callable[[Point, Point], tuple[bool, bool]]
"""Whether values from a low to a high one may make it true, and whether false."""


class RangeTest:
    def __init__(self, condition: Bound) -> None:
        self.terms = conjuncts(condition)
        self.fields = sorted(condition.fields)
        self._tests = [_test_of(term, _MAX_DEPTH) for term in self.terms]

    def may_hold(self, ranges: Ranges) -> bool:
        return all(test(ranges).true for test in self._tests)

    def open_terms(self, ranges: Ranges) -> set[int] | None:
        """The positions of the terms that some record may fail, or None if none can pass all."""
        outcomes = [test(ranges) for test in self._tests]
        if not all(each.true for each in outcomes):
            return None
        return {position for position, each in enumerate(outcomes) if each != _TRUE}


def _test_of(node: Bound, depth: int) -> _Test:
    if node.constant is not None:
        value = node.constant.as_py()
        return lambda _: _Outcomes(value is True, value is False, value is None)
    if node.function in ("&", "|", "~") and depth and node.size <= _MAX_NODES:
        tests = [_test_of(operand, depth - 1) for operand in node.operands]
        connect = {"&": _all, "|": _any, "~": _none}[node.function]
        return lambda ranges: connect([test(ranges) for test in tests])
    if node.field_name is not None:
        return functools.partial(_of_values, node, functools.partial(_compared, "==", 1), False)
    field = next((each for each in node.operands if each.field_name is not None), None)
    if field is not None and node.function in ("is_null", "is_not_null"):
        return functools.partial(_of_nulls, field.detail, node.function == "is_null")
    if field is not None and (test := _value_test(node, field)):
        return functools.partial(_of_values, field, test, node.function == "!=")
    return lambda _: _ANY


def _value_test(node: Bound, field: Bound) -> _ValueTest | None:
    if node.function in _MIRRORED:
        left, right = node.operands
        symbol, other = (
            (node.function, right) if left is field else (_MIRRORED[node.function], left)
        )
        if other.constant is not None and (found := _points_beside(field, [other.detail])):
            return functools.partial(_compared, symbol, found[0])
    if node.function == "isin":
        found = _points_beside(field, [wanted for _, wanted in node.detail])
        return None if found is None else functools.partial(_among, sorted(found))
    return None


def _points_beside(field: Bound, constants: list[pa.Array]) -> list[Point] | None:
    """The constants, if they compare with the field's values as their points do."""
    kinds = {key_kind(field.type), *(key_kind(array.type) for array in constants)}
    if kinds & {None, KeyKind.NULL} or (len(kinds) > 1 and kinds != _ON_ONE_CLOCK):
        return None
    found = [point for array in constants for point in points(array)]
    return None if None in found else found


def _of_values(field: Bound, test: _ValueTest, nan_passes: bool, ranges: Ranges) -> _Outcomes:
    known = ranges.get(field.detail)
    if known is None:
        return _ANY
    if not known.has_values:
        return _Outcomes(true=False, false=False, null=True)
    is_bounded = known.low is not None and known.high is not None
    true, false = test(known.low, known.high) if is_bounded else (True, True)
    if pa.types.is_floating(storage_type(field.type)):  # A range says nothing of NaN.
        true, false = true or nan_passes, false or not nan_passes
    return _Outcomes(true, false, known.num_nulls != 0)


def _of_nulls(name: str, wants_null: bool, ranges: Ranges) -> _Outcomes:
    known = ranges.get(name)
    nulls, values = (True, True) if known is None else (known.num_nulls != 0, known.has_values)
    return _Outcomes(nulls if wants_null else values, values if wants_null else nulls, null=False)


def _compared(symbol: str, constant: Point, low: Point, high: Point) -> tuple[bool, bool]:
    possible = {
        "==": low <= constant <= high,
        "!=": not low == constant == high,
        "<": low < constant,
        "<=": low <= constant,
        ">": high > constant,
        ">=": high >= constant,
    }
    return possible[symbol], possible[_OPPOSITE[symbol]]


def _among(wanted: list[Point], low: Point, high: Point) -> tuple[bool, bool]:
    is_inside = bisect.bisect_left(wanted, low) < bisect.bisect_right(wanted, high)
    return is_inside, not (is_inside and low == high)


def _all(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = zip(*parts, strict=True)
    return _Outcomes(all(true), any(false), any(null))


def _any(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = zip(*parts, strict=True)
    return _Outcomes(any(true), all(false), any(null))


def _none(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = _any(parts)
    return _Outcomes(false, true, null)
