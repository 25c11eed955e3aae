"""Each argument of `connect`, and the variable or default that stands in for it."""

import contextlib
import os
import pty
import stat
import subprocess
import sys

import pytest

import gridbatch
from gridbatch.net.credentials import default_token_file
from gridbatch.sync import connect
from tests.client.support import numbers

pytestmark = pytest.mark.slow

HELD_JOB = """
import os, sys, time, gridbatch

def hold(record):
    while not os.path.exists(gate):
        time.sleep(0.02)

gate = os.path.abspath("gate")
with gridbatch.sync.connect(slots=1) as grid:
    grid.from_records([{"n": 1}]).map(hold).count()
assert "aiohttp" not in sys.modules
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_address_comes_from_the_argument_then_the_environment(monkeypatch):
    with connect(data_dir="a") as first, connect(data_dir="b") as second:
        monkeypatch.setenv("GRIDBATCH_ADDRESS", first.address)
        with connect() as by_variable, connect(second.address) as by_argument:
            assert by_variable.status().cluster_id == first.status().cluster_id
            assert by_argument.status().cluster_id == second.status().cluster_id
            assert by_argument.page_url is None
        for name, value in {"data_dir": "c", "slots": 1, "memory": "1GiB", "debug": True}.items():
            with pytest.raises(gridbatch.UsageError, match=f"{name} .*GRIDBATCH_ADDRESS"):
                connect(**{name: value})
    with pytest.raises(gridbatch.UnreachableError):
        connect()


def test_the_folder_comes_from_the_argument_then_the_environment(tmp_path, monkeypatch):
    def holds(folder, **options):
        with connect(**options) as grid:
            with pytest.raises(gridbatch.StorageError, match=f"{os.getpid()}.*{grid.address}"):
                connect(data_dir=folder)
            return os.listdir(tmp_path) == [folder]

    assert holds(".gridbatch")
    monkeypatch.setenv("GRIDBATCH_DATA_DIR", "by-variable")
    assert holds("by-variable")
    assert holds("by-argument", data_dir="by-argument")
    assert os.listdir(tmp_path) == []


def test_slots_and_memory_reach_the_worker():
    with connect(slots=3, memory="2GiB") as grid:
        assert [(each.slots, each.memory_bytes) for each in grid.status().workers] == [(3, 2**31)]
    with connect() as grid:
        assert grid.status().workers[0].slots == len(os.sched_getaffinity(0))


def test_the_token_comes_from_the_argument_the_environment_or_a_new_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with connect() as grid:
        assert stat.S_IMODE(default_token_file().stat().st_mode) == 0o600
        monkeypatch.setenv("GRIDBATCH_TOKEN", "another")
        with pytest.raises(gridbatch.AuthenticationError):
            connect(grid.address)
        with connect(grid.address, token=default_token_file().read_text()) as second:
            assert second.tables() == []


def test_the_link_rate_shapes_the_link_that_carries_the_clients_traffic():
    with connect(link_rate="250Mbit") as grid:
        link = grid._session.link
        before = link.bytes_sent
        grid.tables()
        assert link.bytes_per_second == 250e6 / 8 and link.bytes_sent > before


def test_debug_runs_functions_in_this_process_one_at_a_time():
    with connect(debug=True, slots=4) as grid:
        pids = numbers(grid, 4).rechunk(4).map(lambda _: {"pid": os.getpid()}).collect()["pid"]
        assert pids.to_pylist() == [os.getpid()] * 4
        assert grid.status().workers[0].slots == 1


def test_progress_shows_on_a_terminal_and_aiohttp_stays_unloaded(tmp_path):
    near, far = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with (
        open(near, "rb", buffering=0) as screen,
        subprocess.Popen([sys.executable, "-c", HELD_JOB], stderr=far, env=environment) as program,
    ):
        os.close(far)
        shown = b""
        try:
            while b"0/1" not in shown:
                shown += screen.read(4096)
        finally:
            (tmp_path / "gate").touch()
        with contextlib.suppress(OSError):  # How a terminal ends.
            screen.readall()
    assert program.returncode == 0


def test_progress_is_off_elsewhere_unless_asked_for():
    assert not gridbatch.connect()._session.settings.shows_progress
    assert gridbatch.connect(progress=True)._session.settings.shows_progress


@pytest.mark.parametrize(
    "options",
    [
        {"address": "7400"},
        {"address": ("127.0.0.1", 7400)},
        {"http": True},
        {"http": "7480"},
        {"slots": 0},
        {"memory": "lots"},
        {"memory": 2},
        {"link_rate": "fast"},
        {"link_rate": 0},
        {"token": " "},
    ],
)
def test_a_wrong_argument_is_refused_and_leaves_nothing(tmp_path, options):
    with pytest.raises(gridbatch.UsageError):
        connect(**options)
    assert os.listdir(tmp_path) == []
