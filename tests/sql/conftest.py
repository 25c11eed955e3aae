import pytest

import gridbatch


@pytest.fixture(scope="package")
def engine(tmp_path_factory):
    with gridbatch.sync.connect(data_dir=tmp_path_factory.mktemp("data"), slots=1) as grid:
        yield grid


@pytest.fixture
def grid(engine):
    """A blocking connection with no tables."""
    yield engine
    for name in engine.tables():
        engine.drop(name)
