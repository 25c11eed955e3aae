"""The model's clock is made up, so these times are worked out and not measured."""

from dataclasses import replace

import pytest

from bench.cluster_model import Hardware, Simulation, TaskCost, spread_chunks
from gridbatch.model.graph import JobGraph, Stage, StageInput, TableInput
from gridbatch.model.tables import TableVersion

NODES = 4
CHUNK_BYTES = 1000
IDEAL = Hardware(NODES, link=1e12)
TABLE = TableVersion(
    "table", "table", 1, b"", None, spread_chunks(NODES, NODES, NODES, NODES * CHUNK_BYTES), 1
)
SCAN = Stage("scan", NODES, b"", table_inputs=(TableInput(0),), num_parts=NODES)
MERGE = Stage("merge", NODES, b"", stage_inputs=(StageInput(0, part_per_task=True),))


def simulate(hardware, stages, costs):
    return Simulation(hardware, JobGraph("job", "", (TABLE,), stages), costs).run(0.01)


@pytest.mark.parametrize(
    ("limits", "seconds"), [({}, 2), ({"shared_cores": 1}, 8), ({"disk": 250}, 2 + 4)]
)
def test_a_scan_moves_nothing_and_waits_for_cores_and_disks(limits, seconds):
    outcome = simulate(replace(IDEAL, **limits), (SCAN,), [TaskCost(2, 0)])
    assert outcome.bytes_moved == 0
    assert outcome.seconds == pytest.approx(seconds, abs=0.05)


@pytest.mark.parametrize(
    ("limits", "seconds"), [({"link": 100}, 7.5), ({"link": 100, "core_network": 200}, 15)]
)
def test_a_shuffle_moves_all_but_each_nodes_share_through_its_narrowest_point(limits, seconds):
    costs = [TaskCost(0, CHUNK_BYTES), TaskCost(0, 0)]
    outcome = simulate(replace(IDEAL, **limits), (SCAN, MERGE), costs)
    assert outcome.bytes_moved == (NODES - 1) * CHUNK_BYTES
    assert outcome.seconds == pytest.approx(seconds, abs=0.05)
