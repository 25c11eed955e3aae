import pytest

from tests.net.nodes import Network


@pytest.fixture
async def network():
    async with Network() as made:
        yield made
