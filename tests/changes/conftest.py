import pytest

import gridbatch


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with gridbatch.sync.connect(data_dir=tmp_path_factory.mktemp("changes"), debug=True) as grid:
        yield grid


@pytest.fixture
def grid(engine):
    """A blocking connection to an engine in this process, with no tables."""
    yield engine
    for name in engine.tables():
        engine.drop(name)
