"""Guesses at how large a table will be. They choose among plans, and never change a result."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from weakref import WeakKeyDictionary

import pyarrow as pa

from gridbatch.columns.keys.kinds import DAY_NANOSECONDS
from gridbatch.columns.ranges import ValueRange, points
from gridbatch.expr.bound import Bound
from gridbatch.model.units import MIB
from gridbatch.model.values import value
from gridbatch.plan.logical.asof import AsOfJoin
from gridbatch.plan.logical.calls import Producer
from gridbatch.plan.logical.changes import Changes
from gridbatch.plan.logical.generated import Generated
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.logical.keyed import Aggregate, Distinct
from gridbatch.plan.logical.node import Node, only
from gridbatch.plan.logical.ordering import Limit, Sort
from gridbatch.plan.logical.records import Filter, Project
from gridbatch.plan.logical.sources import Read, Scan, Staged
from gridbatch.plan.logical.traversal import derived
from gridbatch.plan.logical.windows import Top
from gridbatch.storage.segments.statistics import field_ranges

_UNKNOWN_RECORDS = 1e9
_VARIABLE_WIDTH_BYTES = 24
_SHARE_OF_EQUALITY, _SHARE_OF_OTHERS = 0.1, 0.3
_LEAST_OVERLAP = 0.001
_SKIPPED_TO_BYTES = 2 * MIB
"""What a chunk costs of which a single row group is read."""
_MAX_CONDITION_SIZE = 200
_SELECTIVE_FUNCTIONS = ("is_null", "str.like", "ilike", "str.contains", "str.starts_with")
_MOST_VALUES = {"dt.year": 30, "dt.quarter": 4, "dt.month": 12, "dt.weekday": 7, "dt.hour": 24}


@value
class Estimate:
    records: float
    values: Mapping[str, float] = field(default_factory=dict)
    """How many values each field had in the table that it came from."""
    ranges: Mapping[str, ValueRange] = field(default_factory=dict)

    @property
    def stored_records(self) -> float:
        """How many the largest table had that it came from."""
        return max([self.records, *self.values.values(), 1.0])

    def num_values(self, names: Iterable[str]) -> float:
        return max(1.0, math.prod(self.values.get(name, self.records) for name in names))


_estimates: WeakKeyDictionary[Node, Estimate] = WeakKeyDictionary()


def estimate(node: Node) -> Estimate:
    return derived(node, _estimates, _estimate)


def estimated_bytes(node: Node) -> float:
    return estimate(node).records * record_bytes(node.schema)


def estimated_bytes_read(node: Scan) -> float:
    """A range of the field that the chunks are sorted by skips the rest of each."""
    names = frozenset(node.names).union(*(each.fields for each in node.conditions))
    table = node.table.version
    whole_bytes = table.num_records * record_bytes(only(node.table.schema, names))
    sorted_by = set(table.layout.index[:1] if table.layout else ())
    if not (on_key := [each for each in node.conditions if each.fields == sorted_by]):
        return whole_bytes
    source = _of_table(node)
    share = _share_passing_all(
        (c for c in on_key if _share_of_range(c, source) is not None), source
    )
    return min(whole_bytes, whole_bytes * share + len(table.chunks) * _SKIPPED_TO_BYTES)


def _estimate(node: Node, *inputs: Estimate) -> Estimate:
    match node:
        case Scan():
            return _passing(_of_table(node), node.conditions)
        case Read():
            source = node.opened.source
            return _of_unknown_values(node, source.num_bytes / record_bytes(source.schema))
        case Staged() if node.max_bytes is not None:
            return _of_unknown_values(node, node.max_bytes / record_bytes(node.schema))
        case Generated():
            return _of_unknown_values(node, node.num_records)
        case Staged() | Producer():
            return Estimate(_UNKNOWN_RECORDS)
        case Changes():
            return Estimate(node.num_records)
        case Filter():
            return _passing(inputs[0], node.conditions)
        case Project():
            return _of_columns(node, inputs[0])
        case Aggregate() | Distinct():
            return replace(
                inputs[0], records=min(inputs[0].records, inputs[0].num_values(node.keys))
            )
        case Limit(num_records=limit) | Sort(limit=limit) if limit is not None:
            return replace(inputs[0], records=min(inputs[0].records, limit))
        case Top():
            most = inputs[0].num_values(node.keys) * node.ranking.n
            return replace(inputs[0], records=min(inputs[0].records, most))
        case AsOfJoin():
            return Estimate(inputs[LEFT].records)
        case Join():
            return _of_join(node, *inputs)
    if len(inputs) == 1:
        return inputs[0]
    return Estimate(sum(each.records for each in inputs))


def _of_unknown_values(node: Node, records: float) -> Estimate:
    return Estimate(records, dict.fromkeys(node.names, records))


def _of_table(node: Scan) -> Estimate:
    used = frozenset(node.names).union(*(each.fields for each in node.conditions))
    records, ranges = node.table.version.num_records, field_ranges(node.table.version, used)
    values = {}
    for name in used:
        kind, known = node.types.get(name) or node.table.schema.field(name).type, ranges.get(name)
        values[name] = float(records)
        if pa.types.is_boolean(kind):
            values[name] = 2.0
        elif known and pa.types.is_integer(kind) and None not in known[:2]:
            values[name] = min(records, known.high - known.low + 1)
        elif known and pa.types.is_date(kind) and None not in known[:2]:
            values[name] = min(records, (known.high - known.low) // DAY_NANOSECONDS + 1)
        elif known and known.num_values is not None:
            values[name] = min(records, known.num_values)
    return Estimate(records, values, ranges)


def _of_columns(node: Project, source: Estimate) -> Estimate:
    values = {
        name: min(source.num_values(value.fields), _MOST_VALUES.get(value.function, math.inf))
        for name, value in node.columns
    }
    passed = node.new_names.items()
    ranges = {new: source.ranges[old] for old, new in passed if old in source.ranges}
    return Estimate(source.records, values, ranges)


def _of_join(node: Join, left: Estimate, right: Estimate) -> Estimate:
    sides, how = (left, right), node.match.how
    counts = [
        num_key_values(zip(sides, pair, strict=True)) for pair in zip(*node.match.keys, strict=True)
    ]
    # A key of several fields has no more values than the tables that it came from have records.
    num_keys = max([min(math.prod(counts), left.stored_records, right.stored_records), *counts])
    records = left.records * right.records / num_keys
    if node.where is not None:
        records *= _SHARE_OF_OTHERS
    if how == "semi":
        # The right's conditions have taken away keys, however few of them are among the left's.
        share = right.records / min(right.num_values(node.match.keys[RIGHT]), right.stored_records)
        records = min(records, left.records * min(1.0, share))
        few = {key: min(left.num_values([key]), right.records) for key in node.match.keys[LEFT]}
        sides = (replace(left, values={**left.values, **few}), right)
    elif how == "anti":
        records = left.records
    for side in (LEFT, RIGHT):
        if how in KEEPS_UNMATCHED[side]:
            records = max(records, sides[side].records)
    values = {name: sides[side].num_values([old]) for side, old, name in node.outputs}
    return Estimate(records, values)


def num_key_values(fields: Iterable[tuple[Estimate, str]]) -> float:
    """How many values these fields have among them, where a join equates them.

    A count near its table's number of records may be only a bound, and gives way to a smaller one.
    """
    counts = [(table.num_values([name]), table.stored_records) for table, name in fields]
    return max([min(counts)[0], *(count for count, records in counts if count <= records / 2)])


def _passing(source: Estimate, conditions: Iterable[Bound]) -> Estimate:
    return replace(source, records=source.records * _share_passing_all(conditions, source))


def _share_passing_all(conditions: Iterable[Bound], source: Estimate) -> float:
    """The two ends of a field's range are not independent: each cuts off its own part."""
    share, kept = 1.0, dict[frozenset[str], float]()
    for condition in conditions:
        if (own := _share_of_range(condition, source)) is None:
            share *= share_passing(condition, source)
        else:
            before = kept.get(condition.fields, 1.0)
            kept[condition.fields] = max(before + own - 1, before * own * _LEAST_OVERLAP)
    return share * math.prod(kept.values())


