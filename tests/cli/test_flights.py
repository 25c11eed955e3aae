"""The main job on real data: index once, then join in another program with no shuffle."""

import contextlib
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import gridbatch
from tests.cli.support import finished, started
from tests.isolation import isolated

pytestmark = pytest.mark.slow

FLIGHT_KEY = "year,month,day,carrier,flight"


def check_duplicates(flights_dir, *flags):
    path = flights_dir / "flights.csv"
    header, *found = finished("duplicates", path, "--by", FLIGHT_KEY, *flags).rows
    positions = [header.index(name) for name in FLIGHT_KEY.split(",")]
    assert len(found) == 48
    assert set(Counter(tuple(row[at] for at in positions) for row in found).values()) == {2}


def load_both(flights_dir, *flags):
    for name in ("flights", "planes"):
        finished("load", flights_dir / f"{name}.csv", "--table", name, "--index", "tailnum", *flags)


def check_join(*address):
    with gridbatch.sync.connect(*address) as grid:
        assert grid.table("flights").join(grid.table("planes")).count() == 284_170
        assert (grid.last_job.bytes_shuffled, grid.last_job.bytes_read_remote) == (0, 0)


def loopback_bytes():
    (line,) = [line for line in Path("/proc/net/dev").read_text().splitlines() if " lo:" in line]
    return int(line.partition(":")[2].split()[0])


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flights_have_48_duplicates(flights_dir, tmp_path):
    check_duplicates(flights_dir)
    assert not list(tmp_path.iterdir())


def test_promise_1_tables_that_one_program_indexed_join_in_place_in_another(flights_dir):
    load_both(flights_dir)
    check_join()


@isolated
@pytest.mark.timeout(900)
@pytest.mark.parametrize("replicas", [1, 3])
def test_promise_1_the_kernel_sees_next_to_no_traffic_in_a_join(flights_dir, replicas):
    master = "127.0.0.1:7400"  # The default ports are this namespace's own.
    at = ("--address", master)
    roles = [*[("worker", "--slots", 1)] * 4, ("master",), ("namenode", "--replicas", replicas)]
    with contextlib.ExitStack() as stack:
        waiting = stack.enter_context(started("status", "--wait-workers", 4, *at))
        for role in roles:
            stack.enter_context(started("node", "--role", *role, stderr=subprocess.DEVNULL))
        assert "4 live" in "".join(waiting.communicate())
        check_duplicates(flights_dir, *at)

        at_start = loopback_bytes()
        load_both(flights_dir, *at)
        after_loading = loopback_bytes()
        check_join(master)
        joining, loading = loopback_bytes() - after_loading, after_loading - at_start
        assert joining < loading / 100, (joining, loading)

        assert {table["replicas"] for table in finished("ls", "--json", *at).json} == {replicas}
        finished("fsck", *at)
