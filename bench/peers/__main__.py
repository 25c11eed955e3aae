"""gridbatch against its peers: `python -m bench.peers`.

Each engine runs alone, in a process of its own, on two cores, and is started before the clock is.
It is told the fields' types. A job's time is the best of five runs, or of as many as begin within
eight seconds. No engine caches a table or a result; all read files that the kernel has cached.
The engines' answers must agree.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.engine_process import keep_to_cores, run_python
from bench.peers import generate
from bench.peers.inputs import Inputs
from bench.peers.runner import result_path
from bench.report import Ratio, plot_ratios, print_ratios, print_table

ENGINES = ("gridbatch", "spark", "dask", "duckdb", "polars")
KEY_KINDS = ("digits", "integer", "prefixed")
# For each job: its title, and how many times a peer's speed gridbatch aims for.
KEYED_JOBS = {
    "repeats_from_csv": ("repeats, from the CSV", {"spark": 3.5, "duckdb": 0.6}),
    "repeats_from_csv_untyped": ("the same, inferring types", {}),
    "load": ("load and index both", {"duckdb": 1}),
    "repeats_stored": ("repeats, stored", {"duckdb": 3}),
    "join_stored": ("join, stored", {"spark": 3.5, "duckdb": 1}),
    "join_with_function": ("join, Python function", {"spark": 1.5}),
}
OTHER_JOBS = {
    "word_count": ("word count", {"spark": 1, "dask": 1}),
    "grep": ("grep", {"spark": 1}),
    "sort": ("sort", {"spark": 1}),
    "sixteen_tiny_tasks": ("a job of 16 tiny tasks", {}),
    "start": ("start, tiny job, stop", {"spark": 5}),
}
Results = dict[str, dict[str, dict[str, Any]]]
"""By engine, then by job: the seconds and the answer."""


def run_engine(engine: str, inputs: Inputs, jobs: Sequence[str]) -> dict[str, dict[str, Any]]:
    print(f"Running {engine}", file=sys.stderr)
    command = ["-m", "bench.peers.runner", engine, str(inputs.folder)]
    os.sync()  # No engine waits for the disk to take what an earlier one wrote.
    run_python(engine, *command, *jobs)
    results = json.loads(result_path(inputs.folder, engine).read_text())
    shutil.rmtree(inputs.folder / engine, ignore_errors=True)
    if "start" in jobs:
        os.sync()
        began = time.perf_counter()
        run_python(engine, *command)
        results["start"] = {"seconds": time.perf_counter() - began, "answer": "3"}
    return results


def report(
    title: str, jobs: dict[str, tuple[str, dict[str, float]]], results: Results
) -> list[Ratio]:
    rows, ratios = [], []
    for job, (name, targets) in jobs.items():
        done = {engine: result[job] for engine, result in results.items() if job in result}
        if len({result["answer"] for result in done.values()}) > 1:
            sys.exit(f"The answers to {name!r} differ: {done}")
        rows.append([name, *(f"{done[e]['seconds']:.2f}" if e in done else "" for e in results)])
        ratios += [
            Ratio(
                f"{title}: {name}, {peer}",
                done[peer]["seconds"],
                done["gridbatch"]["seconds"],
                "s",
                at_least=targets[peer],
            )
            for peer in targets
            if peer in done
        ]
    print_table(f"{title}: seconds", ["job", *results], rows)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5_000_000)
    parser.add_argument("--peers", nargs="*", choices=ENGINES[1:], default=ENGINES[1:])
    parser.add_argument(
        "--parts", nargs="+", choices=[*KEY_KINDS, "other"], default=[*KEY_KINDS, "other"]
    )
    options = parser.parse_args()
    keep_to_cores()
    ratios = []
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="gridbatch-peers-") as folder:
            inputs, jobs = Inputs(Path(folder)), OTHER_JOBS if part == "other" else KEYED_JOBS
            if part == "other":
                generate.write_texts(inputs, options.records)
            else:
                generate.write_scans_and_manifest(inputs, options.records, part)
            engines = [ENGINES[0], *options.peers]
            results = {engine: run_engine(engine, inputs, list(jobs)) for engine in engines}
            ratios += report(part, jobs, results)
    title = "A peer's time over gridbatch's"
    print_ratios(title, ratios, reference="gridbatch")
    plot_ratios("peers", title, ratios, "times gridbatch's time")


if __name__ == "__main__":
    main()
