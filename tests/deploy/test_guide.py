"""docs/deployment.md, command by command, with the units in deploy/."""

import json
import shutil
import subprocess

import pytest

from tests.deploy.machines import CHECKOUT, five_machines

pytestmark = pytest.mark.slow

REPEATS = "barcode,station\nA17,north\nA17,south\n"
FIND_REPEATS = "gridbatch duplicates --table scans --by barcode"


def status(machines):
    return json.loads(machines.shell("gridbatch status --json").stdout)


def workers(machines):
    return {worker["address"]: worker for worker in status(machines)["workers"]}


def replicas_on(machines, ip):
    return list((machines.roots[ip] / "var/lib/gridbatch/worker").rglob("*.parquet"))


@pytest.mark.timeout(1200)
def test_the_guide_works_from_top_to_bottom(tmp_path):
    if shutil.which("openssl") is None:
        pytest.skip("The guide needs `openssl`.")
    with five_machines(tmp_path) as machines:
        machines.follow("Install")
        assert (machines.roots["192.0.2.2"] / "etc/gridbatch/token").stat().st_mode & 0o027 == 0

        machines.follow("Start")
        assert workers(machines).keys() == {f"192.0.2.{n}:7402" for n in (2, 3, 4)}
        stranger = machines.shell("GRIDBATCH_TOKEN=another gridbatch ls", check=False)
        assert stranger.returncode == 1 and "token" in stranger.stderr
        unreachable = machines.shell(
            "ssh 192.0.2.2 /usr/local/bin/gridbatch node --role worker --master 192.0.2.1:7400",
            check=False,
        )
        assert "cannot advertise 127.0.0.1" in unreachable.stderr

        assert machines.follow("Use it").endswith(REPEATS)

        machines.follow("Options")
        machines.follow("Add a worker")
        tuned = workers(machines)["192.0.2.2:7402"]
        assert (tuned["slots"], tuned["memory_bytes"], tuned["rack"]) == (4, 8 << 30, "east")

        machines.follow("Remove a worker")
        assert (
            len(replicas_on(machines, "192.0.2.5")) == len(replicas_on(machines, "192.0.2.4")) > 0
        )
        assert machines.shell(FIND_REPEATS).stdout == REPEATS

        machines.follow("Recover the head")
        assert machines.shell(FIND_REPEATS).stdout == REPEATS

        machines.follow("Back up")
        machines.shell("gridbatch load scans.csv --table later")
        assert "PROBLEM" in machines.follow("Restore")
        assert machines.shell(FIND_REPEATS).stdout == REPEATS
        assert machines.shell("gridbatch load scans.csv --table new", check=False).returncode == 1

        machines.follow("Go on from an older catalog")
        machines.shell("gridbatch load scans.csv --table new")
        assert (status(machines)["num_tables"], status(machines)["problem"]) == (2, None)

        machines.follow("Turn on TLS")
        assert machines.shell(FIND_REPEATS).stdout == REPEATS
        plain = "unset GRIDBATCH_TLS_CA GRIDBATCH_TLS_CERT GRIDBATCH_TLS_KEY; gridbatch ls"
        assert "TLS" in machines.shell(plain, check=False).stderr

        assert not machines.unread
        assert machines.shell("gridbatch token").stdout.strip() not in machines.logs()
        assert "Traceback" not in machines.logs()


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    if shutil.which("systemd-analyze") is None:
        pytest.skip("This needs `systemd-analyze`.")
    for unit in (CHECKOUT / "deploy").glob("*.service"):
        # It insists that the program exists.
        text = unit.read_text().replace("/usr/local/bin/gridbatch", shutil.which("true"))
        (tmp_path / unit.name).write_text(text)
    units = list(tmp_path.iterdir())
    verdict = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert len(units) == 3
    assert verdict.returncode == 0
    assert "gridbatch" not in verdict.stdout + verdict.stderr
