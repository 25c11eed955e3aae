"""Does time follow size? `python -m bench.scaling`

A CSV file is loaded, with its types inferred, and the stored table is then copied. Both are timed
again with ten times the fields, and with ten times the records.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import typer
from pyarrow import csv

import gridbatch
from bench.engine_process import keep_to_cores
from bench.harness import Quick, expect
from bench.peers.inputs import CORES
from bench.report import Ratio, plot_ratios, print_ratios
from gridbatch.sync import Grid, Table

_FIELDS, _RECORDS, _GROWTH = 100, 50_000, 10


def _write_csv(path: Path, num_fields: int, num_records: int) -> None:
    """The fields are integers, fractions and words, in turn."""
    random, words = np.random.default_rng(0), pa.array([f"word{n}" for n in range(1000)])
    kinds = (lambda n: n, lambda n: n / 8, words.take)
    draws = (random.integers(0, len(words), num_records) for _ in range(num_fields))
    csv.write_csv(pa.table({f"f{n}": kinds[n % 3](each) for n, each in enumerate(draws)}), path)


def _seconds(grid: Grid, source: Callable[[], Table], name: str, rounds: int) -> float:
    runs = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        source().save(name, mode="replace")
        runs.append(time.perf_counter() - began)
    return median(runs[1:])


def main(quick: Quick = False) -> None:
    fields, records, rounds = (3, 100, 1) if quick else (_FIELDS, _RECORDS, 3)
    shapes = {
        "": (fields, records),
        "fields": (_GROWTH * fields, records),
        "records": (fields, _GROWTH * records),
    }
    times: dict[tuple[str, str], float] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        gridbatch.sync.connect(data_dir=f"{folder}/data", slots=CORES, progress=False) as grid,
    ):
        path = Path(folder, "records.csv")
        for grown, shape in shapes.items():
            _write_csv(path, *shape)
            times["load", grown] = _seconds(grid, lambda: grid.read(path), "loaded", rounds)
            times["copy", grown] = _seconds(grid, lambda: grid.table("loaded"), "copy", rounds)
            copy = grid.table("copy").describe()
            expect("The copy's shape", (len(copy.schema), copy.num_records), shape)
    ratios = [
        Ratio(f"{job}, ten times the {grown}", seconds, times[job, ""], "s", at_most=12)
        for (job, grown), seconds in times.items()
        if grown
    ]
    title = f"Against {records:,} records of {fields} fields"
    print_ratios(title, ratios)
    plot_ratios("scaling", title, ratios, "times as long")


if __name__ == "__main__":
    keep_to_cores()
    typer.run(main)
