"""Levenshtein's distance in characters, for many pairs of texts at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar
from gridbatch.columns.kernels.substrings import text_bytes
from gridbatch.expr.plain import TEXT, plain

_CELLS_AT_A_TIME = 2**17


class _Characters:
    def __init__(self, texts: pa.Array) -> None:
        texts = pc.coalesce(texts, scalar("", texts.type))
        joined = text_bytes(texts)[0].tobytes().decode() + " "
        self._codes = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        self.lengths = as_numbers(pc.utf8_length(texts)).astype(np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def grid(self, rows: Numbers) -> Numbers:
        """A column for each of those texts. What lies past a text's end is arbitrary."""
        places = np.arange(self.lengths[rows].max())[:, None] + self._starts[rows]
        return self._codes.take(places, mode="clip")


def _edit_distance(left: pa.Array, right: pa.Array) -> pa.Array:
    a, b = _Characters(left), _Characters(right)
    distances = np.zeros(len(left), np.int64)
    # Pairs of like lengths go together, so that one long text does not widen every grid.
    size_classes = np.frexp(np.maximum(a.lengths, b.lengths))[1]
    for size_class in np.unique(size_classes).tolist():
        members = np.flatnonzero(size_classes == size_class)
        step = max(1, _CELLS_AT_A_TIME >> size_class)
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            distances[rows] = _distances(a, b, rows)
    return as_arrow(distances, null_flags(left) | null_flags(right))


def _distances(a: _Characters, b: _Characters, rows: Numbers) -> Numbers:
    """`costs[j]` is the distance to the first j characters of `b`, less j.

    With that taken off, insertions are free, and so a running minimum.
    """
    targets, a_lengths, b_lengths = b.grid(rows), a.lengths[rows], b.lengths[rows]
    costs = np.zeros((len(targets) + 1, len(rows)), np.int32)
    distances = b_lengths.copy()
    for count, characters in enumerate(a.grid(rows), 1):
        costs[1:] = np.minimum(costs[1:] + 1, costs[:-1] - (targets == characters))
        costs[0] = count
        np.minimum.accumulate(costs, out=costs)
        done = np.flatnonzero(a_lengths == count)
        distances[done] += costs[b_lengths[done], done]
    return distances


FUNCTIONS = (plain("str.edit_distance", _edit_distance, [TEXT, TEXT], gives=pa.int64()),)
