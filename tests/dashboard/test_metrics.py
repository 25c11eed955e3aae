import re
import subprocess
import sys
from pathlib import Path

import pytest

import gridbatch
from tests.client.support import local_cluster, numbers
from tests.dashboard.visitor import fetch, held_until, scrape, scrape_until

AWKWARD_NAME = 'a "b" \\n} é'
MANUAL = Path(__file__).parents[2] / "docs" / "monitoring.md"


def test_jobs_and_tables_are_counted_once(grid, tmp_path):
    link, gate = grid.page_url, tmp_path / "gate"
    held = numbers(grid, 50).map(held_until(gate), schema={"id": "int64"})
    job = grid.submit({AWKWARD_NAME: held.distribute("id")})
    (worker,) = grid.status().workers
    busy = scrape_until(link, ("gridbatch_worker_tasks_running", worker.id, worker.address), 1)
    assert busy["gridbatch_jobs_running",] == 1 and busy["gridbatch_tasks_unfinished",] > 16
    assert busy["gridbatch_worker_memory_limit_bytes", worker.id, worker.address] == (
        worker.memory_bytes
    )
    gate.touch()
    table = job.wait()[AWKWARD_NAME].describe()
    shuffled = grid.last_job.bytes_shuffled
    with pytest.raises(gridbatch.JobError):
        numbers(grid, 1).map(lambda x: 1 / 0).count()
    for samples in (scrape(link), scrape(link)):
        assert samples["gridbatch_jobs_running",] == 0
        assert samples["gridbatch_jobs_ended_total", "succeeded"] == 1
        assert samples["gridbatch_jobs_ended_total", "failed"] == 1
        assert samples["gridbatch_shuffled_bytes_total",] == shuffled > 0
        assert samples["gridbatch_table_records", AWKWARD_NAME] == 50
        assert samples["gridbatch_table_size_bytes", AWKWARD_NAME] == table.num_bytes


def test_counters_start_from_zero_whatever_the_history(grid, token):
    assert numbers(grid, 1).map(dict).count() == 1
    with gridbatch.sync.connect(grid.address, token=token, http="127.0.0.1:0") as later:
        assert scrape(later.page_url)["gridbatch_jobs_ended_total", "succeeded"] == 0


def test_the_manual_lists_every_metric(grid, token):
    served = re.findall(r"# TYPE (\w+)", fetch(grid.page_url, "/metrics", bearer=token).text)
    assert set(served) == set(re.findall(r"\bgridbatch_\w+", MANUAL.read_text()))


@pytest.mark.slow
def test_a_dead_worker_and_a_dead_name_node_show():
    with (
        local_cluster(workers=1, dead_after=5) as cluster,
        gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid,
    ):
        numbers(grid, 5).save("t")
        (worker,) = grid.status().workers
        cluster.workers[0].process.kill()
        samples = scrape_until(grid.page_url, ("gridbatch_table_lost_chunks", "t"), 1)
        assert samples["gridbatch_worker_up", worker.id, worker.address] == 0
        cluster.namenode.process.kill()
        samples = scrape_until(grid.page_url, ("gridbatch_namenode_up",), 0)
        assert samples["gridbatch_workers", "dead"] == 1
        assert ("gridbatch_table_records", "t") not in samples


@pytest.mark.slow
def test_copies_that_no_worker_is_left_to_hold_are_a_warning_everywhere():
    with (
        local_cluster(workers=3, dead_after=5) as cluster,
        gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid,
    ):
        numbers(grid, 5).save("t")
        scrape_until(grid.page_url, ("gridbatch_table_replicas_live", "t"), 3)
        for worker in cluster.workers[1:]:
            worker.process.kill()
        samples = scrape_until(grid.page_url, ("gridbatch_table_replicas_live", "t"), 1)
        assert samples["gridbatch_table_replicas_wanted", "t"] == 3
        assert samples["gridbatch_table_under_replicated_chunks", "t"] == 1
        for command in ("status", "fsck"):
            line = [sys.executable, "-m", "gridbatch", command, "--address", cluster.address]
            shown = subprocess.run(line, check=True, capture_output=True, text=True).stdout
            assert "Warning: Table 't' has 1 of 3 replicas." in shown
