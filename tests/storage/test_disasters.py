"""The steps of docs/storage.md, with real processes, after the loss of one disk and then of all."""

import contextlib
import itertools
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gridbatch
from tests.cli.support import eventually, finished, started
from tests.docs.pages import ROOT
from tests.isolation import isolated

MASTER = "127.0.0.1:7400"
WRITERS = 2


def steps(heading):
    """The commands under a heading, each without its first word."""
    section = (ROOT / "docs/storage.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


class Nodes(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.running = folder, {}

    def start(self, name, *arguments):
        role = name.partition("-")[0]
        arguments = arguments or ("node", "--role", role, "--data-dir", name)
        flags = {"namenode": ("--dead-after", "10s"), "worker": ("--slots", "1")}.get(role, ())
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        self.running[name] = self.enter_context(started(*arguments, *flags, stderr=log))

    def start_all(self, num_workers):
        for name in ("namenode", "master", *(f"worker-{n}" for n in range(num_workers))):
            self.start(name)
        finished("status", "--wait-workers", num_workers)

    def kill(self, *names):
        for name in names:
            self.running[name].kill()
        for name in names:
            self.running.pop(name).wait()

    def destroy(self, *names):
        self.kill(*names)
        for name in names:
            shutil.rmtree(self.folder / name)


def append_until(stop, writer, acknowledged):
    with gridbatch.sync.connect() as grid:
        for id in itertools.count(writer, WRITERS):
            if stop.is_set():
                return
            grid.from_records([{"id": id}]).save("log", mode="append", commit_id=str(id))
            acknowledged.append(id)


def stored():
    with gridbatch.sync.connect() as grid:
        return sorted(grid.table("log").collect()["id"].to_pylist())


@isolated
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_promise_5_a_cluster_outlasts_its_name_nodes_disk_and_then_all_disks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRIDBATCH_ADDRESS", MASTER)
    acknowledged, stop = [], threading.Event()
    recover, check = steps("If the name node's disk is lost")

    def wait_for_commits():
        goal = len(acknowledged) + 5
        eventually(lambda: len(acknowledged) >= goal or any(each.done() for each in writers))

    with Nodes(tmp_path) as nodes, ThreadPoolExecutor(WRITERS) as pool:
        nodes.start_all(3)
        with gridbatch.sync.connect() as grid:
            grid.from_records([{"id": -1}]).distribute("id", chunks=2).save("log")
        writers = [pool.submit(append_until, stop, n, acknowledged) for n in range(WRITERS)]
        try:
            wait_for_commits()
            nodes.kill("worker-2")
            nodes.destroy("namenode")
            nodes.start("namenode", *recover)
            wait_for_commits()
            nodes.start("worker-2")
            before_backup = {-1, *acknowledged}
            (back_up,) = steps("Full backups")
            finished(*back_up)
        finally:
            stop.set()
        for writer in writers:
            writer.result()
        assert stored() == sorted([-1, *acknowledged])

        # Now the whole head goes, during a power cut of the rest.
        nodes.kill("worker-0", "worker-1", "worker-2")
        nodes.destroy("namenode", "master")
        nodes.start("namenode", *recover)
        for name in ("master", "worker-0", "worker-1", "worker-2"):
            nodes.start(name)
        finished("status", "--wait-workers", 3)
        finished(*check)
        assert stored() == sorted([-1, *acknowledged])

        nodes.destroy(*nodes.running)
        nodes.start_all(2)
        for step in steps("If every disk is lost"):
            finished(*step)
        restored = stored()
        assert before_backup <= set(restored) <= {-1, *acknowledged}
        with gridbatch.sync.connect() as grid:
            assert [
                id for id in sorted(acknowledged) if grid.has_commit("log", str(id))
            ] == restored[1:]
    assert not [log for log in tmp_path.glob("*.log") if "Traceback" in log.read_text()]
