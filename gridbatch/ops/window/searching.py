"""Runs of equal keys, and where many keys fall among sorted ones."""

import math

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags, Numbers, as_numbers
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import SortKeys

_MIN_KEYS_WORTH_SORTING_FOR = 256
_LOPSIDED = 3


def run_edges(starts: Flags) -> tuple[Numbers, Numbers]:
    """For each row, where its run starts and where the next one does."""
    edges = np.append(np.flatnonzero(starts), len(starts))
    sizes = np.diff(edges)
    return edges[:-1].repeat(sizes), edges[1:].repeat(sizes)


def places_among(
    known: SortKeys, sought: SortKeys, is_past: Flags, *, are_sorted: bool = True
) -> Numbers:
    """How many of the sorted keys precede each sought one, or where `is_past`, also equal it."""
    if not are_sorted and known.num_rows >= _MIN_KEYS_WORTH_SORTING_FOR:
        # A search that jumps about takes longer than a sort and a merge.
        order, places = sort_order(sought), np.empty(sought.num_rows, np.int64)
        places[order] = places_among(known, sought.take(order), is_past.take(order))
        return places
    is_merged = are_sorted and 0 < known.num_rows < _LOPSIDED**3 * sought.num_rows
    if is_merged and (words := _as_words(known, sought)) is not None:
        return _merged_places(words[0], words[1] + is_past)
    places, found = locate(known, sought, needles_sorted=are_sorted)
    found &= is_past
    if not found.any():
        return places
    return np.where(found, run_edges(known.starts())[1].take(places, mode="clip"), places)


def _as_words(*sides: SortKeys) -> list[Numbers] | None:
    """Integers that compare as the keys do, if the keys are integers in few enough bits."""
    fields = list(zip(*(side.columns for side in sides), strict=True))
    if any(c.null_count or not pa.types.is_signed_integer(c.type) for f in fields for c in f):
        return None
    numbers = [list(map(as_numbers, field)) for field in fields]
    lows = [min(int(each.min()) for each in field) for field in numbers]
    highs = [max(int(each.max()) for each in field) for field in numbers]
    sizes = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    if math.prod(sizes) >= 2**61:
        return None
    words: list[Numbers] = []
    for place, is_descending in enumerate(sides[0].descending):
        for side, values in enumerate(numbers[place]):
            digits = (
                np.int64(highs[place]) - values if is_descending else values - np.int64(lows[place])
            )
            if place:
                words[side] *= sizes[place]
                words[side] += digits
            else:
                words.append(digits)
    return words


def _merged_places(known: Numbers, sought: Numbers) -> Numbers:
    """`np.searchsorted`, where both ascend."""
    if len(known) * _LOPSIDED < len(sought):
        passed = np.searchsorted(sought, known, "right")
        return np.bincount(passed, minlength=len(sought) + 1)[:-1].cumsum()
    if len(sought) * _LOPSIDED < len(known):
        return np.searchsorted(known, sought)
    both = np.concatenate([sought, known])
    both += both
    both[: len(sought)] -= 1
    both.sort(kind="stable")  # It merges two sorted runs in one pass.
    places = np.flatnonzero((both.astype(np.uint8) & 1).view(np.bool_))
    places -= np.arange(len(sought))
    return places
