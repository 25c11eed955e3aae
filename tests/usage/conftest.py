import pytest

from tests.client.conftest import embedded_grid, four_workers, grid, remote_grid

__all__ = ["embedded_grid", "four_workers", "grid", "remote_grid"]


@pytest.fixture
def left(grid):
    """A repeated key, a null key and a null value."""
    values = [(1, "a", 10), (2, "b", None), (None, "c", 30), (1, "d", 40)]
    return grid.from_records(dict(zip(("id", "v", "n"), row, strict=True)) for row in values)


@pytest.fixture
def right(grid):
    return grid.from_records([{"id": 1, "w": "x"}, {"id": 3, "w": "y"}, {"id": None, "w": "z"}])
