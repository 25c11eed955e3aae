import pytest
import pytest_asyncio

from tests.cluster.holds import Gate
from tests.cluster.lab import open_lab


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_lab():
    async with open_lab() as lab:
        yield lab


@pytest_asyncio.fixture(loop_scope="module")
async def lab(shared_lab):
    """For a module whose tests are marked `asyncio(loop_scope="module")`."""
    yield shared_lab
    await shared_lab.mend()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
