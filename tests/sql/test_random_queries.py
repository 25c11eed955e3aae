import pytest

from tests.sql.random_queries import differences


@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(100, 200), marks=pytest.mark.slow)], ids=str
)
def test_answers_are_duckdbs(seeds, tmp_path):
    outcomes = list(differences(seeds, tmp_path))
    assert [each for each in outcomes if each[2] not in (None, "skipped")] == []
    assert sum(difference is None for _, _, difference in outcomes) > 0.9 * len(seeds)
