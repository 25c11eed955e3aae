"""Finding where keys fall among sorted keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_numbers
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.keys.words import squeeze, varying_bits, word_readers

_FEW_NEEDLES_RATIO = 64
_FEW_KEYS_RATIO = 6
_FEW_KEYS = 32
_FEW_PLAIN_NEEDLES_RATIO = 16
_TOLERABLE_TIE_SHARE = 0.05


def locate(
    haystack: SortKeys, needles: SortKeys, *, needles_sorted: bool = False
) -> tuple[Numbers, Flags]:
    """For each needle, how many of the sorted keys precede it, and whether the next equals it.

    One word that sums up each key narrows the search, nearly always to one candidate or none.
    Comparing whole keys then settles it.
    """
    count = needles.num_rows
    if not haystack.num_rows:
        return np.zeros(count, np.int64), np.zeros(count, np.bool_)
    if count * _FEW_PLAIN_NEEDLES_RATIO < haystack.num_rows and _is_plain(haystack, needles):
        places = as_numbers(pc.search_sorted(haystack.columns[0], needles.columns[0]), np.int64)
        return places, haystack.take(places.clip(0, haystack.num_rows - 1)).equals(needles)
    if count * _FEW_NEEDLES_RATIO < haystack.num_rows:
        everywhere = np.zeros(count, np.int64), np.full(count, haystack.num_rows)
        return _bisect(haystack, needles, *everywhere)

    if (
        needles_sorted
        and haystack.num_rows * _FEW_KEYS_RATIO < count
        and _are_plain(haystack, needles)
    ):
        known, sought = (as_numbers(keys.columns[0]) for keys in (haystack, needles))
        ends = np.searchsorted(sought, known, "right")
        places = np.repeat(np.arange(len(known) + 1), np.diff(ends, prepend=0, append=count))
        return places, known.take(places, mode="clip") == sought

    summaries, is_exact = _summarize(haystack, needles, needles_sorted)
    sought, known = summaries[:count], summaries[count:]
    if needles_sorted:
        # A stable sort merges two sorted runs in one pass, and leaves a needle before its equals.
        places = np.flatnonzero(np.argsort(summaries, kind="stable") < count) - np.arange(count)
    elif len(known) <= _FEW_KEYS < count:
        # A comparison with each is quicker than a search, whose branches cannot be foreseen.
        places = np.zeros(count, np.uint8)
        for word in known:
            places += (sought > word).view(np.uint8)
        places = places.astype(np.int64)
    else:
        places = np.searchsorted(known, sought)
    found = known.take(places, mode="clip") == sought
    if is_exact:
        return places, found

    # The first candidate is nearly always the match, so it is tried before any search.
    rows = np.flatnonzero(found)
    rows = rows[~haystack.take(places[rows]).equals(needles.take(rows))]
    ends = np.searchsorted(known, sought[rows], "right")
    places[rows], found[rows] = _bisect(haystack, needles.take(rows), places[rows], ends)
    return places, found


def _is_plain(haystack: SortKeys, needles: SortKeys) -> bool:
    """Whether Arrow's own search gives the keys' order."""
    if list(haystack.descending) != [False]:
        return False
    (known,), (sought,) = haystack.columns, needles.columns
    return not (known.null_count or sought.null_count or pa.types.is_decimal(known.type))


def _are_plain(*sides: SortKeys) -> bool:
    return all(
        list(keys.descending) == [False]
        and pa.types.is_integer(keys.columns[0].type)
        and not keys.columns[0].null_count
        for keys in sides
    )


def _bisect(
    haystack: SortKeys, needles: SortKeys, floor: Numbers, ceiling: Numbers
) -> tuple[Numbers, Flags]:
    """`locate` by comparing whole keys, each needle within a non-empty range of its own."""
    places, found = np.empty(needles.num_rows, np.int64), np.zeros(needles.num_rows, np.bool_)
    rows = np.arange(needles.num_rows)
    while len(rows):
        middle = (floor + ceiling - 1) >> 1
        probes, sought = haystack.take(middle), needles.take(rows)
        found[rows[probes.equals(sought)]] = True
        is_beyond = probes.precedes(sought)
        floor = np.where(is_beyond, middle + 1, floor)
        ceiling = np.where(is_beyond, ceiling, middle)
        places[rows] = floor
        unsettled = np.flatnonzero(floor < ceiling)
        rows, floor, ceiling = rows[unsettled], floor[unsettled], ceiling[unsettled]
    return places, found


def _summarize(haystack: SortKeys, needles: SortKeys, needles_sorted: bool) -> tuple[Numbers, bool]:
    """Words that never contradict the keys' order, the needles' first, and whether they say all."""
    both = SortKeys.concatenate([needles, haystack])
    ends = np.array([0, needles.num_rows - 1, needles.num_rows, both.num_rows - 1])
    readers = word_readers(both, ends if needles_sorted else None)
    first = next(readers, None)
    if first is None:
        return np.zeros(both.num_rows, np.uint64), True
    summaries = first(None)
    for read in readers:
        known = summaries[needles.num_rows :]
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
