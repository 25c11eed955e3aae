import dataclasses

import pytest

from gridbatch.cli.demo import mail
from tests.cli.support import finished


def test_the_demo_finds_what_it_planted_and_moves_nothing_by_barcode(run, grid):
    steps = run("demo --scans 3010 --json").json["steps"]
    assert [step["records"] for step in steps] == [3010, 3007, *[3] * 6]
    assert all(step["is_right"] for step in steps)
    assert [step["bytes_shuffled"] > 0 for step in steps[:6]] == [True] * 2 + [False] * 4
    assert grid.tables() == []


def test_the_demo_fails_if_it_finds_other_barcodes(run, grid, monkeypatch):
    day = mail.generate(200)
    misremembered = dataclasses.replace(day, planted=day.planted | {"stray": ["0" * 20]})
    monkeypatch.setattr(mail, "generate", lambda _: misremembered)
    outcome = run("demo --scans 200", status=1)
    (wrong,) = [line for line in outcome.out.splitlines() if line.endswith("WRONG")]
    assert "wrong container" in wrong and "wrong container" in outcome.err


@pytest.mark.slow
def test_the_whole_demo_leaves_nothing_behind(tmp_path):
    lines = finished("demo", cwd=tmp_path).out.splitlines()
    assert "1,000,000" in lines[0] and sum(line.endswith("  ok") for line in lines) == 8
    assert not list(tmp_path.iterdir())
