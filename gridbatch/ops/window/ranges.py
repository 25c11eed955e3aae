"""Aggregates of overlapping ranges of rows, in a time that does not follow their lengths."""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers, zero_filled
from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.groups import Groups, present
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.ops.aggregate.functions import State

_EXTREMES = {"min": np.minimum, "max": np.maximum, "arg_min": np.minimum, "arg_max": np.maximum}


class Ranges(Groups):
    """Groups that may share rows. Neither their starts nor their stops ever go back."""

    def __init__(self, starts: Numbers, stops: Numbers) -> None:
        self.starts, self.stops, self.count = starts, stops, len(starts)
        self._lengths = stops - starts

    @property
    def is_one_each(self) -> bool:
        return False

    def size(self, chosen: Flags | None = None) -> Numbers:
        return self._lengths if chosen is None else self.total(chosen)

    def total(self, numbers: Numbers) -> Numbers:
        if numbers.dtype.kind == "f":
            return self._float_total(numbers)
        before = totals_before(numbers)
        totals: Numbers = before.take(self.stops)
        totals -= before.take(self.starts)
        return totals

    def _float_total(self, numbers: Numbers) -> Numbers:
        """Floats are cut into integers, so that no rounding outside a range gets into it."""
        totals, rest = np.zeros(self.count), numbers
        if not math.isfinite(largest := _magnitude(numbers)):
            is_finite = np.isfinite(numbers)
            for flags, value in ((numbers > 0, np.inf), (numbers < 0, -np.inf)):
                totals[self.total(flags & ~is_finite) > 0] += value
            totals[self.total(np.isnan(numbers)) > 0] = np.nan
            rest = np.where(is_finite, numbers, 0.0)
            largest = _magnitude(rest)
        room_bits = 63 - self._longest.bit_length()
        while largest:
            unit = math.ldexp(1, max(math.frexp(largest)[1] - room_bits, -1074))
            whole = rest / unit
            np.trunc(whole, out=whole)
            totals += self.total(whole.astype(np.int64)) * unit
            whole *= unit
            rest = np.subtract(rest, whole, out=whole)
            largest = _magnitude(rest)
        return totals

    @cached_property
    def _longest(self) -> int:
        return int(self._lengths.max(initial=0))

    def plain_result(self, function: str, values: pa.Array) -> pa.Array | None:
        """A sum or a mean, if it cannot come near the limits of an int64 or a float64."""
        is_float = values.type == pa.float64()
        if function not in ("sum", "mean") or not (
            is_float or pa.types.is_signed_integer(values.type)
        ):
            return None
        numbers, counts = zero_filled(values), self.size(present(values))
        if not _magnitude(numbers) * self._longest < (1e300 if is_float else 2**62):
            return None
        totals, is_empty = self.total(numbers), counts == 0
        return as_arrow(totals if function == "sum" else totals / (counts + is_empty), is_empty)

    def first_rows(self, chosen: Flags | None = None) -> Numbers:
        inner = self.among(chosen)
        return inner._rows_at(inner.starts, chosen)

    def last_rows(self, chosen: Flags | None = None) -> Numbers:
        inner = self.among(chosen)
        return inner._rows_at(inner.stops - 1, chosen)

    def _rows_at(self, places: Numbers, chosen: Flags | None) -> Numbers:
        places = np.where(self._lengths > 0, places, -1)
        return places if chosen is None else np.append(np.flatnonzero(chosen), -1).take(places)

    def among(self, chosen: Flags | None) -> "Ranges":
        """The same ranges, once only the chosen rows are left."""
        if chosen is None:
            return self
        before = totals_before(chosen)
        return Ranges(before.take(self.starts), before.take(self.stops))

    def levels(self) -> Numbers:
        """For each range, the greatest power of two that it is as long as, or 0."""
        powers = np.arange(max(1, self._longest.bit_length()))
        return np.append(0, powers.repeat(1 << powers)).take(self._lengths)

    def best(self, pick: np.ufunc, numbers: Numbers) -> Numbers:
        """The least or the greatest of each range that is not empty."""
        if not self._longest:
            return np.zeros(self.count, numbers.dtype)
        # In row k, each number stands for the 2**k that start with it.
        table = np.empty((self._longest.bit_length(), len(numbers)), numbers.dtype)
        table[0] = numbers
        for level in range(1, len(table)):
            half, count = 1 << (level - 1), len(numbers) - (1 << level) + 1
            below = table[level - 1]
            pick(below[:count], below[half : half + count], out=table[level, :count])
        levels = self.levels()
        rows = levels * len(numbers)
        ends = rows + self.starts, rows + self.stops - (1 << levels)
        with np.errstate(invalid="ignore"):
            results: Numbers = pick(*(table.take(each, mode="clip") for each in ends))
        return results


