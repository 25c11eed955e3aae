"""What a fresh program loads and starts on its way to a first answer."""

import os
import subprocess
import sys

import pytest

WITNESS = """
import sys, traceback

class Witness:
    def find_spec(self, name, *_):
        if name == "pandas._libs":
            with open({path!r}, "a") as file:
                traceback.print_stack(file=file)

sys.meta_path.insert(0, Witness())
"""

EVERYDAY_JOBS = """
import datetime, decimal, pathlib
import gridbatch
from gridbatch import field

pathlib.Path("towns.csv").write_text("town,since,large\\nOslo,2020-01-02,true\\nLima,,false\\n")
with gridbatch.sync.connect(slots=1) as grid:
    orders = grid.from_records(
        {
            "n": n,
            "town": ["Oslo", "Lima", None][n % 3],
            "price": decimal.Decimal(n) / 4,
            "weight": n / 2,
            "day": datetime.date(2026, 1, 1 + n),
        }
        for n in range(20)
    )
    orders = orders.distribute("n", chunks=2).save("orders")
    recent = orders.filter((field("day") > datetime.date(2026, 1, 5)) & (field("weight") < 9))
    recent = recent.derive(due=field("price") * 2 + 1).join(grid.read("towns.csv"), on="town")
    totals = {"n": "count", "due": ("due", "sum"), "w": ("weight", "mean"), "day": ("day", "max")}
    recent.aggregate(totals, by="town").sort("due").limit(1).select("town", "n").write("-")
    orders.filter(field("town").isin(["Oslo"])).write("oslo.parquet")
    print(grid.read("oslo.parquet").map(lambda x: {"twice": x.n * 2}).distinct().count())
"""


def run(script, folder, **environment):
    finished = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_no_process_imports_pandas_unasked(tmp_path):
    pytest.importorskip("pandas")
    stacks = tmp_path / "stacks"
    stacks.touch()
    (tmp_path / "sitecustomize.py").write_text(WITNESS.format(path=str(stacks)))
    assert run(EVERYDAY_JOBS, tmp_path, PYTHONPATH=str(tmp_path)) == "town,n\nOslo,4\n7\n"
    assert not stacks.read_text(), stacks.read_text()


@pytest.mark.parametrize(
    ("use", "printed"),
    [
        ("import pandas; print(pa.array(pandas.Series([1.0, None])).null_count)", "1"),
        ("print(repr(pa.scalar(1, pa.duration('ns')).as_py()))", "Timedelta('0 days 00:00:00.0"),
    ],
)
def test_pyarrow_still_finds_pandas_when_it_matters(tmp_path, use, printed):
    before = "import sys, gridbatch.columns, pyarrow as pa; pa.array([1], pa.int8())"
    script = f"{before}; assert 'pandas' not in sys.modules; {use}"
    assert run(script, tmp_path).startswith(printed)


def test_functions_see_the_environment_as_it_is_at_the_first_job(tmp_path):
    script = """
import os, sys, gridbatch.sync
assert "pyarrow" not in sys.modules
with gridbatch.sync.connect(slots=1) as grid:
    os.environ["COLOUR"] = "green"
    print(grid.from_records([{"n": 1}]).map(lambda _: {"c": os.environ["COLOUR"]}).first().c)
"""
    assert run(script, tmp_path) == "green\n"


def test_an_executor_that_cannot_start_fails_the_job_with_its_last_words(tmp_path):
    broken = "import sys\nif 'executor' in str(sys.orig_argv): sys.modules['pyarrow'] = None"
    (tmp_path / "sitecustomize.py").write_text(broken)
    script = """
import gridbatch
with gridbatch.sync.connect(slots=2) as grid:
    try:
        grid.from_records([{"n": 1}]).map(lambda x: x).count()
    except gridbatch.JobError as error:
        print(error)
"""
    assert "import of pyarrow halted" in run(script, tmp_path, PYTHONPATH=str(tmp_path))
