import pytest

from gridbatch.storage.namenode import repair
from gridbatch.storage.namenode import state as name_state
from tests.storage.rig import Rig


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    """Nodes for the test to start. They report often, and are never taken for dead by accident."""
    monkeypatch.setattr(name_state, "_MAX_HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(repair, "TRIM_DELAY_SECONDS", 0.1)
    async with Rig(tmp_path, dead_after_seconds=600) as rig:
        yield rig