def _magnitude(numbers: Numbers) -> float:
    return max(float(numbers.max(initial=0)), -float(numbers.min(initial=0)))


def totals_before(numbers: Numbers) -> Numbers:
    """They may wrap, which their differences undo."""
    before = np.empty(len(numbers) + 1, np.int64)
    before[0], before[1:] = 0, numbers
    return np.cumsum(before, out=before)


def state_of_ranges(state: State, records: pa.RecordBatch, ranges: Ranges) -> pa.Array:
    """As `State.of_records`, for a state that merges."""
    if state.kind in _EXTREMES:
        return _extreme_state(state, records, ranges)
    if state.kind == "moments":
        return _moments(records.column(state.field), ranges)
    states = state.of_records(records, ranges, records.schema)
    if state.kind == "sum" and not ranges.size().all():
        return gather(states, np.where(ranges.size() > 0, np.arange(ranges.count), -1))
    return states


def _extreme_state(state: State, records: pa.RecordBatch, ranges: Ranges) -> pa.Array:
    pick, values = _EXTREMES[state.kind], records.column(state.other or state.field)
    valid = present(values)
    inner, values = ranges.among(valid), values.drop_null()
    if state.other is None and _is_plain(values):
        return as_arrow(inner.best(pick, as_numbers(values)), inner.size() == 0).view(values.type)
    order = sort_order(SortKeys([orderable(values)], [pick is np.maximum], len(values)))
    best = np.where(inner.size() > 0, inner.best(np.minimum, ranks_of(order)), -1)
    rows = np.append(order if valid is None else np.flatnonzero(valid)[order], -1).take(best)
    chosen = gather(records.select({state.field: 0, state.other or state.field: 0}), rows)
    return state.of_records(chosen, Groups.one_each(len(rows)), records.schema)


def _is_plain(values: pa.Array) -> bool:
    """Whether NumPy orders them as keys are ordered, and equal ones are alike."""
    if values.type in (pa.float32(), pa.float64()):
        numbers = as_numbers(values)
        least = numbers.min(initial=1)
        return bool(least > 0 or not (np.isnan(least) or np.signbit(numbers[numbers == 0]).any()))
    return bool(pa.types.is_integer(values.type) or pa.types.is_temporal(values.type))


def ranks_of(order: Numbers) -> Numbers:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks


def _moments(values: pa.Array, ranges: Ranges) -> pa.Array:
    """Ranges of about one length share a pivot among their rows, and add up outwards from it."""
    ranges = ranges.among(present(values))
    numbers = as_numbers(decimals.to_float(values.drop_null()))
    means, squares = np.zeros(ranges.count), np.zeros(ranges.count)
    levels = np.where(ranges.size() > 0, ranges.levels(), -1).astype(np.int8)
    for level in range(int(levels.max(initial=-1)) + 1):
        width, chosen = 1 << level, np.flatnonzero(levels == level)
        starts, stops = ranges.starts.take(chosen), ranges.stops.take(chosen)
        own_pivots = (starts + width - 1) & -width
        is_new = np.diff(own_pivots, prepend=-1) > 0
        pivots, lines = own_pivots[is_new, None], np.cumsum(is_new) - 1
        totals = np.zeros((2, len(chosen)))
        with np.errstate(all="ignore"):
            for steps, reach in (
                (-np.arange(width), own_pivots - starts),
                (np.arange(2 * width), stops - 1 - own_pivots),
            ):
                deviations = numbers.take(pivots + steps, mode="clip") - numbers.take(pivots)
                places = lines * len(steps) + reach
                totals[0] += deviations.cumsum(axis=1).take(places)
                totals[1] += np.square(deviations).cumsum(axis=1).take(places)
            shifts = totals[0] / (stops - starts)
            means[chosen] = numbers.take(own_pivots) + shifts
            squares[chosen] = np.maximum(totals[1] - shifts * totals[0], 0)
    members = [ranges.size().astype(np.float64), means, squares]
    return pa.StructArray.from_arrays(list(map(as_arrow, members)), ["count", "mean", "squares"])
