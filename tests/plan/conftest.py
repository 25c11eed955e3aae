import pytest

from tests.plan.support import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def sales(bench):
    return bench.table(
        "sales",
        {"id": [1, 2, 3], "shop": [10, 20, 10], "n": [5, 0, 2]},
        {"id": [4, 5], "shop": [30, None], "n": [1, 4]},
    )


@pytest.fixture
def shops(bench):
    return bench.table("shops", {"shop": [10, 30, 40], "town": ["Oslo", "Lima", "Rome"]})
