import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gridbatch.cli.main import app
from gridbatch.cluster.launch.node_options import NodeOptions, Role
from gridbatch.cluster.launch.roles import check_advertised_host
from gridbatch.model.errors import UsageError
from tests.cluster.startup import CREDENTIALS, intact_tables, live_workers, store_table
from tests.dashboard.visitor import fetch
from tests.isolation import isolated

pytestmark = pytest.mark.slow

GRIDBATCH = [sys.executable, "-m", "gridbatch"]
ANY_PORT = "127.0.0.1:0"


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDBATCH_TOKEN", CREDENTIALS.token)
    with contextlib.ExitStack() as stack:

        def start_command(*arguments, stdout=subprocess.PIPE):
            process = subprocess.Popen(
                [*GRIDBATCH, *arguments],
                cwd=tmp_path,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_command


def logged(process, pattern):
    lines = []
    for line in process.stderr:
        if match := re.search(pattern, line):
            return match[1]
        lines.append(line)
    pytest.fail(f"The node ended with: {''.join(lines)}")


def stop_cleanly(process, number=signal.SIGTERM):
    process.send_signal(number)
    _, errors = process.communicate()
    assert process.returncode == 0 and "Traceback" not in errors, errors


@isolated
async def test_roles_with_no_flags_work_together_whichever_starts_first(start):
    for is_restart, order in enumerate(itertools.permutations(("worker", "master", "namenode"))):
        nodes = []
        for role in (*order, "worker"):
            nodes.append(start("node", "--role", role))
            logged(nodes[-1], "data in (.*)")
        for node in nodes:
            logged(node, "Ready at (127.0.0.1:.*)")
        await live_workers("127.0.0.1:7400", 2)
        assert fetch("http://127.0.0.1:7480", "/health").text == "ok\n"
        if not is_restart:
            await store_table("127.0.0.1:7400", "kept")
        assert await intact_tables("127.0.0.1:7400") == ["kept"]
        for node in reversed(nodes):
            stop_cleanly(node)


async def test_three_roles_take_their_flags_and_stop_on_a_signal(start):
    namenode = start("node", "--role", "namenode", "--listen", ANY_PORT, "--dead-after", "1m")
    flags = ("--listen", ANY_PORT, "--http", ANY_PORT, "--namenode")
    master = start("node", "--role", "master", *flags, logged(namenode, "Ready at (.*)"))
    link = logged(master, "The status page is at (.*)")
    address = logged(master, "Ready at (.*)")
    flags = ("--slots", "3", "--memory", "1GiB", "--rack", "r1", "--link-rate", "8Mbit")
    worker = start(
        "node", "--role", "worker", "--master", address, "--peer-rate", "127.0.0.1=4Mbit", *flags
    )
    (status,) = await live_workers(address, 1)
    assert (status.slots, status.memory_bytes, status.rack) == (3, 2**30, "r1")
    assert status.link_bytes_per_second == 1e6
    key = start("token", "--read-only").stdout.read().strip()
    assert link.endswith(f"/?key={key}") and CREDENTIALS.token not in link
    assert 'gridbatch_workers{state="live"} 1' in fetch(link, "/metrics", bearer=key).text

    twin = start("node", "--role", "namenode", "--listen", ANY_PORT)
    assert twin.wait() == 1
    assert re.search(rf"\nError: .* in use by process {namenode.pid}.\n$", twin.stderr.read())
    stop_cleanly(worker, signal.SIGINT)
    stop_cleanly(master)
    stop_cleanly(namenode)


def test_a_node_that_is_waiting_for_another_stops_on_a_signal(start):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        worker = start("node", "--role", "worker", "--master", f"127.0.0.1:{mute.getsockname()[1]}")
        with mute.accept()[0]:
            stop_cleanly(worker)


async def test_the_cluster_command_serves_until_interrupted(start):
    cluster = start("cluster", "--workers", "2", "--listen", ANY_PORT)
    address = cluster.stdout.readline().strip().removeprefix("export GRIDBATCH_ADDRESS=")
    assert len(await live_workers(address, 2)) == 2
    link = logged(cluster, "The status page is at (.*)")
    metrics = fetch(link, "/metrics", bearer=CREDENTIALS.token).text
    assert 'gridbatch_workers{state="live"} 2' in metrics
    stop_cleanly(cluster, signal.SIGINT)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--role boss", "'boss' is not one of"),
        ("--role namenode --slots 2", "--slots is for --role worker, not namenode"),
        ("--role worker --dead-after 3s", "--dead-after is for --role namenode"),
        ("--role worker --no-backup-tasks", "is for --role master"),
        ("--role worker --memory lots", "'lots' is not a size"),
        ("--role worker --slots 0", "--slots"),
        ("--role worker --peer-rate 50Mbit", "HOST[:PORT]=RATE"),
        ("--role master --listen 7400", "'7400' is not an address"),
        ("--role master --tls-cert a.pem", "--tls-key"),
    ],
)
def test_wrong_usage_exits_2_and_makes_nothing(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gridbatch.cluster.launch.roles.run_node", lambda *_: None)
    result = CliRunner().invoke(app, ["node", *flags.split()])
    assert result.exit_code == 2 and message in result.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0", "[::1]", "[::]"])
def test_a_worker_with_a_remote_master_must_advertise_a_real_address(host):
    def check(**addresses):  # It only looks at the addresses, and connects to nothing.
        check_advertised_host(NodeOptions(Role.WORKER, "", listen=f"{host}:0", **addresses))

    with pytest.raises(UsageError, match="cannot advertise"):
        check(master="192.0.2.1:7400")
    check(master="192.0.2.1:7400", advertise="192.0.2.2")
    check(master="localhost:7400")


def test_token_prints_the_token_and_is_quiet_on_a_closed_pipe(start):
    assert start("token").communicate() == (CREDENTIALS.token + "\n", "")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        assert start("token", stdout=closed).communicate() == (None, "")


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "gridbatch", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "node" in done.stdout
    assert not re.findall(r"\| +(asyncio|pyarrow|numpy|rich|aiohttp)$", done.stderr, re.MULTILINE)
