"""Guessing from a sample how many different values a field has."""

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.kernels.groups import Groups

_SAMPLED_VALUES = 2048
_FEW_VALUES = 8


def guess_num_values(column: pa.Array) -> int:
    """For the whole table that this non-empty column is a part of, by Chao's estimator."""
    sample = gather(column, np.arange(0, len(column), len(column) // _SAMPLED_VALUES + 1))
    groups = Groups.by_hashing([sample], len(sample))
    num_runs = 1 + np.count_nonzero(groups.ids[1:] != groups.ids[:-1])
    if groups.count > _FEW_VALUES and num_runs < min(2 * groups.count, len(sample) // 2):
        return len(sample) ** 2  # Equal values lie together, so other parts have other values.
    once, twice = (int(np.count_nonzero(groups.size() == times)) for times in (1, 2))
    return groups.count + once * (once - 1) // (2 * twice + 2)
