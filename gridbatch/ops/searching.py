"""Finding where keys fall among sorted keys."""

import numpy as np

from gridbatch.ops.buffers import Flags, Numbers
from gridbatch.ops.ordering import SortKeys
from gridbatch.ops.words import squeeze, varying_bits, word_readers

_FEW_NEEDLES_RATIO = 64
_TOLERABLE_TIE_SHARE = 0.05


def locate(
    haystack: SortKeys, needles: SortKeys, *, needles_sorted: bool = False
) -> tuple[Numbers, Flags]:
    """For each needle, how many of the sorted keys precede it, and whether the next equals it.

    One word that sums up each key narrows the search, nearly always to one candidate or none.
    Comparing whole keys then settles it.
    """
    found = np.zeros(needles.num_rows, np.bool_)
    if not haystack.num_rows or needles.num_rows * _FEW_NEEDLES_RATIO < haystack.num_rows:
        low, high = np.zeros(len(found), np.int64), np.full(len(found), haystack.num_rows)
    else:
        summaries, is_exact = _summarize(haystack, needles, needles_sorted)
        known, sought = summaries[: haystack.num_rows], summaries[haystack.num_rows :]
        low = np.searchsorted(known, sought)
        has_candidate = known.take(low, mode="clip") == sought
        if is_exact:
            return low, has_candidate
        high = low + has_candidate
        crowded = np.flatnonzero(has_candidate & (known.take(high, mode="clip") == sought))
        high[crowded] = np.searchsorted(known, sought[crowded], "right")

    # The first candidate is nearly always the match, so it is tried before any search.
    rows = np.flatnonzero(low < high)
    found[rows] = haystack.take(low[rows]).equals(needles.take(rows))
    rows = np.flatnonzero((low < high) & ~found)
    floor, ceiling = low[rows], high[rows]
    while len(rows):
        middle = (floor + ceiling - 1) >> 1
        probes, sought_keys = haystack.take(middle), needles.take(rows)
        found[rows[probes.equals(sought_keys)]] = True
        is_beyond = probes.precedes(sought_keys)
        floor = np.where(is_beyond, middle + 1, floor)
        ceiling = np.where(is_beyond, ceiling, middle)
        low[rows] = floor
        unsettled = np.flatnonzero(floor < ceiling)
        rows, floor, ceiling = rows[unsettled], floor[unsettled], ceiling[unsettled]
    return low, found


def _summarize(haystack: SortKeys, needles: SortKeys, needles_sorted: bool) -> tuple[Numbers, bool]:
    """A word for each key of both that never contradicts their order, and whether it says all."""
    both = SortKeys.concatenate([haystack, needles])
    ends = np.array([0, haystack.num_rows - 1, haystack.num_rows, both.num_rows - 1])
    readers = word_readers(both, ends if needles_sorted else None)
    first = next(readers, None)
    if first is None:
        return np.zeros(both.num_rows, np.uint64), True
    summaries = first(None)
    for read in readers:
        known = summaries[: haystack.num_rows]
        if np.count_nonzero(known[1:] == known[:-1]) < _TOLERABLE_TIE_SHARE * (len(known) - 1):
            return summaries, False
        summaries, used_bits = squeeze(summaries, varying_bits(summaries))
        words = read(None)
        words, num_bits = squeeze(words, varying_bits(words))
        count = min(num_bits, 64 - used_bits)
        if count:
            summaries <<= np.uint64(count)
            summaries |= words >> np.uint64(num_bits - count)
        if count < num_bits:
            return summaries, False
    return summaries, True
