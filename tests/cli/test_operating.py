"""The commands that look after a cluster."""

import contextlib
import os
import shutil
import socket
import sqlite3
from pathlib import Path

import pytest

import gridbatch
from gridbatch.cli import status
from tests.cli.support import eventually
from tests.client.support import local_cluster, numbers
from tests.storage.support import segments_of

pytestmark = pytest.mark.slow


def test_status_lists_the_live_workers(run, grid):
    addresses = sorted(worker.address for worker in grid.status().workers)
    facts = run("status --wait-workers 2 --json").json
    assert sorted(worker["address"] for worker in facts["workers"]) == addresses
    assert (len(addresses), facts["problem"], facts["dead_workers"]) == (2, None, [])
    shown = run("status").out
    assert "2 live" in shown and all(address in shown for address in addresses)


def test_waiting_ends_with_the_cause(run, grid, monkeypatch):
    monkeypatch.setattr(status, "WAIT_SECONDS", 1)
    assert "Waited 1 s for 3 workers" in run("status --wait-workers 3", status=1).err
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        error = run(f"status --wait-workers 1 --address {address}", status=1).err
        assert "Waited 1 s" in error and address in error
        assert address in run(f"ls --address {address}", status=1).err


@pytest.mark.parametrize("line", ["status --wait-workers 4", "drain w", "cancel j"])
def test_some_commands_ask_for_a_cluster(run, line):
    assert "needs a running cluster: give --address" in run(line, status=2).err


def test_a_token_file_is_used(run, grid):
    Path("token").write_text("x" * 32)
    assert "token" in run("ls --token-file token", status=1).err


def test_jobs_and_cancel(run, grid, tmp_path):
    def wait_for_ever(record):
        import threading

        threading.Event().wait()

    def states():
        return {job["id"]: job["state"] for job in run("jobs --json").json}

    numbers(grid, 1).count()
    done = grid.last_job.id
    stuck = grid.submit({"never": numbers(grid, 1).map(wait_for_ever)}).id
    assert (states()[done], states()[stuck]) == ("succeeded", "running")
    assert f"Did you mean '{stuck}'" in run(f"cancel {stuck[:-1]}", status=1).err
    assert "already succeeded" in run(f"cancel {done}", status=1).err
    assert run(f"cancel {stuck}").out == f"Job {stuck} is cancelled.\n"
    assert states()[stuck] == "cancelled" and grid.tables() == []


def test_jobs_says_why_one_failed(run, grid):
    with pytest.raises(gridbatch.JobError):
        numbers(grid, 1).map(lambda record: 1 / 0).count()
    assert "ZeroDivisionError" in run("jobs").out.splitlines()[-1]


def test_promise_6_fsck_fails_on_damage_and_has_it_repaired(run, grid, shared_cluster):
    (segment,) = segments_of(numbers(grid, 100).save("t")._node.table)
    assert run("fsck --json").json["is_healthy"]
    (replica,) = Path(shared_cluster.data_dir).glob(f"worker-0/**/{segment.id}.parquet")
    replica.write_bytes(replica.read_bytes()[::-1])
    assert "chunk 0 of table 't'" in run("fsck", status=1).out
    assert run("fsck").out.endswith("healthy.\n")


def test_drain_empties_a_worker_and_can_be_taken_back(run):
    def draining():
        return [w["address"] for w in run(f"status --json {at}").json["workers"] if w["draining"]]

    with local_cluster(workers=2, chunks=2, replicas=1) as cluster:
        at = f"--address {cluster.address}"
        run(f"load - --table t --index a {at}", stdin="a\n" + "\n".join(map(str, range(50))))
        worker = cluster.workers[0]
        assert "is empty" in run(f"drain {worker.address} {at}").out
        assert draining() == [worker.address]
        eventually(lambda: not list(Path(cluster.data_dir).glob("worker-0/**/*.parquet")))
        assert len(run(f"cat t {at}").rows) == 51
        with gridbatch.sync.connect(cluster.address) as grid:
            spread = numbers(grid, 40).distribute("id", chunks=8)
            ran_on = spread.map(lambda x: {"worker": os.getppid()}).collect()["worker"]
        assert set(ran_on.to_pylist()) == {cluster.workers[1].pid}
        run(f"drain {worker.address} --cancel {at}")
        assert draining() == []


def test_a_restored_backup_is_a_problem_until_it_is_accepted(run):
    Path("old.db").write_text("last night's")
    assert "no tables" in run("backup old.db", status=1).err
    assert Path("old.db").read_text() == "last night's"

    with gridbatch.sync.connect(slots=1) as grid:
        numbers(grid, 3).save("kept")
        assert "1 table" in run(f"backup old.db --address {grid.address}").out
        numbers(grid, 3).save("later")
    with contextlib.closing(sqlite3.connect("old.db")) as catalog:
        assert catalog.execute("pragma integrity_check").fetchall() == [("ok",)]
    shutil.rmtree(".gridbatch/namenode")
    Path(".gridbatch/namenode").mkdir()
    shutil.copy("old.db", ".gridbatch/namenode/catalog.sqlite3")

    assert "PROBLEM" in run("status").out
    run("fsck", status=1)
    run("fsck --accept-catalog")
    assert run("status --json").json["problem"] is None
    assert [table["name"] for table in run("ls --json").json] == ["kept"]
