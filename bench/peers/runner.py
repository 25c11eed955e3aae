"""Runs one engine's jobs in its own process: `python -m bench.peers.runner ENGINE FOLDER JOB...`

An engine is a class `Engine` in the module `on_ENGINE`, with a method for each job that it can do.
A job returns its answer, or a function that fetches the answer once the clock has stopped.
"""

import contextlib
import hashlib
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.peers.inputs import Inputs

_MOST_RUNS = 5
_NO_RERUN_AFTER_SECONDS = 8


def result_path(folder: Path, engine: str) -> Path:
    return folder / f"{engine}.json"


def warm(folder: Path) -> None:
    """Have the kernel cache the inputs and stored tables, whatever it has dropped since."""
    for parent, _, names in os.walk(folder):  # Scratch files may vanish meanwhile.
        for name in names:
            with contextlib.suppress(OSError), Path(parent, name).open("rb", buffering=0) as file:
                while file.read(2**20):
                    pass


def best_run(
    job: Callable[[], Any],
    most_runs: int = _MOST_RUNS,
    no_rerun_after_seconds: float = _NO_RERUN_AFTER_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[float, Any]:
    """Return the least seconds that a run took, and the answer."""
    seconds: list[float] = []
    while len(seconds) < most_runs and sum(seconds) < no_rerun_after_seconds:
        began = clock()
        answer = job()
        seconds.append(clock() - began)
    return min(seconds), answer


def _measure(job: Callable[[], Any], folder: Path) -> dict[str, Any]:
    warm(folder)
    seconds, answer = best_run(job)
    return {"seconds": seconds, "answer": _digest(answer() if callable(answer) else answer)}


def _digest(answer: int | list[Any]) -> str:
    if not isinstance(answer, list):
        return str(int(answer))
    return f"{len(answer)} items, {hashlib.sha256(repr(answer).encode()).hexdigest()[:12]}"


def main(name: str, folder: str, *jobs: str) -> None:
    inputs = Inputs(Path(folder))
    engine = importlib.import_module(f"bench.peers.on_{name}").Engine(inputs, Path(folder, name))
    try:
        assert engine.tiny() == 3
        results = {
            job: _measure(getattr(engine, job), inputs.folder)
            for job in jobs
            if hasattr(engine, job)
        }
    finally:
        engine.stop()
    result_path(inputs.folder, name).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
