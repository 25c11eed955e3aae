"""What the ranges of some records' fields prove about a condition, so that they can be skipped.

A test gives every outcome that it cannot rule out. Skipping may hide an error that computing the
condition would have raised, but never changes which records pass.
"""

import bisect
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridbatch.columns.keys.kinds import DAY_NANOSECONDS, storage_type
from gridbatch.columns.ranges import Point, ValueRange, points
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.expr.bound import Bound, conjuncts

Ranges = Mapping[str, ValueRange]
"""By field. Nothing is known of a field that is left out."""

_MAX_DEPTH = 32
_MAX_NODES = 10_000
_MAX_CALENDAR_DAYS = 10_000_000
"""Arrow's calendar wraps around soon after."""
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
    def __init__(self, condition: Bound, hints: Sequence[Bound] = ()) -> None:
        """Records that fail `hints` may be skipped too, but nobody has to test them for it."""
        self.terms = conjuncts(condition)
        self.fields = sorted(condition.fields.union(*(hint.fields for hint in hints)))
        self._tests = [_test_of(term, _MAX_DEPTH) for term in (*self.terms, *hints)]

    def may_hold(self, ranges: Ranges) -> bool:
        return all(test(ranges).true for test in self._tests)

    def open_terms(self, ranges: Ranges) -> set[int] | None:
        """The positions of the terms that some record may fail, or None if none can pass all."""
        outcomes = [test(ranges) for test in self._tests]
        if not all(each.true for each in outcomes):
            return None
        return {position for position in range(len(self.terms)) if outcomes[position] != _TRUE}


@functools.lru_cache(maxsize=64)  # Each chunk of a scan asks for the same ones.
def _test_of(node: Bound, depth: int) -> _Test:
    if node.constant is not None:
        value = node.constant.as_py()
        return lambda _: _Outcomes(value is True, value is False, value is None)
    if node.function in ("&", "|", "~") and depth and node.size <= _MAX_NODES:
        tests = [_test_of(operand, depth - 1) for operand in node.operands]
        connect = {"&": _all, "|": _any, "~": _none}[node.function]
        return lambda ranges: connect([test(ranges) for test in tests])
    subject = next((each for each in node.operands if each.constant is None), node)
    if (range_in := _range_finder(subject)) is None:
        return lambda _: _ANY
    if node.function in ("is_null", "is_not_null"):
        return lambda ranges: _of_nulls(node.function == "is_null", range_in(ranges))
    if (test := _value_test(node, subject)) is None:
        return lambda _: _ANY
    # A range says nothing of NaN, which passes only `!=`.
    of_nan = node.function == "!=" if pa.types.is_floating(storage_type(subject.type)) else None
    return lambda ranges: _of_values(test, of_nan, range_in(ranges))


def _range_finder(node: Bound) -> Callable[[Ranges], ValueRange | None] | None:
    if node.field_name is not None:
        return lambda ranges: ranges.get(node.detail)
    is_day = node.function == "dt.date" or (node.function, node.type) == ("cast", pa.date32())
    if not (is_day or node.function == "dt.year"):
        return None
    (time,), rising = node.operands, _day_of if is_day else _year_of
    if time.field_name is None or key_kind(time.type) not in _ON_ONE_CLOCK:
        return None

    def find(ranges: Ranges) -> ValueRange | None:
        known = ranges.get(time.detail)
        if known is None or known.low is None or known.high is None:
            return known and known._replace(low=None, high=None)
        if max(-known.low, known.high) > _MAX_CALENDAR_DAYS * DAY_NANOSECONDS:
            return None
        return known._replace(low=rising(known.low), high=rising(known.high))

    return find


def _day_of(nanoseconds: Point) -> Point:
    return int(nanoseconds) // DAY_NANOSECONDS * DAY_NANOSECONDS


def _year_of(nanoseconds: Point) -> Point:
    day = np.datetime64(int(nanoseconds) // DAY_NANOSECONDS, "D")
    return int(day.astype("datetime64[Y]").astype(np.int64)) + 1970


def _value_test(node: Bound, subject: Bound) -> _ValueTest | None:
    if node is subject:
        return functools.partial(_compared, "==", 1) if node.type == pa.bool_() else None
    if node.function == "isin":
        found = _points_beside(subject, [wanted for _, wanted in node.detail])
        return None if found is None else functools.partial(_among, sorted(found))
    if len(node.operands) != 2:
        return None
    is_first = node.operands[0] is subject
    other = node.operands[is_first]
    if other.constant is None or not (found := _points_beside(subject, [other.detail])):
        return None
    if node.function in _MIRRORED:
        symbol = node.function if is_first else _MIRRORED[node.function]
        return functools.partial(_compared, symbol, found[0])
    if is_first and node.function == "str.starts_with":
        return functools.partial(_starting_with, found[0])
    if is_first and node.function == "str.like":
        return functools.partial(_starting_with, re.split(rb"[%_]", found[0])[0])
    return None


def _points_beside(field: Bound, constants: list[pa.Array]) -> list[Point] | None:
    """The constants, if they compare with the field's values as their points do."""
    kinds = {key_kind(field.type), *(key_kind(array.type) for array in constants)}
    if kinds & {None, KeyKind.NULL} or (len(kinds) > 1 and kinds != _ON_ONE_CLOCK):
        return None
    found = [point for array in constants for point in points(array)]
    return None if None in found else found


def _of_values(test: _ValueTest, of_nan: bool | None, known: ValueRange | None) -> _Outcomes:
    if known is None:
        return _ANY
    if not known.has_values:
        return _Outcomes(true=False, false=False, null=True)
    is_bounded = known.low is not None and known.high is not None
    true, false = test(known.low, known.high) if is_bounded else (True, True)
    return _Outcomes(true or of_nan is True, false or of_nan is False, known.num_nulls != 0)


def _of_nulls(wants_null: bool, known: ValueRange | None) -> _Outcomes:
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


def _starting_with(prefix: bytes, low: Point, high: Point) -> tuple[bool, bool]:
    return low[: len(prefix)] <= prefix <= high, True


def _all(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = zip(*parts, strict=True)
    return _Outcomes(all(true), any(false), any(null))


def _any(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = zip(*parts, strict=True)
    return _Outcomes(any(true), all(false), any(null))


def _none(parts: list[_Outcomes]) -> _Outcomes:
    true, false, null = _any(parts)
    return _Outcomes(false, true, null)
