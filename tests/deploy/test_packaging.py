"""gridbatch installed each way, and run far from the checkout. These need the package index."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

import gridbatch
from tests.client.support import local_cluster

CHECKOUT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def run(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the package as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(CHECKOUT / "gridbatch", folder / "gridbatch")
    for name in (".gitignore", "LICENSE", "Makefile", "README.md", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "--message", "Snapshot")
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    (built,) = folder.iterdir()
    return built


def installed(requirement, folder):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", requirement)
    return folder / "bin/gridbatch"


@pytest.fixture(scope="module", params=["wheel", "git", "one file"])
def program(request, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    if request.param == "wheel":
        yield installed(request.getfixturevalue("wheel"), folder)
    elif request.param == "git":
        yield installed(f"git+{source.as_uri()}", folder)
    else:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PEX_ROOT", str(folder / "unpacked"))
            run("make", "binary", f"PYTHON={sys.executable}", f"VENV={folder}/build", cwd=source)
            shutil.rmtree(folder / "build")
            run(sys.executable, "-m", "venv", "--without-pip", folder / "bare")
            patch.setenv("PATH", f"{folder}/bare/bin{os.pathsep}{os.defpath}")
            yield shutil.move(source / "dist/gridbatch", folder)
    shutil.rmtree(folder)


@pytest.fixture
def start_node(program, tmp_path):
    nodes = []

    def start(*flags):
        nodes.append(subprocess.Popen([program, "node", *flags], cwd=tmp_path))

    yield start
    for node in nodes:
        node.terminate()
    assert [node.wait() for node in nodes] == [0] * len(nodes)


def test_the_wheel_holds_every_file_and_the_licence(wheel, source):
    names = set(zipfile.ZipFile(wheel).namelist())
    metadata = f"gridbatch-{gridbatch.__version__}.dist-info"
    assert {"gridbatch/py.typed", f"{metadata}/licenses/LICENSE"} <= names
    tracked = run("git", "ls-files", "gridbatch", cwd=source).splitlines()
    assert {name for name in names if not name.startswith(metadata)} == set(tracked)


def test_the_demo_runs(program, tmp_path):
    assert "Found every planted fault" in run(program, "demo", "--scans", "2000", cwd=tmp_path)


def test_a_worker_runs_tasks_and_a_master_serves_its_page(program, start_node, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        master, page = (f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second))
    with local_cluster(workers=0) as cluster:
        namenode = cluster.namenode.address
        start_node("--role", "master", "--namenode", namenode, "--listen", master, "--http", page)
        start_node("--role", "worker", "--master", master)
        status = run(program, "status", "--address", master, "--wait-workers", "1", "--json")
        assert len(json.loads(status)["workers"]) == 1

        with gridbatch.sync.connect(master) as grid:
            one = grid.from_records([{"n": 1}])
            loaded_from = one.map(lambda _: {"path": gridbatch.__file__}).first().path
        assert Path(loaded_from).is_relative_to(tmp_path.parent)

        headers = {"Authorization": f"Bearer {cluster.credentials.token}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"http://{page}/", headers=headers)) as response:
            assert b"<script" in response.read()
