import pytest

import gridbatch
from tests.client.support import local_cluster


@pytest.fixture(scope="module", params=["embedded", "cluster"])
def connection(request, tmp_path_factory):
    """Embedded executors read the files themselves, while a cluster's client uploads them."""
    if request.param == "embedded":
        with gridbatch.sync.connect(data_dir=tmp_path_factory.mktemp("data"), slots=1) as grid:
            yield grid
    else:
        with local_cluster(workers=2) as cluster, gridbatch.sync.connect(cluster.address) as grid:
            yield grid


@pytest.fixture
def grid(connection):
    yield connection
    for name in connection.tables():
        connection.drop(name)
