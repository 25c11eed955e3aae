"""Variances and quantiles of groups."""

from fractions import Fraction

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags, zero_filled
from gridbatch.columns.kernels import decimals
from gridbatch.columns.kernels.groups import Groups, present
from gridbatch.columns.kernels.sums import mean_type
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.keys.words import word_readers

_MAX_DENOMINATOR = 10**18
_ROWS_WORTH_A_CALL = 512


def moments(values: pa.Array, groups: Groups) -> pa.Array:
    """For each group, a struct of its count, its mean and its sum of squared deviations."""
    valid = present(values)
    weights = None if valid is None else valid.astype(np.float64)
    return _pooled(zero_filled(decimals.to_float(values)), weights, 0.0, groups)


def merge_moments(states: pa.StructArray, groups: Groups) -> pa.Array:
    counts, means, squares = map(zero_filled, states.flatten())
    return _pooled(means, counts, groups.total(squares), groups)


def _pooled(
    means: Numbers, weights: Numbers | None, squares: Numbers | float, groups: Groups
) -> pa.Array:
    def weighed(numbers: Numbers) -> Numbers:
        return groups.total(
            numbers if weights is None else np.where(weights > 0, numbers * weights, 0)
        )

    counts = groups.size().astype(np.float64) if weights is None else groups.total(weights)
    # Measured from a value of the group, equal values have no spread, and large ones lose nothing.
    origins = np.append(means, 0.0)[groups.first_rows(None if weights is None else weights > 0)]
    with np.errstate(all="ignore"):
        deviations = means - origins.take(groups.ids)
        shifts = weighed(deviations) / np.maximum(counts, 1)
        deviations = deviations - shifts.take(groups.ids)
        members = [counts, origins + shifts, squares + weighed(deviations * deviations)]
    return pa.StructArray.from_arrays(list(map(as_arrow, members)), ["count", "mean", "squares"])


def variance(states: pa.StructArray) -> pa.Array:
    """Of a sample, so null for fewer than two values."""
    counts, _, squares = map(zero_filled, states.flatten())
    return as_arrow(squares / np.maximum(counts - 1, 1), counts < 2)


def quantiles(values: pa.Array, groups: Groups, fraction: float) -> pa.Array:
    counts = groups.size(present(values))
    ranks, weights = quantile_ranks(counts, fraction)
    starts = np.cumsum(groups.size()) - groups.size()
    order = _order_at(orderable(values), groups, starts, ranks)
    places = np.where(counts > 0, starts + ranks, -1)
    order = np.append(order, -1)
    low, high = (gather(values, order[at]) for at in (places, places + (weights > 0)))
    return interpolate(low, high, weights, fraction)


def _order_at(keys: pa.Array, groups: Groups, starts: Numbers, ranks: Numbers) -> Numbers:
    """The rows by group, in an order that is right at each group's rank and just after it."""
    by_group = SortKeys([as_arrow(groups.ids), keys], [False, False], len(keys))
    if not 0 < groups.count * _ROWS_WORTH_A_CALL <= len(keys) or keys.null_count:
        return sort_order(by_group)
    read, *others = word_readers(SortKeys([keys], [False], len(keys)))
    if others:
        return sort_order(by_group)
    # Selecting is several times faster than sorting, where a group is large enough to pay the call.
    order = np.argsort(groups.ids.astype(np.min_scalar_type(groups.count)), kind="stable")
    words = read(order)
    for start, size, rank in zip(
        starts.tolist(), groups.size().tolist(), ranks.tolist(), strict=True
    ):
        own = words[start : start + size]
        chosen = np.argpartition(own, rank)
        rows = [chosen[rank]]
        if rank + 1 < size:
            rows.append(chosen[rank + 1 + own[chosen[rank + 1 :]].argmin()])
        order[start + rank : start + rank + len(rows)] = order[start:][rows]
    return order


def quantile_ranks(counts: Numbers, fraction: float) -> tuple[Numbers, Numbers]:
    """The rank of the value at or below each quantile, and how many steps it lies beyond that.

    The next value is as many steps away as the fraction's denominator.
    """
    numerator, denominator = _exact(fraction).as_integer_ratio()
    gaps = np.maximum(counts - 1, 0)
    scaled = gaps.astype(np.int64 if numerator < 2**20 else object) * numerator
    return (scaled // denominator).astype(np.int64), (scaled % denominator).astype(np.int64)


def interpolate(low: pa.Array, high: pa.Array, steps: Numbers, fraction: float) -> pa.Array:
    kind, denominator = low.type, _exact(fraction).denominator
    if pa.types.is_decimal(kind):
        return _between(low, high, steps, denominator, mean_type(decimals.as_decimal_type(kind)))
    if pa.types.is_date(kind):
        low, high = (days.cast(pa.timestamp("us")) for days in (low, high))
    if pa.types.is_temporal(kind):
        ticks = _between(orderable(low), orderable(high), steps, denominator, pa.decimal128(38, 0))
        return ticks.cast(orderable(low).type).view(low.type)
    below, above = (as_numbers(decimals.to_float(ends)) for ends in (low, high))
    shares = steps / denominator
    with np.errstate(all="ignore"):
        gaps = above - below
        mixed = np.where(
            np.isfinite(gaps), below + gaps * shares, below * (1 - shares) + above * shares
        )
    return as_arrow(np.where(steps == 0, below, mixed), null_flags(low))


def _between(
    low: pa.Array, high: pa.Array, steps: Numbers, denominator: int, result_type: pa.DataType
) -> pa.Array:
    wide = pa.decimal256(decimals.MAX_DIGITS, decimals.as_decimal_type(low.type).scale)
    below = decimals.calculate("*", low, as_arrow(denominator - steps), wide)
    total = decimals.calculate(
        "+", below, decimals.calculate("*", high, as_arrow(steps), wide), wide
    )
    return decimals.calculate("/", total, as_arrow(np.full(len(low), denominator)), result_type)


def _exact(fraction: float) -> Fraction:
    """As it was written: 0.1 is one tenth."""
    return Fraction(str(fraction)).limit_denominator(_MAX_DENOMINATOR)
