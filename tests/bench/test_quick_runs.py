"""Each benchmark checks its own answers. These run it small, and read what is not a time."""

import importlib
import re

import pytest

from bench.postgres_server import find_programs

pytestmark = pytest.mark.slow


@pytest.fixture
def run_quick(monkeypatch, tmp_path, capsys):
    """Run a benchmark, and return the cells of its tables' rows, by their first cell."""
    monkeypatch.setattr("bench.report.OUT_DIR", tmp_path)

    def run(name):
        importlib.import_module(f"bench.{name}").main(quick=True)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        rows = {}
        for line in capsys.readouterr().out.splitlines():
            if cells := re.findall(r"│ *(.*?) *(?=│)", line):
                rows.setdefault(cells[0], []).append(cells[1:])
        return rows

    return run


def number(cell):
    return float(cell.split()[0].replace(",", ""))


def test_promise_8_memory_is_measured_for_each_case(run_quick):
    peaks = [cells[0] for cells in run_quick("memory").values()]
    assert len(peaks) == 12
    for peak, limit, *_ in peaks:
        assert 50 < number(peak) < number(limit) == 256 + 2 * 150


def test_appends_are_compacted_by_themselves(run_quick):
    segments = dict(re.findall(r"(at \w+), (\d+) segments", "\n".join(run_quick("appends"))))
    assert int(segments["at rest"]) <= int(segments["at once"])
    assert int(segments["at rest"]) < 10 * 16


def test_stragglers_are_run_with_and_without_backup_tasks(run_quick):
    rows = run_quick("stragglers")
    assert len(rows) == 8
    for name, (_, (tasks, backup_tasks, *_)) in rows.items():
        assert name.startswith(f"{tasks} tasks")
        assert backup_tasks == "0" or name.endswith("on")


def test_writes_are_set_against_what_the_links_allow(run_quick):
    references = {name: number(cells[0][1]) for name, cells in run_quick("write_scaling").items()}
    assert references["2 to 3 at 100Mbit, replicas 1"] == 200
    assert references["2 to 3 at 100Mbit, replicas 3"] == 100
    assert references["3 to 6 at 5Mbit, replicas 3"] == 10
    assert references["the paper's total"] == 1700


def test_promise_1_only_indexing_and_mapreduce_move_the_scans(run_quick):
    rows = run_quick("paper")
    alone, two = ([number(cell.split(", ")[1]) for cell in rows[n][0]] for n in ("1", "2"))
    assert alone == [0, 0, 0, 0]
    indexing, neighbor, self_join, mapreduce = two
    assert max(neighbor, self_join) < min(indexing, mapreduce) / 4


def test_the_simulation_moves_as_many_bytes_as_a_real_run(run_quick):
    rows = run_quick("paper_simulation")
    for job in ("Indexing", "MapReduce"):
        assert number(rows[f"{job} on 3, moved"][0][2]) == pytest.approx(1, abs=0.35)
    for job in ("Neighbor", "Self-Join"):
        assert all(cell.endswith(", 0.0 GB") for cell in rows[job][0])
    assert rows["memory, 60 x 60 against 15 x 15"][0][-1] == "met"


def test_fixed_costs_are_measured_for_each_case(run_quick):
    rows = run_quick("fixed_costs")
    assert list(rows) == ["from records", "from a CSV file", "chunks: 1", "chunks: 16"]


def test_scaling_is_measured_by_fields_and_by_records(run_quick):
    cases = [f"{job}, ten times the {n}" for n in ("fields", "records") for job in ("load", "copy")]
    assert list(run_quick("scaling")) == cases


def test_connectors_are_measured_against_each_library(run_quick):
    if find_programs() is None:
        pytest.skip("This needs PostgreSQL's server, from Debian or conda-forge.")
    rows = run_quick("connectors")
    assert len(rows) == 9
    for name in ("PostgreSQL", "Delta", "Iceberg"):
        assert rows[f"{name}, memory"][0][-1] == "met"
