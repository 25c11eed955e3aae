"""The metrics as a real Prometheus scrapes them, set up as the manual says."""

import contextlib
import json
import re
import shutil
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest

from tests.client.support import numbers
from tests.dashboard.visitor import PATIENCE_SECONDS, fetch, key_of
from tests.isolation import isolated

MANUAL = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
PROMETHEUS = "127.0.0.1:9090"  # Nothing else listens in the test's own network.
AWKWARD_NAME = 'a "b" \\n} é'


def query(expression):
    path = f"/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    answer = fetch(f"http://{PROMETHEUS}", path)
    assert answer.status == 200, answer.text
    return json.loads(answer.text)["data"]["result"]


def wait_for_a_scrape(server):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if fetch(f"http://{PROMETHEUS}", "/-/ready").status == 200 and query("up == 1"):
                return
        time.sleep(0.1)
    pytest.fail("Prometheus scraped nothing.")


@isolated
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not on the PATH.")
def test_prometheus_scrapes_it_and_the_manuals_alerts_are_quiet(grid, tmp_path):
    numbers(grid, 50).save(AWKWARD_NAME)
    (tmp_path / "key").write_text(key_of(grid.page_url) + "\n")
    (settings,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    settings = settings.replace("/etc/prometheus/gridbatch.key", str(tmp_path / "key"))
    settings = settings.replace("127.0.0.1:7480", urllib.parse.urlsplit(grid.page_url).netloc)
    (tmp_path / "prometheus.yml").write_text("global: {scrape_interval: 2s}\n" + settings)
    command = "prometheus --config.file=prometheus.yml --storage.tsdb.path=data"
    with subprocess.Popen(
        [*command.split(), f"--web.listen-address={PROMETHEUS}"], cwd=tmp_path
    ) as server:
        try:
            wait_for_a_scrape(server)
            (records,) = query("gridbatch_table_records")
            assert (records["metric"]["table"], records["value"][1]) == (AWKWARD_NAME, "50")
            assert query("gridbatch_table_replicas_live == gridbatch_table_replicas_wanted")
            (alerts,) = re.findall(r"Alerts to begin with:\n\n```\n(.*?)```", MANUAL, re.DOTALL)
            for alert in alerts.splitlines():
                assert not query(alert) or "disk" in alert  # This machine's may be nearly full.
        finally:
            server.terminate()