def share_passing(condition: Bound, source: Estimate) -> float:
    function = condition.function
    if function in ("&", "|", "~") and condition.size <= _MAX_CONDITION_SIZE:
        if function == "&":
            return _share_passing_all(condition.operands, source)
        shares = [share_passing(operand, source) for operand in condition.operands]
        return 1 - shares[0] if function == "~" else min(1.0, sum(shares))
    if function in _SELECTIVE_FUNCTIONS:
        return _SHARE_OF_EQUALITY
    if function == "isin" and (name := condition.operands[0].field_name) in source.ranges:
        listed = sum(len(values) for _, values in condition.detail)
        return min(1.0, listed / source.num_values([name or ""]))
    if function in ("is_not_null", "!="):
        return 1 - _SHARE_OF_EQUALITY
    if function == "==":
        name = next((each.field_name for each in condition.operands if each.field_name), None)
        known = source.ranges.get(name or "")
        is_counted = (
            name is not None
            and known is not None
            and (isinstance(known.low, int) or known.num_values is not None)
        )
        return 1 / source.num_values([name or ""]) if is_counted else _SHARE_OF_EQUALITY
    share = _share_of_range(condition, source)
    return _SHARE_OF_OTHERS if share is None else share


def _share_of_range(comparison: Bound, source: Estimate) -> float | None:
    if comparison.function not in ("<", "<=", ">", ">="):
        return None
    subject, bound = comparison.operands
    known = source.ranges.get(subject.field_name or "")
    if known is None or bound.constant is None or bound.type != subject.type:
        return None
    low, high, (point,) = known.low, known.high, points(bound.detail)
    if any(each is None or isinstance(each, bytes) for each in (low, high, point)) or low == high:
        return None
    below = min(1.0, max(0.0, (float(point) - float(low)) / (float(high) - float(low))))
    return below if comparison.function in ("<", "<=") else 1 - below


def record_bytes(schema: pa.Schema) -> float:
    def width_bytes(kind: pa.DataType) -> float:
        try:
            return float(kind.bit_width / 8)
        except ValueError:
            return _VARIABLE_WIDTH_BYTES

    return max(1.0, sum(map(width_bytes, schema.types)))
