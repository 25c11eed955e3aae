"""Guessing from a sample how many different values a field has."""

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers, as_numbers
from gridbatch.columns.keys.hashing import scramble

_SAMPLED_VALUES = 2048
_FEW_VALUES = 8


def sampled_rows(num_rows: int, step: int) -> Numbers:
    """One row of every `step`, at uneven places so that a pattern in the data cannot hide."""
    starts = np.arange(0, num_rows - step + 1, step)
    return starts + (scramble(starts.astype(np.uint64)) % np.uint64(step)).view(np.int64)


def guess_num_values(column: pa.Array) -> int:
    """For the whole table that this non-empty column is a part of, by Chao's estimator."""
    sample = gather(column, sampled_rows(len(column), len(column) // _SAMPLED_VALUES + 1))
    codes = as_numbers(sample.dictionary_encode(null_encoding="encode").indices)
    sizes = np.bincount(codes)
    num_runs = 1 + np.count_nonzero(codes[1:] != codes[:-1])
    if len(sizes) > _FEW_VALUES and num_runs < min(2 * len(sizes), len(sample) // 2):
        return len(sample) ** 2  # Equal values lie together, so other parts have other values.
    once, twice = (int(np.count_nonzero(sizes == times)) for times in (1, 2))
    return len(sizes) + once * (once - 1) // (2 * twice + 2)
