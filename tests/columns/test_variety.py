"""Guesses at the number of different values."""

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.keys.variety import guess_num_values


@pytest.mark.parametrize("num_values", [1, 3, 100, 5000, 100_000])
def test_a_guess_is_near_even_for_more_values_than_records(num_values):
    numbers = np.random.default_rng(0).integers(num_values, size=30_000)
    assert guess_num_values(pa.array(numbers).cast(pa.string())) == pytest.approx(
        num_values, rel=0.5
    )


def test_values_that_come_in_runs_are_not_taken_for_few():
    assert guess_num_values(pa.array(np.arange(30_000) // 1000)) > 100_000
