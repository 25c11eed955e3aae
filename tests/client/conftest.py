import pytest

import gridbatch
from tests.client.support import local_cluster


@pytest.fixture(scope="session")
def embedded_grid(tmp_path_factory):
    with gridbatch.sync.connect(data_dir=tmp_path_factory.mktemp("embedded"), slots=2) as grid:
        yield grid


@pytest.fixture
def grid(embedded_grid):
    """A blocking connection to an embedded cluster with no tables."""
    yield embedded_grid
    for name in embedded_grid.tables():
        embedded_grid.drop(name)


@pytest.fixture(scope="session")
def four_workers():
    with local_cluster(workers=4, chunks=8, replicas=2) as cluster:
        yield cluster


@pytest.fixture
def remote_grid(four_workers):
    """A blocking connection to four workers with no tables."""
    with gridbatch.sync.connect(four_workers.address) as grid:
        yield grid
        for name in grid.tables():
            grid.drop(name)
