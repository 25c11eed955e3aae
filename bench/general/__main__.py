"""Everyday jobs over stored tables, against other engines: `python -m bench.general`.

Each engine runs alone on two cores, and reads tables that it stored itself. A job ends when its
whole answer is in the calling program, and the engines' answers must agree.
"""

import argparse
import fnmatch
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.engine_process import keep_to_cores
from bench.general.answers import difference
from bench.general.engines import ENGINES
from bench.general.figures import Times, print_sizes, print_summary, print_times
from bench.general.runner import Run, locked
from bench.general.suite import Dataset, Job, suite_named, suite_names


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=suite_names(), default=suite_names())
    add("--jobs", nargs="+", default=["*"], help="names, or patterns such as 'join_*'")
    add("--engines", nargs="+", choices=ENGINES, default=["gridbatch", "duckdb", "polars"])
    add("--scale", type=float, default=1, help="1 is 6 million line items, and 10 million facts")
    add("--repeats", type=int, default=3, help="a time is the best of at most this many runs")
    add("--data", type=Path, help="a folder that keeps the data and the engines' tables")
    add("--reload", nargs="+", choices=ENGINES, default=[], help="these store their tables anew")
    add("--cpu", action="store_true", help="count processor time, for a machine that is busy")
    options = parser.parse_args(arguments)
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above zero")
    names = [job.name for suite in options.suites for job in suite_named(suite).jobs]
    for pattern in options.jobs:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no job matches {pattern!r}; there are {', '.join(names)}")
    options.jobs = [name for pattern in options.jobs for name in fnmatch.filter(names, pattern)]
    return options


def generated(dataset: Dataset, scale: float, data: Path) -> Path:
    folder = data.resolve() / f"{dataset.name}-{scale:g}" / "parquet"
    with locked(folder):
        if not folder.exists():
            print(f"Generating {folder}", file=sys.stderr)
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            dataset.generate(unfinished, scale)
            unfinished.rename(folder)
    return folder


def faults_of(job: Job, seconds: dict[str, float | None], runs: dict[str, Run]) -> Iterator[str]:
    done = [engine for engine in seconds if seconds[engine] is not None]
    yield from (f"failed on {engine}" for engine in seconds if engine not in done)
    for engine in done[1:]:
        found, wanted = runs[done[0]].answer(job.name), runs[engine].answer(job.name)
        if how := difference(found, wanted, job.is_ordered):
            yield f"{done[0]} differs from {engine}: {how}"


def run_suite(name: str, options: argparse.Namespace, scratch: Path) -> tuple[Times, list[str]]:
    """Print the suite's figures. Return its times, and what went wrong."""
    suite = suite_named(name)
    jobs = [job for job in suite.jobs if job.name in options.jobs]
    if not jobs:
        return {}, []
    sources = generated(suite.dataset, options.scale, options.data or scratch)
    runs, outcomes = {}, {}
    for engine in options.engines:
        print(f"Running {name} on {engine}", file=sys.stderr)
        runs[engine] = Run(
            engine,
            name,
            options.jobs,
            sources,
            scratch,
            options.repeats,
            reloads=engine in options.reload,
            counts_cpu=options.cpu,
        )
        outcomes[engine] = runs[engine].in_own_process()
    times = {
        job.name: {e: o.seconds[job.name] for e, o in outcomes.items() if job.name in o.seconds}
        for job in jobs
    }
    unit = "processor seconds" if options.cpu else "seconds"
    print_times(f"{name} at scale {options.scale:g}: {unit}", options.engines, times)
    table = suite.dataset.sized_table
    print_sizes(table, {engine: outcome.table_bytes[table] for engine, outcome in outcomes.items()})
    faults = [
        f"{name} {job.name}: {fault}"
        for job in jobs
        for fault in faults_of(job, times[job.name], runs)
    ]
    return times, faults


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    times, faults = {}, []
    with tempfile.TemporaryDirectory(prefix="gridbatch-general-") as scratch:
        for name in options.suites:
            times[name], found = run_suite(name, options, Path(scratch))
            faults += found
    print_summary(f"general-{options.scale:g}", times)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    keep_to_cores()
    main()
