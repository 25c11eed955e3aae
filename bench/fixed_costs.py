"""What a job costs before it has any records to work on: `python -m bench.fixed_costs`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow as pa
import typer

import gridbatch
from bench.engine_process import keep_to_cores
from bench.harness import Quick, expect
from bench.peers.inputs import CORES, PARTITIONS
from bench.report import Ratio, plot_ratios, print_ratios, print_table

_IMPORTS = "import numpy, pyarrow; print(2, flush=True)"
_FIRST_ANSWER = """
import gridbatch
with gridbatch.sync.connect(data_dir="data") as grid:
    print({table}.filter(gridbatch.field("n") > 0).count(), flush=True)
"""
_PROGRAMS = {
    "from records": _FIRST_ANSWER.format(table="grid.from_records({'n': n} for n in range(3))"),
    "from a CSV file": _FIRST_ANSWER.format(table="grid.read('numbers.csv')"),
}


def _seconds_to_answer(program: str, bytecode_dir: str) -> float:
    # An installed package has its bytecode, which a checkout may be forbidden to write.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode_dir, "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "numbers.csv").write_text("n\n0\n1\n2\n")
        command, began = [sys.executable, "-c", program], time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as run:
            expect("The first answer", run.stdout.readline(), b"2\n")
            return time.perf_counter() - began


def first_answers(rounds: int) -> list[Ratio]:
    programs = [_IMPORTS, *_PROGRAMS.values()]
    with tempfile.TemporaryDirectory() as bytecode_dir:
        runs = [[_seconds_to_answer(p, bytecode_dir) for p in programs] for _ in range(1 + rounds)]
    imports, *answers = map(median, zip(*runs[1:], strict=True))
    return [
        Ratio(name, seconds, imports, "s", at_most=2.5)
        for name, seconds in zip(_PROGRAMS, answers, strict=True)
    ]


def tiny_jobs(rounds: int) -> list[list[str]]:
    numbers, rows = pa.table({"n": range(PARTITIONS)}), []
    with (
        tempfile.TemporaryDirectory() as folder,
        gridbatch.sync.connect(data_dir=folder, slots=CORES, progress=False) as grid,
    ):
        for chunks in (1, PARTITIONS):
            name = f"chunks: {chunks}"
            grid.from_arrow(numbers).rechunk(chunks).save(name)
            odd, seconds = grid.table(name).filter(gridbatch.field("n") % 2 == 1), []
            for _ in range(rounds):
                began = time.perf_counter()
                expect(name, odd.count(), PARTITIONS // 2)
                seconds.append(time.perf_counter() - began)
            rows.append([name, *(f"{1000 * pick(seconds):.1f}" for pick in (min, median))])
    return rows


def main(quick: Quick = False) -> None:
    title = "From starting Python to a first answer"
    ratios = first_answers(1 if quick else 5)
    print_ratios(title, ratios, reference="importing pyarrow and NumPy")
    plot_ratios("fixed_costs", title, ratios, "times as long as importing pyarrow and NumPy")
    rows = tiny_jobs(2 if quick else 100)
    print_table("A tiny job, in ms", ("stored table", "best", "median"), rows)


if __name__ == "__main__":
    keep_to_cores()
    typer.run(main)
