from collections import Counter

import pytest

from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.repair import Repair
from tests.storage.simulation import simulate


def test_random_faults_lose_nothing_and_heal_to_full_replication_and_co_location():
    seen = sum(map(simulate, range(200)), Counter())
    for event in ("create", "append", "replace", "compact", "lost disks", "damaged replicas"):
        assert seen[event] > 20, event


@pytest.mark.parametrize(
    ("owner", "method", "fault"),
    [
        (Repair, "_copy_orders", lambda *_: ()),
        (Repair, "_trim", lambda self, segment, homes, spares, now: self._delete(segment, homes)),
        (Repair, "_review_stray", lambda *_: None),
        (Catalog, "_update_hold", lambda *_: None),
    ],
)
def test_the_simulation_notices_faulty_logic(monkeypatch, owner, method, fault):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises(AssertionError):
        for seed in range(20):
            simulate(seed)
