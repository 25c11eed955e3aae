"""Tables and progress bars in a real notebook kernel."""

import pytest

from tests.dashboard.visitor import PATIENCE_SECONDS
from tests.isolation import isolated

CONNECT = {
    "": "import gridbatch; grid = gridbatch.sync.connect(slots=1)",
    "await ": "import gridbatch; grid = await gridbatch.connect(slots=1)",
}
SAVE = """
import pathlib, time

def hold(record):
    while not pathlib.Path({gate!r}).exists():
        time.sleep(0.02)
    return record

{wait}grid.from_records([{{"<b>": 1}}]).map(hold).distribute("<b>").save("<i>")
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    with run_kernel(cwd=tmp_path, startup_timeout=PATIENCE_SECONDS) as client:
        yield client


def run_cell(kernel, code, on_output=lambda: None):
    """Return the HTML that the cell showed, in order."""
    shown = []

    def collect(message):
        if html := message["content"].get("data", {}).get("text/html"):
            shown.append(html)
            on_output()

    reply = kernel.execute_interactive(code, output_hook=collect, timeout=PATIENCE_SECONDS)
    assert reply["content"]["status"] == "ok", reply["content"]
    return shown


@isolated
@pytest.mark.slow
@pytest.mark.parametrize("wait", CONNECT)
def test_a_cell_shows_live_bars_and_then_its_table(kernel, tmp_path, wait):
    gate = tmp_path / "gate"
    assert run_cell(kernel, CONNECT[wait]) == []
    *bars, table = run_cell(kernel, SAVE.format(gate=str(gate), wait=wait), gate.touch)
    assert "<progress" in bars[0] and "16/16" not in bars[0] and "16/16" in bars[-1]
    assert "&lt;i&gt;: 1 record" in table and "<td>&lt;b&gt;</td><td>int64</td>" in table
    assert not any("<b>" in html or "<i>" in html for html in (*bars, table))
    (missing,) = run_cell(kernel, "grid.table('absent')")
    assert "absent" in missing
    run_cell(kernel, f"{wait}grid.close()")
