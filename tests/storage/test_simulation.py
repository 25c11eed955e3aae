from collections import Counter

import pytest

from gridbatch.storage.namenode import erasure, inquest
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.holds import Holds
from gridbatch.storage.namenode.keepers import Keepers
from gridbatch.storage.namenode.repair import Repair
from gridbatch.storage.namenode.table_edit import TableEdit
from tests.storage.change_simulation import ChangeSimulation
from tests.storage.recovery_simulation import RecoverySimulation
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


def test_racing_changes_and_faults_leave_every_kept_version_right():
    seen = sum((simulate(seed, ChangeSimulation) for seed in range(25)), Counter())
    for event in ("edit", "refused edit", "compact", "revert", "erase", "refused erase"):
        assert seen[event] > 10, event


@pytest.mark.parametrize(
    ("owner", "method", "fault"),
    [
        (TableEdit, "_check_unchanged", lambda *_: None),
        (Holds, "adopt", lambda *_: False),
        (erasure, "_holds_to_end", lambda *_: []),
    ],
)
def test_the_simulation_of_changes_notices_faulty_logic(monkeypatch, owner, method, fault):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises((AssertionError, KeyError)):
        for seed in range(20):
            simulate(seed, ChangeSimulation)


def test_a_name_node_that_loses_its_disk_comes_back_with_every_acknowledged_commit():
    seen = sum((simulate(seed, RecoverySimulation) for seed in range(20)), Counter())
    for event in ("recoveries without a worker", "recoveries that waited", "commits cut short"):
        assert seen[event] > 5, event


@pytest.mark.parametrize(
    ("owner", "method", "fault"),
    [
        (Keepers, "is_uncopied", lambda *_: False),
        (Keepers, "note", lambda *_: None),
        (inquest, "position_of", lambda generation, *_: (generation,)),
        (inquest, "next_generation", lambda _: 0),
    ],
)
def test_the_simulation_notices_faulty_recovery(monkeypatch, owner, method, fault):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises(AssertionError):
        for seed in range(30):
            simulate(seed, RecoverySimulation)
