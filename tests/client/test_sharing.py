"""Several programs, each a real process, on one data folder."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import gridbatch
from gridbatch.cluster.launch.folders import read_holder
from tests.cli.support import eventually, finished
from tests.client.support import column, numbers

pytestmark = pytest.mark.slow

PROGRAM = """
import sys, gridbatch, helper

print("loaded", flush=True)
sys.stdin.readline()
with gridbatch.sync.connect(data_dir=sys.argv[1], slots=2) as grid:
    grid.read("input.csv").map(helper.sign).save("visits", mode="append")
    print(grid.address, flush=True)
    if sys.stdin.readline():
        grid.table("visits").limit(1).map(helper.hang).save("never")
"""
HELPER = """
import threading

def sign(x):
    return {{"visit": f"{{x.name}} {name} {{open('note.txt').read()}}"}}

def hang(x):
    print("hanging")
    threading.Event().wait()
"""


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "données"
    eventually(lambda: read_holder(tmp_path / "données") is None)


@contextlib.contextmanager
def programs(folder, names):
    """Each has its own files and module, of the same names. They all connect at one moment."""
    with contextlib.ExitStack() as stack:
        started = []
        for name in names:
            home = folder.with_name(name)
            home.mkdir()
            (home / "helper.py").write_text(HELPER.format(name=name))
            (home / "input.csv").write_text(f"name\n{name}\n")
            (home / "note.txt").write_text(name)
            program = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, folder],
                cwd=home,
                env=os.environ | {"GRIDBATCH_SHARED": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            started.append(stack.enter_context(program))
            stack.callback(program.kill)
        assert all(program.stdout.readline() == "loaded\n" for program in started)
        for program in started:
            print(file=program.stdin, flush=True)
        yield started


def engine_processes(folder):
    engine = psutil.Process(int(read_holder(folder).pid))
    return [engine, *engine.children()]


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_promise_10_programs_that_start_together_get_one_engine_which_ends_after_the_last(folder):
    with programs(folder, "abc") as (*early, last):
        addresses = {program.stdout.readline() for program in (*early, last)}
        assert addresses == {f"{read_holder(folder).address}\n"}
        engine = engine_processes(folder)
        for program in early:
            assert program.communicate() == ("", "") and program.returncode == 0
        visits = finished("cat", "visits", "--data-dir", folder).out.splitlines()
        assert sorted(visits) == ["a a a", "b b b", "c c c", "visit"]
        assert last.communicate() == ("", "")
    eventually(lambda: all(map(has_ended, engine)))
    assert sorted(path.name for path in folder.iterdir()) == ["master", "namenode", "worker-0"]


def test_killing_the_program_that_started_it_harms_no_other(folder):
    with programs(folder, "a") as (first,):
        print("hang", file=first.stdin, flush=True)
        address = first.stdout.readline().strip()
        assert first.stdout.readline().startswith("hanging")
        with gridbatch.sync.connect(data_dir=folder) as grid:
            os.killpg(first.pid, signal.SIGKILL)
            eventually(lambda: grid.jobs()[-1].state == "cancelled")
            numbers(grid, 3).save("later")
            assert (grid.address, grid.tables()) == (address, ["later", "visits"])


def test_a_killed_engine_is_replaced_by_the_next_program(folder):
    with programs(folder, "a") as (first,):
        first.stdout.readline()
        engine = engine_processes(folder)
        engine[0].kill()
        eventually(lambda: all(map(has_ended, engine)))
    with gridbatch.sync.connect(data_dir=folder, shared=True) as grid:
        assert column(grid.table("visits"), "visit") == ["a a a"]


def test_those_who_cannot_join_are_told_why(folder, monkeypatch):
    with (
        gridbatch.sync.connect(data_dir=folder, slots=1),
        pytest.raises(gridbatch.StorageError, match="start it with shared=True"),
    ):
        gridbatch.sync.connect(data_dir=folder, shared=True)
    with gridbatch.sync.connect(data_dir=folder, shared=True, slots=1):
        with pytest.raises(gridbatch.AuthenticationError, match="with another token"):
            gridbatch.sync.connect(data_dir=folder, token="another user's")
        with pytest.raises(gridbatch.StorageError, match="That is a shared engine"):
            gridbatch.sync.connect(data_dir=folder, debug=True)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(gridbatch.StorageError, match="only its own user can join"):
            gridbatch.sync.connect(data_dir=folder)


def test_sharing_is_refused_where_it_has_no_meaning(monkeypatch):
    with pytest.raises(gridbatch.UsageError, match="shared applies only to an embedded"):
        gridbatch.connect("127.0.0.1:1", shared=True)
    with pytest.raises(gridbatch.UsageError, match="cannot be shared"):
        gridbatch.connect(debug=True, shared=True)
    monkeypatch.setenv("GRIDBATCH_SHARED", "please")
    with pytest.raises(gridbatch.UsageError, match="must be 1 or 0"):
        gridbatch.connect()
