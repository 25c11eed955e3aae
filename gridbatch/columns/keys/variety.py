"""Guessing from a sample how many different values a field has."""

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Numbers
from gridbatch.columns.kernels.groups import Groups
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
    groups = Groups.by_hashing([sample], len(sample))
    num_runs = 1 + np.count_nonzero(groups.ids[1:] != groups.ids[:-1])
    if groups.count > _FEW_VALUES and num_runs < min(2 * groups.count, len(sample) // 2):
        return len(sample) ** 2  # Equal values lie together, so other parts have other values.
    once, twice = (int(np.count_nonzero(groups.size() == times)) for times in (1, 2))
    return groups.count + once * (once - 1) // (2 * twice + 2)
