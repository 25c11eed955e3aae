"""The command as a process: its imports, signals, pipes, terminal and working folder."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import termios
import threading

import pyarrow as pa
import pytest
from typer.main import get_command

import gridbatch
from gridbatch.cli.main import app
from tests.cli.support import eventually, finished, started
from tests.client.support import local_cluster, numbers

pytestmark = pytest.mark.slow


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from gridbatch.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "duplicates" in done.stdout
    heavy = {"pyarrow", "numpy", "pandas", "rich", "aiohttp", "asyncio", "uvloop", "sqlite3", "ssl"}
    assert "typer" in done.stderr.split() and not heavy & set(done.stderr.split())


@pytest.mark.parametrize("name", get_command(app).commands)
def test_every_command_has_help_with_an_example(run, name):
    assert f"\n    gridbatch {name}" in run(f"{name} --help").out


@pytest.mark.parametrize(
    ("line", "status"),
    [("ls", 0), ("status", 0), ("jobs", 0), ("fsck", 0), ("describe t", 1), ("cat t", 1)],
)
def test_looking_leaves_no_folder(run, tmp_path, line, status):
    run(line, status=status)
    assert not list(tmp_path.iterdir())


def test_a_search_of_files_works_while_another_program_holds_the_data_folder(run):
    with gridbatch.sync.connect(slots=1) as holder:
        assert run("duplicates - --by a --slots 1", stdin="a\n1\n2\n1\n").out == "a\n1\n1\n"
        assert f"connect to {holder.address}" in run("ls", status=1).err


def test_one_command_can_feed_another_in_the_same_folder(run, tmp_path):
    run("load - --table a", stdin="x\n1\n2\n")
    with started("cat", "a") as cat:
        loaded = finished("load", "-", "--table", "b", stdin=cat.stdout)
    assert loaded.out == "Loaded 2 records into 'b'.\n"


def test_an_error_is_one_harmless_line(tmp_path):
    outcome = finished("load", "\x1bc.csv", "--table", "t", status=1, cwd=tmp_path)
    assert outcome.err == "Error: \\x1bc.csv does not exist.\n"


def test_a_closed_pipe_ends_it_quietly(grid):
    grid.from_arrow(pa.table({"n": range(500_000)})).save("long")
    with started("cat", "long") as cat:
        assert cat.stdout.readline() == "n\n"
        cat.stdout.close()
        assert cat.stderr.read() == ""


def test_a_full_disk_is_an_error(grid):
    with open("/dev/full", "w") as full:
        error = finished("status", status=1, stdout=full).err
    assert error.startswith("Error: ") and error.count("\n") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_job_without_a_traceback(tmp_path, number):
    def wait_for_ever(record):
        threading.Event().wait()

    (tmp_path / "a.csv").write_text("a\n1\n")
    with local_cluster(workers=1) as cluster, gridbatch.sync.connect(cluster.address) as grid:
        blocker = grid.submit({"never": numbers(grid, 1).map(wait_for_ever)})
        eventually(lambda: blocker.report().stages[0].tasks_running)
        with started("load", tmp_path / "a.csv", "--table", "t", "--address", grid.address) as load:
            (waiting,) = eventually(lambda: grid.jobs()[1:])
            load.send_signal(number)
            out, err = load.communicate()
        assert (load.returncode, out, err.strip()) == (128 + number, "", "")
        assert grid.job(waiting.id).report().state == "cancelled" and grid.tables() == []


def test_a_doubled_ctrl_c_clears_up_quietly(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with started("demo", "--slots", 1, cwd=tmp_path, env=environment) as demo:
        next(line for line in demo.stdout if "operator" in line)
        demo.send_signal(signal.SIGINT)
        demo.send_signal(signal.SIGTERM)
        assert demo.communicate()[1] == "" and demo.returncode in (130, 143)
    assert not list(tmp_path.iterdir())


def on_a_terminal(*arguments, status=0, columns=80):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    environment = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            error = finished(*arguments, status=status, stdout=terminal, env=environment).err
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal ends once nobody has it open.
            while piece := screen.read(4096):
                shown += piece
    return shown.decode().splitlines(), error


def test_a_terminal_gets_no_escape_sequences_and_no_torn_columns(grid):
    grid.from_records([{"name": "\x1b]0;title\x07é", "place": "x" * 20}]).save("t")
    assert on_a_terminal("cat", "t")[0] == ["name,place", r"\x1b]0;title\x07é," + "x" * 20]
    assert on_a_terminal("head", "t", columns=30)[0] == [
        *("name", "-" * 17, r"\x1b]0;title\x07é"),
        *("", "place", "-" * 20, "x" * 20),
    ]
    assert "not text" in on_a_terminal("cat", "t", "--format", "parquet", status=2)[1]


CTRL_C_AT = """
import runpy, signal, sys, threading

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {interrupt}

def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except BaseException as error:
        raise ImportError("as from an extension module") from error

sys.meta_path.insert(0, Finder())
runpy.run_module("gridbatch", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "interrupt"),
    [
        ("gridbatch.model.errors", "signal.raise_signal(signal.SIGINT)"),
        ("gridbatch.sync", "as_another_error()"),
        ("gridbatch.sync", "Finalized(); [threading.Event().wait(0.1) for _ in range(600)]"),
    ],
)
def test_ctrl_c_prints_nothing_wherever_it_strikes(tmp_path, module, interrupt):
    program = CTRL_C_AT.format(module=module, interrupt=interrupt)
    done = subprocess.run([sys.executable, "-c", program, "ls"], cwd=tmp_path, capture_output=True)
    assert done.returncode in (130, -signal.SIGINT) and done.stderr == b""
