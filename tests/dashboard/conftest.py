import pytest

import gridbatch


@pytest.fixture(scope="package")
def token():
    return "the token of the page tests"


@pytest.fixture(scope="module")
def grid(tmp_path_factory, token):
    """An embedded cluster that serves its page."""
    folder = tmp_path_factory.mktemp("page")
    with gridbatch.sync.connect(data_dir=folder, slots=1, token=token, http="127.0.0.1:0") as grid:
        yield grid
