import pytest

import gridbatch


@pytest.fixture(scope="package")
def grid(tmp_path_factory):
    with gridbatch.sync.connect(data_dir=tmp_path_factory.mktemp("data"), slots=1) as grid:
        yield grid
